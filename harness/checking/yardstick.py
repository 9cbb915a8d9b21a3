"""A model with what it should give, for asking release after release whether it is right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from archdiff.generators.artifact import Artifact
from archdiff.harness.casefiles.stored import StoredCase
from archdiff.harness.checking.opening import described
from archdiff.harness.checking.oracle import STORED, Expectation, Oracle
from archdiff.harness.checking.production import run_sets
from archdiff.harness.checking.sets import input_sets, why_mute
from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.compare import compare
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.collect import Given
from archdiff.harness.models.inputs import Feed
from archdiff.harness.models.kind import Files
from archdiff.harness.models.tolerance import Bar
from archdiff.harness.triage.provoke import is_right, provoked


class Yardstick(Protocol):
    artifact: Artifact
    source: str
    """What it is compared with."""

    def worst(self, route: Route, files: Files) -> Trial:
        """`files` stand in for the model's own."""

    def doubt(self, trial: Trial) -> str:
        """Why a mismatch proves nothing, if so."""


class CaseYardstick:
    source = STORED

    def __init__(self, executor: Executor, case: StoredCase) -> None:
        self._executor, self._case, self.artifact = executor, case, case.subject.artifact(case.format)

    def worst(self, route: Route, files: Files) -> Trial:
        artifact = replace(self.artifact, files=files)
        return provoked(self._executor, route, artifact, self._case.finding, self._case.earlier)

    def doubt(self, trial: Trial) -> str:
        return ""


class GivenYardstick:
    def __init__(self, executor: Executor, given: Given, route: Route, feed: Feed, bar: Bar) -> None:
        """It expects what `archdiff check` on that route would. Raises Unavailable if that proves nothing."""
        tolerance = replace(given.model.tolerance, bar=bar or given.model.tolerance.bar)
        witnesses = Witnesses(executor, route, given.model.format)
        model = described(replace(given, model=replace(given.model, tolerance=tolerance)), witnesses, route)
        if isinstance(model, Trial):
            raise Unavailable(f"No runtime here can list the inputs of {given.name}: {model.detail}")
        sets = input_sets(given.described_as(model), feed, witnesses)
        self._executor, self._model, self._oracle = executor, model, Oracle(model, witnesses)
        self._expected = self._oracle.expectations(sets)
        self._last: Expectation = self._expected[0]
        artifacts = [each.artifact for each in self._expected]
        if not all(each.readings for each in artifacts):
            raise Unavailable(
                f"Nothing here can say what {given.name} should give. Give it real inputs with --input, or expected "
                "outputs in a case folder."
            )
        if mute := why_mute(model, sets, artifacts):
            raise Unavailable(f"{mute} Give real inputs with --input.")
        self.artifact, self.source = artifacts[0], self._last.source
        self.source += "" if self._last.confirmed else ", which no second opinion confirms"

    def worst(self, route: Route, files: Files) -> Trial:
        artifacts = [replace(each.artifact, files=files) for each in self._expected]
        trials = run_sets(self._executor, route, artifacts, self._model.stateful)
        pairs: Sequence[tuple[Trial, Expectation]] = list(zip(trials, self._expected, strict=False))
        trial, self._last = max(pairs, key=lambda pair: (pair[0].failed, not is_right(pair[0])))
        return trial

    def doubt(self, trial: Trial) -> str:
        """For the trial that `worst` gave last."""
        expected, outputs, tolerance = self._last, trial.outcome.outputs, self._model.tolerance
        if expected.disputed and compare(expected.disputed, outputs).verdict != "mismatch":
            return "the spec reads two ways here, and the result fits the other"
        for name, other in expected.dissent.items():
            readings = tolerance.expecting(trial.artifact, other.tensors, other.layouts).readings
            if compare(readings, outputs).verdict == "pass":
                return f"it gives what {name} gives, and nothing says who is right"
        may_be_noise = trial.symptom == "values" and not (tolerance.bar or expected.by_reference)
        if may_be_noise and compare(self._oracle.noisy(expected.artifact), outputs).verdict != "mismatch":
            return "its outputs differ no more than when its inputs change in their last bits"
        return ""
