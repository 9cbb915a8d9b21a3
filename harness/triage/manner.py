"""How and where a wrong tensor differs from the right one, in the words of a finding's diagnosis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.harness.compare import wrong_elements
from archdiff.harness.guest.values import is_narrow, widened

MAX_ELEMENTS = 1 << 16
TELLING_VALUES = 3
"""Fewer different values would fit a factor or an offset by chance."""
_LIMITS = {limit for bits in (7, 8, 15, 16, 31, 32) for limit in (2**bits - 1, -(2**bits))}
_ORDINALS = {3: "third", 4: "fourth", 5: "fifth", 6: "sixth", 7: "seventh"}


def manner_of(expected: Bounded, actual: np.ndarray, wrong: np.ndarray, operands: Sequence[np.ndarray]) -> str:
    """What the result "is", such as "swapped in pairs". Empty unless all wrong elements follow one rule."""
    if widened(actual).dtype.kind not in "fiu":
        return ""
    start = int(wrong.argmax()) // MAX_ELEMENTS * MAX_ELEMENTS
    piece, got = _piece(expected, actual, start)
    marks = wrong.flat[start : start + MAX_ELEMENTS]
    copies = (each for each in operands if each.shape == actual.shape and each.dtype == actual.dtype)
    is_copy = actual.size > 1 and any(np.array_equal(each, actual) for each in copies)
    with np.errstate(all="ignore"):
        moved = _rearranged(piece, got, marks, [each.dtype for each in operands])
        changed = _changed(piece.value[marks], widened(got)[marks])
        return next(moved, "") or "its input, unchanged" * is_copy or next(changed, "")


def is_reversed_in_groups(expected: Bounded, actual: np.ndarray, group: int) -> bool:
    """Whether it is wrong, and right once neighbours change places. What is left over after the last group is free."""
    expected, actual = _piece(expected, actual, 0)
    whole = actual.size - actual.size % group
    undone = actual.copy()
    undone[:whole] = actual[:whole].reshape(-1, group)[:, ::-1].ravel()
    return bool(wrong_elements(expected, actual)[:whole].any() and not wrong_elements(expected, undone)[:whole].any())


def _piece(expected: Bounded, actual: np.ndarray, start: int) -> tuple[Bounded, np.ndarray]:
    def flat(data: np.ndarray) -> np.ndarray:
        return np.broadcast_to(data, actual.shape).flat[start : start + MAX_ELEMENTS]

    error = None if expected.error is None else flat(expected.error)
    return Bounded(flat(expected.value), expected.dtype, error), flat(actual)


def _rearranged(expected: Bounded, actual: np.ndarray, wrong: np.ndarray, dtypes: list[np.dtype]) -> Iterator[str]:
    # The swap may have hit an operand of another type, which was then cast.
    for dtype in dict.fromkeys([actual.dtype, *dtypes]):
        if dtype.itemsize > 1 and (dtype.kind in "fiu" or is_narrow(dtype)):
            made, undone = (_swapped(each, dtype, actual.dtype) for each in (expected.rounded(), actual))
            is_made = ~wrong_elements(Bounded(widened(made), made.dtype), actual)
            if (is_made | ~wrong_elements(expected, undone))[wrong].all():
                yield "byte-swapped"
    for group in (2, 4, 8):
        if is_reversed_in_groups(expected, actual, group):
            yield "swapped in pairs" if group == 2 else f"reversed in groups of {group}"
    undone = np.empty_like(actual)
    undone[np.argsort(expected.value, kind="stable")] = actual[np.argsort(widened(actual), kind="stable")]
    if not wrong_elements(expected, undone).any():
        yield "in the wrong order"


def _swapped(data: np.ndarray, within: np.dtype, dtype: np.dtype) -> np.ndarray:
    return widened(widened(data).astype(within).view(f"u{within.itemsize}").byteswap().view(within)).astype(dtype)


def _changed(right: np.ndarray, wrong: np.ndarray) -> Iterator[str]:
    """Of the wrong elements alone."""
    is_whole = right.dtype.kind in "iu"
    if is_whole and np.array_equal(right.astype(np.float32).astype(wrong.dtype), wrong):
        yield "rounded as in float32"
    if is_whole and (np.maximum(right, wrong) - np.minimum(right, wrong) == 1).all():
        yield "off by one"
    right, wrong = right.astype(np.float64), wrong.astype(np.float64)
    is_telling = len(np.unique(right)) >= TELLING_VALUES
    rules = {
        "NaN": np.isnan(wrong),
        "infinite": np.isinf(wrong),
        "zero": wrong == 0,
        "a number where NaN is right": np.isnan(right),
        "of the wrong sign": np.isclose(wrong, -right, rtol=1e-3, atol=0),
        "saturated": is_whole & np.isin(wrong, list(_LIMITS)) & (np.abs(right) > np.abs(wrong)),
        "rounded to whole numbers": is_telling & (wrong == np.round(wrong)) & (np.abs(wrong - right) < 1),
        f"always {wrong[0]:.6g}": is_telling & (wrong == wrong[0]),
    }
    yield from (words for words, holds in rules.items() if holds.all())
    ratios, offsets = wrong / right, wrong - right
    if 0 < (relative := np.abs(ratios - 1).max()) < 0.01:
        digit = math.ceil(-math.log10(relative))
        yield f"off in the {_ORDINALS[digit]} digit" if digit in _ORDINALS else "off in its last digits"
    if is_telling and np.isfinite(ratios[0]) and np.allclose(ratios, ratios[0], rtol=2e-3, atol=0):
        yield f"{ratios[0]:.3g} times what it should be"
    if is_telling and np.isfinite(offsets[0]) and np.allclose(offsets, offsets[0], rtol=2e-3, atol=0):
        yield f"off by {offsets[0]:.3g}"


def part_of(wrong: np.ndarray) -> str:
    """Such as "the last 3 of 19 columns", if the wrong elements fill one end of an axis."""
    views = [(np.moveaxis(wrong, axis, 0), _name(axis, wrong.ndim)) for axis in reversed(range(wrong.ndim))]
    for view, name in [*views, (wrong.ravel(), "elements")]:
        shares = view.reshape(len(view), -1).mean(axis=1)
        count, length = int(np.count_nonzero(shares)), len(shares)
        if count == length or length < 3:
            continue
        if (shares[-count:] > 0.5).all():
            is_short = count < length - 1
            return f"the last {count:,} of {length:,} {name}" if is_short else f"all but the first of {length:,} {name}"
        if (shares[:count] > 0.5).all():
            return f"the first {count:,} of {length:,} {name}"
    return ""


def _name(axis: int, rank: int) -> str:
    return "elements" if rank == 1 else {1: "columns", 2: "rows"}.get(rank - axis, f"slices along axis {axis}")
