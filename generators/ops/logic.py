"""Casts, comparisons, and operations on booleans and bits."""

from __future__ import annotations

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from archdiff.generators import bounds, schemas
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import doubted, error_of, is_float, joint_error, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.dtypes import DTYPES, FLOATING, INTEGERS, NAMES, ORDINARY, STRING
from archdiff.generators.ops import conversions
from archdiff.generators.ops.arithmetic import partner
from archdiff.generators.registry import Call, op


def draw_cast(b: Builder, op: str, x: Tensor) -> Tensor:
    dtype = b.choice(("float32", "int32", "bool") if b.plain else ("float32", "int64", "int32", x.dtype, *DTYPES))
    if x.is_float and dtype[0] == "u" and x.size and x.value.min() < 0:
        dtype = dtype[1:]
    return b.cast(x, dtype) if op == "Cast" else b.add(op, x, b.parameter((1,), dtype))


def converted(x: Bounded, dtype: np.dtype, saturate: bool = True) -> Bounded:
    require(dtype in NAMES, f"{dtype} is not modelled")
    if dtype == x.dtype:
        return x
    if not ORDINARY.issuperset((x.dtype, dtype)):
        return _converted_specially(x, dtype, saturate)
    if dtype.kind == "b":
        return doubted(x.value != 0, None if x.error is None else (x.error > 0) & ~(np.abs(x.value * 1.0) > x.error))
    if dtype.kind == "f":
        return _to_float(x, dtype)
    if not is_float(x):
        # Integers wrap, and so may a neighbour within the error.
        widening = np.can_cast(x.dtype, dtype)
        return Bounded(x.value.astype(dtype), dtype, x.error) if widening else doubted(x.value.astype(dtype), x.error)
    value = np.trunc(x.value)
    lowest = -0.5 if dtype.kind == "u" else np.iinfo(dtype).min - 1.0
    in_range = (x.value - error_of(x) > lowest) & (x.value + error_of(x) < np.iinfo(dtype).max + 1.0)
    require(np.all(in_range), "out of the integer type's range")
    return Bounded(value.astype(dtype), dtype, np.asarray(bounds.spread(np.trunc, x, value)))


def _converted_specially(x: Bounded, dtype: np.dtype, saturate: bool) -> Bounded:
    if STRING in (x.dtype, dtype):
        return conversions.to_text(x) if dtype == STRING else converted(conversions.from_text(x, dtype), dtype)
    if x.dtype not in ORDINARY:  # float32 and int8 hold every narrow number
        return converted(Bounded(x.value, bounds.FLOAT32 if is_float(x) else x.value.dtype, x.error), dtype, saturate)
    return conversions.to_narrow_float(x, dtype, saturate) if dtype in FLOATING else conversions.to_nibble(x, dtype)


def _to_float(x: Bounded, dtype: np.dtype) -> Bounded:
    value = x.value.astype(np.float64)
    if is_float(x) and dtype.itemsize > x.dtype.itemsize:
        return Bounded(value, dtype, x.error)
    # A runtime may keep float16 in float32, and so skip that rounding. The others are as the spec says.
    if x.error is None and dtype != bounds.FLOAT16:
        stored = x.value.astype(dtype).astype(np.float64)
        return Bounded(stored, dtype, np.where(np.abs(value) < bounds.TINY[dtype], np.abs(value) + np.abs(stored), 0))
    result = bounds.rounded(value, dtype, error_of(x), steps=1, slack=2, exact_where=True)
    special = ~np.isfinite(value) & (error_of(x) == 0)
    return Bounded(np.where(special, value, result.value), dtype, np.where(special, 0, error_of(result)))


@op("Cast", draw=draw_cast, specials="all", edges=("wide", "ties"), weight=3)
def cast(call: Call) -> Bounded:
    return _cast_to(call, tensor_dtype_to_np_dtype(call.attr("to")))


@op("CastLike", draw=draw_cast, specials="all")
def cast_like(call: Call) -> Bounded:
    return _cast_to(call, call[1].dtype)


def _cast_to(call: Call, dtype: np.dtype) -> Bounded:
    require(dtype in NAMES, f"{dtype} is not modelled")
    require(schemas.gives("Cast", call.opset, schemas.tensor_type(dtype)), f"this opset has no {dtype}")
    return converted(call[0], dtype, bool(call.attr("saturate", 1)))


def draw_comparison(b: Builder, op: str, x: Tensor) -> Tensor:
    if x.size and x.bounded.error is None and x.bounded.dtype in ORDINARY and b.one_in(3):
        # Some elements are equal, and integers differ by so little that a detour through floats loses it.
        nudged = x.value ^ b.data(x.shape, x.dtype, "sparse") if not x.is_float else np.roll(x.value, 1)
        other = b.constant(np.where(b.data(x.shape, "bool"), x.value, nudged), x.dtype)
    else:
        other = partner(b, x)
    return b.add(op, other, x) if b.one_in(3) else b.add(op, x, other)


_COMPARISONS = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}


@op(*_COMPARISONS, draw=draw_comparison, specials="all")
def comparison(call: Call) -> Bounded:
    a, b = call[0], call[1]
    doubt = joint_error(a, b)
    if doubt is not None:
        doubt = (doubt > 0) & ~(np.abs(a.value.astype(np.float64) - b.value) > doubt)
    return doubted(_COMPARISONS[call.op](a.value, b.value), doubt)


def draw_classification(b: Builder, op: str, x: Tensor) -> Tensor:
    if op == "IsNaN" or b.plain:
        return b.add(op, x)
    return b.add(op, x, detect_negative=b.maybe(0), detect_positive=b.maybe(0))


@op("IsNaN", "IsInf", draw=draw_classification, specials="all", edges=("special",))
def classification(call: Call) -> Bounded:
    x = call[0].value
    positive, negative = bool(call.attr("detect_positive", 1)), bool(call.attr("detect_negative", 1))
    value = np.isnan(x) if call.op == "IsNaN" else (np.isposinf(x) & positive) | (np.isneginf(x) & negative)
    return doubted(value, np.isinf(error_of(call[0])))


def draw_bitwise(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, partner(b, x, "full" if b.one_in(2) else None))


_BITWISE = {"And": np.bitwise_and, "Or": np.bitwise_or, "Xor": np.bitwise_xor}


@op(*_BITWISE, *(f"Bitwise{name}" for name in _BITWISE), draw=draw_bitwise)
def bitwise(call: Call) -> Bounded:
    function = _BITWISE[call.op.removeprefix("Bitwise")]
    return doubted(function(call[0].value, call[1].value), joint_error(call[0], call[1]))


@op("Not", "BitwiseNot")
def invert(call: Call) -> Bounded:
    return doubted(np.invert(call[0].value), call[0].error)


def draw_shift(b: Builder, op: str, x: Tensor) -> Tensor:
    amounts = partner(b, x, (0, 8 * np.dtype(x.dtype).itemsize - 1))
    return b.add(op, x, amounts, direction=b.choice(("RIGHT", "LEFT")))


@op("BitShift", draw=draw_shift, dtypes=tuple(name for name in INTEGERS if name[0] == "u"))
def shift(call: Call) -> Bounded:
    x, amounts = call[0], call.known(1)
    in_range = np.all((amounts >= 0) & (amounts < 8 * x.dtype.itemsize))
    require(in_range or call.opset >= 28, "a shift by the type's width or more")
    return doubted((np.left_shift if call.attr("direction") == "LEFT" else np.right_shift)(x.value, amounts), x.error)


def draw_where(b: Builder, op: str, x: Tensor) -> Tensor:
    if x.dtype == "bool" and not b.one_in(4):
        dtype = "float32" if b.plain else b.choice(("float32", "int64", "int32", "float32"))
        return b.add(op, x, *(b.operand(b.broadcastable(x.shape), dtype) for _ in range(2)))
    condition, other = b.operand(b.broadcastable(x.shape), "bool"), partner(b, x)
    return b.add(op, condition, other, x) if b.one_in(2) else b.add(op, condition, x, other)


@op("Where", draw=draw_where, main=1, specials="all", weight=2)
def where(call: Call) -> Bounded:
    result = moved(lambda a, b: np.where(call[0].value, a, b), call[1], call[2])
    return result if call[0].error is None else bounds.widened(result, np.where(call[0].error > 0, np.inf, 0.0))
