"""NaN and infinity on one side only. A number is never outvoted by them, and never wrong for not being one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from archdiff.generators.artifact import Artifact, Bounded
from archdiff.harness.guest.values import widened


def _only_in_first(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    for one, other in zip(map(widened, first), map(widened, second), strict=False):
        comparable = one.shape == other.shape and one.dtype.kind == other.dtype.kind == "f"
        yield ~np.isfinite(one) & np.isfinite(other) if comparable else np.zeros((), bool)


def loses_numbers(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    """Whether the first has a NaN or an infinity where the second has a number."""
    return any(marks.any() for marks in _only_in_first(first, second))


def has_nan(tensors: Sequence[np.ndarray]) -> bool:
    return any(each.dtype.kind == "f" and np.isnan(each).any() for each in map(widened, tensors))


def values_of(artifact: Artifact) -> list[np.ndarray]:
    return [each.value for each in artifact.expected]


def sparing_numbers(artifact: Artifact, outputs: Sequence[np.ndarray]) -> Artifact:
    """Without the elements for which it expects no number, and the outputs have one."""

    def spared(expected: Bounded, marks: np.ndarray) -> Bounded:
        error = 0 if expected.error is None else expected.error
        return replace(expected, error=np.where(marks, np.inf, error)) if marks.any() else expected

    reading = tuple(map(spared, artifact.expected, _only_in_first(values_of(artifact), outputs)))
    return replace(artifact, readings=(reading,)) if len(reading) == len(artifact.expected) else artifact
