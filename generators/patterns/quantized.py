"""Float ops between QuantizeLinear and DequantizeLinear, which runtimes turn into integer kernels."""

from __future__ import annotations

import numpy as np

from archdiff.generators.builder import Tensor
from archdiff.generators.ops.convolution import draw_filter
from archdiff.generators.ops.quantization import BYTES, draw_scale, draw_zero_point
from archdiff.generators.patterns.sketch import Sketch, pattern

FLOAT = ("float32",)
Grid = tuple[Tensor, Tensor]
"""A scale and a zero point."""


def _grid(p: Sketch, dtype: str) -> Grid:
    return draw_scale(p.b), draw_zero_point(p.b, dtype)


def _dequantized(p: Sketch, x: Tensor, grid: Grid) -> Tensor:
    """x on the grid: a quantized input as it is, and a float one rounded to it."""
    return p("DequantizeLinear", p("QuantizeLinear", x, *grid) if x.is_float else x, *grid)


def _requantized(p: Sketch, y: Tensor, grid: Grid) -> Tensor:
    quantized = p("QuantizeLinear", y, *grid)
    return p("DequantizeLinear", quantized, *grid) if p.b.one_in(2) else quantized


def _start(p: Sketch, x: Tensor) -> tuple[Tensor, Grid]:
    dtype = p.b.choice((*BYTES, *BYTES, "int16", "uint16") if p.b.opset >= 21 else BYTES)
    grid = _grid(p, dtype)
    return _dequantized(p, p.b.input(x.shape, dtype, "full") if p.b.one_in(2) else x, grid), grid


@pattern((4, 2, 3, 4), FLOAT, weight=4)
def quantized_unary(p: Sketch, x: Tensor) -> Tensor:
    moving = ("Reshape", "Transpose", "MaxPool", "Resize", "Gather", "Slice", "Squeeze", "Split", "Pad", "Expand")
    computing = (
        "Relu",
        "Clip",
        "Sigmoid",
        "LeakyRelu",
        "AveragePool",
        "GlobalAveragePool",
        "Softmax",
        "Abs",
        "ReduceMax",
    )
    x, grid = _start(p, x)
    y = p.drawn(p.b.choice(moving + computing), x)
    return _requantized(p, y, _grid(p, grid[1].dtype) if p.b.one_in(2) else grid)


@pattern(dtypes=FLOAT, weight=2)
def quantized_binary(p: Sketch, x: Tensor) -> Tensor:
    b, op = p.b, p.b.choice(("Add", "Mul", "Concat", "Where"))
    x, grid = _start(p, x)
    dtype = grid[1].dtype
    shape = x.shape if op == "Concat" else b.broadcastable(x.shape)
    other = _dequantized(p, b.operand(shape, dtype, "full"), b.choice((grid, _grid(p, dtype))))
    if op == "Where":
        y = p(op, b.input(x.shape, "bool"), x, other)
    else:
        y = p(op, x, other, axis=b.axis(x.rank)) if op == "Concat" else p.either_way(op, x, other)
    return _requantized(p, y, b.choice((_grid(p, dtype), grid)))


@pattern((4, 2, 2, 3), FLOAT, weight=3)
def quantized_layer(p: Sketch, x: Tensor) -> Tensor:
    b, op = p.b, "Conv" if x.rank == 4 else p.b.choice(("MatMul", "Gemm")[: 4 - x.rank])
    x, (x_scale, x_zero) = _start(p, x)
    shape, attrs = draw_filter(b, x) if op == "Conv" else ((x.shape[-1], b.choice((2, 3, x.shape[-1]))), {})
    if op == "Gemm":
        attrs = {"alpha": b.maybe(1.0, 0.5), "beta": b.maybe(1.0, 2.0)}
    axis, dtype = 0 if op == "Conv" else 1, b.choice(BYTES)
    scale_axis = b.maybe(axis, axis, 1 - axis)
    per_channel = () if scale_axis is None else (shape[scale_axis],)
    w_scale = draw_scale(b, per_channel)
    w_zero = b.constant(np.full(per_channel, 128 if dtype == "uint8" else 0), dtype)
    stored = b.weights(shape, dtype, (98, 158) if dtype == "uint8" else (-30, 30))
    inputs = [x, p("DequantizeLinear", stored, w_scale, w_zero, axis=scale_axis)]
    if op != "MatMul" and scale_axis != 1 - axis and b.one_in(2):
        scale = b.constant(x_scale.value * w_scale.value * b.choice((1, 1, 1, 2)), "float32")
        inputs.append(p("DequantizeLinear", b.weights((shape[axis],), "int32", (-999, 999)), scale, axis=0))
    y = p(op, *inputs, **attrs)
    if b.one_in(3):
        y = p.drawn(b.choice(("Relu", "Clip")), y)
    if b.one_in(4):
        return y
    y_scale = b.constant(max(np.abs(y.value).max(), 0.1) / b.choice((100, 230)), "float32")
    return _requantized(p, y, (y_scale, draw_zero_point(b, x_zero.dtype)))


@pattern(dtypes=FLOAT, weight=2)
def clamp_then_quantize(p: Sketch, x: Tensor) -> Tensor:
    return p.drawn("QuantizeLinear", p.drawn(p.b.choice(("Relu", "Clip")), x))


@pattern(dtypes=FLOAT)
def double_quantization(p: Sketch, x: Tensor) -> Tensor:
    x, grid = _start(p, x)
    return _dequantized(p, x, p.b.choice((grid, _grid(p, grid[1].dtype), _grid(p, p.b.choice(BYTES)))))


@pattern((2, 3), FLOAT, weight=2)
def integer_matmul_to_float(p: Sketch, x: Tensor) -> Tensor:
    b, dtype, columns = p.b, p.b.choice(BYTES), p.b.choice((2, 3, x.shape[-2]))
    if b.one_in(2):
        quantized, scale, zero = b.add_many("DynamicQuantizeLinear", 3, x)
    else:
        quantized, (scale, zero) = b.input(x.shape, "uint8", "full"), _grid(p, "uint8")
    per_column = b.choice(((), (columns,)))
    weights = b.weights((x.shape[-1], columns), dtype, (-60, 60))
    total = p("MatMulInteger", quantized, weights, zero, draw_zero_point(b, dtype, per_column) if b.one_in(2) else None)
    y = p("Mul", b.cast(total, "float32"), p.either_way("Mul", scale, draw_scale(b, per_column)))
    return p.either_way("Add", y, p.like(y, b.maybe((columns,)))) if b.one_in(2) else y
