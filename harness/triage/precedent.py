"""Whether a stored case fails as it did, so that it is its stored finding again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from archdiff.generators.features import features
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.triage import explain
from archdiff.harness.triage.likeness import ROUNDING, is_among, symptom_of
from archdiff.harness.triage.reruns import Reruns
from archdiff.harness.triage.sighting import Precedent, Sighting
from archdiff.reports.results import Finding


def repeated(reruns: Reruns, precedent: Precedent, subject: Subject, trial: Trial) -> Sighting | None:
    """A fault that every architecture has is told on the control, which the target must then agree with."""
    stored, route, there = precedent.finding, trial.route, trial
    if (route.runtime.name, route.format.name, route.tuning) != (stored.runtime, stored.format, stored.tuning):
        return None
    if route.target.name != stored.arch and (route.has_own_build or not stored.is_shared):
        return None
    if stored.is_shared and stored.stability == "stable" and route.on_control != route and not route.has_own_build:
        control = reruns.attempt(route.on_control, subject)
        if control and control.fails_like(trial):
            there = control.judged_like(trial)
        else:
            return None
    if not _is_as_stored(precedent, there):
        return None
    has = {stored.root_cause, *(features(subject.model) if isinstance(subject, GraphSubject) else ())}
    finding = replace(stored, arch=route.target.name, pin=route.pin, shared=stored.is_shared)
    finding = explain.described(reruns, finding, subject, trial)
    return Sighting(finding, subject, trial, precedent.earlier, there.route, None, frozenset(has), precedent.twin, True)


def _is_as_stored(precedent: Precedent, trial: Trial) -> bool:
    stored = precedent.finding
    if not is_among(symptom_of(trial.verdict, trial.symptom), precedent.symptoms):
        return False
    if trial.verdict == "error":
        return stored.symptom in ("", trial.symptom)
    return stored.stability != "stable" or not stored.differences or _has_stored_numbers(stored, trial)


def _has_stored_numbers(stored: Finding, trial: Trial) -> bool:
    def is_near(old: tuple[str, ...], new: tuple[str, ...]) -> bool:
        try:
            return old[0] == new[0] and bool(np.isclose(float(old[2]), float(new[2]), ROUNDING, 0, equal_nan=True))
        except ValueError:
            return old[:3] == new[:3]

    pairs = zip(stored.differences, explain.differences(trial), strict=False)
    return all(old.actual_type == new.actual_type and all(map(is_near, old.samples, new.samples)) for old, new in pairs)
