"""Judges a runtime's outputs against the expected values and their error bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from archdiff.generators.artifact import Bounded, Reading
from archdiff.harness.guest.values import is_narrow, widened

_TEXT_KINDS = "OSUT"
LARGE = 1 << 20
"""A tensor with more elements is judged in pieces, to save memory."""


@dataclass(frozen=True, eq=False)
class Scattered(Bounded):
    """Rounding may move a few elements by their whole bound, but not all of them."""

    overall: float = np.inf
    """The most that the errors' root mean square may be."""


@dataclass(frozen=True)
class Comparison:
    verdict: Literal["pass", "mismatch", "inconclusive"]
    symptom: Literal["", "count", "shape", "dtype", "values"] = ""
    output: int = 0
    """The index of the first wrong output."""
    detail: str = ""


def compare(readings: Sequence[Reading], actual: Sequence[np.ndarray]) -> Comparison:
    """A mismatch fits no reading, and is described against the first."""
    first_mismatch = None
    for reading in readings:
        mismatch = _mismatch(reading, actual)
        if mismatch is None:
            return _agreement(reading, disputed=len(readings) > 1)
        first_mismatch = first_mismatch or mismatch
    return first_mismatch or Comparison("inconclusive", detail="there is nothing to compare with")


def wrong_elements(expected: Bounded, actual: np.ndarray) -> np.ndarray:
    """Marks the elements outside their bounds. The shapes must be equal.

    NaN matches any NaN, an infinity only itself, and zero either sign of zero.
    """
    actual = widened(np.asarray(actual))
    if expected.dtype.kind in _TEXT_KINDS:
        return np.asarray(_as_bytes(expected.value) != _as_bytes(actual))
    value, error = expected.value, expected.error
    if isinstance(expected, Scattered) and _overall_error(expected, actual) > expected.overall:
        error = np.minimum(0 if error is None else error, expected.overall)
    if value.size <= LARGE:
        return _outside(value, error, actual)
    errors = np.broadcast_to(0 if error is None else error, value.shape).flat
    pieces = (slice(start, start + LARGE) for start in range(0, value.size, LARGE))
    marks = [_outside(value.flat[piece], errors[piece], actual.flat[piece]) for piece in pieces]
    return np.concatenate(marks).reshape(value.shape)


def root_mean_square(data: np.ndarray) -> float:
    flat = np.ravel(data)
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64) / max(flat.size, 1)))


def _overall_error(expected: Bounded, actual: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return root_mean_square(np.nan_to_num(_distance(expected.value, actual), posinf=0))


def _outside(value: np.ndarray, error: np.ndarray | None, actual: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        right = actual == value
        if value.dtype.kind in "fc":
            right = right | (np.isnan(value) & (actual != actual))
        if error is not None:
            near = np.isfinite(value) & (_distance(value, actual) <= error)
            right = right | near | np.isposinf(error)
    return np.asarray(~right)


def _distance(value: np.ndarray, actual: np.ndarray) -> np.ndarray:
    if value.dtype.kind in "iu" and actual.dtype.kind == value.dtype.kind:
        # float64 cannot tell large integers apart, and a signed difference can overflow.
        high, low = np.maximum(value, actual), np.minimum(value, actual)
        return high.astype(np.uint64) - low.astype(np.uint64)
    wide = np.complex128 if value.dtype.kind == "c" else np.float64
    return np.abs(actual.astype(wide) - value.astype(wide))


def _as_bytes(texts: np.ndarray) -> np.ndarray:
    encoded = [text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape") for text in texts.flat]
    return np.array(encoded, object).reshape(texts.shape)


def _same_dtype(expected: np.dtype, actual: np.dtype) -> bool:
    if expected.kind in _TEXT_KINDS or actual.kind in _TEXT_KINDS:
        return expected.kind in _TEXT_KINDS and actual.kind in _TEXT_KINDS
    return expected == actual or (not is_narrow(expected) and expected.newbyteorder() == actual)


def _mismatch(reading: Reading, actual: Sequence[np.ndarray]) -> Comparison | None:
    if len(reading) != len(actual):
        detail = f"expected {len(reading)} outputs, got {len(actual)}"
        return Comparison("mismatch", "count", min(len(reading), len(actual)), detail)
    for index, (expected, got) in enumerate(zip(reading, map(np.asarray, actual), strict=True)):
        if expected.shape != got.shape:
            detail = f"expected shape {list(expected.shape)}, got {list(got.shape)}"
            return Comparison("mismatch", "shape", index, detail)
        if not _same_dtype(expected.dtype, got.dtype):
            return Comparison("mismatch", "dtype", index, f"expected {expected.dtype}, got {got.dtype.name}")
        wrong = wrong_elements(expected, got)
        if wrong.any():
            return Comparison("mismatch", "values", index, _describe(expected, widened(got), wrong))
    return None


def _describe(expected: Bounded, actual: np.ndarray, wrong: np.ndarray) -> str:
    at = tuple(int(i) for i in np.unravel_index(int(wrong.argmax()), wrong.shape))
    bound = f" ± {expected.error[at]:.2g}" if expected.error is not None and expected.error[at] else ""
    digits = 17 if expected.dtype.itemsize >= 8 else 9

    def show(array: np.ndarray) -> str:
        return f"{array.item(at):.{digits}g}" if array.dtype.kind == "f" else f"{array.item(at)!r:.80}"

    share = f"{np.count_nonzero(wrong)} of {wrong.size} elements differ"
    if isinstance(expected, Scattered) and (overall := _overall_error(expected, actual)) > expected.overall:
        share += f", by a root mean square of {overall:.2g} where rounding explains {expected.overall:.2g}"
        bound = ""
    return f"{share}; at {list(at)} expected {show(expected.value)}{bound}, got {show(actual)}"


def _agreement(reading: Reading, disputed: bool) -> Comparison:
    if disputed:
        return Comparison("inconclusive", detail="the spec reads two ways here, and the result fits one")
    total = sum(expected.value.size for expected in reading)
    left_out = sum(np.count_nonzero(np.isposinf(x.error)) for x in reading if x.error is not None)
    if 2 * left_out > total:
        return Comparison("inconclusive", detail=f"rounding decides {left_out} of {total} elements")
    return Comparison("pass")
