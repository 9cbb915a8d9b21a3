"""Layers spelled out in small ops, as exporters write them and optimizers recognize them."""

from __future__ import annotations

import math

from archdiff.generators.builder import Tensor
from archdiff.generators.patterns.sketch import Sketch, pattern


def _biased(p: Sketch, x: Tensor) -> Tensor:
    return p.either_way("Add", x, p.like(x, x.shape[-1:])) if p.b.one_in(2) else x


def _halved_product(p: Sketch, x: Tensor, gate: Tensor) -> Tensor:
    order = p.b.integer(0, 2)
    if order == 0:
        return p("Mul", p("Mul", x, gate), 0.5)
    return p("Mul", p("Mul", x, 0.5), gate) if order == 1 else p("Mul", x, p("Mul", gate, 0.5))


@pattern(weight=2)
def gelu(p: Sketch, x: Tensor) -> Tensor:
    x = _biased(p, x)
    if p.b.opset >= 20 and p.b.one_in(4):
        return p.drawn("Gelu", x)
    scaled = p("Mul", x, math.sqrt(0.5)) if p.b.one_in(4) else p("Div", x, math.sqrt(2))
    return _halved_product(p, x, p("Add", p("Erf", scaled), 1))


@pattern()
def tanh_gelu(p: Sketch, x: Tensor) -> Tensor:
    x, slope = _biased(p, x), math.sqrt(2 / math.pi)
    if p.b.one_in(2):
        inner = p("Mul", p("Mul", x, slope), p("Add", p("Mul", p("Mul", x, 0.044715), x), 1))
    else:
        inner = p("Mul", p("Add", x, p("Mul", p("Pow", x, 3), 0.044715)), slope)
    return _halved_product(p, x, p("Add", p("Tanh", inner), 1))


@pattern(weight=2)
def swish(p: Sketch, x: Tensor) -> Tensor:
    if p.b.one_in(5):
        return p("Div", x, p("Add", p("Exp", p("Neg", x)), 1))
    gate = p("Sigmoid", p.either_way("Mul", x, p.b.choice((1.702, -0.5))) if p.b.one_in(2) else x)
    return p.either_way("Mul", x, gate)


@pattern()
def hard_swish(p: Sketch, x: Tensor) -> Tensor:
    kind = p.b.integer(0, 2)
    if kind == 0:
        return p("Mul", x, p("HardSigmoid", x, alpha=p.b.choice((1 / 6, 0.2)), beta=p.b.maybe(0.5, 0.4)))
    shifted = p("Add", x, 3)
    clipped = p("Clip", shifted, 0, 6) if kind == 1 else p("Min", p("Relu", shifted), 6)
    return p("Div", p("Mul", x, clipped) if p.b.one_in(2) else clipped, 6)


@pattern()
def smooth_activation(p: Sketch, x: Tensor) -> Tensor:
    kind = p.b.choice(("mish", "softplus", "softsign", "celu"))
    if kind == "softsign":
        return p("Div", x, p("Add", p("Abs", x), 1))
    if kind == "celu":
        return p("Mul", 2, p("Elu", p("Div", x, 2), alpha=p.b.maybe(1.0, 0.5)))
    softplus = p("Softplus", x) if kind == "mish" and p.b.one_in(2) else p("Log", p("Add", p("Exp", x), 1))
    return p("Mul", x, p("Tanh", softplus)) if kind == "mish" else softplus


@pattern()
def leaky_relu(p: Sketch, x: Tensor) -> Tensor:
    slope = p.b.choice((0.1, 1.5, -0.5))
    if p.b.one_in(2):
        return p("Sub", p("Relu", x), p("Mul", p("Relu", p("Neg", x)), slope))
    return p.either_way("Max", x, p("Mul", x, slope))


def _trailing_axes(p: Sketch, x: Tensor) -> list[int]:
    kind = p.b.integer(0, 5)
    if kind == 5:
        return p.b.axes(x.rank)
    return [-2, -1] if kind == 4 and x.rank > 1 else [x.rank - 1] if kind == 3 else [-1]


def _root_mean_square(p: Sketch, x: Tensor, axes: list[int]) -> Tensor:
    square = p("Mul", x, x) if p.b.one_in(6) else p("Pow", x, 2)
    return p("Sqrt", p("Add", p.reduced("ReduceMean", square, axes), p.b.choice((1e-5, 0.01, 0.5))))


@pattern((2, 3, 3, 4, 1), weight=5)
def layer_norm(p: Sketch, x: Tensor) -> Tensor:
    b, axes, dtype = p.b, _trailing_axes(p, x), x.dtype
    if dtype != "float32" and b.one_in(2):
        x = b.cast(x, "float32")
    centered = not b.one_in(3)
    if centered:
        x = p("Sub", x, p.reduced("ReduceMean", x, axes))
    y = p("Div", x, _root_mean_square(p, x, axes))
    y = y if y.dtype == dtype else b.cast(y, dtype)
    shape = y.shape[-len(axes) :] if b.integer(0, 3) else None
    y = p.either_way("Mul", y, p.like(y, shape))
    return p.either_way("Add", y, p.like(y, shape)) if centered else y


@pattern((3, 3, 2), weight=2)
def skip_layer_norm(p: Sketch, x: Tensor) -> Tensor:
    b = p.b
    skip = b.input(b.broadcastable(x.shape) if b.one_in(3) else x.shape, x.dtype, "plain")
    return p.drawn("LayerNormalization", p.either_way("Add", _biased(p, x), skip))


@pattern((2,))
def embedding_layer_norm(p: Sketch, x: Tensor) -> Tensor:
    ids = (p.b.integer(1, 2), p.b.integer(1, 3))
    rows = [p("Gather", p.like(x, x.shape), p.b.input(ids, "int64", (0, x.shape[0] - 1))) for _ in range(2)]
    return p.drawn("LayerNormalization", p("Add", *rows))


@pattern()
def softmax(p: Sketch, x: Tensor) -> Tensor:
    axes = [p.b.axis(x.rank)]
    if p.b.one_in(2):
        x = p("Sub", x, p.reduced("ReduceMax", x, axes))
    powers = p("Exp", x)
    total = p.reduced("ReduceSum", powers, axes)
    return p("Sub", x, p("Log", total)) if p.b.one_in(3) else p("Div", powers, total)


@pattern()
def unit_length(p: Sketch, x: Tensor) -> Tensor:
    axes, kind = [p.b.axis(x.rank)], p.b.integer(0, 2)
    if kind == 0:
        total = p.reduced("ReduceSum", p("Pow", x, 2), axes)
        return p("Div", x, p("Sqrt", p(p.b.choice(("Add", "Max")), total, p.b.choice((1e-3, 2.0)))))
    length = p.reduced("ReduceL2", x, axes)
    if kind == 2:
        length = p("Expand", p("Clip", length, p.b.choice((1e-3, 2.0))), p("Shape", x))
    return p("Div", x, length)


@pattern((4, 3))
def group_norm(p: Sketch, x: Tensor) -> Tensor:
    groups = p.b.choice([n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0])
    grouped = p("Reshape", x, p.b.ints([0, groups, -1]))
    y = p("Reshape", p.drawn("InstanceNormalization", grouped), p("Shape", x))
    return p("Add", p("Mul", y, p.per_channel(y)), p.per_channel(y))
