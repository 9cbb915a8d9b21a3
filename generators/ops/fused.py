"""onnxruntime's fused float ops. Each is defined by the ONNX ops that it replaces."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import exact, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.activations import with_attributes
from archdiff.generators.ops.convolution import draw_filter
from archdiff.generators.ops.estimators import squared_distances
from archdiff.generators.ops.linear import draw_columns
from archdiff.generators.ops.normalization import EPSILONS
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB

fused = partial(op, dtypes=("float32", "float16"), empty=False, group="transformer")
_ACTIVATIONS = {"Relu": (), "Tanh": (), "Sigmoid": (), "LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}
_EPSILON = 1e-12


def _biased(x: Bounded, bias: Bounded | None) -> Bounded:
    require(bias is None or bias.shape == x.shape[-1:], "one bias for each feature")
    return x if bias is None else bounds.plus(x, bias)


def draw_gelu(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, b.parameter(x.shape[-1:], x.dtype) if "Bias" in op or b.one_in(2) else None)


@fused(f"{CONTRIB}BiasGelu", f"{CONTRIB}FastGelu", draw=draw_gelu, ranks=(1, 4))
@fused(f"{CONTRIB}Gelu", ranks=(1, 4))
def gelu(call: Call) -> Bounded:
    x = _biased(call[0], call[1] if "Bias" in call.op else call.optional(1))
    return call.using("Gelu", x, approximate="tanh" if "Fast" in call.op else "none")


@fused(f"{CONTRIB}QuickGelu", draw=with_attributes(alpha=(1.0, 0.5)), ranks=(1, 4))
def quick_gelu(call: Call) -> Bounded:
    return call.using("Swish", call[0], alpha=call.attr("alpha", 1.702))


def draw_skip_norm(b: Builder, op: str, x: Tensor) -> Tensor:
    skip = b.operand(b.choice((x.shape, x.shape, (1, *x.shape[1:]))), x.dtype, "plain")
    scale = b.parameter(x.shape[-1:], x.dtype)
    optional = [
        b.parameter(x.shape[-1:], x.dtype) if b.one_in(2) else None for _ in range(1 + ("Simplified" not in op))
    ]
    return b.add(op, x, skip, scale, *optional, epsilon=b.maybe(*EPSILONS))


@fused(
    f"{CONTRIB}SkipLayerNormalization",
    f"{CONTRIB}SkipSimplifiedLayerNormalization",
    draw=draw_skip_norm,
    ranks=(3, 3),
    weight=2,
)
def skip_norm(call: Call) -> Bounded:
    x, simplified, epsilon = call[0], "Simplified" in call.op, call.attr("epsilon", _EPSILON)
    require(call[1].shape in (x.shape, (1, *x.shape[1:])) and call[2].shape == x.shape[-1:], "the shapes differ")
    total = _biased(bounds.plus(x, call[1]), call.optional(3 if simplified else 4))
    if simplified:
        return call.using("RMSNormalization", total, call[2], epsilon=epsilon)
    return call.using("LayerNormalization", total, call[2], call.optional(3), epsilon=epsilon)


def draw_embedding(b: Builder, op: str, x: Tensor) -> Tensor:
    hidden, words = b.width((4, 8, 17), 128), b.choice((10, 3))
    shape = (min(x.shape[0], 4), min(x.shape[1], 128))
    segments = b.input(shape, "int32", (0, 1)) if b.one_in(2) else None
    tables = [b.weights((rows, hidden)) if rows else None for rows in (words, shape[1] + 2, 2 if segments else 0)]
    mask = b.feed((np.arange(shape[1]) < b.data((shape[0], 1), "int32", (1, shape[1]))).astype(np.int32))
    inputs = (
        b.input(shape, "int32", (0, words - 1)),
        segments,
        *tables,
        b.weights((hidden,)),
        b.weights((hidden,)),
        mask,
    )
    return b.add_many(op, 2, *inputs, epsilon=b.maybe(*EPSILONS))[0]


@fused(f"{CONTRIB}EmbedLayerNormalization", draw=draw_embedding, dtypes=("float32",), ranks=(2, 2), main=2)
def embedding(call: Call) -> list[Bounded]:
    ids, mask = call.known(0), call.known(7)
    require(ids.dtype == mask.dtype == np.int32 and ids.shape == mask.shape, "an id and a flag for each token")
    padded_at_the_end = np.array_equal(mask, np.arange(ids.shape[1]) < mask.sum(1, keepdims=True))
    require(padded_at_the_end and ids.min() >= 0, "only padding at the end is modelled")
    total = bounds.plus(
        call.using("Gather", call[2], call[0]), call.using("Gather", call[3], exact(np.arange(ids.shape[1])))
    )
    if call.optional(1) or call.optional(4):
        require(call[1].shape == ids.shape and call[1].value.min() >= 0, "a segment for each token")
        total = bounds.plus(total, call.using("Gather", call[4], call[1]))
    y = call.using("LayerNormalization", total, call[5], call[6], epsilon=call.attr("epsilon", _EPSILON))
    return [y, exact(mask.sum(1, np.int32))]


def draw_fused_matmul(b: Builder, op: str, x: Tensor) -> Tensor:
    flip_a, flip_b = b.maybe(1), b.maybe(1)
    inner, columns, batch = (
        x.shape[-2 if flip_a else -1],
        draw_columns(b, x.shape[::-1] if flip_a else x.shape),
        b.broadcastable(x.shape[:-2]),
    )
    weights = b.parameter((*batch, *((columns, inner) if flip_b else (inner, columns))), x.dtype)
    return b.add(op, x, weights, transA=flip_a, transB=flip_b, alpha=b.maybe(0.125, -1.3))


@fused(f"{CONTRIB}FusedMatMul", draw=draw_fused_matmul, ranks=(2, 4))
def fused_matmul(call: Call) -> Bounded:
    require(min(len(call[0].shape), len(call[1].shape)) > 1, "vectors are not modelled")
    a, b = (
        moved(np.matrix_transpose, call[i]) if call.attr(flag) else call[i]
        for i, flag in enumerate(("transA", "transB"))
    )
    return bounds.times(call.using("MatMul", a, b), bounds.number(call.attr("alpha", 1.0), a.dtype))


def _draw_activation(b: Builder) -> tuple[str, list[float]]:
    name = b.choice(tuple(_ACTIVATIONS))
    return name, [b.choice((0.25, 0.1, 0.5)) for _ in _ACTIVATIONS[name]]


def _activated(call: Call, x: Bounded, numbers: Any) -> Bounded:
    name = call.attrs["activation"]
    return call.using(name, x, **dict(zip(_ACTIVATIONS[name], numbers, strict=True)))


def draw_fused_gemm(b: Builder, op: str, x: Tensor) -> Tensor:
    (name, numbers), columns, flip = _draw_activation(b), draw_columns(b, x.shape), b.maybe(1)
    weights = b.parameter((columns, x.shape[1]) if flip else (x.shape[1], columns), x.dtype, (-1, 1))
    attrs = {f"activation_{key}": number for key, number in zip(_ACTIVATIONS[name], numbers, strict=True)}
    return b.add(op, x, weights, b.weights((columns,), x.dtype), transB=flip, activation=name, **attrs)


@fused(f"{CONTRIB}FusedGemm", draw=draw_fused_gemm, dtypes=("float32",), ranks=(2, 2))
def fused_gemm(call: Call) -> Bounded:
    y = call.using("Gemm", call[0], call[1], call[2], transB=call.attr("transB"))
    return _activated(call, y, [call.attrs[f"activation_{key}"] for key in _ACTIVATIONS[call.attrs["activation"]]])


def draw_fused_conv(b: Builder, op: str, x: Tensor) -> Tensor:
    (shape, attrs), (name, numbers) = draw_filter(b, x), _draw_activation(b)
    weights, bias = b.parameter(shape, x.dtype, (-1, 1)), b.weights(shape[:1], x.dtype) if b.one_in(2) else None
    return b.add(op, x, weights, bias, activation=name, activation_params=numbers or None, **attrs)


@fused(f"{CONTRIB}FusedConv", draw=draw_fused_conv, dtypes=("float32",), ranks=(3, 4))
def fused_conv(call: Call) -> Bounded:
    y = call.using("Conv", call[0], call[1], call.optional(2), **call.attrs)
    return _activated(call, y, call.attr("activation_params", ()))


def draw_distances(b: Builder, op: str, x: Tensor) -> Tensor:
    others = b.parameter((draw_columns(b, x.shape), x.shape[1]), x.dtype)
    return b.add(op, x, others, metric=b.choice(("sqeuclidean", "euclidean")))


@op(f"{CONTRIB}CDist", draw=draw_distances, dtypes=("float32", "float64"), ranks=(2, 2), empty=False, group="ml")
def distances(call: Call) -> Bounded:
    """Exporters use it for nearest neighbours."""
    squares = squared_distances(call[0], call[1])
    return squares if call.attrs["metric"] == "sqeuclidean" else call.using("Sqrt", squares)
