"""onnxruntime's quantized ops, which its quantizer writes. Each dequantizes, applies an ONNX op, and quantizes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.linear import draw_columns
from archdiff.generators.ops.logic import converted
from archdiff.generators.ops.quantization import (
    BYTES,
    centered,
    draw_scale,
    draw_zero_point,
    dynamic_quantize,
    quantized,
)
from archdiff.generators.ops.windows import draw_window
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB

layer = partial(op, dtypes=BYTES, empty=False, ranks=(1, 4), group="quantized")
QLINEAR = f"{CONTRIB}QLinear"
_SEVEN_BITS = (-64, 63)
"""Quantizers keep weights to these for CPUs whose sums of two products saturate; ONNX's own ops get the full range."""


def draw_grid(b: Builder, dtype: str) -> tuple[Tensor, Tensor]:
    return draw_scale(b), draw_zero_point(b, dtype)


def _real(call: Call, position: int) -> Bounded:
    """The tensor at that position, which its scale and zero point follow."""
    x, scale, zero = (call[position + i] for i in range(3))
    require(x.dtype == zero.dtype and x.dtype.name in BYTES and scale.shape == zero.shape == (), "bytes on one grid")
    return call.using("DequantizeLinear", x, scale, zero)


def _on_grid(call: Call, y: Bounded, position: int, like: Bounded) -> Bounded:
    scale, zero = call[position], call[position + 1]
    require(zero.dtype == like.dtype and scale.shape == zero.shape == (), "the result has the input's type")
    # Kernels fold the scales and the zero points together, so even an exact tie may go either way.
    return quantized(bounds.widened(bounds.over(y, scale), 2.0**-10), zero)


def draw_binary(b: Builder, op: str, x: Tensor) -> Tensor:
    other = b.operand(b.broadcastable(x.shape), x.dtype, "full")
    return b.add(op, x, *draw_grid(b, x.dtype), other, *draw_grid(b, x.dtype), *draw_grid(b, x.dtype))


@layer(f"{QLINEAR}Add", f"{QLINEAR}Mul", draw=draw_binary, edges=("full",), weight=2)
def binary(call: Call) -> Bounded:
    return _on_grid(call, call.using(call.op.removeprefix(QLINEAR), _real(call, 0), _real(call, 3)), 6, call[0])


def draw_unary(b: Builder, op: str, x: Tensor) -> Tensor:
    name, attrs, result = op.removeprefix(QLINEAR), dict[str, Any](), draw_grid(b, x.dtype)
    if name == "LeakyRelu":
        attrs["alpha"] = b.maybe(0.1, 0.5)
    elif name == "AveragePool":
        attrs = draw_window(b, x.shape[2:], dilated=False, pool=True) | {"count_include_pad": b.maybe(1)}
    elif name in ("Sigmoid", "Softmax"):
        result = b.constant(1 / 256, "float32"), b.constant(np.iinfo(x.dtype).min, x.dtype)
        attrs = {"axis": b.axis(x.rank), "opset": 13} if name == "Softmax" else {}
    if "Pool" in name:
        attrs["channels_last"] = 0 if name == "AveragePool" else b.choice((0, 1))
    return b.add(op, x, *draw_grid(b, x.dtype), *result, **attrs)


@layer(f"{QLINEAR}Sigmoid", f"{QLINEAR}LeakyRelu", f"{QLINEAR}Softmax", draw=draw_unary, edges=("full",))
@layer(f"{QLINEAR}AveragePool", f"{QLINEAR}GlobalAveragePool", draw=draw_unary, edges=("full",), ranks=(3, 5))
def unary(call: Call) -> Bounded:
    name, x = call.op.removeprefix(QLINEAR), _real(call, 0)
    require(name != "Softmax" or call.attrs.keys() == {"axis", "opset"}, "only a given axis is modelled")
    channel = -1 if "Pool" in name and call.attrs["channels_last"] else 1
    if channel < 0:
        x = moved(lambda v: np.moveaxis(v, -1, 1), x)
    y = call.using(name, x, **call.attrs)
    return _on_grid(call, moved(lambda v: np.moveaxis(v, 1, -1), y) if channel < 0 else y, 3, call[0])


def draw_concat(b: Builder, op: str, x: Tensor) -> Tensor:
    other = b.operand(x.shape, x.dtype, "full")
    return b.add(
        op, *draw_grid(b, x.dtype), x, *draw_grid(b, x.dtype), other, *draw_grid(b, x.dtype), axis=b.axis(x.rank)
    )


@layer(f"{QLINEAR}Concat", draw=draw_concat, main=2)
def concat(call: Call) -> Bounded:
    parts = (_real(call, position) for position in range(2, len(call.inputs), 3))
    return _on_grid(call, call.using("Concat", *parts, axis=call.attrs["axis"]), 0, call[2])


def draw_where(b: Builder, op: str, x: Tensor) -> Tensor:
    condition, other = b.operand(x.shape, "bool"), b.operand(x.shape, x.dtype, "full")
    return b.add(op, condition, x, *draw_grid(b, x.dtype), other, *draw_grid(b, x.dtype), *draw_grid(b, x.dtype))


@layer(f"{QLINEAR}Where", draw=draw_where, main=1)
def where(call: Call) -> Bounded:
    require(call[0].dtype == bool, "the condition is boolean")
    return _on_grid(call, call.using("Where", call[0], _real(call, 1), _real(call, 4)), 7, call[1])


def draw_weights(b: Builder, shape: tuple[int, ...], columns: int, dtype: str) -> tuple[Tensor, Tensor, Tensor]:
    """With their scale and zero point, for all columns or for each."""
    each = (columns,) if b.one_in(2) else ()
    weights = b.parameter(shape, dtype, _SEVEN_BITS if dtype == "int8" else "full")
    return weights, draw_scale(b, each), b.constant(np.full(each, 0 if dtype == "int8" else 120), dtype)


def scaled_product(sums: Bounded, scales: tuple[Bounded, Bounded], bias: Bounded | None) -> Bounded:
    y = bounds.times(converted(sums, FLOAT32), bounds.times(*scales))
    return y if bias is None else bounds.plus(y, bias)


def integer_sums(x: Bounded, x_zero: Bounded, weights: Bounded, zero: Bounded) -> Bounded:
    require(x.dtype == x_zero.dtype and weights.dtype == zero.dtype and zero.dtype.name in BYTES, "bytes")
    return bounds.bilinear(np.matmul, centered(x, x_zero), centered(weights, zero), x.shape[-1])


def draw_gemm(b: Builder, op: str, x: Tensor) -> Tensor:
    columns, flip = draw_columns(b, x.shape), b.maybe(1)
    shape = (columns, x.shape[1]) if flip else (x.shape[1], columns)
    weights = draw_weights(b, shape, columns, b.choice(("int8", x.dtype)))
    bias = b.weights((columns,), "int32", (-5000, 5000)) if b.one_in(2) else None
    result = (b.constant(b.choice((4.0, 0.77)), "float32"), draw_zero_point(b, x.dtype)) if b.integer(0, 2) else ()
    return b.add(op, x, *draw_grid(b, x.dtype), *weights, bias, *result, transB=flip)


@layer(f"{CONTRIB}QGemm", draw=draw_gemm, ranks=(2, 2), edges=("full",), weight=2)
def gemm(call: Call) -> Bounded:
    require(not call.optional(6) or call[6].dtype == bounds.INT32, "the bias is int32")
    sums = integer_sums(call[0], call[2], moved(np.transpose, call[3]) if call.attr("transB") else call[3], call[5])
    y = scaled_product(bounds.plus(sums, call[6]) if call.optional(6) else sums, (call[1], call[4]), None)
    return _on_grid(call, y, 7, call[0]) if call.optional(7) else y


def draw_to_float(b: Builder, op: str, x: Tensor) -> Tensor:
    shape = (x.shape[-1], draw_columns(b, x.shape))
    weights, scale, zero = draw_weights(b, shape, shape[1], "int8" if x.dtype == "int8" else b.choice(BYTES))
    bias = b.weights(shape[1:]) if b.one_in(2) else None
    if x.is_float:
        return b.add(op, x, weights, scale, zero, bias)
    return b.add(op, x, weights, draw_scale(b), scale, draw_zero_point(b, x.dtype), zero, bias)


@layer(f"{CONTRIB}MatMulIntegerToFloat", draw=draw_to_float, ranks=(2, 3), edges=("full",))
def to_float(call: Call) -> Bounded:
    """No text says that the sums are exact, so a runtime may turn the operands into floats first."""
    exact = integer_sums(call[0], call[4], call[1], call[5])
    x, weights = (converted(centered(call[n], call[n + 4]), FLOAT32) for n in (0, 1))
    in_floats = bounds.bilinear(np.matmul, x, weights, x.shape[-1])
    sums = bounds.widened(converted(exact, FLOAT32), bounds.error_of(in_floats))
    return scaled_product(sums, (call[2], call[3]), call.optional(6))


@layer(f"{CONTRIB}DynamicQuantizeMatMul", draw=draw_to_float, dtypes=("float32",), ranks=(2, 3))
def dynamic_matmul(call: Call) -> Bounded:
    x, scale, zero = dynamic_quantize(call)
    return scaled_product(integer_sums(x, zero, call[1], call[3]), (scale, call[2]), call.optional(4))


def draw_pool(b: Builder, op: str, x: Tensor) -> Tensor:
    if b.one_in(2):  # enough channels for the vector loops
        x = b.input((*x.shape[:-1], b.choice((8, 17, 40))), x.dtype, "full")
    return b.add(op, x, **draw_window(b, x.shape[1:-1], dilated=False, pool=True))


@layer(f"{CONTRIB}NhwcMaxPool", draw=draw_pool, ranks=(3, 5), edges=("full",))
def channels_last_pool(call: Call) -> Bounded:
    y = call.using("MaxPool", moved(lambda v: np.moveaxis(v, -1, 1), call[0]), **call.attrs)
    return moved(lambda v: np.moveaxis(v, 1, -1), y)


def draw_wide_product(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, b.parameter((x.shape[-1], draw_columns(b, x.shape)), "int16", (-999, 999)))


@layer(f"{CONTRIB}MatMulInteger16", draw=draw_wide_product, dtypes=("int16",), ranks=(2, 3))
def wide_product(call: Call) -> Bounded:
    require(call[0].dtype == call[1].dtype == np.int16, "only signed numbers are modelled")
    return call.using("MatMul", *(converted(x, bounds.INT32) for x in call.tensors))
