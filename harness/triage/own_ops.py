"""Turns a small graph into the file that failed, and cuts away what its writer had added."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from archdiff.generators.artifact import Artifact
from archdiff.harness import runtimes
from archdiff.harness.config.targets import native
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import Value, rebuild
from archdiff.harness.models.file_subject import FileSubject
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.models.tolerance import Tolerance
from archdiff.harness.triage.reduce import reduce
from archdiff.harness.triage.reruns import Reruns

EFFORT = 60


def in_own_ops(reruns: Reruns, subject: Subject, trial: Trial, cause: str = "") -> tuple[Subject, Trial]:
    """The trial that it gives fails like this one, on the same route. A converter to blame stays on the way."""
    route, artifact = trial.route, trial.artifact
    if not isinstance(subject, GraphSubject) or route.format.dialect == "onnx":
        return subject, trial
    graph = subject.graph
    needs_writer = cause == "converter" or route.producer or not trial.written
    if route.writing(artifact.format) and not needs_writer:
        written = replace(artifact, format=route.format.read_as, files=trial.written or {})
        if net := kind_of(written.format).net(written):
            artifact = replace(written, ops=tuple(net.ops))
    evaluators = [*_evaluators(reruns, route, artifact)]
    whole = FileSubject.trusting(subject.name, artifact, evaluators, Tolerance())
    if not isinstance(whole, FileSubject):
        return subject, trial
    others = [each for each in (route.on_control, route.unoptimized) if each and each != route]

    def elsewhere(candidate: Subject) -> list[bool]:
        return [bool((other := reruns.attempt(each, candidate)) and other.passed) for each in others]

    def shown_by(candidate: Subject) -> Trial | None:
        other = reruns.attempt(route, candidate)
        return other if other and (other := other.judged_like(trial)).fails_like(trial) else None

    def still_fails(candidate: Subject) -> bool:
        """A part that is right or wrong in other places has met another fault."""
        return bool(shown_by(candidate)) and elsewhere(candidate) == elsewhere(whole)

    # Each cut that keeps a hang would cost the whole time limit.
    small = whole if trial.verdict == "timeout" else reduce(whole, still_fails, EFFORT, only_cuts=True).subject
    is_same = small is whole and artifact is trial.artifact
    if (shown := trial if is_same else shown_by(small)) is None:
        return subject, trial
    small.graph = graph  # campaigns steer by it and remember it
    return small, shown


def _evaluators(reruns: Reruns, route: Route, artifact: Artifact) -> Iterator[partial[Sequence[Value] | None]]:
    """The guests that are warm come first. Only one that gets the whole model right is trusted."""
    format = FORMATS.get(artifact.format, route.format)
    places = [(route.runtime, route.target.control)]
    places += [(each, native()) for each in runtimes.all_runtimes() if not why_missing(native(), each)]
    for runtime, target in dict.fromkeys(places):
        plain = Route(runtime, target, format, optimized=not runtime.has_optimizer)
        if format.read_as in runtime.formats and not plain.steps(artifact.format):
            yield partial(_values, reruns, plain)


def _values(reruns: Reruns, route: Route, artifact: Artifact) -> Sequence[Value] | None:
    try:
        outcome = reruns.run(route, artifact).outcome
    except Unavailable:
        return None
    return rebuild(outcome.runs[-1].layouts, outcome.outputs) if outcome.status == "ok" else None
