"""Pad and CenterCropPad."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.registry import Call, normal_axes, op


def draw_pad(b: Builder, op: str, x: Tensor) -> Tensor:
    modes = ("constant", "reflect") if b.plain else ("constant", "reflect", "edge", "wrap")[: 3 + (b.opset >= 19)]
    mode = None if b.layered or x.size == 0 else b.maybe(*modes)
    named = b.opset >= 18 and not b.plain and b.one_in(4)
    axes = b.axes(x.rank) if named else list(range(x.rank))
    amounts = (0, 1, 2, 0, 3) if b.plain or not b.one_in(3) else (0, 1, -1, 2, -2)
    pads = list(b.each(amounts, 2 * len(axes)))
    if b.layered and b.one_in(2):
        pads = pads[: len(axes)] * 2
    only_spatial = x.rank > 2 and (b.layered or not b.one_in(3))
    for i, axis in enumerate(axes):
        before, after = pads[i], pads[i + len(axes)]
        left = x.shape[axis] + min(before, 0) + min(after, 0)
        limit = left - 1 if mode == "reflect" else 3
        if left < min(1, x.shape[axis]) or left < 0 or (only_spatial and axis % x.rank < 2):
            before = after = 0
        pads[i], pads[i + len(axes)] = min(before, max(limit, 0)), min(after, max(limit, 0))
    filled = mode in (None, "constant") and not b.layered and b.one_in(2)
    value = b.weights((), x.dtype, b.choice(("plain", "sparse"))) if filled else None
    return b.add(op, x, b.ints(pads), value, b.ints(axes) if named else None, mode=mode)


@op("Pad", draw=draw_pad, ranks=(1, 5), specials="all", weight=3)
def pad(call: Call) -> Bounded:
    x, pads = call[0], call.ints(1)
    axes = normal_axes(call.ints(3, range(len(x.shape))), len(x.shape))
    require(len(pads) == 2 * len(axes), "two pads per axis")
    widths = [(0, 0)] * len(x.shape)
    for i, axis in enumerate(axes):
        widths[axis] = (pads[i], pads[i + len(axes)])
    mode = call.attr("mode", "constant")
    require(mode != "wrap" or call.opset >= 19, "wrap needs opset 19")
    return padded(x, widths, mode, call.optional(2))


def padded(
    x: Bounded, widths: Sequence[tuple[int, int]], mode: Any = "constant", fill: Bounded | None = None
) -> Bounded:
    """Negative widths crop."""
    crop = tuple(slice(max(-lo, 0), n - max(-hi, 0)) for n, (lo, hi) in zip(x.shape, widths, strict=True))
    require(all(part.start <= part.stop for part in crop), "more is cropped than there is")
    grow = [(max(lo, 0), max(hi, 0)) for lo, hi in widths]
    if mode == "constant":
        fill = fill or bounds.number(0, x.dtype)
        require(fill.shape == (), "the value must be a scalar")
        return moved(lambda array, value: surround(array[crop], grow, value), x, fill)
    if mode == "reflect":
        fits = all(max(more) < max(part.stop - part.start, 1) for more, part in zip(grow, crop, strict=True))
        require(fits, "the spec does not say how to reflect more than once")
    result = moved(lambda array: np.pad(array[crop], grow, mode), x)
    if min(map(min, widths)) < 0:
        grown = np.pad(np.arange(x.value.size).reshape(x.shape), grow, mode)
        late = tuple(slice(max(-lo, 0), n - max(-hi, 0)) for n, (lo, hi) in zip(grown.shape, widths, strict=True))
        require(np.array_equal(x.value.ravel()[grown[late]], result.value), "the order of cropping and padding matters")
    return result


def surround(array: np.ndarray, widths: Sequence[tuple[int, int]], value: Any = 0) -> np.ndarray:
    """np.pad with a constant, at a tenth of its cost."""
    pairs = list(zip(array.shape, widths, strict=True))
    result = np.full([lo + n + hi for n, (lo, hi) in pairs], value, array.dtype)
    result[tuple(slice(lo, lo + n) for n, (lo, _) in pairs)] = array
    return result


def draw_center_crop_pad(b: Builder, op: str, x: Tensor) -> Tensor:
    axes = b.axes(x.rank) if b.one_in(2) else None
    return b.add(op, x, b.ints(b.each((2, 3, 1, 4, 5, 6), len(axes or x.shape))), axes=axes)


@op("CenterCropPad", draw=draw_center_crop_pad, ranks=(1, 4), empty=False, specials="all")
def center_crop_pad(call: Call) -> Bounded:
    x = call[0]
    widths = [(0, 0)] * len(x.shape)
    axes = normal_axes(call.attr("axes", range(len(x.shape))), len(x.shape))
    for axis, length in zip(axes, call.ints(1), strict=True):
        change = length - x.shape[axis]
        widths[axis] = (int(change / 2), change - int(change / 2))
    return padded(x, widths)
