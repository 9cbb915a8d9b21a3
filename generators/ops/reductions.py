"""Reductions, scans and selections along axes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import Array, error_of, is_float, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.dtypes import FLOATS
from archdiff.generators.ops.activations import approximated, exponential, logarithm, without_exp_overflow
from archdiff.generators.registry import Call, normal_axes, op

Axes = tuple[int, ...]


def peak(x: Bounded, axes: Axes, keepdims: bool = True, largest: bool = True) -> Bounded:
    """The maximum or minimum. That of nothing is the far end of the dtype."""
    pick = np.maximum if largest else np.minimum
    if x.value.dtype.kind in "iu":
        start: Array = np.iinfo(x.dtype).min if largest else np.iinfo(x.dtype).max
    else:
        start = not largest if x.dtype == bool else -np.inf if largest else np.inf
    value = pick.reduce(x.value, axes, keepdims=True, initial=start)
    error = None
    if x.error is not None:
        in_reach = ~(np.abs(x.value.astype(np.float64) - value) > x.error)
        error = np.max(np.where(in_reach, x.error, 0), axes, keepdims=keepdims, initial=0)
    return Bounded(np.asarray(value if keepdims else np.squeeze(value, axes)), x.dtype, error)


def position_of_peak(x: Bounded, axis: int, largest: bool = True, last: bool = False) -> Bounded:
    """ArgMax or ArgMin with the axis kept. Exact ties are checked; a lead within the errors is left out."""
    find = np.argmax if largest else np.argmin
    if last:
        index = x.shape[axis] - 1 - find(np.flip(x.value, axis), axis, keepdims=True)
    else:
        index = find(x.value, axis, keepdims=True)
    if x.error is None:
        return bounds.exact(index.astype(np.int64))
    doubt = x.error + np.take_along_axis(x.error, index, axis)
    gap = np.abs(x.value.astype(np.float64) - np.take_along_axis(x.value, index, axis))
    rivals = ~(gap > doubt) & (doubt > 0)
    np.put_along_axis(rivals, index, False, axis)
    return bounds.doubted(index.astype(np.int64), (rivals | np.isinf(x.error)).any(axis, keepdims=True))


def _magnitude(x: Bounded) -> Bounded:
    require(x.dtype.kind != "i" or np.all(x.value != np.iinfo(x.dtype).min), "integer overflow")
    return Bounded(np.abs(x.value), x.dtype, x.error)


def norm(x: Bounded, p: int, axes: Axes, keepdims: bool = True) -> Bounded:
    require(p >= 1, "p must be positive")
    if p == 1:
        return bounds.summed(_magnitude(x), axes, keepdims)
    if p == 2:
        return bounds.root(bounds.summed(bounds.times(x, x), axes, keepdims))
    total = bounds.summed(approximated(lambda v: np.abs(v) ** p, x, steps=p), axes, keepdims)
    # The exponent 1/p is itself rounded, to float32 at best.
    drift = max(bounds.UNIT[x.dtype], bounds.UNIT[bounds.FLOAT32]) * np.abs(np.log(total.value + 1e-300))
    return approximated(lambda v: np.maximum(v, 0) ** (1 / p), bounds.widened(total, drift * total.value))


def _mean(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    if is_float(x):
        return bounds.averaged(x, axes, keepdims)
    total, count = bounds.summed(x, axes, keepdims), bounds.count(x, axes)
    require(count, "the mean of nothing")
    # The spec does not say how an integer mean is rounded.
    return Bounded(total.value // count, x.dtype, error_of(total) + (total.value % count != 0))


def _multiplied(x: Bounded, product: Callable[..., Array], terms: int) -> Bounded:
    value, size = product(x.value), np.abs(x.value, dtype=np.float64)
    if not is_float(x):
        doubt = None if x.error is None else product(x.error + 1) != 1
        return bounds.whole(value, product(x.value.astype(np.float64)), x.dtype, doubt)
    carried = 0.0 if x.error is None else product(size + x.error) * (1 + terms * 2.0**-52) - np.abs(value)
    # In the worst order the large factors overflow, or the small ones underflow, before they meet the others.
    largest = product(np.maximum(bounds.reach(x), 1))
    carried = carried + np.where(largest < bounds.LARGEST[x.dtype], terms * bounds.TINY[x.dtype] * largest, np.inf)
    return bounds.rounded(value, x.dtype, carried, steps=terms + 1)


def log_sum_exp(x: Bounded, axes: Axes, keepdims: bool = True) -> Bounded:
    require(bounds.count(x, axes), "the logarithm of an empty sum")
    top = Bounded(x.value.max(axes, keepdims=True), x.dtype)
    total = bounds.summed(exponential(bounds.plus(Bounded(x.value, x.dtype), top, -1)), axes)
    # The function moves no further than its inputs do, which is tighter than following them through exp.
    result = bounds.widened(bounds.plus(logarithm(total), top), error_of(x).max(axes, keepdims=True))
    return result if keepdims else moved(lambda v: v.squeeze(axes), result)


def _reduce_log_sum_exp(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    result = log_sum_exp(x, axes, keepdims)
    return without_exp_overflow(result, np.abs(result.value))


_REDUCERS: dict[str, Callable[[Bounded, Axes, bool], Bounded]] = {
    "ReduceSum": bounds.summed,
    "ReduceMean": _mean,
    "ReduceMax": peak,
    "ReduceMin": lambda x, axes, keep: peak(x, axes, keep, largest=False),
    "ReduceProd": lambda x, axes, keep: _multiplied(x, lambda v: v.prod(axes, keepdims=keep), bounds.count(x, axes)),
    "ReduceL1": lambda x, axes, keep: norm(x, 1, axes, keep),
    "ReduceL2": lambda x, axes, keep: norm(x, 2, axes, keep),
    "ReduceSumSquare": lambda x, axes, keep: bounds.summed(bounds.times(x, x), axes, keep),
    "ReduceLogSum": lambda x, axes, keep: logarithm(bounds.summed(x, axes, keep)),
    "ReduceLogSumExp": _reduce_log_sum_exp,
}


def _takes_axes_input(op: str, opset: int) -> bool:
    return op == "ReduceSum" or opset >= 18


def add_reduction(b: Builder, op: str, x: Tensor, axes: list[int] | None, keepdims: int | None = None) -> Tensor:
    if _takes_axes_input(op, b.opset):
        return b.add(op, x, None if axes is None else b.ints(axes), keepdims=keepdims)
    return b.add(op, x, axes=axes, keepdims=keepdims)


def draw_reduction(b: Builder, op: str, x: Tensor) -> Tensor:
    keepdims = b.maybe(0, 0, 1)
    if _takes_axes_input(op, b.opset) and not b.plain and b.one_in(6):
        axes = b.choice(([], None, b.axes(x.rank)))
        given = None if axes is None else b.ints(axes)
        return b.add(op, x, given, keepdims=keepdims, noop_with_empty_axes=b.choice((1, 1, 0)))
    return add_reduction(b, op, x, b.axes(x.rank) if x.rank and b.integer(0, 5) else None, keepdims)


@op("ReduceSum", "ReduceMean", "ReduceProd", "ReduceL1", "ReduceSumSquare", draw=draw_reduction)
@op("ReduceMax", "ReduceMin", draw=draw_reduction, specials="infinity", edges=("negative", "special", "wide"))
@op("ReduceL2", "ReduceLogSumExp", draw=draw_reduction, dtypes=FLOATS)
@op("ReduceLogSum", draw=draw_reduction, dtypes=FLOATS, domain=(0.01, 1e3), empty=False)
def reduction(call: Call) -> Bounded:
    x = call[0]
    rank = len(x.shape)
    require(is_float(x) or call.op not in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp"), "no rounding is specified")
    axes = call.ints(1) if _takes_axes_input(call.op, call.opset) else call.attr("axes")
    if not axes:
        axes = () if call.attr("noop_with_empty_axes", 0) else range(rank)
    return _REDUCERS[call.op](x, normal_axes(axes, rank), bool(call.attr("keepdims", 1)))


def draw_arg(b: Builder, op: str, x: Tensor) -> Tensor:
    last = None if b.plain else b.maybe(1)
    return b.add(op, x, axis=b.axis(x.rank) or None, keepdims=b.maybe(0), select_last_index=last)


@op("ArgMax", "ArgMin", draw=draw_arg, ranks=(1, 6), empty=False, edges=("ties",), specials="infinity")
def arg_peak(call: Call) -> Bounded:
    axis = call.axis(0)
    index = position_of_peak(call[0], axis, call.op == "ArgMax", bool(call.attr("select_last_index", 0)))
    return index if call.attr("keepdims", 1) else moved(lambda v: v.squeeze(axis), index)


def draw_along_axis(b: Builder, op: str, x: Tensor) -> Tensor:
    if b.layered:
        return b.add(op, x, axis=1)
    return b.add(op, x, axis=b.axis(x.rank) if b.integer(0, 2) else None)


@op("Hardmax", draw=draw_along_axis, ranks=(1, 6), empty=False, edges=("ties",))
def hardmax(call: Call) -> Bounded:
    x, axis = call[0], call.axis(-1)
    index = position_of_peak(x, axis)
    value = np.zeros(x.shape)
    np.put_along_axis(value, index.value, 1, axis)
    return Bounded(value, x.dtype, index.error)


@op("Softmax", "LogSoftmax", draw=draw_along_axis, ranks=(1, 6), empty=False, weight=2)
def softmax(call: Call) -> Bounded:
    x, axes = call[0], (call.axis(-1),)
    top = Bounded(x.value.max(axes, keepdims=True), x.dtype)
    shifted = bounds.plus(x, top, -1)
    if call.op == "LogSoftmax":
        return bounds.plus(shifted, log_sum_exp(shifted, axes), -1)
    powers = exponential(shifted)
    return bounds.over(powers, bounds.summed(powers, axes))


def draw_scan(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.constant(b.axis(x.rank), b.choice(("int64", "int32")))
    return b.add(op, x, axis, exclusive=b.maybe(1), reverse=b.maybe(1))


@op("CumSum", "CumProd", draw=draw_scan, ranks=(1, 6))
def scan(call: Call) -> Bounded:
    x = call[0]
    (axis,) = normal_axes([call.known(1).item()], len(x.shape))
    adding = call.op == "CumSum"

    def running(array: np.ndarray) -> np.ndarray:
        step = -1 if call.attr("reverse", 0) else 1
        totals = (np.cumsum if adding else np.cumprod)(np.moveaxis(array, axis, 0)[::step], 0)
        if call.attr("exclusive", 0):
            totals = np.concatenate([np.full_like(totals[:1], not adding), totals[:-1]])
        return np.moveaxis(totals[::step], 0, axis)

    if not adding:
        return _multiplied(x, running, x.shape[axis])
    carried = 0.0 if x.error is None else running(x.error)
    if not is_float(x):
        return bounds.whole(running(x.value), running(x.value.astype(np.float64)), x.dtype, carried)
    return bounds.rounded(running(x.value), x.dtype, carried, steps=x.shape[axis], scale=running(np.abs(x.value)))


def draw_top_k(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = None if b.plain or not b.one_in(2) else b.axis(x.rank)
    k = b.ints([b.integer(1, x.shape[-1 if axis is None else axis])])
    return b.choice(b.add_many(op, 2, x, k, axis=axis, largest=None if b.plain else b.maybe(0)))


@op("TopK", draw=draw_top_k, ranks=(1, 6), empty=False, edges=("ties",), specials="infinity")
def top_k(call: Call) -> list[Bounded]:
    axis, (k,) = call.axis(-1), call.ints(1)
    require(0 < k <= call[0].shape[axis] and call.attr("sorted", 1), "k is out of range, or the order is open")
    x = moved(lambda v: np.moveaxis(v, axis, -1), call[0])
    if call.attr("largest", 1):  # ties go to the lower index in both directions
        order = x.shape[-1] - 1 - np.argsort(x.value[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(x.value, kind="stable")
    ranked = np.take_along_axis(x.value, order, -1)
    worst = np.broadcast_to(error_of(x).max(-1, keepdims=True), x.shape)
    close = ~(np.abs(np.diff(ranked.astype(np.float64))) > 2 * worst[..., 1:]) & (worst[..., 1:] > 0)
    doubt = np.zeros(x.shape, bool)
    doubt[..., 1:] |= close
    doubt[..., :-1] |= close
    results = (Bounded(ranked, x.dtype, worst), bounds.doubted(order.astype(np.int64), doubt))
    return [moved(lambda v: np.moveaxis(v[..., :k], -1, axis), result) for result in results]
