"""Element-wise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import Array, error_of, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.dtypes import FLOATS
from archdiff.generators.ops.arithmetic import extreme
from archdiff.generators.registry import Call, Draw, op

APPROXIMATION = 32
"""How many working units a polynomial or rational approximation may be off: 2e-6 in float32."""

_erf = np.vectorize(math.erf, otypes=[np.float64])


def approximated(
    function: Callable[[Array], Array], x: Bounded, *, floor: Array = 0.0, slope: float | None = None, steps: int = 2
) -> Bounded:
    """A function that runtimes approximate, relative to its value or to `floor` if that is larger.

    It must be monotonic, or else `slope` bounds its derivative.
    """
    value = function(x.value)
    carried = bounds.spread(function, x, value) if slope is None else slope * error_of(x)
    scale = np.maximum(np.abs(value), floor)
    return bounds.rounded(value, x.dtype, carried, steps=steps, slack=APPROXIMATION, scale=scale)


def exponential(x: Bounded) -> Bounded:
    # Range reduction rounds x * log2(e), which the exponential magnifies. Kernels also clamp x a little early.
    result = approximated(np.exp, bounds.widened(x, 2 * bounds.working_unit(x.dtype) * np.abs(x.value)))
    near_overflow = result.value > bounds.LARGEST[x.dtype] / 4
    return bounds.widened(result, np.where(near_overflow, np.inf, 4 * bounds.TINY[x.dtype]))


def without_exp_overflow(result: Bounded, exponent: Array) -> Bounded:
    """For ops that the spec defines through a bare Exp: a runtime that follows it to the letter may overflow."""
    limit = math.log(bounds.LARGEST[result.dtype]) - 3
    return bounds.widened(result, np.where(exponent + error_of(result) > limit, np.inf, 0.0))


def logarithm(x: Bounded) -> Bounded:
    return approximated(np.log, x, floor=0.25)


def logistic(x: Bounded) -> Bounded:
    # Often computed as 0.5 + an odd function, so its error does not shrink with its value.
    return approximated(lambda v: 0.5 + 0.5 * np.tanh(v / 2), x, floor=0.5, steps=4)


def hyperbolic_tangent(x: Bounded) -> Bounded:
    return approximated(np.tanh, x, floor=0.5)


def rectified(x: Bounded) -> Bounded:
    return extreme(x, bounds.number(0, x.dtype), largest=True)


def with_attributes(**options: tuple[Any, ...]) -> Draw:
    """The strategy of an op with one input, whose attributes are each left out or one of the options."""
    return lambda b, op, x: b.add(op, x, **{name: b.maybe(*values) for name, values in options.items()})


def _of_first_input(function: Callable[[Bounded], Bounded]) -> Callable[[Call], Bounded]:
    return lambda call: function(call[0])


op("Relu", specials="infinity", weight=3)(_of_first_input(rectified))
op("Exp", domain=(-80, 10))(_of_first_input(exponential))
op("Log", domain=(0.01, 1e4))(_of_first_input(logarithm))
op("Sigmoid")(_of_first_input(logistic))
op("Tanh")(_of_first_input(hyperbolic_tangent))


def _monotonic(name: str, function: Callable[[Array], Array], floor: float, **fields: Any) -> None:
    op(name, **fields)(lambda call: approximated(function, call[0], floor=floor))


_monotonic("Sqrt", np.sqrt, 0, domain=(0, 1e4))
_monotonic("Erf", _erf, 0.5, dtypes=FLOATS)
_monotonic("Asin", np.arcsin, 0.5, domain=(-0.99, 0.99))
_monotonic("Acos", np.arccos, 1, domain=(-0.99, 0.99))
_monotonic("Atan", np.arctan, 0.25)
_monotonic("Atanh", np.arctanh, 0.5, domain=(-0.95, 0.95))
_monotonic("Asinh", np.arcsinh, 1, domain=(-200, 200))
_monotonic("Acosh", np.arccosh, 1, domain=(1.05, 200))
_monotonic("Sinh", np.sinh, 1, domain=(-10, 10))
_monotonic("Cosh", np.cosh, 1, domain=(-10, 10))  # even, so the interval's far end still bounds it
_monotonic("Softsign", lambda v: v / (1 + np.abs(v)), 0)
_monotonic("Expm1", np.expm1, 0, domain=(-80, 10))
_monotonic("Log1p", np.log1p, 0, domain=(-0.9, 1e4))


@op("Sin", "Cos", domain=(-100, 100))
def sine(call: Call) -> Bounded:
    x = bounds.widened(call[0], 2 * bounds.working_unit(call[0].dtype) * np.abs(call[0].value))
    return approximated(np.sin if call.op == "Sin" else np.cos, x, floor=0.5, slope=1)


@op("Tan", domain=(-100, 100))
def tangent(call: Call) -> Bounded:
    x = bounds.widened(call[0], 4 * bounds.working_unit(call[0].dtype) * np.abs(call[0].value))
    near_pole = np.abs(np.cos(x.value)) <= 2 * error_of(x)
    return bounds.widened(approximated(np.tan, x, floor=0.5), np.where(near_pole, np.inf, 0.0))


def _softplus(v: Array) -> Array:
    return np.logaddexp(0, v)


@op("Softplus")
def softplus(call: Call) -> Bounded:
    return without_exp_overflow(approximated(_softplus, call[0], floor=1), call[0].value)


def _gated(x: Bounded, gate: Callable[[Array], Array]) -> Bounded:
    """x times a gate between 0 and 1, which has an absolute error. No such product is steeper than 1.5."""
    return approximated(lambda v: v * gate(v), x, floor=np.abs(x.value), slope=1.5, steps=6)


@op("Mish")
def mish(call: Call) -> Bounded:
    return _gated(call[0], lambda v: np.tanh(_softplus(v)))


@op("Swish", draw=with_attributes(alpha=(1.0, 0.5, 1.702)))
def swish(call: Call) -> Bounded:
    return _gated(call[0], lambda v: 0.5 + 0.5 * np.tanh(call.attr("alpha", 1.0) * v / 2))


@op("HardSwish")
def hard_swish(call: Call) -> Bounded:
    return _single_precision(_gated(call[0], lambda v: np.clip(v / 6 + 0.5, 0, 1)), call[0].value)


@op("Gelu", draw=with_attributes(approximate=("tanh", "none")))
def gelu(call: Call) -> Bounded:
    if call.attr("approximate", "none") == "tanh":
        result = _gated(call[0], lambda v: 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3)))
    else:
        result = _gated(call[0], lambda v: 0.5 + 0.5 * _erf(v / math.sqrt(2)))
    return _single_precision(result, call[0].value)


def _single_precision(result: Bounded, scale: Array) -> Bounded:
    """The op's definition holds float32 constants, which limits what float64 can be asked for."""
    return bounds.widened(result, 2 * bounds.UNIT[bounds.FLOAT32] * np.abs(scale))


@op("HardSigmoid", draw=with_attributes(alpha=(1 / 6, 0.5, -0.25), beta=(0.5, 0.25)))
def hard_sigmoid(call: Call) -> Bounded:
    x, alpha, beta = call[0], call.attr("alpha", 0.2), call.attr("beta", 0.5)
    line = bounds.plus(bounds.times(x, bounds.number(alpha, x.dtype)), bounds.number(beta, x.dtype))
    # The default 0.2 may be taken as a float32 or not, and that moves the product however small the sum is.
    line = _single_precision(line, np.maximum(np.abs(line.value), np.abs(alpha * x.value)))
    return extreme(rectified(line), bounds.number(1, x.dtype), largest=False)


@op("Elu", "Celu", draw=with_attributes(alpha=(0.5, 2.0, 1.3)))
@op("Selu", draw=with_attributes(alpha=(2.0, 0.5), gamma=(3.0, 0.7)))
def exponential_linear(call: Call) -> Bounded:
    selu = call.op == "Selu"
    alpha = call.attr("alpha", 1.67326319217681884765625 if selu else 1.0)
    gamma = call.attr("gamma", 1.05070102214813232421875 if selu else 1.0)
    width = alpha if call.op == "Celu" else 1
    require(width > 0, "alpha must be positive")
    result = approximated(
        lambda v: gamma * np.where(v > 0, v, alpha * np.expm1(v / width)), call[0], floor=abs(alpha * gamma), steps=5
    )
    return _single_precision(result, result.value)


def _leaky(x: Bounded, slope: Bounded) -> Bounded:
    negative_part = extreme(x, bounds.number(0, x.dtype), largest=False)
    sloped = bounds.times(negative_part, slope)
    positive_part = rectified(x)
    return Bounded(sloped.value + positive_part.value, x.dtype, error_of(sloped) + error_of(positive_part))


@op("LeakyRelu", draw=with_attributes(alpha=(0.1, 0.5, 0.0, 1.5, -0.5)))
def leaky_relu(call: Call) -> Bounded:
    result = _leaky(call[0], bounds.number(call.attr("alpha", 0.01), call[0].dtype))
    return _single_precision(result, np.where(call[0].value < 0, result.value, 0))


def draw_prelu(b: Builder, op: str, x: Tensor) -> Tensor:
    per_channel = x.rank > 1 and (b.layered or b.one_in(3))
    shape = (x.shape[1],) + (1,) * (x.rank - 2) if per_channel else b.broadcastable(x.shape, outward=False)
    return b.add(op, x, b.parameter(shape, x.dtype))


@op("PRelu", draw=draw_prelu)
def prelu(call: Call) -> Bounded:
    result = _leaky(call[0], call[1])
    require(result.shape == call[0].shape, "the slope must broadcast to the input")
    return result


def _near(x: Bounded, threshold: float) -> Array:
    doubt = error_of(x) + error_of(bounds.number(threshold, x.dtype))
    return (np.abs(x.value - threshold) <= doubt) & (doubt > 0)


@op("ThresholdedRelu", draw=with_attributes(alpha=(0.5, 0.0, -1.0, 2.0)))
def thresholded_relu(call: Call) -> Bounded:
    x, alpha = call[0], call.attr("alpha", 1.0)
    kept = x.value > alpha
    return Bounded(np.where(kept, x.value, 0.0), x.dtype, np.where(_near(x, alpha), np.inf, kept * error_of(x)))


@op("Shrink", draw=with_attributes(lambd=(1.5, 0.0, 1.0), bias=(1.5, 0.25, -1.0)), dtypes=FLOATS)
def shrink(call: Call) -> Bounded:
    x, limit, bias = call[0], call.attr("lambd", 0.5), call.attr("bias", 0.0)
    require(bounds.is_float(x), "the spec does not say how integers meet a float bias")
    value = np.where(x.value < -limit, x.value + bias, np.where(x.value > limit, x.value - bias, 0.0))
    carried = np.where(_near(x, limit) | _near(x, -limit), np.inf, error_of(x))
    return bounds.rounded(value, x.dtype, carried, scale=np.abs(x.value) + abs(bias), exact_where=bias == 0)
