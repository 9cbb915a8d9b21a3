"""Tensor data from a seed and a style. Drawing element by element would cost more than running the model."""

from __future__ import annotations

import numpy as np

from archdiff.generators.dtypes import FLOATING, ORDINARY, STRING, limits

Shape = tuple[int, ...]

STYLES = ("plain",) * 9 + ("ties",) * 3 + ("negative", "positive", "wide", "wide", "sparse", "tiny", "special")
"""What to draw from when any data will do. docs/generators.md says what each style is for."""
WORDS = ("cat", "dog", "", "Cat", "a b", "fraud", "naïve", "ÉTÉ", "x,y,,z", " two  words ", "日本", "0", "long " * 9)
"""Some are empty, some not ASCII, and one is too long for a C++ string to hold in place."""


def tensor_data(shape: Shape, dtype: np.dtype, style: str | tuple[float, float], seed: int) -> np.ndarray:
    """`style` is one of STYLES, "full" for an integer type's whole range, or a closed range."""
    rng = np.random.Generator(np.random.PCG64(seed))
    if dtype == STRING:
        data = np.array(WORDS, STRING)[rng.integers(0, 3 if style == "ties" else len(WORDS), shape)]
    elif dtype not in ORDINARY:
        data = _narrow(rng, shape, dtype, style)
    elif dtype.kind == "b":
        data = rng.random(shape) < {"negative": 0.0, "positive": 1.0, "sparse": 0.2}.get(str(style), 0.5)
    elif dtype.kind == "f":
        data = _floats(rng, shape, dtype, style)
    else:
        data = _integers(rng, shape, dtype, style)
    return np.asarray(data).astype(dtype)


def _narrow(rng: np.random.Generator, shape: Shape, dtype: np.dtype, style: str | tuple[float, float]) -> np.ndarray:
    low, high = limits(dtype)
    if dtype in FLOATING:
        return np.clip(_floats(rng, shape, dtype, style), low, high)
    return rng.integers(low, high, shape, np.int8, endpoint=True)


def _floats(rng: np.random.Generator, shape: Shape, dtype: np.dtype, style: str | tuple[float, float]) -> np.ndarray:
    if isinstance(style, tuple):
        return rng.uniform(style[0], style[1], shape)
    if style == "ties":
        return rng.integers(-8, 9, shape) / 2
    # Every bit of the significand is random, so a byte swap changes the number.
    data = rng.uniform(-3, 3, shape)
    if style in ("negative", "positive"):
        return (np.abs(data) + 0.1) * (1 if style == "positive" else -1)
    if style == "wide":
        return data * 2.0 ** rng.integers(-4, 5 if dtype.itemsize == 2 else rng.choice((7, 7, 12, 40)), shape)
    if style == "tiny":
        return data / 256
    if style == "sparse":
        return np.where(rng.random(shape) < 0.5, 0.0, data)
    if style == "special":
        return np.where(rng.random(shape) < 0.2, rng.choice((np.nan, np.inf, -np.inf, -0.0), shape), data)
    return data


def _integers(rng: np.random.Generator, shape: Shape, dtype: np.dtype, style: str | tuple[float, float]) -> np.ndarray:
    limits = np.iinfo(dtype)
    if isinstance(style, tuple):
        low, high = int(np.ceil(style[0])), int(style[1])
    elif style == "special":
        edges = np.array((limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max), dtype)
        return rng.choice(edges, shape)
    elif style == "full":
        low, high = limits.min, limits.max
    elif style == "wide":
        # Past what float32, int32 and float64 can hold, yet with room for a few sums.
        high = 1 << int(rng.choice((31, 34, 56))) if dtype.itemsize == 8 else limits.max >> int(rng.choice((1, 5)))
        low = -high
    else:
        ranges = {"ties": (-2, 2), "negative": (-9, -1), "positive": (1, 9), "sparse": (0, 1), "tiny": (-1, 1)}
        low, high = ranges.get(style, (-9, 9))
    low = max(low, limits.min)
    return rng.integers(low, min(max(high, low), limits.max), shape, dtype, endpoint=True)
