"""Casts to the narrow types, and to and from strings."""

from __future__ import annotations

import re

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import Array, error_of, require
from archdiff.generators.dtypes import FLOAT8S, FLOATING, NAMES, STRING, limits

_INTEGER = re.compile(r"-?\d{1,18}")
_FLOAT = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d)?|[-+]?INF|NaN", re.IGNORECASE)


def to_narrow_float(x: Bounded, dtype: np.dtype, saturate: bool) -> Bounded:
    """To the nearest number, and at a tie to the even one."""
    is_float8, (low, high) = NAMES[dtype] in FLOAT8S, limits(dtype)

    def nearest(v: Array) -> Array:
        return np.asarray(np.clip(v, low, high) if is_float8 and saturate else v).astype(dtype).astype(np.float64)

    source = x.value.astype(np.float64)
    # A wider type may be rounded to float32 first.
    detour = np.where(np.isfinite(source), 2 * np.abs(source.astype(np.float32) - source), 0)
    value = nearest(source)
    error = bounds.spread(nearest, Bounded(source, bounds.FLOAT64, error_of(x) + detour), value)
    if is_float8:  # the opsets disagree on what becomes of an infinity
        return Bounded(value, dtype, np.where(np.isinf(source), np.inf, error))
    # As with float16, a runtime may keep bfloat16 in float32, and flush what is subnormal there.
    kept = np.where(np.isfinite(source), np.abs(value - source), 0) + error_of(x)
    return Bounded(
        value, dtype, error + kept + np.where(np.abs(source) < bounds.TINY[bounds.FLOAT32], np.abs(source), 0)
    )


def to_nibble(x: Bounded, dtype: np.dtype) -> Bounded:
    low, high = limits(dtype)
    require(bounds.is_exact(x), "only exact numbers are modelled")
    if bounds.is_float(x):  # the spec does not say how fractions are rounded
        require(np.all((x.value >= low) & (x.value <= high) & (x.value % 1 == 0)), "only whole numbers are modelled")
    return Bounded((x.value.astype(np.int8) - low & 15) + low, dtype)


def to_text(x: Bounded) -> Bounded:
    require(x.value.dtype.kind in "iu" and bounds.is_exact(x), "only the digits of integers are modelled")
    return Bounded(x.value.astype(str).astype(STRING), STRING)


def from_text(x: Bounded, dtype: np.dtype) -> Bounded:
    """The numbers as float64 or int64, whichever leads to `dtype`."""
    floating = dtype in FLOATING
    literal = _FLOAT if floating else _INTEGER
    require(floating or dtype.kind in "iu", "only numbers are modelled")
    require(bounds.is_exact(x) and all(map(literal.fullmatch, x.value.flat)), "only plain literals are modelled")
    numbers = np.array(list(map(float if floating else int, x.value.flat)), float if floating else np.int64)
    if not floating:
        return bounds.whole(numbers.reshape(x.shape), numbers, dtype)
    parsed = numbers.reshape(x.shape)
    return Bounded(
        parsed, bounds.FLOAT64, np.where(np.isfinite(parsed), np.abs(parsed) * bounds.UNIT[bounds.FLOAT64], 0)
    )
