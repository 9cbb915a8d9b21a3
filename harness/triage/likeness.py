"""Whether two builds, two machines or two runs fail in the same way."""

from __future__ import annotations

from collections.abc import Collection
from difflib import SequenceMatcher

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.harness.compare import wrong_elements
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import widened
from archdiff.harness.triage.reruns import Reruns

SAME_MESSAGE = 0.7
"""The share of the shorter one's words that two builds' messages must have in common."""
ROUNDING = 1e-3
GARBAGE_TRIES = 2
_ALIKE = {"SIGBUS": "SIGSEGV", "SIGABRT": "SIGSEGV", "shape": "values"}
"""Chance decides how damaged memory ends, and the sizes decide whether a wrong result has a wrong shape."""


def symptom_of(verdict: str, symptom: str) -> str:
    """In one word: values, shape, dtype, count, error, timeout, crash, or a signal."""
    return symptom if symptom and (verdict == "mismatch" or (verdict == "crash" and symptom[:3] == "SIG")) else verdict


def is_among(symptom: str, symptoms: Collection[str]) -> bool:
    return "*" in symptoms or _ALIKE.get(symptom, symptom) in {_ALIKE.get(each, each) for each in symptoms}


def says_the_same(outline: str, other: str) -> bool:
    """Builds name other files and functions, and a binding wraps what its library says."""
    words = outline.split(), other.split()
    common = sum(block.size for block in SequenceMatcher(None, *words, autojunk=False).get_matching_blocks())
    return common >= SAME_MESSAGE * max(min(map(len, words)), max(map(len, words)) / 2)


def fails_the_same(reruns: Reruns, trial: Trial, other: Trial) -> bool:
    """Of one model. Wrong results must also be the same wrong results, unless they are garbage that varies."""
    status = trial.outcome.status
    if other.passed or (status, trial.tool) != (other.outcome.status, other.tool):
        return False
    if status == "ok":
        is_alike = is_among(trial.symptom, [other.symptom])
        return is_alike and (_same_outputs(trial, other) or _varies(reruns, other) or _varies(reruns, trial))
    if status == "crash":
        return is_among(trial.symptom, [other.symptom])
    return status != "error" or says_the_same(trial.symptom, other.symptom)


def _varies(reruns: Reruns, trial: Trial) -> bool:
    runs = (reruns.in_fresh_worker(trial) if number else reruns.again(trial) for number in range(GARBAGE_TRIES))
    return any(not _same_outputs(trial, each) for each in runs)


def _same_outputs(trial: Trial, other: Trial) -> bool:
    ours, theirs = trial.outcome.outputs, other.outcome.outputs
    if [(each.shape, each.dtype.name) for each in ours] != [(each.shape, each.dtype.name) for each in theirs]:
        return False
    for expected, actual, seen in zip(trial.artifact.expected, ours, map(widened, theirs), strict=False):
        error = np.abs(np.nan_to_num(seen.astype(np.float64))) * ROUNDING if seen.dtype.kind == "f" else None
        if expected.error is not None and expected.shape == seen.shape:
            error = 2 * expected.error + (0 if error is None else error)
        if wrong_elements(Bounded(seen, seen.dtype, error), actual).any():
            return False
    return True
