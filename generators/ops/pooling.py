"""Pools, windowed and global."""

from __future__ import annotations

import math

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.reductions import norm, peak, position_of_peak
from archdiff.generators.ops.windows import Sweep, draw_window, sweeps, windows
from archdiff.generators.registry import Call, op

_DILATIONS_SINCE = {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}


def draw_pool(b: Builder, op: str, x: Tensor) -> Tensor:
    attrs = draw_window(b, x.shape[2:], dilated=not b.plain and b.opset >= _DILATIONS_SINCE[op], pool=True)
    may_ceil = (
        not attrs["auto_pad"] and (op != "LpPool" or b.opset >= 18) and (not b.plain or b.focus.dialect == "caffe")
    )
    if may_ceil and b.one_in(2 if attrs["strides"] else 8):
        attrs["ceil_mode"] = 1
    if op == "AveragePool":
        attrs["count_include_pad"] = b.maybe(1, 0)
    elif op == "LpPool":
        attrs["p"] = b.maybe(1, 3, 2)
    elif not b.plain and b.one_in(5):
        return b.add_many(op, 2, x, storage_order=b.maybe(1) if x.rank == 4 else None, **attrs)[0]
    return b.add(op, x, **attrs)


def _layout(call: Call) -> tuple[list[Sweep], np.ndarray]:
    """The sweeps, and which taps of each window fall on the image."""
    lengths = call[0].shape[2:]
    axes = sweeps(call, lengths, call.attr("kernel_shape"))
    require(all(max(s.before, s.after) < (s.kernel - 1) * s.dilation + 1 for s in axes), "pads as large as the window")
    inside = windows(np.ones((1, 1, *lengths), bool), axes)
    require(inside.any(-1).all(), "a window holds only padding")
    return axes, inside


@op("MaxPool", draw=draw_pool, ranks=(3, 5), empty=False, edges=("negative",), weight=3)
def max_pool(call: Call) -> list[Bounded]:
    x = call[0]
    axes, _ = _layout(call)
    values = windows(x.value.astype(np.float64), axes, -np.inf)
    taps = Bounded(values, x.dtype, None if x.error is None else windows(x.error, axes))
    results = [peak(taps, (-1,), keepdims=False)]
    if call.outputs > 1:
        places = np.arange(x.value.size).reshape(x.shape)
        if call.attr("storage_order", 0):
            places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *range(len(x.shape) - 1, 1, -1))
        best = position_of_peak(taps, -1)
        # The spec does not say which of equal maxima is reported.
        tied = (values == values.max(-1, keepdims=True)).sum(-1) > 1
        indices = np.take_along_axis(windows(places, axes), best.value, -1)[..., 0]
        results.append(bounds.doubted(indices, tied + error_of(best)[..., 0]))
    return results


@op("AveragePool", draw=draw_pool, ranks=(3, 5), empty=False, weight=3)
def average_pool(call: Call) -> Bounded:
    x = call[0]
    axes, counted = _layout(call)
    if call.attr("count_include_pad", 0):
        whole_kernel = any(s.overhang for s in axes) and call.second_reading("AveragePool counts the overhang")
        counted = windows(np.ones((1, 1, *x.shape[2:]), bool), axes, True, overhang=whole_kernel)
    total = bounds.summed(moved(lambda v: windows(v, axes), x), (-1,), keepdims=False)
    return bounds.over(total, Bounded(counted.sum(-1, dtype=np.float64), x.dtype))


@op("LpPool", draw=draw_pool, ranks=(3, 5), empty=False)
def lp_pool(call: Call) -> Bounded:
    axes, _ = _layout(call)
    return norm(moved(lambda v: windows(v, axes), call[0]), call.attr("p", 2), (-1,), keepdims=False)


def draw_global_pool(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, p=b.maybe(1, 3) if op == "GlobalLpPool" else None)


@op("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", draw=draw_global_pool, ranks=(3, 5), empty=False)
def global_pool(call: Call) -> Bounded:
    x = call[0]
    axes = tuple(range(2, len(x.shape)))
    require(axes and math.prod(x.shape[2:]), "there is no image to pool")
    if call.op == "GlobalLpPool":
        return norm(x, call.attr("p", 2), axes)
    return bounds.averaged(x, axes) if call.op == "GlobalAveragePool" else peak(x, axes)
