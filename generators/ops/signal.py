"""Fourier transforms, and the windows that go with them."""

from __future__ import annotations

from functools import partial

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.activations import APPROXIMATION
from archdiff.generators.registry import Call, normal_axes, op

signal_op = partial(op, dtypes=("float32", "float64"), empty=False, group="rare")
_AXIS_AS_INPUT_SINCE = 20
_ROUND_HAMMING_SINCE = 29
_COSINES: dict[str, tuple[float, ...]] = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


def _transformed(x: Bounded, axis: int, length: int, inverse: bool, onesided: bool) -> Bounded:
    """The last axis holds the real and, if there is one, the imaginary part."""
    require(x.shape[-1] in (1, 2) and axis < len(x.shape) - 1 and length > 0, "real or complex samples")
    require(not onesided or (x.shape[-1] == 1 and not inverse), "only half of a real signal's spectrum is modelled")
    samples = x.value[..., 0] + (1j * x.value[..., 1] if x.shape[-1] == 2 else 0)
    spectrum = (np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft)(samples, length, axis)
    size, carried = (
        each.sum((axis, -1), keepdims=True) / (length if inverse else 1) for each in (bounds.reach(x), error_of(x))
    )
    # The roots of unity are approximated from angles that grow with the length, as Bluestein's chirps do.
    value = np.stack([spectrum.real, spectrum.imag], -1)
    return bounds.rounded(value, x.dtype, carried, steps=length, slack=APPROXIMATION + 8 * length, scale=size)


def draw_dft(b: Builder, op: str, x: Tensor) -> Tensor:
    if x.shape[-1] > 2:
        x = b.add("Unsqueeze", x, b.ints([-1])) if b.nodes else b.input((*x.shape, b.choice((1, 2))), x.dtype, "plain")
    require(x.rank > 2, "a batch of signals")
    axis, inverse = b.integer(1, x.rank - 2), b.maybe(1)
    length = b.ints(b.choice((8, 5, 16, 3))) if b.one_in(3) else None
    onesided = b.maybe(1) if x.shape[-1] == 1 and not inverse else None
    if b.opset < _AXIS_AS_INPUT_SINCE:
        return b.add(op, x, length, axis=axis, inverse=inverse, onesided=onesided)
    return b.add(op, x, length, b.ints(b.signed(axis, x.rank)), inverse=inverse, onesided=onesided)


@signal_op("DFT", draw=draw_dft, ranks=(2, 3), weight=2)
def dft(call: Call) -> Bounded:
    named = (
        call.known(2).item() if call.optional(2) else call.attr("axis", 1 if call.opset < _AXIS_AS_INPUT_SINCE else -2)
    )
    (axis,) = normal_axes([named], len(call[0].shape))
    length = call.known(1).item() if call.optional(1) else call[0].shape[axis]
    return _transformed(call[0], axis, length, bool(call.attr("inverse", 0)), bool(call.attr("onesided", 0)))


def draw_stft(b: Builder, op: str, x: Tensor) -> Tensor:
    frame = b.choice((4, 8, 6, 16))
    signal = b.input((min(x.shape[0], 2), frame + b.integer(0, 20), 1), x.dtype, "plain")
    window = b.weights((frame,), x.dtype, (0, 1)) if b.one_in(2) else None
    return b.add(op, signal, b.ints(b.choice((2, 1, 4, 5))), window, b.ints(frame), onesided=b.choice((1, 0)))


@signal_op("STFT", draw=draw_stft, ranks=(1, 1))
def stft(call: Call) -> Bounded:
    require(len(call[0].shape) == 3 and (call.optional(2) or call.optional(3)), "only a given frame is modelled")
    step, length = call.known(1).item(), call.known(3).item() if call.optional(3) else call[2].shape[0]
    require(0 < length <= call[0].shape[1] and step > 0, "the frame is longer than the signal")
    places = np.add.outer(range(0, call[0].shape[1] - length + 1, step), range(length))
    frames = moved(lambda v: v[:, places], call[0])
    if call.optional(2):
        frames = bounds.times(frames, moved(lambda v: v.reshape(length, 1), call[2]))
    return _transformed(frames, 2, length, False, bool(call.attr("onesided", 1)))


def draw_window(b: Builder, op: str, x: Tensor) -> Tensor:
    size = b.feed(np.array(b.choice((4, 2, 7, 16, 33)), x.dtype))
    return b.add(op, size, periodic=b.maybe(0), output_datatype=b.maybe(11))


@signal_op(*_COSINES, draw=draw_window, dtypes=("int64", "int32"), ranks=(0, 0))
def window(call: Call) -> Bounded:
    size, dtype = call.known(0).item(), tensor_dtype_to_np_dtype(call.attr("output_datatype", 1))
    require(call[0].shape == () and 1 < size <= 1 << 16, "a size of two or more")
    angles = 2 * np.pi * np.arange(size) / (size if call.attr("periodic", 1) else size - 1)
    weights = _COSINES[call.op]
    if call.op == "HammingWindow" and call.opset >= _ROUND_HAMMING_SINCE:
        weights = (call.attr("alpha", 0.54), -call.attr("beta", 0.46))
    value = sum(weight * np.cos(k * angles) for k, weight in enumerate(weights))
    # The ops are defined in float32, with constants of six digits.
    return bounds.rounded(value, dtype, np.full(size, 1e-6 + APPROXIMATION * bounds.UNIT[bounds.FLOAT32]))


def draw_mel(b: Builder, op: str, x: Tensor) -> Tensor:
    bands, length = b.feed(np.array(b.choice((4, 8)), x.dtype)), b.constant(b.choice((64, 128, 100)), x.dtype)
    edges = (b.constant(b.choice(hertz), "float32") for hertz in ((20, 300), (3800, 3000)))
    return b.add(op, bands, length, b.constant(8000, x.dtype), *edges)


@signal_op("MelWeightMatrix", draw=draw_mel, dtypes=("int64", "int32"), ranks=(0, 0))
def mel_weights(call: Call) -> Bounded:
    """The spec's text leaves the corners open. ONNX's test rounds them down to bins, from even steps in mels."""
    bands, length, rate, low, high = (call.known(position).item() for position in range(5))
    require(0 < bands <= 256 and 0 <= low < high <= rate / 2 and not call.attrs, "such bands are not modelled")
    hertz = (low + 700) * ((high + 700) / (low + 700)) ** (np.arange(bands + 2) / (bands + 2)) - 700
    places = (length + 1) * hertz / rate
    require(
        np.all((np.abs(places - np.rint(places)) > 1e-3) | (places == 0)), "a corner on a bin's edge is not modelled"
    )
    corners, bins = np.floor(places + 1e-6), np.arange(length // 2 + 1)[:, None]
    left, top, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < top, (bins - left) / (top - left), (right - bins) / (right - top))
    return bounds.rounded(np.where(bins == top, 1, np.maximum(slopes, 0)), bounds.FLOAT32)
