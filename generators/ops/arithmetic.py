"""Element-wise arithmetic with broadcasting."""

from __future__ import annotations

from functools import reduce

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import Array, error_of, is_float, joint_error, require
from archdiff.generators.builder import Builder, Style, Tensor
from archdiff.generators.dtypes import FLOATS, INTEGERS
from archdiff.generators.registry import Call, op


def partner(b: Builder, x: Tensor, style: Style = None) -> Tensor:
    """A second operand for x."""
    return b.operand(x.shape if b.layered else b.broadcastable(x.shape), x.dtype, style)


def draw_binary(b: Builder, op: str, x: Tensor) -> Tensor:
    if not b.layered and x.dtype != "bool" and b.one_in(6):
        # The constants that optimizers simplify away.
        other = b.constant(np.full(b.broadcastable(x.shape), b.choice((1, 0, 2))), x.dtype)
    else:
        other = partner(b, x)
    return b.add(op, other, x) if b.one_in(3) else b.add(op, x, other)


def draw_variadic(b: Builder, op: str, x: Tensor) -> Tensor:
    others = [partner(b, x) for _ in range(1 if b.layered else b.choice((1, 1, 2, 0, 3)))]
    return b.add(op, *b.shuffled([x, *others]))


@op("Add", "Sub", draw=draw_binary, weight=3)
def add(call: Call) -> Bounded:
    return bounds.plus(call[0], call[1], 1 if call.op == "Add" else -1)


@op("Mul", draw=draw_binary, weight=3)
def mul(call: Call) -> Bounded:
    return bounds.times(call[0], call[1])


def draw_division(b: Builder, op: str, x: Tensor) -> Tensor:
    fmod = (1 if x.is_float else b.maybe(1)) if op == "Mod" else None
    if x.value.all() and b.one_in(3):
        numerator = b.constant(1, x.dtype) if b.one_in(2) else partner(b, x)
        return b.add(op, numerator, x, fmod=fmod)
    signed = x.dtype[0] != "u"
    divisor = partner(b, x, b.choice(("positive", "negative" if signed else "positive")))
    return b.add(op, x, divisor, fmod=fmod)


def _require_divisible(a: Bounded, b: Bounded) -> None:
    require(bounds.is_exact(b) and b.value.all(), "integer division by zero")
    if a.dtype.kind == "i":
        may_be_lowest = a.value - error_of(a) <= np.iinfo(a.dtype).min
        require(not np.any(may_be_lowest & (b.value == -1)), "integer overflow")


@op("Div", draw=draw_division, weight=2)
def div(call: Call) -> Bounded:
    a, b = call[0], call[1]
    if is_float(a):
        return bounds.over(a, b)
    _require_divisible(a, b)
    return bounds.doubted((a.value - np.fmod(a.value, b.value)) // b.value, a.error)


@op("Mod", draw=draw_division, dtypes=(*INTEGERS, *FLOATS), edges=("plain", "wide"), weight=2)
def mod(call: Call) -> Bounded:
    a, b = call[0], call[1]
    value = (np.fmod if call.attr("fmod", 0) else np.mod)(a.value, b.value)
    if not is_float(a):
        _require_divisible(a, b)
        return bounds.doubted(value, a.error)
    require(call.attr("fmod", 0) or call.opset >= 28, "floats need fmod")
    # A runtime may compute a - trunc(a / b) * b, which jumps where the quotient is near an integer.
    quotient = bounds.over(a, b)
    jumps = (np.abs(quotient.value - np.rint(quotient.value)) <= error_of(quotient)) & (error_of(quotient) > 0)
    carried = np.where(jumps, np.inf, error_of(a) + (np.abs(quotient.value) + 1) * error_of(b))
    return bounds.rounded(value, a.dtype, carried, steps=3, scale=np.abs(a.value))


def draw_pow(b: Builder, op: str, x: Tensor) -> Tensor:
    dtype = x.dtype if b.plain else b.choice((x.dtype, x.dtype, x.dtype, "int64", "float32", "int32"))
    fractional = x.is_float and dtype[0] == "f" and bool((x.value > 0).all())
    if b.one_in(3) and not b.layered:
        shape = b.broadcastable(x.shape)
        data = b.data(shape, dtype, (-2, 3)) if fractional else b.data(shape, "int32", (0, 3)).astype(dtype)
        return b.add(op, x, b.constant(data))
    exponents = (2, 3, 1, 0, 4) + ((-1, -2) if x.is_float else ()) + ((0.5, -0.5, 1.5) if fractional else ())
    return b.add(op, x, b.constant(np.full(b.choice(((), (), (1,))), b.choice(exponents)), dtype))


@op("Pow", draw=draw_pow)
def power(call: Call) -> Bounded:
    base, exponent = call[0], call[1]
    raised = exponent.value.astype(np.float64)
    value = np.power(base.value.astype(np.float64), raised)
    if not is_float(base):
        require(np.all((call.known(1) >= 0) & (raised % 1 == 0)), "a fractional power of an integer")
        # The spec does not say in which type mixed operands meet; within 2^24 every choice agrees.
        require(not is_float(exponent) or np.all(np.abs(value) <= 2**24), "an integer power through floats")
        return bounds.whole(np.power(base.value, raised.astype(base.dtype)), value, base.dtype, base.error)
    carried = bounds.spread(lambda v: np.power(v, raised), base, value)
    if exponent.error is not None:
        logarithm = _logarithm(base)
        growth = (np.abs(value) + carried) * np.expm1((logarithm + 1) * exponent.error)
        carried = carried + np.where((exponent.error > 0) & (base.value <= 2 * error_of(base)), np.inf, growth)
    carried = np.where((raised < 0) & (np.abs(base.value) <= error_of(base)), np.inf, carried)
    return bounds.rounded(value, base.dtype, carried + through_logarithm(base, raised, value), steps=4, slack=16)


def through_logarithm(base: Bounded, exponent: Array, value: Array) -> Array:
    """What a power loses as exp(y * log(x)), which magnifies the rounding of its argument."""
    return 4 * bounds.working_unit(base.dtype) * np.abs(exponent * value) * _logarithm(base)


def _logarithm(x: Bounded) -> Array:
    return np.abs(np.log(np.abs(x.value) + bounds.TINY[x.dtype]))


@op("Sum", "Mean", draw=draw_variadic)
def total(call: Call) -> Bounded:
    stacked = bounds.moved(lambda *arrays: np.stack(np.broadcast_arrays(*arrays)), *call.tensors)
    return (bounds.summed if call.op == "Sum" else bounds.averaged)(stacked, (0,), keepdims=False)


def extreme(a: Bounded, b: Bounded, largest: bool) -> Bounded:
    """The larger or smaller of two tensors. A clear winner keeps its own error."""
    value = np.asarray((np.maximum if largest else np.minimum)(a.value, b.value))
    doubt = joint_error(a, b)
    if doubt is None:
        return Bounded(value, a.dtype)
    clear = np.abs(a.value.astype(np.float64) - b.value) > doubt
    winner = np.where(value == a.value, error_of(a), error_of(b))
    return Bounded(value, a.dtype, np.where(clear, winner, np.maximum(error_of(a), error_of(b))))


@op("Max", "Min", draw=draw_variadic, specials="infinity")
def max_or_min(call: Call) -> Bounded:
    return reduce(lambda a, b: extreme(a, b, call.op == "Max"), call.tensors)


def draw_clip(b: Builder, op: str, x: Tensor) -> Tensor:
    low, high = b.choice(((0, 6), (-1, 1), (1, 3), (-3, -1), (-0.75, 2.5), (2, 2), (0, 100), (2, 1)))
    if x.dtype[0] == "u":
        low, high = abs(low), abs(high) + 3

    def limit(value: float) -> Tensor | None:
        kind = b.integer(0, 7)
        data = np.array(value).astype(x.dtype)
        return b.constant(data) if kind < 5 or b.plain else b.feed(data) if kind == 5 else None

    return b.add(op, x, limit(low), limit(high))


@op("Clip", draw=draw_clip, specials="infinity", weight=2)
def clip(call: Call) -> Bounded:
    x = call[0]
    for position in (1, 2):
        limit = call.optional(position)
        if limit is not None:
            require(limit.shape == (), "a limit must be a scalar")
            x = extreme(x, limit, largest=position == 1)
        elif is_float(x):
            # The default limit is the largest finite number, but the spec also says that none means no clipping.
            x = bounds.widened(x, np.where(x.value == (-np.inf if position == 1 else np.inf), np.inf, 0.0))
    return x


@op("Neg", "Abs", specials="all")
def negate(call: Call) -> Bounded:
    x = call[0]
    function = np.negative if call.op == "Neg" else np.abs
    require(x.dtype.kind != "i" or np.all(x.value != np.iinfo(x.dtype).min), "integer overflow")
    return Bounded(function(x.value), x.dtype, x.error)


@op("Reciprocal", domain=(0.05, 1e4))
def reciprocal(call: Call) -> Bounded:
    quotient = bounds.over(bounds.number(1, call[0].dtype), call[0])
    # Vector kernels refine the CPU's estimate of it, which is not exact even for a power of two.
    return bounds.widened(quotient, 2 * bounds.working_unit(quotient.dtype) * np.abs(quotient.value))


@op("Round", specials="infinity", edges=("ties",), weight=4)
@op("Floor", "Ceil", "Sign", specials="infinity", edges=("ties",))
def staircase(call: Call) -> Bounded:
    x = call[0]
    function = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Sign": np.sign}[call.op]
    value = function(x.value)
    return Bounded(value, x.dtype, np.asarray(bounds.spread(function, x, value)))
