"""Ops that make a tensor from a shape or a few numbers."""

from __future__ import annotations

import math

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import exact, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.dtypes import DTYPES
from archdiff.generators.registry import Call, op


def draw_shape(b: Builder, op: str, x: Tensor) -> Tensor:
    if b.opset < 15 or b.plain or not b.one_in(2):
        return b.add(op, x)
    return b.add(op, x, start=b.maybe(1, -1, -2, -9), end=b.maybe(-1, 2, 1, 9))


@op("Shape", draw=draw_shape, specials="all")
def shape(call: Call) -> Bounded:
    return exact(np.array(call[0].shape[call.attr("start", 0) : call.attr("end")], np.int64))


@op("Size", specials="all")
def size(call: Call) -> Bounded:
    return exact(np.int64(call[0].value.size))


def draw_constant_of_shape(b: Builder, op: str, x: Tensor) -> Tensor:
    lengths = b.add("Shape", x) if b.nodes or b.one_in(2) else b.feed(np.array(x.shape, np.int64))
    return b.add(op, lengths, value=b.data((1,), b.choice(DTYPES), "wide") if b.integer(0, 4) else None)


@op("ConstantOfShape", draw=draw_constant_of_shape)
def constant_of_shape(call: Call) -> Bounded:
    value, lengths = call.attr("value", np.zeros(1, np.float32)), call.ints(0)
    require(math.prod(lengths) <= 1 << 24, "too large")
    return exact(np.full(lengths, value.item(), value.dtype))


def draw_eye_like(b: Builder, op: str, x: Tensor) -> Tensor:
    dtype = b.maybe("float32", "int64", "float64", "int32")
    return b.add(op, x, k=b.maybe(1, -1, 2, -5), dtype=dtype and np_dtype_to_tensor_dtype(np.dtype(dtype)))


@op("EyeLike", draw=draw_eye_like, ranks=(2, 2))
def eye_like(call: Call) -> Bounded:
    dtype = tensor_dtype_to_np_dtype(call.attr("dtype")) if "dtype" in call.attrs else call[0].dtype
    rows, columns = call[0].shape
    return exact(np.eye(rows, columns, call.attr("k", 0), dtype))


def draw_range(b: Builder, op: str, x: Tensor) -> Tensor:
    delta = b.choice((1, 2, -1, -3, 0.5, 0.3) if x.is_float else (1, 2, -1, -3))
    start = b.choice((0, 1, -4, 7, 2**40 + 1, 2**55 + 1) if x.dtype == "int64" else (0, 1, -4, 7))
    span = delta * (b.choice((3, 1, 5, 17, 0, -2)) - (0.5 if delta == 0.3 or b.one_in(2) else 0))
    limit = start + (span if x.is_float else int(span))
    return b.add(op, b.feed(np.array(start, x.dtype)), b.constant(limit, x.dtype), b.constant(delta, x.dtype))


@op("Range", draw=draw_range, ranks=(0, 6))
def range_(call: Call) -> Bounded:
    dtype = call[0].dtype
    require(all(x.shape == () for x in call.tensors), "the inputs must be scalars")
    start, limit, delta = (call.known(i).item() for i in range(3))
    steps = (limit - start) / delta
    require(steps <= 1 << 24, "too large")
    if dtype.kind != "f":
        return exact(np.array(range(start, limit, delta), dtype))
    quotient = bounds.over(bounds.plus(call[1], call[0], -1), call[2])
    whole_numbers = start % 1 == limit % 1 == delta % 1 == 0
    near_whole = abs(steps - round(steps)) < bounds.error_of(quotient)
    require(whole_numbers or not near_whole, "rounding decides the length")
    count = max(math.ceil(steps), 0)
    value = start + delta * np.arange(count, dtype=np.float64)
    # Runtimes multiply, or keep adding.
    return bounds.rounded(value, dtype, steps=count + 1, scale=abs(start) + np.abs(value), exact_where=whole_numbers)


def draw_one_hot(b: Builder, op: str, x: Tensor) -> Tensor:
    depth = b.integer(1, 5)
    if x.is_float or x.bounded.error is not None or b.plain or np.abs(x.value * 1.0).max(initial=0) > 99:
        x = b.feed(b.data(x.shape, "int64", (0 if b.plain or x.dtype[0] == "u" else -depth - 1, depth)).astype(x.dtype))
    values = b.weights((2,), "float32" if b.plain else b.choice(("float32", "int64", "int32")))
    return b.add(op, x, b.ints(b.choice((depth, [depth]))), values, axis=b.axis(x.rank + 1) if b.one_in(2) else None)


@op("OneHot", draw=draw_one_hot, ranks=(1, 4), dtypes=("int64", "int32", "float32"))
def one_hot(call: Call) -> Bounded:
    indices, depth = call.known(0).astype(np.int64), int(call.known(1).item())
    require(0 < depth <= 1 << 16 and call[2].shape == (2,), "a bad depth, or not two values")
    hot = np.where(indices < 0, indices + depth, indices)[..., None] == np.arange(depth)
    hot = np.moveaxis(hot, -1, call.axis(-1, hot.ndim))
    return moved(lambda values: values[hot.astype(int)], call[2])
