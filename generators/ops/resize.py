"""Resize, as one pass along each resized axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.registry import Call, normal_axes, op

_RULES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
_CROP = "tf_crop_and_resize"
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda v: np.ceil(v - 0.5),
    "round_prefer_ceil": lambda v: np.floor(v + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _draw_method(b: Builder, x: Tensor) -> dict[str, Any]:
    if b.plain:
        linear = x.is_float and b.one_in(2)
        rule = b.choice(_RULES[:3]) if linear else "asymmetric"
        return {"mode": "linear" if linear else "nearest", "coordinate_transformation_mode": rule} | (
            {} if linear else {"nearest_mode": "floor"}
        )
    mode = (
        b.maybe("linear", "nearest", *("cubic" if x.rank in (2, 4) else "linear",) * 2, "linear")
        if x.is_float
        else None
    )
    rules = (*_RULES, _CROP, "half_pixel_symmetric")[: 5 + (b.opset >= 19)]
    attrs: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": b.maybe(None, *rules)}
    if mode in (None, "nearest"):
        attrs["nearest_mode"] = b.maybe(None, *_ROUNDINGS)
    elif b.opset >= 18 and attrs["coordinate_transformation_mode"] != _CROP and b.one_in(3):
        attrs["antialias"] = 1
    if mode == "cubic":
        attrs |= {"cubic_coeff_a": b.maybe(-0.5), "exclude_outside": b.maybe(1)}
    return attrs


def draw_resize(b: Builder, op: str, x: Tensor) -> Tensor:
    attrs = _draw_method(b, x)
    rule = attrs["coordinate_transformation_mode"]
    if "nearest_mode" in attrs and rule != _CROP and x.shape[-1] % 2 == 0 and not b.plain and b.one_in(2):
        # Halving puts the samples exactly between two elements under most rules; doubling does under asymmetric.
        scales = [1.0] * (x.rank - 1) + [2.0 if rule == "asymmetric" else 0.5]
        return b.add(op, x, None, b.constant(scales, "float32"), **attrs)
    resized = list(range(2 if x.rank > 3 else max(x.rank - 2, 0), x.rank))
    if x.rank == 4 and not b.plain and attrs["mode"] != "cubic" and b.one_in(6):
        resized = [1, 2] if attrs["mode"] == "linear" else b.choice(([1, 2], [0, 1, 2, 3]))
    listed = list(range(x.rank))
    if b.opset >= 18 and not b.plain and b.one_in(4):
        listed = b.shuffled(resized)
        attrs["axes"] = [b.signed(axis, x.rank) for axis in listed]
    roi = None
    if rule == _CROP:
        starts = [b.choice((0.25, 0.0, 0.4, -0.25)) if axis in resized else 0 for axis in listed]
        ends = [b.choice((0.75, 1.0, 0.6, 1.25)) if axis in resized else 1 for axis in listed]
        roi = b.constant(starts + ends, "float32")
        attrs["extrapolation_value"] = b.maybe(7.0)
    elif b.integer(0, 4) < 3:
        # Scales that give a fractional length are disputed, so they are kept rare.
        fractional = not b.plain and b.one_in(8)
        scales = []
        for axis in listed:
            n = x.shape[axis]
            options = [
                s
                for s in (2.0, 1.0, 0.5, 3.0, 0.5, 0.5, 1.5, 0.25, 1.75, 0.75)
                if n * s >= 1 and (fractional or n * s % 1 == 0)
            ]
            scales.append(b.choice(options) if axis in resized else 1.0)
        return b.add(op, x, None, b.constant(scales, "float32"), **attrs)
    elif "axes" in attrs and b.one_in(3):
        attrs["keep_aspect_ratio_policy"] = b.choice(("not_larger", "not_smaller"))
    sizes = [b.integer(1, min(2 * x.shape[axis] + 3, 16)) if axis in resized else x.shape[axis] for axis in listed]
    return b.add(op, x, roi, None, b.ints(sizes), **attrs)


@dataclass(frozen=True)
class _Stretch:
    axis: int
    old: int
    new: int
    scale: float
    start: float
    end: float


def _stretches(call: Call) -> list[_Stretch]:
    shape = call[0].shape
    axes = normal_axes(call.attr("axes", range(len(shape))), len(shape))
    old = [shape[axis] for axis in axes]
    scales, sizes = call.ints(2), call.ints(3)
    cropping = call.attr("coordinate_transformation_mode") == _CROP
    require(bool(scales) != bool(sizes) and call[0].value.size, "give either scales or sizes, and a tensor to resize")
    if scales:
        require(not cropping, "the spec's text and its shape inference differ on a crop with scales")
        exact_sizes = [n * scale for n, scale in zip(old, scales, strict=True)]
        sizes = [math.floor(size) for size in exact_sizes]
        require(sizes == [math.floor(np.float32(size)) for size in exact_sizes], "rounding decides the size")
    else:
        scales = [size / n for n, size in zip(old, sizes, strict=True)]
        policy = call.attr("keep_aspect_ratio_policy", "stretch")
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(old)
            tied = any(abs(scales[0] * n % 1 - 0.5) < 1e-4 for n in old)
            require(not tied or scales[0] * 64 % 1 == 0, "rounding decides the size")
            sizes = [math.floor(scales[0] * n + 0.5) for n in old]
    require(min(sizes) > 0, "the result is empty")
    fractional = any(abs(n * scale - size) > 1e-9 for n, scale, size in zip(old, scales, sizes, strict=True))
    if fractional and call.second_reading("Resize's scale is the ratio of the lengths"):
        scales = [size / n for n, size in zip(old, sizes, strict=True)]
    roi = call.ints(1) if cropping else [0.0] * len(axes) + [1.0] * len(axes)
    return [_Stretch(*row) for row in zip(axes, old, sizes, scales, roi[: len(axes)], roi[len(axes) :], strict=True)]


def _coordinates(call: Call, rule: str, s: _Stretch) -> tuple[np.ndarray, np.ndarray]:
    """Where each output element lies in the input, and how far float32 arithmetic may move that."""
    i = np.arange(s.new, dtype=np.float64)
    length = s.new if abs(s.old * s.scale - s.new) < 1e-9 else s.old * s.scale
    if length != s.new and rule in ("align_corners", _CROP) and call.second_reading("Resize's length is whole"):
        length = s.new
    ratio = s.scale
    if rule == "align_corners":
        ratio = (s.old - 1) / (length - 1) if s.new > 1 else 0.0
        at = i * ratio
    elif rule == _CROP:
        ratio = (s.end - s.start) * (s.old - 1) / (length - 1) if s.new > 1 else 0.0
        at = (s.start if s.new > 1 else (s.start + s.end) / 2) * (s.old - 1) + i * ratio
    elif rule == "asymmetric":
        at = i / s.scale
    elif rule == "pytorch_half_pixel" and s.new == 1:
        at, ratio = i, 0.0
    else:
        require(rule in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"), "unknown coordinate rule")
        at = (i + 0.5) / s.scale - 0.5
        if rule == "half_pixel_symmetric":
            at += s.old / 2 * (1 - s.new / length)
    # With a power of two for the ratio, every way to write the formula is exact.
    clean = math.frexp(ratio)[0] in (0, 0.5) and length == s.new and (rule != _CROP or (s.start, s.end) == (0, 1))
    drift = np.full(s.new, 0.0 if clean else 8 * bounds.UNIT[bounds.FLOAT32] * (s.old + 1))
    if at[0] == 0 and rule in ("asymmetric", "align_corners", _CROP):
        drift[0] = 0
    return at, drift


def _nearest(call: Call, x: Bounded, s: _Stretch, at: np.ndarray, drift: np.ndarray) -> Bounded:
    rounding = _ROUNDINGS[call.attr("nearest_mode", "round_prefer_floor")]

    def pick(where: np.ndarray) -> Bounded:
        index = np.clip(rounding(where), 0, s.old - 1).astype(int)
        return moved(lambda v: v[..., index], x)

    result = pick(at)
    if not drift.any():
        return result
    # At a tie that rounding decides, either neighbour is right.
    sides = (pick(at - drift), pick(at + drift))
    gaps = [np.abs(side.value.astype(np.float64) - result.value) + error_of(side) for side in sides]
    return Bounded(result.value, x.dtype, np.maximum(*gaps) * (1 + 2.0**-40))


def _weights(call: Call, s: _Stretch, at: np.ndarray) -> np.ndarray:
    """[new, old]: the share of each input element in each output element."""
    cubic, a = call.attr("mode") == "cubic", call.attr("cubic_coeff_a", -0.75)
    squeeze = min(s.scale, 1.0) if call.attr("antialias", 0) else 1.0
    margin = math.ceil(2 / squeeze) + 2
    taps = np.arange(-margin, s.old + margin)
    d = np.abs(taps - np.clip(at, -2, s.old + 1)[:, None]) * squeeze
    if cubic:
        weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, np.where(d < 2, a * (d - 1) * (d - 2) ** 2, 0))
    else:
        weights = np.maximum(1 - d, 0)
    if call.attr("exclude_outside", 0):
        weights = weights * ((taps >= 0) & (taps < s.old))
    weights /= weights.sum(1, keepdims=True)
    return weights @ (np.clip(taps, 0, s.old - 1)[:, None] == np.arange(s.old))


def _interpolated(call: Call, x: Bounded, s: _Stretch, at: np.ndarray, drift: np.ndarray) -> Bounded:
    require(bounds.is_float(x) or call.attr("mode") == "linear", "integers that may overshoot are not modelled")
    require(s.old * max(s.old, len(at)) <= 1 << 20, "an axis this long is not modelled")
    weights = _weights(call, s, at).T
    # Weights come from float32 coordinates and polynomials, whatever the tensor's type.
    largest = bounds.reach(x).max(-1, keepdims=True)
    carried = largest * (4 * drift + 32 * bounds.UNIT[bounds.FLOAT32]) + error_of(x) @ np.abs(weights)
    if not bounds.is_float(x):
        # The spec does not say how they are rounded. Kernels cut the fraction off, and keep 10 bits of a weight.
        value = np.rint(x.value @ weights)
        return Bounded(value.astype(x.dtype), x.dtype, np.floor(carried + 1.5 + 2.0**-9 * largest))
    taps = int(np.count_nonzero(weights, axis=0).max())
    return bounds.rounded(x.value @ weights, x.dtype, carried, steps=2 * taps + 2, scale=largest)


@op("Resize", draw=draw_resize, ranks=(1, 5), empty=False, weight=9,
    dtypes=("float32", "float16", "int32", "int8", "uint8"))  # fmt: skip
def resize(call: Call) -> Bounded:
    x, rule = call[0], call.attr("coordinate_transformation_mode", "half_pixel")
    require(rule != "half_pixel_symmetric" or call.opset >= 19, "half_pixel_symmetric needs opset 19")
    along_last = _nearest if call.attr("mode", "nearest") == "nearest" else _interpolated
    if along_last is _interpolated and np.isinf(error_of(x)).any():
        # What is left out may be NaN, and a weight of zero does not stop that, not even on an axis that stays.
        x = bounds.widened(x, np.inf)
    outside, on_edge = np.zeros((), bool), np.zeros((), bool)
    for s in _stretches(call):
        if s.scale == 1 and (s.start, s.end) == (0, 1):
            continue
        at, drift = _coordinates(call, rule, s)
        x = _swapped(along_last(call, _swapped(x, s.axis), s, at, drift), s.axis)
        if rule == _CROP:
            column = (-1, *(1,) * (len(x.shape) - 1 - s.axis))
            outside = outside | ((at < 0) | (at > s.old - 1)).reshape(column)
            on_edge = on_edge | (np.minimum(np.abs(at), np.abs(at - s.old + 1)) < drift).reshape(column)
    if rule != _CROP:
        return x
    fill = bounds.number(call.attr("extrapolation_value", 0.0), x.dtype)
    return bounds.widened(moved(lambda v, f: np.where(outside, f, v), x, fill), np.where(on_edge, np.inf, 0.0))


def _swapped(x: Bounded, axis: int) -> Bounded:
    return moved(lambda v: v.swapaxes(axis, -1), x)
