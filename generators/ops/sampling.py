"""GridSample."""

from __future__ import annotations

from itertools import product

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import error_of, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.registry import Call, op


def draw_grid_sample(b: Builder, op: str, x: Tensor) -> Tensor:
    grid = b.parameter((x.shape[0], *b.each((2, 3, 1), x.rank - 2), x.rank - 2), x.dtype, (-1.4, 1.4))
    mode = b.maybe("nearest", "linear" if b.opset >= 20 else "bilinear")
    return b.add(op, x, grid, mode=mode, padding_mode=b.maybe("border", "reflection"), align_corners=b.maybe(1))


def _pixels(call: Call, normalized: np.ndarray, length: int) -> np.ndarray:
    aligned, padding = call.attr("align_corners", 0), call.attr("padding_mode", "zeros")
    low, span = (0.0, length - 1) if aligned else (-0.5, length)
    at = low + (normalized + 1) / 2 * span
    if padding == "reflection":
        require(span, "an axis of one pixel has nothing to reflect on")
        at = low + span - np.abs((at - low) % (2 * span) - span)
    return at if padding == "zeros" else np.clip(at, 0, length - 1)


@op("GridSample", draw=draw_grid_sample, ranks=(4, 4), empty=False, dtypes=("float32", "float16", "float64"))
def grid_sample(call: Call) -> Bounded:
    x, grid, mode = call[0], call.known(1), call.attr("mode", "linear")
    lengths = x.shape[2:]
    require(bounds.is_float(x) and "cubic" not in mode, "only nearest and linear sampling of floats is modelled")
    require(grid.shape[-1] == len(lengths) == grid.ndim - 2 and len(grid) == x.shape[0], "the grid does not fit")
    at = [_pixels(call, grid[..., -1 - axis], length) for axis, length in enumerate(lengths)]
    unit = max(bounds.UNIT[call[1].dtype], bounds.UNIT[bounds.FLOAT32])
    drift = 4 * unit * max(lengths) * (1 + np.abs(grid).max())
    batch = np.arange(len(grid)).reshape(-1, *(1,) * len(lengths))

    def fetch(array: bounds.Array, index: list[np.ndarray]) -> np.ndarray:
        inside = np.all([(i >= 0) & (i < n) for i, n in zip(index, lengths, strict=True)], 0)
        clipped = [np.clip(i, 0, n - 1).astype(int) for i, n in zip(index, lengths, strict=True)]
        return np.where(inside[:, None], np.moveaxis(array[batch, :, *clipped], -1, 1), 0)

    if mode == "nearest":
        nearest = [np.rint(v) for v in at]
        tied = np.any([np.abs(v % 1 - 0.5) <= drift for v in at], 0)[:, None]
        return Bounded(fetch(x.value, nearest), x.dtype, np.where(tied, np.inf, fetch(error_of(x), nearest)))
    value = 0.0
    for corner in product((0, 1), repeat=len(lengths)):
        index = [np.floor(v) + side for v, side in zip(at, corner, strict=True)]
        weight = np.prod([1 - np.abs(v - i) for v, i in zip(at, index, strict=True)], 0)
        value = value + weight[:, None] * fetch(x.value, index)
    image = tuple(range(2, len(x.shape)))
    largest = bounds.reach(x).max(image, keepdims=True)
    carried = error_of(x).max(image, keepdims=True) + 2 * len(lengths) * drift * largest
    return bounds.rounded(value, x.dtype, carried, steps=8, scale=largest)
