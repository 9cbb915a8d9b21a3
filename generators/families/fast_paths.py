"""Forms of common ops that runtimes give kernels of their own, and that an op's usual draw seldom or never makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.dtypes import DTYPES
from archdiff.generators.families.steps import first_success
from archdiff.generators.focus import Focus
from archdiff.generators.growth import is_damped
from archdiff.generators.model import Model
from archdiff.generators.ops.attention import MILD
from archdiff.generators.ops.quantization import BYTES, draw_scale, draw_zero_point
from archdiff.generators.ops.recurrent import ACTIVATIONS, DEFAULT_ACTIVATIONS, GATES
from archdiff.generators.ops.reductions import add_reduction
from archdiff.generators.ops.windows import draw_window
from archdiff.generators.schemas import CONTRIB

_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
_ONE_HOT_TYPES = {
    "int64": (("float32", "float32"), ("int32", "float32"), ("float32", "int32")),
    "int32": (("int32", "float32"), ("float32", "float32")),
    "float32": (("float32", "float32"), ("int64", "int64")),
}
"""For each type of indices, the types of depth and values that onnxruntime has a kernel for."""


def fast_path_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, focus)


def _build(b: Builder) -> Model:
    """Several unconnected nodes of one form, since a load costs more than a node."""
    form = b.choice(_FORMS)

    def step(b: Builder) -> Tensor:
        y = form(b)
        require(not is_damped(b, 0), "a known fault")
        return y

    first_success(b, step)
    for _ in range(b.integer(0, 3)):
        b.attempt(step, b)
    return b.finish()


def _since(b: Builder, opset: int) -> None:
    if b.opset < opset and not b.nodes and opset <= b.newest_opset:
        b.opset = b.integer(opset, b.newest_opset)
    require(b.opset >= opset, "the opset is too old")


def _dtype(b: Builder, op: str, among: tuple[str, ...] = DTYPES) -> str:
    dtypes = [dtype for dtype in among if b.supports(op, dtype)]
    require(dtypes, "the consumer lacks the op")
    return b.choice(dtypes)


def _resized_image(b: Builder) -> Tensor:
    """As preprocessing has it: integer pixels, perhaps with their channels last or smoothed."""
    dtype, smoothed = _dtype(b, "Resize", ("uint8", "int8", "int32", "float32")), b.maybe(1)
    _since(b, 18 if smoothed else 13)
    layout = b.choice(("11hw", "1hwc", "hw", "1chw", "dhw", "1cdhw"))
    shape = [{"1": 1, "c": b.choice((3, 1, 4))}.get(axis) or b.integer(2, 7) for axis in layout]
    x = b.input(shape, dtype, "plain" if dtype == "float32" else (60, 127 if dtype == "int8" else 255))
    sizes = [b.integer(1, 9) if axis in "dhw" else length for axis, length in zip(layout, shape, strict=True)]
    rule = b.maybe("asymmetric", "align_corners", "pytorch_half_pixel", *("tf_crop_and_resize",) * (not smoothed))
    corners = [edge if axis in "dhw" else float(edge > 0.5) for edge in (0.25, 1.25) for axis in layout]
    roi = b.constant(corners, "float32") if rule == "tf_crop_and_resize" else None
    attrs = {"mode": "linear", "antialias": smoothed, "coordinate_transformation_mode": rule}
    return b.add("Resize", x, roi, None, b.ints(sizes), **attrs)


def _quantized_convolution(b: Builder) -> Tensor:
    """Depthwise, pointwise or dense, with channels enough for whole vectors and weights that have no offset."""
    dtype, rank = _dtype(b, "QLinearConv", BYTES), b.choice((2, 2, 2, 1, 3))
    channels, side = b.choice((16, 8, 3, 24, 32)), b.choice((3, 1, 5, 2) if rank < 3 else (1, 2))
    group, filters = (channels, channels) if b.one_in(2) else (1, b.choice((8, 16, 5)))
    x = b.input((1, channels, *(side + b.integer(0, 3) for _ in range(rank))), dtype, "full")
    signed = dtype == "int8" or not b.one_in(3)
    shape, each = (filters, channels // group, *(side,) * rank), (filters,) if b.one_in(2) else ()
    weights = b.weights(shape, "int8", (-64, 63)) if signed else b.weights(shape, "uint8", "full")
    zero = b.constant(np.full(each, b.choice((0, 0, 3)) if signed else 128), weights.dtype)
    grids = (draw_scale(b), draw_zero_point(b, dtype), weights, draw_scale(b, each), zero)
    result = (b.constant(b.choice((4.0, 0.77, 20.0)), "float32"), draw_zero_point(b, dtype))
    bias = b.weights((filters,), "int32", (-5000, 5000)) if b.one_in(2) else None
    attrs = {"pads": b.maybe((side // 2,) * 2 * rank), "strides": b.maybe((2,) * rank), "group": group}
    return b.add("QLinearConv", x, *grids, *result, bias, **attrs)


def _quantized_pool(b: Builder) -> Tensor:
    """With its channels last, as an optimizer leaves it."""
    op = f"{CONTRIB}QLinearAveragePool"
    dtype, sides = _dtype(b, op, BYTES), tuple(b.integer(2, 5) for _ in range(b.choice((2, 1, 3))))
    x = b.input((1, *sides, b.choice((3, 8, 17))), dtype, "full")
    grids = [part for _ in range(2) for part in (draw_scale(b), draw_zero_point(b, dtype))]
    window = draw_window(b, sides, dilated=False, pool=True)
    return b.add(op, x, *grids, channels_last=1, count_include_pad=b.maybe(1), **window)


def _product_with_nibbles(b: Builder) -> Tensor:
    """How a language model's 4-bit weights are written in ONNX's own ops."""
    _since(b, 21)
    dtype, block, columns = b.choice(("int4", "uint4")), b.choice((16, 32, 64)), b.choice((2, 3, 8, 17))
    rows, real = block * b.choice((1, 2, 3)) - b.choice((0, 0, 5)), b.choice(("float32", "float32", "float16"))
    require(("DequantizeLinear", dtype) not in b.focus.avoid, "the consumer lacks the type")
    grid = (-(-rows // block), columns)
    stored = (b.weights((rows, columns), dtype), draw_scale(b, grid, real), b.maybe(b.weights(grid, dtype)))
    weights = b.add("DequantizeLinear", *stored, axis=0, block_size=block)
    # The optimizer's kernel may round x to 8 bits, so x lies on the grid that it then chooses.
    steps = b.data((b.choice((1, 3)), rows), "int64", (-127, 127))
    steps[:, ::block] = 127
    return b.add("MatMul", b.feed((steps / 128).astype(real)), weights)


def _reduction(b: Builder) -> Tensor:
    """Each pattern of kept and reduced axes has its own loop, and so has a tensor with one element or none."""
    op, pattern = f"Reduce{b.choice(_REDUCTIONS)}", b.choice(("kr", "rk", "krk", "rkr", "r", "rkrk"))
    shape = [b.choice((2, 3, 1, 17)) if len(pattern) < 3 else b.choice((2, 3, 1)) for _ in pattern]
    if b.one_in(3):
        shape = [1] * len(shape) if b.one_in(2) else [*shape[:-1], 0][:: b.choice((1, -1))]
    x = b.input(shape, _dtype(b, op), (1, 2))
    return add_reduction(b, op, x, [axis for axis, kind in enumerate(pattern) if kind == "r"])


def _scatter(b: Builder) -> Tensor:
    """Each reduction has a kernel for each dtype."""
    _since(b, 18)
    op = b.choice(("ScatterElements", "ScatterND"))
    dtype, length = _dtype(b, op, tuple(name for name in DTYPES if name not in ("bool", "float16"))), b.choice((3, 17))
    x, updates = (b.input((rows, length), dtype, (1, 4)) for rows in (4, 2))
    indices = b.weights((2, length if op == "ScatterElements" else 1), "int64", (0, 3))
    return b.add(op, x, indices, updates, reduction=b.choice(("add", "mul", "max", "min")))


def _padded_sequences(b: Builder) -> Tensor:
    """A recurrent layer over a batch whose sequences differ in length, or with other activations."""
    op, direction = b.choice(tuple(GATES)), b.maybe("reverse", "bidirectional")
    require(b.supports(op, "float32"), "the consumer lacks the op")
    steps, batch, hidden = b.integer(2, 4), b.integer(1, 4), b.choice((2, 1, 5))
    passes, rows = 1 + (direction == "bidirectional"), GATES[op] * hidden
    weights = [b.weights((passes, *shape), style=(-0.5, 0.5)) for shape in ((rows, 3), (rows, hidden), (2 * rows,))]
    lengths = b.feed(b.data((batch,), "int32", (steps - 1, steps))) if b.integer(0, 2) else None
    attrs: dict[str, Any] = {"hidden_size": hidden, "direction": direction}
    if not lengths or b.one_in(2):
        attrs["activations"] = b.each(ACTIVATIONS, passes * len(DEFAULT_ACTIVATIONS[op]))
    attrs["linear_before_reset"] = b.maybe(1) if op == "GRU" else None
    x = b.input((steps, batch, 3), style=MILD)
    return b.add_many(op, 2 + (op == "LSTM"), x, *weights, lengths, **attrs)[0]


def _one_hot(b: Builder) -> Tensor:
    """The indices, the depth and the values each have a type of their own."""
    dtype = _dtype(b, "OneHot", tuple(_ONE_HOT_TYPES))
    depth, values = b.choice(_ONE_HOT_TYPES[dtype])
    indices = b.feed(b.data((b.integer(1, 4), 2), "int64", (-3, 2)).astype(dtype))
    return b.add("OneHot", indices, b.constant(3, depth), b.weights((2,), values), axis=b.maybe(0, 1))


_FORMS: tuple[Callable[[Builder], Tensor], ...] = (
    *(_resized_image, _resized_image, _quantized_convolution, _quantized_pool, _product_with_nibbles),
    *(_reduction, _reduction, _scatter, _padded_sequences, _one_hot),
)
