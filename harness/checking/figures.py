"""The figures that people decide by, over all the sets of inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import widened


class Figures(TypedDict):
    largest_error: float | None
    cosine: float | None
    top1: float | None


def figures_of(trials: Iterable[Trial]) -> Figures:
    """Each is that of the worst output. JSON has no NaN, so an error that is no number is left out."""
    errors, cosines = [], []
    scores, labels = defaultdict[int, list[bool]](list), defaultdict[int, list[bool]](list)
    for trial in trials:
        for index, (expected, actual) in enumerate(zip(trial.artifact.expected, trial.outcome.outputs, strict=False)):
            if expected.shape != actual.shape or not actual.size:
                continue
            if expected.value.dtype.kind not in "fiub" or widened(actual).dtype.kind not in "fiub":
                labels[index] += list(np.ravel(expected.value == actual))
                continue
            with np.errstate(all="ignore"):
                right, got = (np.atleast_2d(widened(each).astype(float)) for each in (expected.rounded(), actual))
                alike = (right == got) | (np.isnan(right) & np.isnan(got))
                errors.append(np.where(alike, 0, np.abs(right - got)).max())
            if expected.value.dtype.kind != "f" and actual.shape[1:] in ((), (1,)) and expected.error is None:
                labels[index] += list(alike.ravel())
            elif right.shape[-1] > 1:
                cosines.append(_lowest_cosine(right, got))
                scores[index] += list(_same_winner(right, got).ravel())
    top1 = min((float(np.mean(each)) for each in (scores or labels).values()), default=None)
    largest = float(np.max(errors)) if errors and np.isfinite(errors).all() else None
    return {"largest_error": largest, "cosine": min(cosines, default=None), "top1": top1}


def _lowest_cosine(right: np.ndarray, got: np.ndarray) -> float:
    known = np.isfinite(right)
    right, got = (np.where(known, each, 0).reshape(len(each), -1) for each in (right, got))
    with np.errstate(all="ignore"):
        cosines = (right * got).sum(1) / np.linalg.norm(right, axis=1) / np.linalg.norm(got, axis=1)
    return float(np.where((right == got).all(1), 1, np.nan_to_num(cosines).clip(-1, 1)).min())


def _same_winner(right: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Of several equal scores any may win. A NaN wins nothing."""
    winner = got.argmax(-1)[..., None]
    chosen = np.take_along_axis(right, winner, -1)[..., 0]
    return ((chosen == right.max(-1)) & ~np.isnan(got).any(-1)) | (np.isnan(right).any(-1) & np.isnan(got).any(-1))
