"""Runs a finding's model again, somewhere else perhaps, with all that its fault needs in order to show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from archdiff.generators.artifact import Artifact
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.triage.likeness import says_the_same
from archdiff.reports.results import Finding

TRIES_IF_INTERMITTENT = 10


def provoked(
    executor: Executor, route: Route, artifact: Artifact, finding: Finding, earlier: Sequence[Request] = ()
) -> Trial:
    own_runtime = route.runtime.name == finding.runtime
    for request in earlier if own_runtime else ():
        executor.guests.session(route.guest, route.runtime).call(request)
    for _ in range(TRIES_IF_INTERMITTENT if finding.stability == "intermittent" else 1):
        trial = executor.run(route, artifact)
        if own_runtime and (trial.verdict, finding.verdict, trial.symptom) == ("unsupported", "error", finding.symptom):
            trial = replace(trial, contradicted=True)
        if trial.failed:
            break
    return trial


def shows(trial: Trial, verdict: str, stage: str, symptom: str) -> bool:
    """Whether a trial on another release has that fault."""
    if (trial.verdict, trial.outcome.stage) != (verdict, stage):
        return False
    return verdict != "error" or says_the_same(trial.symptom, symptom)


def is_right(trial: Trial) -> bool:
    """Where the spec reads two ways, either result is free of the fault."""
    return trial.verdict == "pass" or (trial.passed and len(trial.artifact.readings) > 1)
