"""Compares the arrays that a test handed over on both sides, with the bounds of `check`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from archdiff.harness.compare import compare
from archdiff.harness.models.tolerance import Bar, Tolerance

Handed = dict[str, Any]


def judge_arrays(here: Sequence[Handed], on_control: Sequence[Handed], bar: Bar) -> tuple[bool, str]:
    """Whether they agree, and a line for each."""
    names, expected = ([each["name"] for each in side] for side in (here, on_control))
    if names != expected:
        listed = (", ".join(each)[:500] or "nothing" for each in (names, expected))
        return False, "It handed over {}, and on the control {}.".format(*listed)
    verdicts = [_judge(*pair, bar) for pair in zip(here, on_control, strict=True)]
    lines = sorted(
        ((right, f"{name}: {text}") for name, (right, text) in zip(names, verdicts, strict=True)),
        key=lambda line: not line[0],
    )
    return all(right for right, _ in verdicts), "\n".join(text for _, text in lines)


def _judge(here: Handed, on_control: Handed, bar: Bar) -> tuple[bool, str]:
    actual, expected = (_loaded(each) for each in (here, on_control))
    if here["dtype"] != on_control["dtype"]:
        return False, f"expected {on_control['dtype'] or expected.dtype}, got {here['dtype'] or actual.dtype}"
    if actual.dtype.kind == expected.dtype.kind in "iu" and {actual.itemsize, expected.itemsize} == {4, 8}:
        actual, expected = (each.astype(f"{each.dtype.kind}8") for each in (actual, expected))  # an index on armv7
    own = Bar(on_control["rtol"], on_control["atol"])
    tolerance = Tolerance(narrowest=2 if on_control["dtype"] else 8, bar=own or bar)
    bounded = tolerance.bounded("", expected)
    comparison = compare([(bounded,)], [actual])
    if comparison.verdict == "mismatch":
        has_wrong_numbers = comparison.symptom == "values" and actual.dtype.kind in "iufc"
        is_swapped = has_wrong_numbers and compare([(bounded,)], [actual.byteswap()]).verdict == "pass"
        return False, comparison.detail + ". It is the control's array with its bytes reversed." * is_swapped
    kind = f"{on_control['dtype'] or expected.dtype}{list(expected.shape)}"
    if bounded.error is None or not expected.size:
        return True, f"{kind} is equal"
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(actual - bounded.value), posinf=0)
    at = errors.argmax()
    largest, allowed = np.ravel(errors)[at], bounded.error.flat[at]
    return True, f"{kind} agrees; the largest error is {largest:.2g}, where {allowed:.2g} is allowed"


def _loaded(handed: Handed) -> np.ndarray:
    array = np.load(handed["file"], allow_pickle=False)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return array.astype(str) if array.dtype.kind in "mM" else array
