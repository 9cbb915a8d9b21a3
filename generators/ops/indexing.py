"""Ops that read or write elements by their indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.arithmetic import extreme
from archdiff.generators.registry import Call, normal_axes, op

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)
_ONE_BY_ONE = 8
"""Up to this many updates of one place are followed singly, which keeps short numbers exact."""


def _draw_range(b: Builder, length: int, step: int) -> tuple[int, int]:
    low = b.integer(0, max(length - 1, 0))
    high = b.integer(low + (b.plain or not b.one_in(12)), max(length, low + 1))
    start, end = (low, high) if step > 0 else (high - 1, low - 1)
    if end < 0:
        end = b.choice((INT64_MIN, -length - 1, -length - 9))
    elif end >= length:
        end = b.choice((length, INT64_MAX, length + 7))
    elif b.one_in(3):
        end -= length
    return start - length if 0 <= start < length and b.one_in(3) else start, end


def draw_slice(b: Builder, op: str, x: Tensor) -> Tensor:
    implicit = not b.layered and b.one_in(5)
    axes = [b.integer(1, x.rank - 1)] if b.layered else list(range(x.rank)) if implicit else b.axes(x.rank)
    steps = b.each((1, 2, -1, -2, 3), len(axes)) if not b.layered and b.one_in(2) else None
    ranges = [_draw_range(b, x.shape[axis], steps[i] if steps else 1) for i, axis in enumerate(axes)]
    dtype = "int32" if not b.plain and b.one_in(5) else "int64"
    limits = np.iinfo(dtype)
    starts, ends = (b.constant(np.clip(side, limits.min, limits.max), dtype) for side in zip(*ranges, strict=True))
    named = None if implicit else b.constant(axes, dtype)
    return b.add(op, x, starts, ends, named, b.constant(steps, dtype) if steps else None)


@op("Slice", draw=draw_slice, ranks=(1, 6), specials="all", weight=3)
def slice_(call: Call) -> Bounded:
    x, starts = call[0], call.ints(1)
    axes = normal_axes(call.ints(3, range(len(starts))), len(x.shape))
    index = [slice(None)] * len(x.shape)
    for axis, start, end, step in zip(axes, starts, call.ints(2), call.ints(4, [1] * len(starts)), strict=True):
        # Python would give nothing for a backward slice that starts before the tensor; ONNX starts at 0.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return moved(lambda v: v[tuple(index)], x)


def _draw_indices(b: Builder, data: np.ndarray, lengths: np.ndarray | int, narrow: bool = True) -> Tensor:
    """The indices as a constant or an input, and sometimes with some of them counted from the end."""
    if not b.plain and b.one_in(2):
        data = np.asarray(data - lengths * b.data(data.shape, "bool"))
    data = data.astype("int32" if narrow and b.one_in(3) else "int64")
    return b.feed(data) if not b.plain and b.one_in(3) else b.constant(data)


def _checked(indices: np.ndarray, lengths: Sequence[int] | int) -> np.ndarray:
    sizes = np.asarray(lengths, np.int64)
    require(np.all((indices >= -sizes) & (indices < sizes)), "an index is out of range")
    return np.where(indices < 0, indices + sizes, indices)


def _many(b: Builder, elements: int) -> int:
    """How many indices a large model has, if each stands for that many elements."""
    return max(b.choice((20_000, 100_000, 400_000)) // elements, 1)


def draw_gather(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.axis(x.rank)
    shape = b.choice(((2,), (), (1,), (3,), (2, 2), (5,), (1, 3), (2,) if b.plain else (0,)))
    indices = b.data((_many(b, x.size // x.shape[axis]),) if b.large else shape, "int64", (0, x.shape[axis] - 1))
    return b.add(op, x, _draw_indices(b, indices, x.shape[axis]), axis=axis or None)


@op("Gather", draw=draw_gather, ranks=(1, 5), empty=False, specials="all", weight=2)
def gather(call: Call) -> Bounded:
    axis = call.axis(0)
    indices = _checked(call.known(1), call[0].shape[axis])
    return moved(lambda v: np.take(v, indices, axis), call[0])


def _element_index(call: Call) -> tuple[np.ndarray, ...]:
    axis, indices = call.axis(0), call.known(1)
    require(indices.ndim == len(call[0].shape), "the ranks differ")
    index: list[bounds.Array] = list(np.indices(indices.shape))
    index[axis] = _checked(indices, call[0].shape[axis])
    return tuple(index)


def draw_gather_elements(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.axis(x.rank)
    shape = [max(n - less, 1) for n, less in zip(x.shape, b.each((0, 0, 1), x.rank), strict=True)]
    shape[axis] = _many(b, x.size // x.shape[axis]) if b.large else b.integer(1, 4)
    indices = b.data(shape, "int64", (0, x.shape[axis] - 1))
    return b.add(op, x, _draw_indices(b, indices, x.shape[axis]), axis=axis or None)


@op("GatherElements", draw=draw_gather_elements, ranks=(1, 5), empty=False, specials="all")
def gather_elements(call: Call) -> Bounded:
    index = _element_index(call)
    return moved(lambda v: v[index], call[0])


def draw_gather_nd(b: Builder, op: str, x: Tensor) -> Tensor:
    batch = b.integer(0, x.rank - 1) if not b.plain and b.one_in(3) else 0
    lengths = np.array(x.shape[batch : b.integer(batch + 1, x.rank)])
    picks = (_many(b, x.size // int(lengths.prod())),) if b.large else b.choice(((2,), (), (3,), (2, 2)))
    shape = (*x.shape[:batch], *picks, len(lengths))
    indices = b.data(shape, "int64", (0, 999)) % lengths
    return b.add(op, x, _draw_indices(b, indices, lengths, narrow=False), batch_dims=batch or None)


def _nd_index(call: Call) -> tuple[np.ndarray, ...]:
    shape, indices, batch = call[0].shape, call.known(1), call.attr("batch_dims", 0)
    depth = indices.shape[-1]
    require(0 < depth <= len(shape) - batch and indices.shape[:batch] == shape[:batch], "the indices do not fit")
    coordinates = np.moveaxis(_checked(indices, shape[batch : batch + depth]), -1, 0)
    return (*np.indices(indices.shape[:-1])[:batch], *coordinates)


@op("GatherND", draw=draw_gather_nd, ranks=(1, 5), empty=False, specials="all")
def gather_nd(call: Call) -> Bounded:
    index = _nd_index(call)
    return moved(lambda v: v[index], call[0])


def _draw_reduction(b: Builder, x: Tensor) -> str | None:
    if b.opset < 16 or x.dtype == "bool" or b.plain:
        return None
    return b.maybe(*("add", "mul", "none", "max", "min")[: 3 if b.opset < 18 else 5])


def _crowded(b: Builder, places: int, shape: Sequence[int]) -> np.ndarray:
    """Indices that repeat. In a large model they may all fall on a few places, so that threads meet there."""
    return b.data(shape, "int64", (0, min(b.choice((places, 64, 4)) if b.large else places, places) - 1))


def draw_scatter_elements(b: Builder, op: str, x: Tensor) -> Tensor:
    axis, reduction = b.axis(x.rank), _draw_reduction(b, x)
    shape = [max(n - less, 1) for n, less in zip(x.shape, b.each((0, 0, 1), x.rank), strict=True)]
    shape[axis] = x.shape[axis]
    indices = np.argsort(b.data(shape), axis).take(
        range(b.integer(1, x.shape[axis] if b.large else min(x.shape[axis], 4))), axis
    )
    if reduction not in (None, "none"):
        indices = _crowded(b, x.shape[axis], indices.shape)
    updates = b.operand(indices.shape, x.dtype)
    return b.add(op, x, _draw_indices(b, indices, x.shape[axis]), updates, axis=axis or None, reduction=reduction)


def draw_scatter_nd(b: Builder, op: str, x: Tensor) -> Tensor:
    reduction, lengths = _draw_reduction(b, x), x.shape[: b.integer(1, x.rank)]
    places = int(np.prod(lengths))
    flat = np.argsort(b.data((places,)))[: b.integer(1, places if b.large else 4)]
    if reduction not in (None, "none"):
        flat = _crowded(b, places, (_many(b, x.size // places),) if b.large else flat.shape)
    indices = _draw_indices(b, np.stack(np.unravel_index(flat, lengths), -1), np.array(lengths), narrow=False)
    return b.add(op, x, indices, b.operand((len(flat), *x.shape[len(lengths) :]), x.dtype), reduction=reduction)


@op("ScatterElements", draw=draw_scatter_elements, ranks=(1, 5), empty=False)
@op("ScatterND", draw=draw_scatter_nd, ranks=(1, 5), empty=False)
def scatter(call: Call) -> Bounded:
    x, reduction = call[0], call.attr("reduction", "none")
    known = ("none", "add", "mul", "max", "min")[: 3 if call.opset < 18 else 5]
    require(reduction in known, "this reduction is not modelled")
    index = _nd_index(call) if call.op == "ScatterND" else _element_index(call)
    places = np.arange(x.value.size).reshape(x.shape)[index]
    require(places.shape == call[2].shape, "the updates do not fit the indices")
    flat, updates, places = moved(np.ravel, x), moved(np.ravel, call[2]), places.ravel()
    most = np.bincount(places).max(initial=0)
    if most > _ONE_BY_ONE and reduction in ("add", "max", "min") and x.dtype.kind != "b":
        return moved(lambda v: v.reshape(x.shape), _accumulated(flat, places, updates, reduction))
    require(most * max(places.size, x.value.size) <= 1 << 24, "too many updates of one place to evaluate")
    waiting = np.arange(places.size)
    while waiting.size:  # each round updates every place at most once
        first = np.unique(places[waiting], return_index=True)[1]
        require(reduction != "none" or first.size == waiting.size, "the order of repeated indices is open")
        flat = _updated(flat, places[waiting[first]], _taken(updates, waiting[first]), reduction)
        waiting = np.delete(waiting, first)
    if reduction == "add" and bounds.is_float(x):
        # The updates may be added in any order.
        sizes = np.abs(x.value).ravel() + np.bincount(places, np.abs(updates.value), x.value.size)
        repeats = np.bincount(places, minlength=x.value.size)
        flat = bounds.widened(flat, (repeats > 1) * repeats * bounds.UNIT[x.dtype] * sizes)
    return moved(lambda v: v.reshape(x.shape), flat)


def _accumulated(flat: Bounded, places: np.ndarray, updates: Bounded, reduction: str) -> Bounded:
    """All updates at once, in any order."""

    def folded(step: np.ufunc, start: np.ndarray, terms: np.ndarray) -> np.ndarray:
        result = start.copy()
        step.at(result, places, terms)
        return result

    if reduction != "add":
        value = folded(np.maximum if reduction == "max" else np.minimum, flat.value, updates.value)
        return Bounded(value, flat.dtype, folded(np.maximum, error_of(flat), error_of(updates)))
    value, carried = folded(np.add, flat.value, updates.value), folded(np.add, error_of(flat), error_of(updates))
    sizes = folded(np.add, bounds.reach(flat), bounds.reach(updates))
    if not bounds.is_float(flat):
        return bounds.whole(value, sizes, flat.dtype, carried)
    repeats = np.bincount(places, minlength=value.size)
    return bounds.rounded(value, flat.dtype, carried, steps=repeats + 1, scale=sizes, exact_where=repeats == 0)


def _taken(x: Bounded, places: np.ndarray) -> Bounded:
    return moved(lambda v: v[places], x)


def _updated(flat: Bounded, places: np.ndarray, new: Bounded, reduction: str) -> Bounded:
    old = _taken(flat, places)
    if reduction in ("add", "mul"):
        new = bounds.plus(old, new) if reduction == "add" else bounds.times(old, new)
    elif reduction != "none":
        new = extreme(old, new, largest=reduction == "max")

    def put(array: np.ndarray, values: np.ndarray) -> np.ndarray:
        array = array.copy()
        array[places] = values
        return array

    return moved(put, flat, new)


def draw_compress(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.axis(x.rank) if b.integer(0, 3) else None
    length = x.size if axis is None else x.shape[axis]
    condition = b.data((max(length - b.choice((0, 0, 1)), 1),), "bool")
    condition[0] |= not b.one_in(4)
    return b.add(op, x, b.feed(condition) if b.one_in(2) else b.constant(condition), axis=axis)


@op("Compress", draw=draw_compress, ranks=(1, 5), empty=False, specials="all")
def compress(call: Call) -> Bounded:
    return moved(lambda v: np.compress(call.ints(1), v, call.attr("axis")), call[0])


def draw_trilu(b: Builder, op: str, x: Tensor) -> Tensor:
    k = b.maybe(1, -1, 0, 2, -3, 9)
    return b.add(op, x, None if k is None else b.ints(k), upper=b.maybe(0))


@op("Trilu", draw=draw_trilu, ranks=(2, 5), specials="all")
def trilu(call: Call) -> Bounded:
    require(len(call[0].shape) > 1, "not a matrix")
    k = call.known(1).item() if call.optional(1) else 0
    return moved(lambda v: (np.triu if call.attr("upper", 1) else np.tril)(v, k), call[0])


def draw_reverse_sequence(b: Builder, op: str, x: Tensor) -> Tensor:
    batch = b.choice((1, 0))
    lengths = b.parameter((x.shape[batch],), "int64", (1, x.shape[1 - batch]))
    return b.add(op, x, lengths) if batch else b.add(op, x, lengths, batch_axis=0, time_axis=1)


@op("ReverseSequence", draw=draw_reverse_sequence, ranks=(2, 5), empty=False, specials="all")
def reverse_sequence(call: Call) -> Bounded:
    batch, time = call.attr("batch_axis", 1), call.attr("time_axis", 0)
    lengths, steps = call.known(1), np.arange(call[0].shape[time])[:, None]
    require({batch, time} == {0, 1} and lengths.shape == (call[0].shape[batch],), "one length per sequence")
    require(np.all((lengths >= 0) & (lengths <= len(steps))), "a length is out of range")
    source = np.where(steps < lengths, lengths - 1 - steps, steps)
    return moved(lambda v: v.swapaxes(0, time)[source, np.arange(len(lengths))].swapaxes(0, time), call[0])


@op("NonZero", ranks=(1, 5), specials="all")
def non_zero(call: Call) -> Bounded:
    x = call[0]
    require(x.shape, "the spec leaves a scalar open")
    require(x.error is None or np.all((x.error == 0) | (np.abs(x.value * 1.0) > x.error)), "rounding decides the shape")
    return bounds.exact(np.array(np.nonzero(x.value), np.int64))


def draw_unique(b: Builder, op: str, x: Tensor) -> Tensor:
    if x.bounded.error is not None or not b.nodes:
        x = b.input(x.shape, x.dtype, "ties")
    axis = b.axis(x.rank) if b.one_in(2) else None
    return b.add_many(op, b.choice((1, 4, 2, 3)), x, axis=axis, sorted=b.maybe(0))[0]


@op("Unique", draw=draw_unique, ranks=(1, 4), empty=False)
def unique(call: Call) -> list[Bounded]:
    data, axis = call.known(0), call.attr("axis")
    values, first, inverse, counts = np.unique(data, True, True, True, axis)
    if not call.attr("sorted", 1):
        order = np.argsort(first)
        values, first, counts = values.take(order, axis), first[order], counts[order]
        inverse = np.argsort(order)[inverse]
    return [
        Bounded(values, call[0].dtype),
        *(bounds.exact(v.ravel().astype(np.int64)) for v in (first, inverse, counts)),
    ]
