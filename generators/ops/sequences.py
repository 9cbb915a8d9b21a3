"""Sequences and optionals. Each strategy starts from a tensor, and makes the container that its op needs."""

from __future__ import annotations

from functools import partial

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype

from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, exact, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.containers import Container, holding, items_of
from archdiff.generators.registry import Call, op

HELD = ("float32", "int64", "float16", "float64", "int32", "uint8", "bool", "string")
of_containers = partial(op, dtypes=HELD, ranks=(1, 4), empty=False, specials="all", group="containers")
_TAKES_TENSORS_SINCE = 18


def sequence_from(b: Builder, x: Tensor) -> Tensor:
    sequence = b.apply(b.choice(("SequenceConstruct", "SplitToSequence")), x)
    return b.choice((_inserted, _erased))(b, sequence) if b.one_in(4) else sequence


def _position(b: Builder, sequence: Tensor, more: int = 0) -> Tensor:
    length = len(items_of(sequence.bounded))
    data = np.array(b.choice((*range(length + more), *range(-length, 0)) or (0,)), b.choice(("int64", "int32")))
    return b.feed(data) if b.one_in(3) else b.constant(data)


def _place(call: Call, position: int, length: int, more: int = 0) -> int:
    """The last place if the input is left out."""
    if call.optional(position) is None:
        return length - 1 + more
    place = call.known(position).item()
    require(-length <= place < length + more, "the position is out of range")
    return int(place + length if place < 0 else place)


def draw_construct(b: Builder, op: str, x: Tensor) -> Tensor:
    shapes = [x.shape if b.integer(0, 3) else (b.integer(1, 3), *x.shape[1:]) for _ in range(b.choice((1, 0, 2, 3)))]
    return b.add(op, x, *(b.operand(shape, x.dtype) for shape in shapes))


@of_containers("SequenceConstruct", draw=draw_construct)
def construct(call: Call) -> Bounded:
    return holding("sequence", call[0].dtype, call.tensors)


def draw_split(b: Builder, op: str, x: Tensor) -> Tensor:
    axis, way = b.axis(x.rank), b.choice(("each", "size", "sizes"))
    if way == "each" and x.shape[axis] <= 8:
        return b.add(op, x, axis=axis or None, keepdims=b.maybe(0))
    first = b.integer(-(-x.shape[axis] // 8), x.shape[axis])
    sizes = first if way != "sizes" else [n for n in (first, x.shape[axis] - first) if n]
    return b.add(op, x, b.constant(sizes, b.choice(("int64", "int32"))), axis=axis or None)


@of_containers("SplitToSequence", draw=draw_split)
def split(call: Call) -> Bounded:
    x, axis = call[0], call.axis(0)
    sizes = call.known(1) if call.optional(1) else np.array(1)
    require(sizes.min() >= 0 and (sizes.sum() == x.shape[axis] if sizes.ndim else sizes > 0), "the parts do not fit")
    cuts = np.cumsum(sizes)[:-1] if sizes.ndim else range(sizes, x.shape[axis], sizes)
    parts = np.split(np.arange(x.shape[axis]), cuts)
    squeezed = not call.optional(1) and not call.attr("keepdims", 1)
    return holding(
        "sequence", x.dtype, (moved(partial(np.take, indices=p[0] if squeezed else p, axis=axis), x) for p in parts)
    )


def draw_empty(b: Builder, op: str, x: Tensor) -> Tensor:
    sequence = b.add(op, dtype=None if x.dtype == "float32" else np_dtype_to_tensor_dtype(x.bounded.dtype))
    return b.add("SequenceInsert", sequence, x)


@of_containers("SequenceEmpty", draw=draw_empty)
def empty(call: Call) -> Bounded:
    return holding("sequence", tensor_dtype_to_np_dtype(call.attr("dtype")) if call.attrs else FLOAT32, ())


def _inserted(b: Builder, sequence: Tensor) -> Tensor:
    item = b.operand(next((x.shape for x in items_of(sequence.bounded)), (2,)), sequence.dtype)
    return b.add("SequenceInsert", sequence, item, _position(b, sequence, 1) if b.one_in(2) else None)


@of_containers("SequenceInsert", draw=lambda b, op, x: _inserted(b, sequence_from(b, x)))
def insert(call: Call) -> Bounded:
    items = items_of(call[0])
    items.insert(_place(call, 2, len(items), 1), call[1])
    return holding("sequence", call[0].dtype, items)


def _erased(b: Builder, sequence: Tensor) -> Tensor:
    return b.add("SequenceErase", sequence, _position(b, sequence) if b.one_in(2) else None)


@of_containers("SequenceErase", draw=lambda b, op, x: _erased(b, sequence_from(b, x)))
def erase(call: Call) -> Bounded:
    items = items_of(call[0])
    del items[_place(call, 1, len(items))]
    return holding("sequence", call[0].dtype, items)


def draw_at(b: Builder, op: str, x: Tensor) -> Tensor:
    sequence = sequence_from(b, x)
    return b.add(op, sequence, _position(b, sequence))


@of_containers("SequenceAt", draw=draw_at, weight=2)
def at(call: Call) -> Bounded:
    items = items_of(call[0])
    return items[_place(call, 1, len(items))]


@of_containers("SequenceLength", draw=lambda b, op, x: b.add(op, sequence_from(b, x)))
def length(call: Call) -> Bounded:
    return exact(np.int64(len(items_of(call[0]))))


def draw_concat(b: Builder, op: str, x: Tensor) -> Tensor:
    sequence, stacked = sequence_from(b, x), b.maybe(1)
    rank = next((len(item.shape) for item in items_of(sequence.bounded)), 0) + (stacked or 0)
    return b.add(op, sequence, axis=b.axis(rank), new_axis=stacked)


@of_containers("ConcatFromSequence", draw=draw_concat, weight=3)
def concat(call: Call) -> Bounded:
    join = np.stack if call.attr("new_axis", 0) else np.concatenate
    return moved(lambda *parts: join(parts, call.attrs["axis"]), *items_of(call[0]))


def draw_optional(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, type=np_dtype_to_tensor_dtype(x.bounded.dtype)) if b.one_in(4) else b.add(op, x)


@of_containers("Optional", draw=draw_optional)
def optional(call: Call) -> Bounded:
    dtype = call[0].dtype if call.tensors else tensor_dtype_to_np_dtype(call.attrs["type"])
    return holding("optional", dtype, call.tensors)


def draw_unwrapping(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x if b.opset >= _TAKES_TENSORS_SINCE and b.one_in(4) else b.apply("Optional", x))


def _content(call: Call) -> list[Bounded]:
    """A tensor or a sequence counts as an optional that holds it."""
    return [
        item for x in call.tensors for item in (x.items if isinstance(x, Container) and x.kind == "optional" else [x])
    ]


@of_containers("OptionalHasElement", draw=draw_unwrapping)
def has_element(call: Call) -> Bounded:
    return exact(np.bool_(len(_content(call))))


@of_containers("OptionalGetElement", draw=draw_unwrapping)
def get_element(call: Call) -> Bounded:
    return _content(call)[0]
