"""Runs given models and stored cases on the routes that fit them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from archdiff.harness import runtimes
from archdiff.harness.casefiles.stored import MANIFEST, StoredCase, read_case
from archdiff.harness.given.checker import Checker
from archdiff.harness.given.collect import Given, read_given
from archdiff.harness.given.inputs import Feed
from archdiff.harness.guest.adapter import Runtime
from archdiff.harness.guests import why_missing
from archdiff.harness.routes import FORMATS, Format, Matrix, Route
from archdiff.harness.run import CASES, Run
from archdiff.harness.settings import Settings
from archdiff.harness.targets import Target, parse_target
from archdiff.harness.triage.findings import Sighting
from archdiff.reports.results import Gap, Result


@dataclass(frozen=True)
class Check:
    """One model on one route."""

    name: str
    route: Route
    source: str
    required: bool
    action: Callable[[Run], None]

    def go(self, run: Run) -> None:
        route = self.route
        if route.format.read_as not in route.runtime.formats:
            detail = f"{route.runtime.name} reads only {', '.join(route.runtime.formats)}"
            place = (route.target.name, route.runtime.name, route.format.name)
            run.ledger.add_result(Result(self.name, *place, "unsupported", family=CASES, detail=detail), "", 0, True)
        elif reason := route.why_missing(self.source, run.settings):
            run.ledger.add_gap(Gap(route.target.name, route.runtime.name, reason, route.format.name, self.required))
        elif run.start(route, self.source, self.required):
            self.action(run)


def checks_for(path: Path, matrix: Matrix, settings: Settings, feed: Feed) -> Iterator[Check]:
    """Unless runtimes were named, a stored case goes to its own, and another model to the first that reads it."""
    if (path / MANIFEST).is_file():
        case = read_case(path)
        for target in matrix.targets:
            for runtime in matrix.runtimes or [runtimes.runtime(case.runtime)]:
                yield replay_check(case, target, runtime, settings, required=True)
        return
    for given in read_given(path):
        source = FORMATS[given.model.format]
        for target in matrix.targets:
            for runtime in _readers(matrix, target, source):
                for route in _routes(matrix, target, runtime, source):
                    action = partial(_check_given, given, route, feed)
                    yield Check(given.name, route, source.name, not matrix.all_runtimes, action)


def regression_checks(folder: Path, matrix: Matrix, settings: Settings) -> Iterator[Check]:
    """A stored case runs on each target for which its runtime was selected."""
    if not (folder / MANIFEST).is_file():
        yield from checks_for(folder, matrix, settings, Feed())
        return
    case = read_case(folder)
    for target in matrix.targets if not matrix.formats or case.format in matrix.formats else ():
        for runtime in matrix.runtimes_for(target):
            if runtime.name == case.runtime and not why_missing(target, runtime):
                yield replay_check(case, target, runtime, settings, required=False)


def _readers(matrix: Matrix, target: Target, source: Format) -> list[type[Runtime]]:
    readers = [each for each in map(runtimes.runtime, runtimes.runtime_names()) if source.read_as in each.formats]
    if matrix.runtimes or matrix.all_runtimes:
        return list(matrix.runtimes or readers)
    # OpenVINO would first build Model Optimizer's environment, or read another runtime's format.
    readers.sort(key=lambda each: (bool(why_missing(target, each)), each.name == "openvino"))
    return readers[:1]


def _routes(matrix: Matrix, target: Target, runtime: type[Runtime], source: Format) -> Iterator[Route]:
    derived = [each for each in FORMATS.values() if each.source == source.name or each == source]
    asked = [each for each in derived if matrix.all_formats or each in matrix.formats]
    for format in [each for each in asked if each.read_as in runtime.formats] or [source]:
        for producer in matrix.producers or (None,):
            yield from (Route(runtime, target, format, producer, mode) for mode in matrix.modes_of(runtime))


def _check_given(given: Given, route: Route, feed: Feed, run: Run) -> None:
    Checker(run, given, route, feed).check()


def replay_check(case: StoredCase, target: Target, runtime: type[Runtime], settings: Settings, required: bool) -> Check:
    producer = parse_target(case.producer, settings) if case.producer else None
    refusal = case.finding.symptom if (runtime.name, case.finding.verdict) == (case.runtime, "error") else ""
    route = Route(runtime, target, case.format, producer, case.optimize, refusal)
    source = case.subject.artifact(case.format).format
    return Check(case.name, route, source, required, partial(_replay, case, route))


def _replay(case: StoredCase, route: Route, run: Run) -> None:
    artifact = case.subject.artifact(route.format)
    own_runtime = route.runtime.name == case.runtime
    session = run.guests.session(route.target, route.runtime)
    for request in case.earlier if own_runtime else ():
        session.call(request)
    for _ in range(10 if case.finding.stability == "intermittent" else 1):
        if (trial := run.executor.run(route, artifact)).failed:
            break
    stored = case.finding
    same_failure = own_runtime and (trial.verdict, trial.symptom) == (stored.verdict, stored.symptom)
    same_place = route.target.name == case.arch or stored.cause in ("optimizer", "converter", "runtime")
    if same_failure and same_place:
        # The same bytes fail in the same way, so this is the same finding, whatever a later triage would call it.
        finding = replace(stored, arch=route.target.name, known=False, reason="", message=trial.detail, case=case.name)
        run.record_sighting(case.name, CASES, trial, Sighting(finding, case.subject, trial, case.earlier))
    else:
        run.settle(case.subject, CASES, trial)
    if trial.passed and own_runtime and same_place:
        run.ledger.replayed.add(stored.id)
    if case.earlier:
        session.retire_worker()
