"""Quantization, and products of quantized tensors."""

from __future__ import annotations

import math

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, INT32, error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.dtypes import FLOAT8S, NAMES, NARROW, NIBBLES, ORDINARY, carrier, dtype_of, limits
from archdiff.generators.ops.convolution import convolved, draw_filter, with_bias
from archdiff.generators.ops.linear import right_factor
from archdiff.generators.ops.logic import converted
from archdiff.generators.ops.reductions import peak
from archdiff.generators.registry import Call, op
from archdiff.generators.values import Shape

BYTES = ("uint8", "int8")
_SCALES = (1.0, 0.0371, 0.25, 0.113, 1.0, 0.03125, 0.0213)  # powers of two make ties exact


def draw_scale(b: Builder, shape: Shape = (), dtype: str = "float32") -> Tensor:
    return b.weights(shape, dtype, (0.02, 0.2)) if shape else b.constant(b.choice(_SCALES), dtype)


def draw_zero_point(b: Builder, dtype: str, shape: Shape = ()) -> Tensor:
    if dtype in NARROW:  # the spec wants a float8 zero point to be zero
        return b.weights(shape, dtype) if dtype in NIBBLES else b.constant(np.zeros(shape), dtype)
    low, high = limits(dtype_of(dtype))
    middle = (low + high + 1) // 2
    if shape:
        return b.weights(shape, dtype, (middle - 9, middle + 9))
    return b.constant(b.choice((middle, middle + 11, 0, middle - 3, low, high)), dtype)


def _draw_granularity(b: Builder, x: Tensor) -> tuple[Shape, dict[str, int]]:
    """The shape of the scale, per tensor, axis or block, and the attributes that say so."""
    if x.rank == 0 or x.size == 0 or not b.one_in(3):
        return (), {}
    axis = b.axis(x.rank)
    if b.opset < 21 or not b.one_in(3):
        return (x.shape[axis],), {"axis": axis}
    shape, block = list(x.shape), b.choice((2, 3))
    shape[axis] = -(-shape[axis] // block)
    return (tuple(shape), {"axis": axis, "block_size": block}) if shape[axis] > 1 else ((), {})


def draw_quantize(b: Builder, op: str, x: Tensor, dtype: str = "") -> Tensor:
    shape, attrs = _draw_granularity(b, x)
    dtype = dtype or b.choice((*BYTES, *BYTES, "uint16", "int16") if b.opset >= 21 else BYTES)
    halves = not shape and np.any(x.value[np.isfinite(x.value)] % 1 == 0.5)
    scale = b.constant(1, x.dtype) if halves and b.integer(0, 2) else draw_scale(b, shape, x.dtype)
    if not b.one_in(5) or (dtype in NARROW and b.opset < 21):
        return b.add(op, x, scale, draw_zero_point(b, dtype, shape), **attrs)
    output_dtype = np_dtype_to_tensor_dtype(dtype_of(dtype)) if b.opset >= 21 else None
    return b.add(op, x, scale, output_dtype=output_dtype, **attrs)


def _laid_out(call: Call, position: int) -> Bounded | None:
    """A scale or zero point, shaped to broadcast with the first input."""
    parameter, shape = call.optional(position), call[0].shape
    if parameter is None:
        return None
    block = call.attr("block_size", 0)
    if parameter.value.size == 1 and len(parameter.shape) <= 1 and not block:
        return moved(lambda v: v.reshape(()), parameter)
    axis = call.axis(1)
    if block:
        require(parameter.shape == (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :]), "one scale per block")
        return moved(lambda v: v.take(np.arange(shape[axis]) // block, axis), parameter)
    require(parameter.shape == (shape[axis],), "one scale per slice")
    return moved(lambda v: v.reshape(-1, *(1,) * (len(shape) - 1 - axis)), parameter)


def range_loss(scale: Bounded, dtype: np.dtype) -> np.ndarray:
    """What is lost, in steps, by a runtime that counts from the end of the range instead of the zero point."""
    return 4 * bounds.working_unit(scale.dtype) * 256.0**dtype.itemsize * (np.frexp(scale.value)[0] != 0.5)


def quantized(steps: Bounded, zero_point: Bounded) -> Bounded:
    """Rounds half to even, adds the zero point and saturates. At a tie that rounding decides, both sides are right."""
    low, high = limits(zero_point.dtype)

    def quantize(v: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(v) + zero_point.value, low, high)

    value = quantize(steps.value)
    error = bounds.spread(quantize, steps, value) + error_of(zero_point)
    return Bounded(np.asarray(value).astype(carrier(zero_point.dtype)), zero_point.dtype, np.asarray(error))


@op("QuantizeLinear", draw=draw_quantize, dtypes=("float32", "float16"), edges=("ties",), weight=3)
def quantize(call: Call) -> Bounded:
    scale = _laid_out(call, 1) or call[1]
    require(scale.dtype == call[0].dtype and np.all(scale.value > 0), "scales are positive, and typed as x")
    require(bounds.is_float(call[0]) and "precision" not in call.attrs, "only float division is modelled")
    dtype = tensor_dtype_to_np_dtype(call.attr("output_dtype") or 2)
    zero_point = _laid_out(call, 2) or bounds.exact(np.zeros((), dtype))
    require(zero_point.dtype in NAMES, f"{zero_point.dtype} is not modelled")
    if bounds.is_float(zero_point):
        require(NAMES[zero_point.dtype] in FLOAT8S and not zero_point.value.any(), "only a zero offset is modelled")
        return converted(bounds.over(call[0], scale), zero_point.dtype, bool(call.attr("saturate", 1)))
    return quantized(bounds.widened(bounds.over(call[0], scale), range_loss(scale, zero_point.dtype)), zero_point)


def draw_dequantize(b: Builder, op: str, x: Tensor) -> Tensor:
    shape, attrs = _draw_granularity(b, x)
    scale = draw_scale(b, shape, "float16" if b.opset >= 19 and b.one_in(6) else "float32")
    zero_point = None if x.dtype == "int32" or b.one_in(5) else draw_zero_point(b, x.dtype, shape)
    return b.add(op, x, scale, zero_point, **attrs)


def centered(x: Bounded, zero_point: Bounded | None) -> Bounded:
    """x minus its zero point, in int32."""
    if zero_point is None:
        return Bounded(x.value.astype(INT32), INT32, x.error)
    value = np.asarray(x.value.astype(INT32) - zero_point.value)
    require(value.size == x.value.size, "more zero points than slices")
    error = bounds.joint_error(x, zero_point)
    return Bounded(value, INT32, None if error is None else np.broadcast_to(error, value.shape))


@op("DequantizeLinear", draw=draw_dequantize, weight=2)
def dequantize(call: Call) -> Bounded:
    scale, zero_point = _laid_out(call, 1) or call[1], _laid_out(call, 2)
    require(call[0].dtype != INT32 or zero_point is None or not zero_point.value.any(), "int32 has no zero point")
    require(not call.attr("output_dtype"), "only the scale's type is modelled")
    require(scale.dtype in ORDINARY, "a narrow scale is not modelled")
    if bounds.is_float(call[0]):
        require(zero_point is None or not zero_point.value.any(), "only a zero offset is modelled")
        return bounds.times(converted(call[0], scale.dtype), scale)
    result = bounds.times(converted(centered(call[0], zero_point), scale.dtype), scale)
    return (
        result
        if call[0].dtype == INT32
        else bounds.widened(result, range_loss(scale, call[0].dtype) * abs(scale.value))
    )


def draw_dynamic_quantize(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add_many(op, 3, x)[0]


@op("DynamicQuantizeLinear", draw=draw_dynamic_quantize, empty=False, ranks=(1, 6))
def dynamic_quantize(call: Call) -> list[Bounded]:
    with_zero = moved(lambda v: np.append(v, 0), call[0])
    high, low = peak(with_zero, (0,), False), peak(with_zero, (0,), False, largest=False)
    scale = bounds.over(bounds.plus(high, low, -1), bounds.number(255, FLOAT32))
    require(scale.value > error_of(scale), "the range is empty")
    offset = bounds.over(Bounded(-low.value, FLOAT32, low.error), scale)
    zero_point = quantized(offset, bounds.number(0, np.dtype("uint8")))
    return [quantized(bounds.over(call[0], scale), zero_point), scale, zero_point]


def _draw_operands(b: Builder, op: str, x: Tensor) -> tuple[Tensor, Tensor, Shape, dict[str, object]]:
    """The two quantized factors, the shape of the second one's scale, and the attributes."""
    if not b.nodes and b.one_in(2):
        x = b.input(x.shape, x.dtype, b.choice(("full", "special")))
    shape, attrs = draw_filter(b, x) if "Conv" in op else (right_factor(b, x.shape), {})
    weights = b.parameter(shape, b.choice((x.dtype, *BYTES)), b.choice(("full", "plain", "special")))
    channels = shape[:1] if "Conv" in op else shape[-1:] if len(shape) == 2 else ()
    return x, weights, channels if b.one_in(4) else (), attrs


def draw_integer_product(b: Builder, op: str, x: Tensor) -> Tensor:
    x, weights, per_channel, attrs = _draw_operands(b, op, x)
    x_zero = draw_zero_point(b, x.dtype) if b.one_in(2) else None
    w_zero = draw_zero_point(b, weights.dtype, per_channel if op != "ConvInteger" else ()) if b.one_in(2) else None
    return b.add(op, x, weights, x_zero, w_zero, **attrs)


def _per_filter(parameter: Bounded | None, rank: int) -> Bounded | None:
    return parameter and moved(lambda v: v.reshape(-1, *(1,) * (rank - 1)), parameter)


def _integer_product(call: Call, x: Bounded, x_zero: Bounded | None, w: Bounded, w_zero: Bounded | None) -> Bounded:
    require(x_zero is None or x_zero.value.size == 1, "only one zero point for the first factor is modelled")
    x = centered(x, x_zero and moved(lambda v: v.reshape(()), x_zero))
    if "Conv" in call.op:
        return convolved(call, x, centered(w, _per_filter(w_zero, len(w.shape))))
    return bounds.bilinear(np.matmul, x, centered(w, w_zero), x.shape[-1])


@op("MatMulInteger", draw=draw_integer_product, ranks=(1, 4), empty=False)
@op("ConvInteger", draw=draw_integer_product, ranks=(3, 5), empty=False)
def integer_product(call: Call) -> Bounded:
    return _integer_product(call, call[0], call.optional(2), call[1], call.optional(3))


def draw_quantized_product(b: Builder, op: str, x: Tensor) -> Tensor:
    x, weights, per_channel, attrs = _draw_operands(b, op, x)
    x_scale, w_scale = draw_scale(b), draw_scale(b, per_channel)
    w_zero = draw_zero_point(b, weights.dtype)
    if per_channel:
        w_zero = b.constant(np.full(per_channel, w_zero.value))
    # Large enough that most results do not saturate.
    y_scale = b.constant(float(x_scale.value * w_scale.value.max()) * b.choice((256, 77.7, 900)), "float32")
    bias = b.weights(weights.shape[:1], "int32", (-5000, 5000)) if "Conv" in op and b.one_in(2) else None
    x_zero, y_zero = draw_zero_point(b, x.dtype), draw_zero_point(b, x.dtype)
    return b.add(op, x, x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero, bias, **attrs)


@op("QLinearMatMul", draw=draw_quantized_product, ranks=(1, 4), empty=False)
@op("QLinearConv", draw=draw_quantized_product, ranks=(3, 5), empty=False)
def quantized_product(call: Call) -> Bounded:
    total, w_scale = _integer_product(call, call[0], call[2], call[3], call[5]), call.known(4)
    if call.op == "QLinearConv":
        total = with_bias(total, call.optional(8), math.prod(call[3].shape[1:]))
        w_scale = w_scale.reshape(-1, *(1,) * (len(total.shape) - 2))
    factor = call.known(1).item() * w_scale / call.known(6).item()
    # Requantization is often done in fixed point, so even an exact tie may go either way.
    steps = bounds.rounded(total.value * factor, call[1].dtype, error_of(total) * factor, steps=4, slack=8)
    return quantized(steps, moved(lambda v: v.reshape(()), call[7]))
