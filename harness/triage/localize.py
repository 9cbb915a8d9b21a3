"""Finds where a minimized model's failure starts, so that one fault is not reported for each of its consequences."""

from __future__ import annotations

from collections.abc import Iterator

from archdiff.generators.ops.control import turns_of
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import Subject, checked
from archdiff.harness.triage.place import Diagnosis
from archdiff.harness.triage.reduce import TRY_EACH_NODE_UP_TO
from archdiff.harness.triage.reruns import Reruns

Failure = tuple[Subject, Trial]


def source_of(reruns: Reruns, small: Subject, trial: Trial, diagnosis: Diagnosis) -> Failure | None:
    """A part of the model that fails by itself, or the same model on a simpler route."""
    for part, verdicts in _parts(small, trial):
        # The bench goes first, since a part may meet a second and slower fault on the target.
        there = reruns.attempt(diagnosis.bench, part)
        if there and there.verdict in verdicts and can_follow_from(trial, there):
            with reruns.hasty():
                here = reruns.attempt(trial.route, part)
            if here and here.failed:
                return part, here if here.verdict in verdicts else there
    for route in _simpler_routes(reruns, trial, diagnosis):
        other = reruns.attempt(route, small)
        if other and other.failed and can_follow_from(trial, other):
            return small, other
    return None


def can_follow_from(trial: Trial, source: Trial) -> bool:
    """Garbage can end in any wrong result or error. A crash follows only from a crash or from wrong sizes."""
    if trial.verdict == "crash" and not trial.ran_out_of_memory:
        return source.verdict == "crash" or source.symptom == "shape"
    return source.verdict == trial.verdict or "timeout" not in (source.verdict, trial.verdict)


def _parts(small: Subject, trial: Trial) -> Iterator[tuple[Subject, tuple[str, ...]]]:
    """Each comes with the verdicts that count for it."""
    for count in range(1, small.size if small.size <= TRY_EACH_NODE_UP_TO else 0):
        if head := small.cut(range(count), keep_uses=True):
            # A runtime may refuse a result that is known at load as an output, and yet hand it on rightly.
            is_computed = head.graph and head.graph.inputs and not {"Shape", "Size"} & {n.op for n in head.graph.nodes}
            yield head, ("mismatch", trial.verdict) if is_computed else ("mismatch",)
    if small.graph and (bodies := list(small.graph.graphs())[1:]):
        # A fault that depends on the values may show in only one turn.
        for body in filter(None, (checked(small.name, each.pruned()) for each in (*bodies, *turns_of(small.graph)))):
            yield body, ("mismatch", "error", "crash")


def _simpler_routes(reruns: Reruns, trial: Trial, diagnosis: Diagnosis) -> Iterator[Route]:
    route, version = trial.route, reruns.executor.version
    if route.has_own_build:
        return
    if diagnosis.cause == "unknown" and diagnosis.control_fails and version(route) == version(route.on_control):
        yield route.on_control
    # A writer that fails does so for every runtime that would read its file.
    home = route.at_home
    if trial.written is None and home.runtime is not route.runtime and not why_missing(home.target, home.runtime):
        yield home
