"""The figures that people decide by, over all the sets of inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import widened
from archdiff.harness.models.tolerance import Bar


class Figures(TypedDict):
    largest_error: float | None
    allowed_error: float | None
    cosine: float | None
    top1: float | None


def figures_of(trials: Iterable[Trial]) -> Figures:
    """Each is that of the worst output. JSON has no NaN, so an error that is no number is left out."""
    errors, cosines = list[tuple[float, float]](), []
    scores, labels = defaultdict[int, list[np.ndarray]](list), defaultdict[int, list[np.ndarray]](list)
    for trial in trials:
        for index, (expected, actual) in enumerate(zip(trial.artifact.expected, trial.outcome.outputs, strict=False)):
            if expected.shape != actual.shape or not actual.size:
                continue
            if expected.value.dtype.kind not in "fiub" or widened(actual).dtype.kind not in "fiub":
                labels[index].append(np.ravel(expected.value == actual))
                continue
            right = expected.value if expected.value.dtype == expected.dtype else expected.rounded()
            right, got = (np.atleast_2d(_as_floats(each)) for each in (right, actual))
            alike = (right == got) | (np.isnan(right) & np.isnan(got))
            errors.append(_largest_error(expected, right, got, alike))
            if expected.value.dtype.kind != "f" and actual.shape[1:] in ((), (1,)) and expected.error is None:
                labels[index].append(alike.ravel())
            elif right.shape[-1] > 1:
                cosines.append(_lowest_cosine(right, got))
                scores[index].append(_same_winner(right, got).ravel())
    top1 = min((float(np.concatenate(each).mean()) for each in (scores or labels).values()), default=None)
    worst = max(errors) if errors and all(np.isfinite(error) for error, _ in errors) else (np.nan, np.nan)
    largest, allowed = (float(each) if np.isfinite(each) else None for each in worst)
    return {"largest_error": largest, "allowed_error": allowed, "cosine": min(cosines, default=None), "top1": top1}


def shortfall(bar: Bar, top1: float | None, cosine: float | None) -> str | None:
    """Which of the bar's figures is missed; empty if none is, and None if the outputs have no such figure."""
    asked = (("top-1 agreement", top1, bar.min_top1, ".1%"), ("cosine similarity", cosine, bar.min_cosine, "g"))
    for name, figure, least, style in asked:
        if least is not None and figure is not None and figure < least:
            return f"Its {name} is below {least:{style}}"
    return None if any(least is not None and figure is None for _, figure, least, _ in asked) else ""


def _as_floats(data: np.ndarray) -> np.ndarray:
    """float32 stays as it is, which halves the memory that a large output takes."""
    return data if data.dtype == np.float32 else widened(data).astype(float)


def _largest_error(expected: Bounded, right: np.ndarray, got: np.ndarray, alike: np.ndarray) -> tuple[float, float]:
    """With what is allowed for that element."""
    with np.errstate(all="ignore"):
        gaps = right - got
    gaps[alike] = 0
    at = np.abs(gaps, out=gaps).argmax()
    return gaps.flat[at], 0 if expected.error is None else np.broadcast_to(expected.error, expected.shape).flat[at]


def _lowest_cosine(right: np.ndarray, got: np.ndarray) -> float:
    def dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", one, other, dtype=float)

    known = np.isfinite(right)
    right, got = ((each if known.all() else np.where(known, each, 0)).reshape(len(each), -1) for each in (right, got))
    with np.errstate(all="ignore"):
        cosines = dot(right, got) / np.sqrt(dot(right, right)) / np.sqrt(dot(got, got))
    return float(np.where((right == got).all(1), 1, np.nan_to_num(cosines).clip(-1, 1)).min())


def _same_winner(right: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Of several equal scores any may win. A NaN wins nothing."""
    winner = got.argmax(-1)[..., None]
    chosen = np.take_along_axis(right, winner, -1)[..., 0]
    return ((chosen == right.max(-1)) & ~np.isnan(got).any(-1)) | (np.isnan(right).any(-1) & np.isnan(got).any(-1))
