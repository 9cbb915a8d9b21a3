"""The arithmetic of error bounds, from which every op's reference is made. docs/oracle.md gives the reasoning."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.generators.dtypes import FLOATING, carrier
from archdiff.generators.graph import InvalidGraph

FLOAT16, FLOAT32, FLOAT64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
BOOL, INT32, INT64 = np.dtype("bool"), np.dtype("int32"), np.dtype("int64")

# The relative cost of one rounding. float64 gets four times its own, because the reference rounds there too.
UNIT: dict[np.dtype, float] = {FLOAT16: 2.0**-11, FLOAT32: 2.0**-24, FLOAT64: 2.0**-51}
# What underflow may lose. Runtimes flush float32 and float64 subnormals to zero, but not those of float16.
TINY: dict[np.dtype, float] = {FLOAT16: 2.0**-23, FLOAT32: 2.0**-124, FLOAT64: 2.0**-1020}
LARGEST: dict[np.dtype, float] = {dtype: float(np.finfo(dtype).max) for dtype in UNIT}
_LOW_BITS = {dtype: np.uint64((1 << 53 - kept) - 1) for dtype, kept in ((FLOAT16, 6), (FLOAT32, 12), (FLOAT64, 24))}

Array = Any
"""An array or a number: numpy turns results of rank 0 into scalars."""


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise InvalidGraph(problem)


def exact(data: Array) -> Bounded:
    data = np.asarray(data)
    return Bounded(data.astype(carrier(data.dtype), copy=False), data.dtype)


def is_float(x: Bounded) -> bool:
    return x.dtype in FLOATING


def is_exact(x: Bounded) -> bool:
    return x.error is None or not x.error.any()


def error_of(x: Bounded) -> np.ndarray:
    return np.zeros(x.shape) if x.error is None else x.error


def reach(x: Bounded) -> Array:
    """The largest magnitude that a correct runtime may hold."""
    size = np.abs(x.value, dtype=np.float64)
    return size if x.error is None else size + x.error


def working_unit(dtype: np.dtype) -> float:
    """The unit of the type that approximations are written for: float16 borrows float32's polynomials."""
    return min(UNIT[dtype], UNIT[FLOAT32])


def rounded(
    value: Array,
    dtype: np.dtype,
    carried: Array = 0.0,
    *,
    steps: Array = 2,
    slack: float = 0,
    scale: Array = None,
    exact_where: Array = False,
) -> Bounded:
    """A float result: the error `carried` in from the inputs, and that of the op itself.

    The op rounds `steps` times in `dtype` and is off by `slack` working units, both relative to `scale`, which is the
    result's own magnitude unless given. Where `exact_where` holds, a result that `dtype` can represent gets no error.
    What may overflow, or is not a number, is left out.
    """
    size = np.abs(value)
    peak = (size if scale is None else np.maximum(scale, size)) + carried
    error = carried + (steps * UNIT[dtype] + slack * working_unit(dtype)) * peak + TINY[dtype]
    if exact_where is not False:
        # Every float64 result looks representable, so there only the short ones count.
        stored = np.asarray(value).astype(FLOAT32 if dtype == FLOAT64 else dtype)
        clean = exact_where & (carried == 0) & (stored == value) & ((size > TINY[dtype]) | (size == 0))
        error = np.where(clean, 0.0, error)
    in_range = peak + error < LARGEST[dtype]
    if not in_range.all():
        value, error = np.where(in_range, value, 0.0), np.where(in_range, error, np.inf)
    return Bounded(np.asarray(value), dtype, np.asarray(error))


def whole(value: Array, estimate: Array, dtype: np.dtype, doubt: Array = None) -> Bounded:
    """An integer result. `estimate` is the same in float64, where it cannot wrap; any `doubt` leaves an element out."""
    limits = np.iinfo(dtype)
    margin = 1 - 2.0**-40 if dtype.itemsize == 8 else 1
    require(np.all((estimate >= limits.min * margin) & (estimate <= limits.max * margin)), "integer overflow")
    return doubted(np.asarray(value).astype(dtype), doubt)


def doubted(value: Array, doubt: Array) -> Bounded:
    """Integers or booleans, without the elements where `doubt` is not zero."""
    value = np.asarray(value)
    if doubt is None or not np.any(doubt):
        return Bounded(value, value.dtype)
    return Bounded(value, value.dtype, np.where(np.broadcast_to(doubt, value.shape), np.inf, 0.0))


def joint_error(*tensors: Bounded) -> Array:
    """The sum of the tensors' errors, broadcast; None if all are exact."""
    errors = [x.error for x in tensors if x.error is not None]
    return sum(errors[1:], errors[0]) if errors else None


def spread(function: Callable[[Array], Array], x: Bounded, value: Array) -> Array:
    """How far a monotonic function moves from `value` over the interval of x. It may jump there, as Floor does."""
    if x.error is None:
        return 0.0
    moves = np.maximum(np.abs(function(x.value + x.error) - value), np.abs(function(x.value - x.error) - value))
    # An element that was left out may be NaN in the runtime, so even a bounded function cannot take it back in.
    return np.where(x.error == 0, 0.0, np.where(np.isfinite(moves + x.error), moves, np.inf))


def moved(rearrange: Callable[..., Array], *tensors: Bounded) -> Bounded:
    """The result of an op that only copies elements: their errors travel with them."""
    value = np.asarray(rearrange(*(x.value for x in tensors)))
    if all(x.error is None for x in tensors):
        return Bounded(value, tensors[0].dtype)
    return Bounded(value, tensors[0].dtype, np.asarray(rearrange(*map(error_of, tensors))))


def bilinear(product: Callable[[Array, Array], Array], a: Bounded, b: Bounded, terms: int) -> Bounded:
    """Sums of `terms` products, in any order and with or without fused multiply-add."""
    if not is_float(a):
        estimate = product(a.value.astype(np.float64), b.value.astype(np.float64))
        return whole(product(a.value, b.value), estimate, a.dtype, _product_error(product, a, b, floor=1))
    scale = product(np.abs(a.value), np.abs(b.value))
    result = rounded(product(a.value, b.value), a.dtype, _product_error(product, a, b), steps=terms + 2, scale=scale)
    return widened(result, terms * TINY[a.dtype])


def _product_error(product: Callable[[Array, Array], Array], a: Bounded, b: Bounded, floor: float = 0) -> Array:
    carried = 0.0
    if a.error is not None:
        carried = product(a.error, reach(b) + floor)
    if b.error is not None:
        carried = carried + product(np.abs(a.value, dtype=np.float64) + floor, b.error)
    return carried


def widened(x: Bounded, extra: Array) -> Bounded:
    error = error_of(x) + extra
    return Bounded(x.value, x.dtype, np.where(np.isnan(error), np.inf, error))


def _both_short(a: Bounded, b: Bounded) -> Array:
    """Where both fill at most half of the significand, so that regrouping them with like numbers rounds nothing.

    A sum of long numbers is often exact too, but only until an optimizer folds one of them into a constant.
    """
    if a.error is not None and a.error.all():
        return False
    bits = np.asarray(a.value).view(np.uint64) | np.asarray(b.value).view(np.uint64)
    return (bits & _LOW_BITS[a.dtype]) == 0


def plus(a: Bounded, b: Bounded, sign: int = 1) -> Bounded:
    value = a.value + b.value if sign > 0 else a.value - b.value
    carried = joint_error(a, b)
    if not is_float(a):
        return whole(value, a.value.astype(np.float64) + sign * b.value.astype(np.float64), a.dtype, carried)
    # An optimizer may move an addend into the sum that made the other one, where it is rounded many times.
    scale = np.abs(a.value) + np.abs(b.value)
    # It may also multiply the addends one by one, which rounds by their size: so what cancels is never exact.
    clean = _both_short(a, b) & (2 * np.abs(value) >= scale)
    return rounded(value, a.dtype, 0.0 if carried is None else carried, slack=16, scale=scale, exact_where=clean)


def times(a: Bounded, b: Bounded) -> Bounded:
    if not is_float(a):
        return bilinear(np.multiply, a, b, 1)
    carried = _product_error(np.multiply, a, b)
    return rounded(a.value * b.value, a.dtype, carried, steps=3, exact_where=_both_short(a, b))


def over(a: Bounded, b: Bounded) -> Bounded:
    """Float division, which may be done as a product with a reciprocal: exact only by a power of two."""
    value = a.value / b.value
    carried = 0.0
    if a.error is not None or b.error is not None:
        carried = (error_of(a) + np.abs(value) * error_of(b)) / np.maximum(np.abs(b.value) - error_of(b), 0)
    return rounded(value, a.dtype, carried, slack=4, exact_where=np.abs(np.frexp(b.value)[0]) == 0.5)


def summed(x: Bounded, axes: tuple[int, ...], keepdims: bool = True) -> Bounded:
    def total(array: Array) -> Array:
        return np.sum(array, axis=axes, keepdims=keepdims)

    carried = 0.0 if x.error is None else total(x.error)
    if not is_float(x):
        return whole(total(x.value), total(x.value.astype(np.float64)), x.dtype, carried)
    return rounded(total(x.value), x.dtype, carried, steps=count(x, axes) + 1, scale=total(np.abs(x.value)))


def averaged(x: Bounded, axes: tuple[int, ...], keepdims: bool = True) -> Bounded:
    require(count(x, axes), "the mean of nothing")
    return over(summed(x, axes, keepdims), number(count(x, axes), x.dtype))


def count(x: Bounded, axes: tuple[int, ...]) -> int:
    total = 1
    for axis in axes:
        total *= x.shape[axis]
    return total


def number(value: float, dtype: np.dtype) -> Bounded:
    """An attribute or a literal, which a runtime may first round to the tensor's type."""
    if dtype.kind != "f":
        require(value == int(value), "a fraction in integer arithmetic")
        return exact(np.array(int(value), dtype))
    loss = abs(float(dtype.type(value)) - value)
    return Bounded(np.array(float(value)), dtype, np.array(loss) if loss else None)


def root(x: Bounded) -> Bounded:
    """The square root of something that no runtime computes as negative, such as a sum of squares."""
    value = np.sqrt(x.value)
    return rounded(value, x.dtype, spread(lambda v: np.sqrt(np.maximum(v, 0)), x, value), slack=4)
