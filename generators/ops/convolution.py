"""Conv, ConvTranspose and Col2Im."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import Array, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.windows import draw_window, sweeps, windows
from archdiff.generators.registry import Call, op
from archdiff.generators.values import Shape

_WINOGRAD = 32
"""Working units, of the largest input times a filter's total weight, that Winograd's 3x3 transforms may lose."""


def draw_groups(b: Builder, channels: int) -> tuple[int, int]:
    """The number of groups, and of filters in each."""
    group = b.choice([n for n in range(channels, 0, -1) if channels % n == 0]) if b.one_in(3) else 1
    return group, b.width((1, 2, 3, 4, 2, 3, 8, 17), 65) if group == 1 else b.choice((1, 1, 2, 3))


def draw_filter(b: Builder, x: Tensor) -> tuple[Shape, dict[str, Any]]:
    """The shape of a convolution's weights, and its attributes."""
    attrs = draw_window(b, x.shape[2:])
    group, filters = draw_groups(b, x.shape[1])
    shape = (group * filters, x.shape[1] // group, *attrs["kernel_shape"])
    if b.one_in(4):
        del attrs["kernel_shape"]
    return shape, attrs | {"group": group if group > 1 else None}


def draw_conv(b: Builder, op: str, x: Tensor) -> Tensor:
    shape, attrs = draw_filter(b, x)
    weights = b.parameter(shape, x.dtype, (-1, 1))
    return b.add(op, x, weights, b.parameter(shape[:1], x.dtype) if b.one_in(2) else None, **attrs)


def convolved(call: Call, x: Bounded, weights: Bounded) -> Bounded:
    group, kernel = call.attr("group", 1), weights.shape[2:]
    (batch, channels), filters = x.shape[:2], weights.shape[0]
    require(
        channels and channels == weights.shape[1] * group and filters % group == 0, "channels do not fit the groups"
    )
    require(tuple(call.attr("kernel_shape", kernel)) == kernel, "kernel_shape differs from the weights")
    axes = sweeps(call, x.shape[2:], kernel)
    positions, taps = [s.positions for s in axes], math.prod(kernel)
    terms = weights.shape[1] * taps

    def product(image: np.ndarray, w: np.ndarray) -> np.ndarray:
        patches = windows(image, axes).reshape(batch, group, channels // group, math.prod(positions), taps)
        columns = patches.swapaxes(3, 4).reshape(batch, group, terms, math.prod(positions))
        return (w.reshape(group, filters // group, terms) @ columns).reshape(batch, filters, *positions)

    return bounds.bilinear(product, x, weights, terms)


def with_bias(result: Bounded, bias: Bounded | None, terms: int) -> Bounded:
    if bias is None:
        return result
    require(bias.shape == result.shape[1:2], "one bias per filter")
    bias = bounds.moved(lambda v: v.reshape(-1, *(1,) * (len(result.shape) - 2)), bias)
    if bounds.is_float(bias):
        # The sum may start from the bias, and then rounds it with every term.
        bias = bounds.widened(bias, terms * bounds.UNIT[bias.dtype] * np.abs(bias.value))
    return bounds.plus(result, bias)


@op("Conv", draw=draw_conv, ranks=(3, 5), empty=False, weight=4)
def conv(call: Call) -> Bounded:
    x, weights = call[0], call[1]
    result = convolved(call, x, weights)
    if weights.shape[2:] == (3, 3) and max(call.attr("strides", (1,))) == 1 and x.value.size:
        total_weight = np.abs(weights.value).sum((1, 2, 3)).reshape(-1, 1, 1)
        result = bounds.widened(result, _WINOGRAD * bounds.working_unit(x.dtype) * bounds.reach(x).max() * total_weight)
    return with_bias(result, call.optional(2), math.prod(weights.shape[1:]))


def draw_conv_transpose(b: Builder, op: str, x: Tensor) -> Tensor:
    rank = x.rank - 2
    group, filters = (1, b.integer(1, 3)) if b.plain else draw_groups(b, x.shape[1])
    kernel, strides = b.each((2, 3, 1, 4)[: 5 - rank], rank), b.each((1, 2, 2, 3)[: 5 - rank], rank)
    dilations = b.each((2, 1), rank) if not b.plain and b.one_in(4) else (1,) * rank
    attrs: dict[str, Any] = {"strides": strides, "group": group if group > 1 else None}
    attrs |= {"dilations": dilations if max(dilations) > 1 else None, "kernel_shape": b.maybe(kernel)}
    full = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(x.shape[2:], strides, kernel, dilations, strict=True)]
    sizing = b.choice(("none", "pads") if b.plain else ("none", "pads", "pads", "auto", "shape"))
    if sizing == "pads":
        pads = b.each((0, 1), rank) * 2 if b.plain else b.each((0, 1, 2), 2 * rank)
        attrs["pads"] = [min(pad, (n - 1) // 2) for pad, n in zip(pads, full * 2, strict=True)]
    elif sizing == "auto":
        attrs["auto_pad"] = b.choice(("SAME_UPPER", "SAME_LOWER", "VALID"))
    elif sizing == "shape":
        attrs["output_shape"] = [max(n - b.integer(0, 2), x.shape[2 + i]) for i, n in enumerate(full)]
    if sizing in ("none", "pads") and not b.plain and b.one_in(3):
        attrs["output_padding"] = [b.integer(0, stride - 1) for stride in strides]
    weights = b.parameter((x.shape[1], min(filters, 4), *kernel), x.dtype, (-1, 1))
    return b.add(op, x, weights, b.parameter((min(filters, 4) * group,), x.dtype) if b.one_in(2) else None, **attrs)


def _overlap_add(
    taps: Callable[[Shape], np.ndarray],
    canvas: Array,
    kernel: Shape,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    """Adds each tap's image [N, C, *positions] to the canvas, at that tap's offset."""
    for tap in np.ndindex(*kernel):
        image = taps(tap)
        geometry = zip(tap, dilations, image.shape[2:], strides, strict=True)
        canvas[(..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in geometry))] += image
    return canvas


def _transposed_crop(call: Call, full: list[int], strides: Sequence[int]) -> tuple[slice, ...]:
    rank, auto_pad = len(full), call.attr("auto_pad", "NOTSET")
    pads, wanted = call.attr("pads", (0,) * 2 * rank), call.attr("output_shape")
    require(len(pads) == 2 * rank and (auto_pad == "NOTSET" or "pads" not in call.attrs), "bad pads")
    if wanted is None and auto_pad.startswith("SAME"):
        wanted = [n * stride for n, stride in zip(call[0].shape[2:], strides, strict=True)]
    if wanted is not None:
        totals = [n - size for n, size in zip(full, wanted, strict=True)]
        before = [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
        pads = before + [total - part for total, part in zip(totals, before, strict=True)]
    crop = tuple(slice(pads[i], n - pads[i + rank]) for i, n in enumerate(full))
    require(min(pads) >= 0 and all(part.start < part.stop for part in crop), "the output's size is out of reach")
    return crop


@op("ConvTranspose", draw=draw_conv_transpose, ranks=(3, 5), empty=False, weight=2)
def conv_transpose(call: Call) -> Bounded:
    x, weights, group = call[0], call[1], call.attr("group", 1)
    (batch, channels), lengths, kernel = x.shape[:2], x.shape[2:], weights.shape[2:]
    rank, filters = len(lengths), weights.shape[1] * group
    require(rank and x.value.size and weights.shape[0] == channels, "the weights do not fit the input")
    require(tuple(call.attr("kernel_shape", kernel)) == kernel, "kernel_shape differs from the weights")
    strides, dilations = call.attr("strides", (1,) * rank), call.attr("dilations", (1,) * rank)
    extra = call.attr("output_padding", (0,) * rank)
    require(all(e < s for e, s in zip(extra, strides, strict=True)), "output_padding must be less than the stride")
    geometry = zip(lengths, strides, kernel, dilations, extra, strict=True)
    full = [(n - 1) * s + (k - 1) * d + 1 + e for n, s, k, d, e in geometry]
    crop = _transposed_crop(call, full, strides)

    def product(image: np.ndarray, w: np.ndarray) -> np.ndarray:
        rows = w.reshape(group, channels // group, -1).swapaxes(1, 2)
        taps = (rows @ image.reshape(batch, group, channels // group, -1)).reshape(batch, filters, *kernel, *lengths)
        canvas = np.zeros((batch, filters, *full))
        return _overlap_add(lambda tap: taps[:, :, *tap], canvas, kernel, strides, dilations)[..., *crop]

    terms = channels // group * math.prod(kernel)
    return with_bias(bounds.bilinear(product, x, weights, terms), call.optional(2), terms)


def draw_col2im(b: Builder, op: str, x: Tensor) -> Tensor:
    image = b.each((3, 4, 5, 2), 2)
    attrs: dict[str, Any] = draw_window(b, image) | {"auto_pad": None}
    kernel = attrs.pop("kernel_shape")
    given = {name: value for name, value in attrs.items() if value is not None}
    blocks = math.prod(s.positions for s in sweeps(Call(op, (), given, b.opset), image, kernel))
    columns = b.input((b.integer(1, 2), b.integer(1, 2) * math.prod(kernel), blocks), x.dtype)
    return b.add(op, columns, b.ints(image), b.ints(kernel), **attrs)


@op("Col2Im", draw=draw_col2im, dtypes=("float32", "float16", "float64"))
def col2im(call: Call) -> Bounded:
    x, image, kernel = call[0], tuple(call.ints(1)), tuple(call.ints(2))
    require(bounds.is_float(x) and len(x.shape) == 3, "the columns must be 3-D floats")
    axes = sweeps(call, image, kernel)
    positions, channels = [s.positions for s in axes], x.shape[1] // math.prod(kernel)
    require(x.shape[2] == math.prod(positions), "wrong number of blocks")
    pairs = list(zip(image, axes, strict=True))

    def fold(columns: Array) -> np.ndarray:
        taps = columns.reshape(x.shape[0], channels, *kernel, *positions)
        canvas: Array = np.zeros((x.shape[0], channels, *(s.before + n + s.after for n, s in pairs)))
        _overlap_add(lambda tap: taps[:, :, *tap], canvas, kernel, [s.stride for s in axes], [s.dilation for s in axes])
        return canvas[..., *(slice(s.before, s.before + n) for n, s in pairs)]

    carried = 0.0 if x.error is None else fold(x.error)
    return bounds.rounded(fold(x.value), x.dtype, carried, steps=math.prod(kernel), scale=fold(np.abs(x.value)))
