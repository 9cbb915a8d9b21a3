"""onnxruntime's mixtures of experts. Each token goes through the few dense networks that its router ranks highest."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import exact, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.attention import MILD
from archdiff.generators.ops.weight_packing import unpacked
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB

mixture = partial(op, dtypes=("float32", "float16"), ranks=(2, 3), empty=False, group="transformer")
_GATED = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 7.0}


def _draw_routing(b: Builder, x: Tensor, experts: int) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """The tokens, the router's scores and its attributes. No two scores of a token are equal."""
    x = b.input((*(min(size, 4) for size in x.shape[:-1]), b.choice((8, 4, 16))), x.dtype, MILD)
    ranks = b.data((x.size // x.shape[-1], experts), "int32", (0, 999)).argsort(kind="stable")
    attrs = {"k": b.integer(1, experts), "normalize_routing_weights": b.maybe(1)}
    return x, b.feed((ranks / 2).astype(x.dtype)), attrs


def _draw_gate(b: Builder) -> dict[str, Any]:
    return {**_GATED, "activation_alpha": b.choice((1.702, 1.0)), "activation_beta": b.choice((1.0, 0.0))}


def draw_mixture(b: Builder, op: str, x: Tensor) -> Tensor:
    experts, inner, kind = b.choice((3, 2, 4)), b.choice((4, 8)), b.choice(("relu", "swiglu", "silu", "identity"))
    x, scores, attrs = _draw_routing(b, x, experts)
    attrs |= _draw_gate(b) if kind == "swiglu" else {"activation_type": kind}
    layers: list[Tensor | None] = []
    for rows, columns in ((inner * (1 + (kind == "swiglu")), x.shape[-1]), (x.shape[-1], inner)):
        layers += [b.weights((experts, rows, columns), x.dtype, (-0.5, 0.5))]
        layers += [b.weights((experts, rows), x.dtype, MILD) if b.one_in(2) else None]
    return b.add(op, x, scores, *layers, **attrs)


@mixture(f"{CONTRIB}MoE", draw=draw_mixture)
def mixture_of_experts(call: Call) -> Bounded:
    require(len(call.inputs) <= 6, "a third layer is not modelled")
    return _mixed(call, (call[2], call.optional(3)), (call[4], call.optional(5)))


def draw_quantized(b: Builder, op: str, x: Tensor) -> Tensor:
    experts, inner, bits = b.choice((3, 2, 4)), b.choice((4, 8)), b.choice((4, 8))
    x, scores, attrs = _draw_routing(b, x, experts)
    layers: list[Tensor | None] = []
    for rows, columns in ((2 * inner, x.shape[-1]), (x.shape[-1], inner)):
        layers += [b.weights((experts, rows, columns * bits // 8), "uint8", (0, 255))]
        layers += [b.constant(b.data((experts, rows), "int32", (1, 4)) / (4 << bits), x.dtype)]
        layers += [b.weights((experts, rows), x.dtype, MILD) if b.one_in(2) else None]
    attrs |= {**_draw_gate(b), "normalize_routing_weights": 1, "expert_weight_bits": bits}
    return b.add(op, x, scores, *layers, **attrs)


@mixture(f"{CONTRIB}QMoE", draw=draw_quantized)
def quantized_mixture(call: Call) -> Bounded:
    """A row of weights has one scale, and its zero lies in the middle of the range."""
    bits = call.attrs["expert_weight_bits"]
    require(len(call.inputs) <= 8 and call.attr("normalize_routing_weights"), "it is not modelled")

    def layer(first: int) -> tuple[Bounded, Bounded | None]:
        steps = unpacked(call.known(first), bits)
        require(call[first + 1].shape == steps.shape[:2], "one scale for each row")
        scales = moved(lambda v: v[..., None], call[first + 1])
        return bounds.times(exact((steps - (1 << bits - 1)).astype(scales.dtype)), scales), call.optional(first + 2)

    return _mixed(call, layer(2), layer(5))


def _mixed(call: Call, first: tuple[Bounded, Bounded | None], second: tuple[Bounded, Bounded | None]) -> Bounded:
    """Every expert is worked out for every token, and those that were not chosen get no share."""
    x, scores = moved(lambda v: v.reshape(1, -1, v.shape[-1]), call[0]), call.known(1)
    require(scores.shape == (x.shape[1], first[0].shape[0]), "a score for each token and expert")
    require((np.diff(np.sort(scores)) >= 0.25).all() and np.abs(scores).max() < 8, "such scores are not modelled")
    chosen = exact(((-scores).argsort().argsort() < call.attrs["k"]).astype(x.dtype))
    shares = bounds.times(call.using("Softmax", call[1], axis=1), chosen)
    if call.attr("normalize_routing_weights"):
        shares = bounds.over(shares, bounds.summed(shares, (1,)))
    results = _dense(_activated(call, _dense(x, *first)), *second)
    total = bounds.summed(bounds.times(results, moved(lambda v: v.T[..., None], shares)), (0,))
    return moved(lambda v: v.reshape(call[0].shape), total)


def _dense(x: Bounded, weights: Bounded, bias: Bounded | None) -> Bounded:
    y = bounds.bilinear(lambda a, w: a @ w.swapaxes(1, 2), x, weights, x.shape[-1])
    require(bias is None or bias.shape == weights.shape[:2], "one bias for each row")
    return y if bias is None else bounds.plus(y, moved(lambda v: v[:, None], bias))


def _activated(call: Call, x: Bounded) -> Bounded:
    kind = call.attrs["activation_type"]
    if kind != "swiglu":
        return call.using({"relu": "Relu", "silu": "Swish", "identity": "Identity"}[kind], x)
    require(call.attrs.items() >= _GATED.items(), "only a gate that is interleaved with its values is modelled")
    gate, linear = moved(lambda v: v[..., ::2], x), moved(lambda v: v[..., 1::2], x)
    limit, beta = call.attrs["swiglu_limit"], bounds.number(call.attrs["activation_beta"], x.dtype)
    low, high = (bounds.number(each, x.dtype) for each in (-limit, limit))
    gate = call.using("Swish", call.using("Min", gate, high), alpha=call.attrs["activation_alpha"])
    return bounds.times(gate, bounds.plus(call.using("Clip", linear, low, high), beta))
