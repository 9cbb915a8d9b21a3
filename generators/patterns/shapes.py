"""Rewrites of layout and shape computations."""

from __future__ import annotations

import numpy as np

from archdiff.generators.builder import Tensor
from archdiff.generators.growth import grow
from archdiff.generators.patterns.sketch import NUMBERS, Sketch, pattern

RESHAPES = ("Reshape", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
# The ops that transposes are pushed through, by rewriting their axes.
AXIS_OPS = (
    *("Add", "Mul", "Concat", "Split", "Pad", "Slice", "Tile", "Squeeze", "Unsqueeze", "Softmax", "LogSoftmax"),
    *("Hardmax", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceProd", "ReduceL1", "ReduceLogSumExp", "ArgMax"),
    *("ArgMin", "Shape", "Resize", "Reshape", "Gather", "Where", "PRelu", "Clip", "Cast", "Sum", "Max", "MaxPool"),
    *("QuantizeLinear", "DequantizeLinear", "Transpose", "Expand"),
)


@pattern((3, 4, 4, 2), NUMBERS, weight=7)
def transpose_sandwich(p: Sketch, x: Tensor) -> Tensor:
    b = p.b
    perm = b.choice(([0, 3, 1, 2], [0, 2, 3, 1])) if x.rank == 4 and b.one_in(2) else b.shuffled(range(x.rank))
    y = p("Transpose", x, perm=perm)
    for _ in range(b.choice((1, 1, 2))):
        y = grow(b, y, () if b.one_in(5) else AXIS_OPS)
    if y.rank == x.rank and b.integer(0, 3):
        return p("Transpose", y, perm=np.argsort(perm).tolist())
    return p.drawn("Transpose", y)


@pattern(dtypes=NUMBERS, weight=3)
def reshape_chain(p: Sketch, x: Tensor) -> Tensor:
    if p.b.one_in(4):
        x = p.b.input((*x.shape[1:], 0), x.dtype)
    for _ in range(p.b.integer(2, 3)):
        x = p.drawn(p.b.choice(RESHAPES), x)
    return x


@pattern((3, 2, 4), NUMBERS, weight=3)
def computed_shape(p: Sketch, x: Tensor) -> Tensor:
    """A target shape put together from Shape, Gather, Unsqueeze and Concat, as exported from dynamic code."""
    b = p.b
    order = b.shuffled(range(x.rank)) if b.one_in(2) else list(range(x.rank))
    source = b.input([x.shape[axis] for axis in b.shuffled(range(x.rank))], x.dtype) if b.one_in(4) else x
    parts = []
    for axis in order[: b.integer(1, x.rank - 1)]:
        kind, at = b.integer(0, 3), source.shape.index(x.shape[axis]) if source is not x else axis
        if kind == 0:
            parts.append(b.ints([x.shape[axis]]))
        elif kind == 1:
            parts.append(p("Slice", p("Shape", source), b.ints([at]), b.ints([at + 1])))
        else:
            parts.append(p("Unsqueeze", p("Gather", p("Shape", source), b.ints(b.signed(at, x.rank))), b.ints([0])))
    parts.insert(b.choice((len(parts), 0)), b.ints([-1]))
    target = b.add("Concat", *parts, axis=0)
    if b.one_in(4):
        target = p("Reshape", target, b.ints([-1]))
    return p("Reshape", x, target, allowzero=b.maybe(1) if b.opset >= 14 else None)


@pattern((2, 3, 4), NUMBERS, weight=3)
def pieces(p: Sketch, x: Tensor) -> Tensor:
    """Gathers and Slices that together cover an axis become one Split; a Concat of them may vanish."""
    b = p.b
    axis = b.choice([axis for axis, n in enumerate(x.shape) if n <= 4] or [0])
    length, named = x.shape[axis], b.signed(axis, x.rank)
    x = p.drawn("Identity", x) if b.one_in(2) else x
    kinds = b.choice((("scalar",), ("vector",), ("slice",), ("scalar", "vector", "slice")))
    parts = []
    for index in b.shuffled(range(min(length, 4))):
        kind, at = b.choice(kinds), b.signed(index, length)
        if kind == "slice":
            step = b.ints([b.choice((1, 2))]) if b.one_in(4) else None
            end = index + 1 if index < 3 else length
            parts.append(p("Slice", x, b.ints([at]), b.ints([end]), b.ints([named]), step))
        else:
            parts.append(p("Gather", x, b.ints(at if kind == "scalar" else [at]), axis=named))
    if all(part.rank == x.rank for part in parts) and b.one_in(2):
        return p("Concat", *parts, axis=named)
    return [p("Abs", part) for part in parts][-1]


@pattern(dtypes=NUMBERS)
def gathered_range(p: Sketch, x: Tensor) -> Tensor:
    b, axis = p.b, p.b.axis(x.rank)
    length = x.shape[axis]
    start, limit, delta = b.choice(((0, length, 1), (0, length, 2), (-length, 0, 1), (length - 1, -1, -1), (-1, 1, 1)))
    ends = b.feed(np.array(limit)) if b.one_in(2) else b.ints(limit)
    return p("Gather", x, b.add("Range", b.ints(start), ends, b.ints(delta)), axis=axis)


@pattern(dtypes=NUMBERS, weight=3)
def repeated_op(p: Sketch, x: Tensor) -> Tensor:
    repeats = ("Slice", "Pad", "Concat", "Transpose", "Gather", "Expand", "Tile", "ReduceSum", "ReduceMax", "Resize")
    pairs = (("Split", "Concat"), ("Concat", "Split"), ("Concat", "Slice"), ("Pad", "Slice"), ("Unsqueeze", "Gather"))
    more = (("Expand", "Add"), ("Concat", "ReduceMin"), ("ReduceMean", "Reshape"), ("Unsqueeze", "Expand"))
    for op in p.b.choice((*((op, op) for op in repeats), *pairs, *more)):
        x = p.drawn(op, x)
    return x


@pattern((4,), NUMBERS)
def channel_shuffle(p: Sketch, x: Tensor) -> Tensor:
    b, (n, _, h, w) = p.b, x.shape
    x = b.input((n, 8, h, w), x.dtype)
    inner: tuple[int, ...]
    if b.one_in(2):
        inner, perm, outer = (n, 2, 4, h, w), [0, 2, 1, 3, 4], x.shape
    else:
        inner, perm, outer = (
            (n, 2, 2, 2, h, w),
            b.choice(([0, 3, 4, 1, 5, 2], [0, 1, 4, 2, 5, 3])),
            (n, 2, 2 * h, 2 * w),
        )
    return p("Reshape", p("Transpose", p("Reshape", x, b.ints(inner)), perm=perm), b.ints(outer))


@pattern((4,))
def computed_resize(p: Sketch, x: Tensor) -> Tensor:
    b = p.b
    image = b.cast(b.add("Slice", p("Shape", x), b.ints([2]), b.ints([4])), "float32")
    lengths = b.cast(p("Floor", p("Mul", image, b.choice((2, 1.5)))), "int64")
    sizes = b.add("Concat", b.ints(x.shape[:2]), lengths, axis=0)
    return p("Resize", x, None, None, sizes, mode=b.maybe("linear"))
