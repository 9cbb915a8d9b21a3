"""Random ops. Their numbers are open, so only the shape, the type and the range are checked."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.registry import Call, op

random_op = partial(op, dtypes=("float32", "float64"), ranks=(1, 4), empty=False, group="rare")
_DEVIATIONS = 8
"""A normal number lies further out once in 10^15 draws."""
_CERTAIN = 50
"""A class whose logit leads by this much is drawn but once in 10^21 times."""


def draw_random(b: Builder, op: str, x: Tensor) -> Tensor:
    attrs: dict[str, Any] = {"low": 10.0, "high": 10.5} if "Uniform" in op else {"mean": -20.0, "scale": 0.05}
    attrs["seed"] = b.choice((1.0, 7.0))
    if op.endswith("Like"):
        return b.add(op, x, **attrs)
    return b.add("Add", x, b.add(op, shape=x.shape, dtype=np_dtype_to_tensor_dtype(x.bounded.dtype), **attrs))


@random_op("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", draw=draw_random)
def random_numbers(call: Call) -> Bounded:
    like = call.optional(0)
    shape = like.shape if like else call.attrs["shape"]
    dtype = like.dtype if like and "dtype" not in call.attrs else tensor_dtype_to_np_dtype(call.attr("dtype", 1))
    require("seed" in call.attrs, "numbers that differ from run to run are not modelled")
    if "Uniform" in call.op:
        low, high = call.attr("low", 0.0), call.attr("high", 1.0)
        middle, reach = (low + high) / 2, abs(high - low) / 2
    else:
        middle, reach = call.attr("mean", 0.0), _DEVIATIONS * abs(call.attr("scale", 1.0))
    return bounds.rounded(np.full(shape, middle), dtype, np.full(shape, reach))


def draw_multinomial(b: Builder, op: str, x: Tensor) -> Tensor:
    winners = b.data((x.shape[0], 1), "int64", (0, x.shape[1] - 1)) == np.arange(x.shape[1])
    logits = b.feed((b.data(x.shape) + 2 * _CERTAIN * winners).astype(x.dtype))
    return b.add(op, logits, sample_size=b.maybe(3), dtype=b.maybe(7), seed=1.0)


@random_op("Multinomial", draw=draw_multinomial, dtypes=("float32",), ranks=(2, 2))
def multinomial(call: Call) -> Bounded:
    logits = call.known(0)
    rivals = (logits > logits.max(1, keepdims=True) - _CERTAIN).sum(1)
    require(logits.ndim == 2 and np.all(rivals == 1), "only a certain outcome is modelled")
    drawn = np.repeat(logits.argmax(1)[:, None], call.attr("sample_size", 1), 1)
    return bounds.exact(drawn.astype(tensor_dtype_to_np_dtype(call.attr("dtype", 6))))
