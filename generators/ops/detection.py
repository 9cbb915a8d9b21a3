"""The ops of detectors and segmenters: boxes, regions, and sampling at computed places."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, Array, error_of, exact, moved, require
from archdiff.generators.builder import MAX_ELEMENTS, Builder, Tensor
from archdiff.generators.ops.convolution import with_bias
from archdiff.generators.ops.windows import draw_window, sweeps
from archdiff.generators.registry import Call, op

on_images = partial(op, ranks=(4, 4), empty=False, group="rare")
_PLACE_ERROR = 16 * bounds.UNIT[FLOAT32]
"""Of a coordinate, relative to the largest."""
_HALF_PIXEL_SINCE = 16


def suppressed(b: Builder, boxes: Tensor, scores: Tensor, centered: int | None) -> Tensor:
    limits = (b.ints([b.choice((3, 1, 20))]), b.constant([b.choice((0.5, 0.1, 0.3))], "float32"))
    least = b.constant([b.choice((0.3, 0.05))], "float32") if b.one_in(2) else None
    return b.add("NonMaxSuppression", boxes, scores, *limits, least, center_point_box=centered)


def draw_suppression(b: Builder, op: str, x: Tensor) -> Tensor:
    batch, count = b.integer(1, 2), b.choice((4, 1, 9, 40))
    boxes, scores = b.input((batch, count, 4), style=(0.5, 3)), b.input((batch, b.integer(1, 3), count), style=(0, 1))
    return suppressed(b, boxes, scores, b.maybe(1))


def _overlaps(boxes: np.ndarray, centered: bool, growth: float) -> np.ndarray:
    """The intersection over the union of each pair, with intersections grown and areas shrunk by `growth` a side."""
    first, second = boxes[:, :2], boxes[:, 2:]
    low, high = (
        (first - second / 2, first + second / 2) if centered else (np.fmin(first, second), np.fmax(first, second))
    )
    shared = np.maximum(np.minimum(high, high[:, None]) - np.maximum(low, low[:, None]) + growth, 0).prod(-1)
    areas = np.maximum(high - low - growth, 0).prod(-1)
    return shared / np.maximum(areas + areas[:, None] - shared, 1e-30)


@on_images("NonMaxSuppression", draw=draw_suppression, ranks=(1, 1), weight=2)
def suppression(call: Call) -> Bounded:
    boxes, scores, most, limit = call[0], call[1], call.known(2).item(), call.known(3).item()
    require(boxes.shape == (scores.shape[0], scores.shape[2], 4), "four numbers and a score for each box")
    require(not call.attr("center_point_box") or boxes.value[..., 2:].min() > 0, "a negative size is not modelled")
    least = call.known(4).item() if call.optional(4) else -np.inf
    doubt, drift = error_of(scores).max(), 4 * error_of(boxes).max() + _PLACE_ERROR * np.abs(boxes.value).max()
    require(np.all(np.abs(scores.value - least) > doubt), "a score on the threshold is not modelled")
    chosen = []
    for image, label in np.ndindex(*scores.shape[:2]):
        row, kept = scores.value[image, label], list[int]()
        order = [box for box in np.argsort(-row) if row[box] > least]
        require(np.all(-np.diff(row[order]) > 2 * doubt), "the order of equal scores is not modelled")
        surely, maybe = (
            _overlaps(boxes.value[image], call.attr("center_point_box"), g) > limit for g in (-drift, drift)
        )
        for box in order:
            if len(kept) < most and not surely[box, kept].any():
                require(not maybe[box, kept].any(), "an overlap on the threshold is not modelled")
                kept.append(box)
        chosen += [(image, label, box) for box in kept]
    return exact(np.array(chosen, np.int64).reshape(-1, 3))


def _tent(places: np.ndarray, length: int) -> np.ndarray:
    """The weight of each pixel in a linear interpolation, with zeros around the image."""
    return np.maximum(1 - np.abs(places[..., None] - np.arange(length)), 0)


def _blurred(result: Bounded, x: Bounded, farthest: Array) -> Bounded:
    """Adds the effect of float32 coordinates."""
    return bounds.widened(result, 4 * _PLACE_ERROR * (farthest + 1) * bounds.reach(x).max())


def _draw_regions(b: Builder, x: Tensor, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Each one's image, and its corners as x1, y1, x2, y2."""
    count = b.integer(1, 3)
    corners = np.sort(b.data((count, 2, 2), style=(0, 1)), 1) * (np.array(x.shape[:1:-1]) - 1) / scale
    return b.data((count,), "int64", (0, x.shape[0] - 1)), corners.reshape(count, 4).astype(x.dtype)


def draw_roi_align(b: Builder, op: str, x: Tensor) -> Tensor:
    scale = b.choice((1.0, 0.5, 0.25))
    images, corners = _draw_regions(b, x, scale)
    rule = b.maybe("output_half_pixel", "half_pixel") if b.opset >= _HALF_PIXEL_SINCE else None
    attrs = {"output_height": b.maybe(2, 3), "output_width": b.maybe(2, 5), "sampling_ratio": b.maybe(2, 1)}
    return b.add(
        op, x, b.feed(corners), b.feed(images), spatial_scale=scale, coordinate_transformation_mode=rule, **attrs
    )


@on_images("RoiAlign", draw=draw_roi_align, dtypes=("float32", "float64"), weight=2)
def roi_align(call: Call) -> Bounded:
    x, corners, images = call[0], call.known(1) * call.attr("spatial_scale", 1.0), call.ints(2)
    require(call.attr("mode", "avg") == "avg", "only the average is modelled")
    require(min(images) >= 0 and np.all(corners[:, :2] <= corners[:, 2:]), "a reversed region is not modelled")
    centered = call.opset >= _HALF_PIXEL_SINCE and call.attr("coordinate_transformation_mode") != "output_half_pixel"

    def weights(start: float, end: float, bins: int, length: int) -> np.ndarray:
        """[bins, length]: the mean over each bin's samples."""
        size = (end - start if centered else max(end - start, 1)) / bins
        samples = call.attr("sampling_ratio") or math.ceil(size)
        on_edge = 0 < abs(size - round(size)) < 1e-4 and not call.attr("sampling_ratio")
        require(samples > 0 and not on_edge, "an open number of samples is not modelled")
        places = start - centered / 2 + (np.arange(bins * samples).reshape(bins, samples) + 0.5) * size / samples
        require(np.all((places > -0.999) & (places < length - 0.001)), "samples outside the image are not modelled")
        return _tent(np.clip(places, 0, length - 1), length).mean(1)

    regions = []
    for (x1, y1, x2, y2), image in zip(corners, images, strict=True):
        rows = weights(y1, y2, call.attr("output_height", 1), x.shape[2])
        columns = weights(x1, x2, call.attr("output_width", 1), x.shape[3])
        kernel = Bounded(np.einsum("ih,jw->ijhw", rows, columns), x.dtype)
        terms = 4 * (np.count_nonzero(rows, 1).max() + 2) * (np.count_nonzero(columns, 1).max() + 2)
        regions.append(
            bounds.bilinear(partial(np.einsum, "chw,ijhw->cij"), call.using("Gather", x, exact(image)), kernel, terms)
        )
    return _blurred(moved(lambda *each: np.stack(each), *regions), x, max(x.shape[2:]))


def draw_roi_pool(b: Builder, op: str, x: Tensor) -> Tensor:
    images, corners = _draw_regions(b, x, 1)
    regions = b.feed(np.column_stack([images, np.rint(corners)]).astype(x.dtype))
    return b.add(op, x, regions, pooled_shape=b.each((1, 2, 4), 2))


@on_images("MaxRoiPool", draw=draw_roi_pool)
def roi_pool(call: Call) -> Bounded:
    """As in Fast R-CNN: a region includes both of its corners, and a bin every pixel that it touches."""
    x, regions, bins = call[0], call.known(1), call.attrs["pooled_shape"]
    exactly = np.all(regions % 1 == 0) and all(n & n - 1 == 0 for n in bins) and "spatial_scale" not in call.attrs
    require(exactly and regions.min() >= 0, "only bins that need no rounding are modelled")

    def spans(first: int, last: int, count: int, length: int) -> list[slice]:
        size = last - first + 1
        require(size > 0 and last < length, "a region outside the image is not modelled")
        return [slice(first + i * size // count, first - -(i + 1) * size // count) for i in range(count)]

    def pooled(v: np.ndarray) -> np.ndarray:
        cells = [
            [
                [v[n, :, r, c].max((1, 2)) for c in spans(x1, x2, bins[1], v.shape[3])]
                for r in spans(y1, y2, bins[0], v.shape[2])
            ]
            for n, x1, y1, x2, y2 in regions.astype(int)
        ]
        return np.moveaxis(np.array(cells), 3, 1)

    return moved(pooled, x)


def draw_deform(b: Builder, op: str, x: Tensor) -> Tensor:
    if x.size > MAX_ELEMENTS:  # the reference weighs every pixel for every sample
        x = b.input([min(n, 12) for n in x.shape], x.dtype)
    attrs = {name: value for name, value in draw_window(b, x.shape[2:]).items() if value and name != "auto_pad"}
    kernel, filters = attrs["kernel_shape"], b.integer(1, 3)
    positions = [each.positions for each in sweeps(Call(op, (), attrs, b.opset), x.shape[2:], kernel)]
    weights = b.parameter((filters, x.shape[1], *kernel), x.dtype, (-1, 1))
    offsets = b.input((x.shape[0], 2 * math.prod(kernel), *positions), x.dtype, (-2, 2))
    mask = b.input((x.shape[0], math.prod(kernel), *positions), x.dtype, (0, 1)) if b.one_in(2) else None
    return b.add(op, x, weights, offsets, b.weights((filters,), x.dtype) if b.one_in(2) else None, mask, **attrs)


@on_images("DeformConv", draw=draw_deform, dtypes=("float32", "float64"))
def deform_conv(call: Call) -> Bounded:
    x, weights, kernel = call[0], call[1], call[1].shape[2:]
    require(call.attr("group", 1) == call.attr("offset_group", 1) == 1, "groups are not modelled")
    axes = sweeps(call, x.shape[2:], kernel)
    taps, positions = math.prod(kernel), [each.positions for each in axes]
    require(call[2].shape == (x.shape[0], 2 * taps, *positions), "two offsets for each tap and position")
    offsets, grid = call.known(2).reshape(x.shape[0], *kernel, 2, *positions), np.indices((*kernel, *positions))
    rows, columns = (
        _tent(grid[i] * s.dilation + grid[2 + i] * s.stride - s.before + offsets[:, :, :, i], x.shape[2 + i])
        for i, s in enumerate(axes)
    )

    def sampled(v: np.ndarray) -> np.ndarray:
        return np.einsum("nchw,nabijh,nabijw->ncabij", v, rows, columns, optimize=True).reshape(
            *v.shape[:2], taps, *positions
        )

    patches = bounds.rounded(sampled(x.value), x.dtype, sampled(error_of(x)), steps=8, scale=sampled(np.abs(x.value)))
    patches = _blurred(patches, x, max(x.shape[2:]) + np.abs(offsets).max())
    if call.optional(4):
        patches = bounds.times(patches, moved(lambda v: v[:, None], call[4]))
    flat, terms = moved(lambda v: v.reshape(*v.shape[:2], taps), weights), x.shape[1] * taps
    return with_bias(
        bounds.bilinear(partial(np.einsum, "nctij,fct->nfij"), patches, flat, terms), call.optional(3), terms
    )


def draw_affine_grid(b: Builder, op: str, x: Tensor) -> Tensor:
    rank = x.rank - 2
    theta = b.input((x.shape[0], rank, rank + 1), x.dtype, (-1, 1))
    return b.add(op, theta, b.ints([*x.shape[:2], *(max(n, 2) for n in x.shape[2:])]), align_corners=b.maybe(1))


@on_images("AffineGrid", draw=draw_affine_grid, ranks=(4, 5))
def affine_grid(call: Call) -> Bounded:
    theta, (batch, _, *lengths) = call[0], call.ints(1)
    require(theta.shape == (batch, len(lengths), len(lengths) + 1) and min(lengths) > 1, "one matrix for each image")
    lines = [np.linspace(-1, 1, n) * (1 if call.attr("align_corners", 0) else 1 - 1 / n) for n in lengths]
    points: Any = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(lengths)], -1)
    # The op's function counts along each axis in float32.
    grid = Bounded(points, theta.dtype, np.full(points.shape, (max(lengths) + 4) * bounds.UNIT[FLOAT32]))
    return bounds.bilinear(partial(np.einsum, "...k,ndk->n...d"), grid, theta, len(lengths) + 1)


def draw_unpool(b: Builder, op: str, x: Tensor) -> Tensor:
    kernel = b.each((2, 1, 3), x.rank - 2)
    size = x.size * math.prod(kernel)
    places = b.data(x.shape, "int64", (0, math.prod(kernel) - 1))
    corners = np.arange(size).reshape(*x.shape[:2], *np.multiply(x.shape[2:], kernel))
    within = np.unravel_index(places, kernel)
    spots = [whole * k + part for whole, k, part in zip(np.indices(x.shape)[2:], kernel, within, strict=True)]
    return b.add(op, x, b.feed(corners[(*np.indices(x.shape)[:2], *spots)]), kernel_shape=kernel, strides=kernel)


@on_images("MaxUnpool", draw=draw_unpool, ranks=(3, 5), specials="all")
def unpool(call: Call) -> Bounded:
    x, places, kernel = call[0], call.known(1), call.attrs["kernel_shape"]
    require(call.optional(2) is None and "pads" not in call.attrs, "only the plain size is modelled")
    require(places.shape == x.shape and places.min() >= 0 and len(np.unique(places)) == places.size, "distinct places")
    strides = call.attr("strides", (1,) * len(kernel))
    shape = (*x.shape[:2], *((n - 1) * s + k for n, s, k in zip(x.shape[2:], strides, kernel, strict=True)))

    def spread(v: np.ndarray) -> np.ndarray:
        result = np.zeros(math.prod(shape))
        result[places] = v
        return result.reshape(shape)

    return moved(spread, x)
