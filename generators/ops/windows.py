"""The geometry that convolutions and pools share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder
from archdiff.generators.ops.padding import surround
from archdiff.generators.registry import Call
from archdiff.generators.values import Shape


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int
    overhang: int
    """How far the last window reaches past the padding, which only ceil_mode allows."""


def sweeps(call: Call, lengths: Shape, kernel: Shape) -> list[Sweep]:
    rank = len(lengths)
    strides, dilations = call.attr("strides", (1,) * rank), call.attr("dilations", (1,) * rank)
    pads, auto_pad = call.attr("pads", (0,) * 2 * rank), call.attr("auto_pad", "NOTSET")
    ceil = call.attr("ceil_mode", 0)
    require(rank and len(pads) == 2 * rank and min(pads) >= 0, "bad pads")
    require(min(*strides, *dilations, *kernel, *lengths) > 0, "a window or an image is empty")
    require(auto_pad == "NOTSET" or not ("pads" in call.attrs or ceil), "auto_pad excludes pads and ceil_mode")
    result = []
    for axis, (length, size, stride, dilation) in enumerate(zip(lengths, kernel, strides, dilations, strict=True)):
        span = (size - 1) * dilation + 1
        before, after = pads[axis], pads[axis + rank]
        if auto_pad.startswith("SAME"):
            total = (-(-length // stride) - 1) * stride + span - length
            require(total >= 0, "SAME asks for negative padding")
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        room = length + before + after - span
        require(room >= 0, "the window is larger than the image")
        positions = (-(-room // stride) if ceil else room // stride) + 1
        if ceil and (positions - 1) * stride >= length + before:
            require(call.opset >= 22, "only opset 22 says what becomes of a window that starts in the padding")
            positions -= 1
        result.append(Sweep(size, stride, dilation, before, after, positions, max((positions - 1) * stride - room, 0)))
    return result


def windows(array: np.ndarray, axes: list[Sweep], fill: Any = 0, overhang: Any = None) -> np.ndarray:
    """[N, C, *image] as [N, C, *positions, taps]."""
    array = surround(array, [(0, 0), (0, 0), *((s.before, s.after) for s in axes)], fill)
    if any(s.overhang for s in axes):
        array = surround(
            array, [(0, 0), (0, 0), *((0, s.overhang) for s in axes)], fill if overhang is None else overhang
        )
    steps = list(zip(array.strides[2:], axes, strict=True))
    outer = (*array.shape[:2], *(s.positions for s in axes))
    strides = (*array.strides[:2], *(n * s.stride for n, s in steps), *(n * s.dilation for n, s in steps))
    kernel = [s.kernel for s in axes]
    return as_strided(array, (*outer, *kernel), strides, writeable=False).reshape(*outer, int(np.prod(kernel)))


def draw_window(b: Builder, lengths: Shape, dilated: bool = True, pool: bool = False) -> dict[str, Any]:
    """The attributes of a window that fits the image, kernel_shape among them."""
    rank = len(lengths)
    alike = b.layered or not b.one_in(3)

    def per_axis(options: tuple[int, ...]) -> tuple[int, ...]:
        return (b.choice(options),) * rank if alike else b.each(options, rank)

    kernel = per_axis((1, 2, 3, 3, 2, 3, 4, 5) if rank < 3 else (1, 2, 3))
    strides = per_axis((1, 2, 2, 3)) if b.one_in(2) else None
    dilations = per_axis((2, 1, 3)) if dilated and not (b.plain and strides) and b.one_in(4) else None
    padding = b.choice(("none", "even", "even", "uneven", "uneven", "auto", "auto"))
    if padding == "auto" and not b.layered:
        auto_pad = b.choice(("SAME_UPPER", "SAME_LOWER", "SAME_UPPER", "SAME_LOWER", "VALID"))
        if auto_pad != "VALID":
            kernel = tuple(map(max, kernel, strides or kernel))
            # Few runtimes take dilations together with SAME.
            dilations = dilations if dilations and b.one_in(3) else None
            return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "auto_pad": auto_pad}
    else:
        auto_pad = None
    pads = (0,) * 2 * rank
    if padding == "even" or (padding == "uneven" and b.layered):
        pads = per_axis((1, 1, 2)) * 2
    elif padding == "uneven":
        pads = b.each((0, 1, 2), 2 * rank)
    fitted, padded = list(kernel), list(pads)
    for axis, length in enumerate(lengths):
        while True:
            if pool:
                padded[axis::rank] = [min(pad, fitted[axis] - 1) for pad in pads[axis::rank]]
            if (fitted[axis] - 1) * (dilations[axis] if dilations else 1) < max(length + sum(padded[axis::rank]), 1):
                break
            fitted[axis] -= 1
    window = {"kernel_shape": tuple(fitted), "strides": strides, "dilations": dilations, "auto_pad": auto_pad}
    return window | {"pads": tuple(padded) if any(padded) else None}
