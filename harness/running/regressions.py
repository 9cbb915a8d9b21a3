"""The regression cases of a pytest run, each as one test on one route."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from archdiff.generators.model import Model
from archdiff.harness.casefiles.shipped import shipped_case
from archdiff.harness.casefiles.stored import StoredCase, read_case
from archdiff.harness.checking.examination import Wishes
from archdiff.harness.config.targets import Target
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.adapter import CPU, split_device
from archdiff.harness.models.collect import Found, read_given
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running import replay
from archdiff.harness.running.check import examine
from archdiff.harness.running.check_routes import given_routes
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.run import CASES, Run
from archdiff.harness.triage.entries import Entry, shipped_entries


@dataclass(frozen=True)
class Regression:
    name: str
    route: Route
    source: str
    required: bool
    action: Callable[[Run], object]

    def go(self, run: Run) -> None:
        if run.start(self.route, self.source, self.required):
            self.action(run)


def regressions(folder: Path, selection: Selection) -> Iterator[Regression]:
    found, matrix = Found(folder.name, folder), selection.matrix
    if found.is_stored_case:
        yield from _stored(read_case(folder), selection)
        return
    given = read_given(found)
    for target in matrix.targets:
        for route in (route for group in given_routes(matrix, target, given.model.format) for route in group):
            action = partial(examine, given=given, routes=[route], wishes=Wishes(cures=False))
            yield Regression(given.name, route, given.model.format, not matrix.all_runtimes, action)


def shipped_regressions(selection: Selection) -> Iterator[Regression]:
    """By default those of each target's own port. The others are faults that every architecture has."""
    matrix = selection.matrix
    for name in sorted({runtime.name for target in matrix.targets for runtime in matrix.runtimes_for(target)}):
        for entry in shipped_entries(name):
            targets = [each for each in matrix.targets if selection.all_cases or _is_of_the_port(entry, each)]
            narrowed = replace(selection, matrix=replace(matrix, targets=targets))
            for each in _stored(case := shipped_case(entry), narrowed) if targets else ():
                yield replace(each, action=partial(_with_twin, case=case, route=each.route))


def _is_of_the_port(entry: Entry, target: Target) -> bool:
    return not entry.shared and entry.arch.partition(":")[0] == target.arch.name


def _with_twin(run: Run, case: StoredCase, route: Route) -> None:
    """An own build inherits the case's fault, so only the twin can show that it has broken those ops further."""
    replay.run_case(run, case, route)
    if route.has_own_build and case.precedent.twin:
        twin = GraphSubject(f"{case.name}-twin", Model.of(case.precedent.twin), generated=True)
        trial = run.executor.run(route, twin.artifact(route.format))
        if not (trial.passed or run.triage.published.failing_too(trial)):
            run.settle(twin, CASES, trial)


def _stored(case: StoredCase, selection: Selection) -> Iterator[Regression]:
    """It runs on each target for which its runtime, its format and its device were selected."""
    matrix = selection.matrix
    for target in matrix.targets if not matrix.formats or case.format in matrix.formats else ():
        for runtime in matrix.runtimes_for(target):
            devices = map(split_device, [CPU, *matrix.devices_for(target, runtime)])
            is_own = runtime.name == case.finding.runtime and split_device(case.finding.device)[0] in dict(devices)
            routes = replay.on_releases(case, target, runtime, selection) if is_own else ()
            for route in (each for each in routes if not why_missing(each.target, runtime)):
                source = case.subject.artifact(route.format).format
                yield Regression(case.name, route, source, False, partial(replay.run_case, case=case, route=route))
