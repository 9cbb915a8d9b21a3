"""Ops that rearrange a tensor's elements."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.registry import Call, normal_axes, op


@op("Identity", specials="all")
def identity(call: Call) -> Bounded:
    return call[0]


def draw_dropout(b: Builder, op: str, x: Tensor) -> Tensor:
    if b.plain or not b.one_in(2):
        return b.add(op, x)
    training = b.constant(False) if b.one_in(2) else None
    return b.add_many(op, b.choice((1, 1, 2)), x, b.constant(b.choice((0.5, 0.0)), "float32"), training)[0]


@op("Dropout", draw=draw_dropout, specials="all")
def dropout(call: Call) -> list[Bounded]:
    require(call.optional(2) is None or not call.known(2), "training is random")
    return [call[0], Bounded(np.ones(call[0].shape, bool), np.dtype(bool))]


def draw_reshape(b: Builder, op: str, x: Tensor) -> Tensor:
    if b.layered and x.rank:
        shape = [x.shape[0], *b.factors(math.prod(x.shape[1:]), b.choice((3, 3, 1)))]
    else:
        shape = b.factors(x.size, b.integer(0 if x.size == 1 else 1, 4))
    if x.size == 0:
        return b.add(op, x, b.ints(shape), allowzero=1) if b.opset >= 14 else b.add(op, x, b.ints([0] * x.rank))
    allowzero = 1 if b.opset >= 14 and not b.plain and b.one_in(8) else None
    if not allowzero and b.one_in(3):
        shape = [0 if x.shape[i : i + 1] == (n,) else n for i, n in enumerate(shape)]
    if shape and b.one_in(3):
        shape[b.integer(0, len(shape) - 1)] = -1
    return b.add(op, x, b.ints(shape), allowzero=allowzero)


@op("Reshape", draw=draw_reshape, specials="all", weight=2)
def reshape(call: Call) -> Bounded:
    shape = call.ints(1)
    require(all(n >= -1 for n in shape), "a negative length")
    if not call.attr("allowzero", 0):
        shape = [call[0].shape[i] if n == 0 else n for i, n in enumerate(shape)]
    return moved(lambda x: x.reshape(shape), call[0])


def draw_flatten(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, axis=None if b.layered else b.maybe(*range(-x.rank, x.rank + 1)))


@op("Flatten", draw=draw_flatten, ranks=(1, 6), specials="all")
def flatten(call: Call) -> Bounded:
    shape, axis = call[0].shape, call.attr("axis", 1)
    require(abs(axis) <= len(shape), "axis out of range")
    return moved(lambda x: x.reshape(math.prod(shape[:axis]), math.prod(shape[axis:])), call[0])


def draw_squeeze(b: Builder, op: str, x: Tensor) -> Tensor:
    if 1 not in x.shape:
        x = b.apply("Unsqueeze", x)
    if b.one_in(4):
        return b.add(op, x)
    units = b.shuffled([axis for axis, n in enumerate(x.shape) if n == 1])
    return b.add(op, x, b.ints([b.signed(axis, x.rank) for axis in units[: b.integer(1, len(units))]]))


@op("Squeeze", draw=draw_squeeze, ranks=(0, 5), specials="all")
def squeeze(call: Call) -> Bounded:
    axes = call.ints(1)
    require(axes != [], "the spec does not say what empty axes mean")
    return moved(lambda x: x.squeeze(axes and normal_axes(axes, x.ndim)), call[0])


def draw_unsqueeze(b: Builder, op: str, x: Tensor) -> Tensor:
    added = b.choice((1, 1, 2)) if x.rank < 4 else 1
    return b.add(op, x, b.ints(b.axes(x.rank + added, at_least=added)[:added]))


@op("Unsqueeze", draw=draw_unsqueeze, ranks=(0, 5), specials="all")
def unsqueeze(call: Call) -> Bounded:
    return moved(lambda x: np.expand_dims(x, call.ints(1)), call[0])


def draw_transpose(b: Builder, op: str, x: Tensor) -> Tensor:
    if not b.nodes and x.rank < 5 and b.one_in(4):  # a cube has the same shape under every permutation
        x = b.input((b.choice((2, 3)),) * x.rank, x.dtype)
    if b.layered:
        return b.add(op, x, perm=[0, *b.shuffled(range(1, x.rank))])
    return b.add(op, x, perm=b.shuffled(range(x.rank)) if b.integer(0, 5) else None)


@op("Transpose", draw=draw_transpose, ranks=(1, 6), specials="all", weight=3)
def transpose(call: Call) -> Bounded:
    require(min(call.attr("perm") or [0]) >= 0, "a negative axis")
    return moved(lambda x: x.transpose(call.attr("perm")), call[0])


def draw_concat(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.integer(1, x.rank - 1) if b.layered else b.axis(x.rank)
    parts = [x]
    for _ in range(1 if b.layered else b.choice((1, 1, 2, 0, 3))):
        shape = list(x.shape)
        if not b.layered:
            shape[axis] = b.choice((shape[axis], shape[axis], 1, 2, 3, 1 if b.plain else 0))
        parts.append(b.operand(shape, x.dtype))
    return b.add(op, *b.shuffled(parts), axis=axis)


@op("Concat", draw=draw_concat, ranks=(1, 6), specials="all", weight=2)
def concat(call: Call) -> Bounded:
    return moved(lambda *parts: np.concatenate(parts, call.axis(0)), *call.tensors)


def draw_split(b: Builder, op: str, x: Tensor) -> Tensor:
    require(x.rank > 1 or not b.layered, "a layer does not split its batch")
    axis = b.integer(1, x.rank - 1) if b.layered else b.axis(x.rank)
    length, count = x.shape[axis], b.choice((2, 2, 3, 1))
    if b.opset >= 18 and -(-length // count) * (count - 1) < length and b.one_in(2):
        return b.choice(b.add_many(op, count, x, axis=axis, num_outputs=count))
    if b.opset < 18 and length % count == 0 and b.one_in(2):
        return b.choice(b.add_many(op, count, x, axis=axis or None))
    margin = 1 if b.plain or not b.one_in(4) else 0
    cuts = sorted({b.integer(margin, length - margin) for _ in range(count - 1) if length > margin})
    return b.choice(b.add_many(op, len(cuts) + 1, x, b.ints(np.diff([0, *cuts, length])), axis=axis))


@op("Split", draw=draw_split, ranks=(1, 6), specials="all")
def split(call: Call) -> list[Bounded]:
    axis, sizes = call.axis(0), call.ints(1)
    length = call[0].shape[axis]
    if call.opset >= 18:
        require(call.attr("num_outputs") == (None if sizes else call.outputs), "give either split or num_outputs")
    if sizes is None:
        require(call.opset >= 18 or length % call.outputs == 0, "uneven parts")
        size = -(-length // call.outputs)
        sizes = [size] * (call.outputs - 1) + [length - size * (call.outputs - 1)]
    require(len(sizes) == call.outputs and sum(sizes) == length and min(sizes) >= 0, "the parts do not add up")
    ends = np.cumsum(sizes)
    parts = [np.arange(end - size, end) for size, end in zip(sizes, ends, strict=True)]
    return [moved(partial(np.take, indices=part, axis=axis), call[0]) for part in parts]


def draw_expand(b: Builder, op: str, x: Tensor) -> Tensor:
    shape = b.broadcastable(x.shape) if b.one_in(2) else tuple(b.choice((2, 3, 1)) if n == 1 else n for n in x.shape)
    return b.add(op, x, b.ints(shape))


@op("Expand", draw=draw_expand, specials="all")
def expand(call: Call) -> Bounded:
    shape = np.broadcast_shapes(call[0].shape, tuple(call.ints(1)))
    return moved(lambda x: np.broadcast_to(x, shape), call[0])


def draw_tile(b: Builder, op: str, x: Tensor) -> Tensor:
    if b.large:
        return b.add(op, x, b.ints(b.shuffled([b.choice((2, 3)), *[1] * (x.rank - 1)])))
    return b.add(op, x, b.ints(b.each((1, 2, 1, 3) if b.plain or not b.one_in(12) else (1, 2, 0), x.rank)))


@op("Tile", draw=draw_tile, ranks=(1, 5), specials="all")
def tile(call: Call) -> Bounded:
    require(len(call.ints(1)) == len(call[0].shape), "one repeat count per axis")
    return moved(lambda x: np.tile(x, call.ints(1)), call[0])


def draw_depth_to_space(b: Builder, op: str, x: Tensor) -> Tensor:
    block = b.choice((2, 2, 3, 1))
    if x.shape[1] % block**2:
        x = b.input((1, block**2 * b.choice((2, 3, 1)), *x.shape[2:]), x.dtype)
    return b.add(op, x, blocksize=block, mode=b.maybe("CRD", "CRD", "DCR"))


@op("DepthToSpace", draw=draw_depth_to_space, ranks=(4, 4), empty=False, specials="all", weight=2)
def depth_to_space(call: Call) -> Bounded:
    (n, c, h, w), k = call[0].shape, call.attr("blocksize")
    depth = c // k**2
    columns_first = call.attr("mode", "DCR") == "CRD"
    parts = (n, depth, k, k, h, w) if columns_first else (n, k, k, depth, h, w)
    order = (0, 1, 4, 2, 5, 3) if columns_first else (0, 3, 4, 1, 5, 2)
    return moved(lambda x: x.reshape(parts).transpose(order).reshape(n, depth, h * k, w * k), call[0])


def draw_space_to_depth(b: Builder, op: str, x: Tensor) -> Tensor:
    block = b.choice((2, 2, 3, 1))
    if x.shape[2] % block or x.shape[3] % block:
        x = b.add("Pad", x, b.ints([0] * 6 + [-x.shape[2] % block, -x.shape[3] % block]))
    return b.add(op, x, blocksize=block)


@op("SpaceToDepth", draw=draw_space_to_depth, ranks=(4, 4), empty=False, specials="all")
def space_to_depth(call: Call) -> Bounded:
    (n, c, h, w), k = call[0].shape, call.attr("blocksize")
    parts = (n, c, h // k, k, w // k, k)
    order = (0, 1, 3, 5, 2, 4) if call.attr("mode", "DCR") == "CRD" else (0, 3, 5, 1, 2, 4)
    return moved(lambda x: x.reshape(parts).transpose(order).reshape(n, c * k * k, h // k, w // k), call[0])
