"""The job behind `archdiff replay`: a stored case, run as it was when it failed."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from archdiff.generators.artifact import Inexpressible
from archdiff.harness import runtimes
from archdiff.harness.casefiles.stored import StoredCase
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target, parse_target
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import Runtime
from archdiff.harness.models.formats import Format
from archdiff.harness.progress import Display
from archdiff.harness.running.plan import Matrix, Selection
from archdiff.harness.running.run import CASES, Run, recorded_run
from archdiff.harness.triage.entries import shipped_entries
from archdiff.harness.triage.provoke import provoked
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.merge import replay_command
from archdiff.reports.results import Finding, Report


def replay(path: Path, case: StoredCase, selection: Selection, folder: Path | None) -> Report:
    with tempfile.TemporaryDirectory() as scratch:
        with recorded_run(selection, folder or Path(scratch), Display(), selection.part("replay")) as run:
            run.recorder.summary.models = 1
            for target in selection.matrix.targets:
                for runtime in selection.matrix.runtimes or [runtimes.runtime(case.finding.runtime)]:
                    for route in on_releases(case, target, runtime, selection):
                        with run.guests.confining(not target.runs_beside_archdiff):
                            _replay_on(run, case, route)
        report = run.recorder.report
    report.findings = [replace(each, repeat=_command(path, case, each)) for each in report.findings]
    return report


def _replay_on(run: Run, case: StoredCase, route: Route) -> None:
    if case.format.read_as not in route.runtime.formats:
        run.recorder.add_gap(route.gap(f"it reads only {', '.join(route.runtime.formats)}", required=True))
    elif run.start(route, case.subject.artifact(case.format).format, required=True):
        run_case(run, case, route)


def _command(path: Path, case: StoredCase, finding: Finding) -> str:
    runtime = [] if finding.pinned_runtime == case.finding.pinned_runtime else ["--runtime", finding.pinned_runtime]
    return f"{replay_command(path, finding.arch)} {shlex.join(runtime)}".rstrip()


def on_releases(case: StoredCase, target: Target, runtime: type[Runtime], selection: Selection) -> list[Route]:
    """A case keeps the release that it was pinned to, unless --runtime names its runtime."""
    matrix, stored = selection.matrix, case.finding
    places = matrix.releases_of(runtime, target)
    is_named = runtime in matrix.runtimes or runtime.name in matrix.pins
    if stored.pin and runtime.name == stored.runtime and target.takes_pins and not is_named:
        places = [target.pinned(runtime, stored.pin)]
    return [stored_route(case, place, runtime, selection.settings) for place in places]


def stored_route(case: StoredCase, target: Target, runtime: type[Runtime], settings: Settings) -> Route:
    producer = parse_target(case.producer, settings) if case.producer else None
    return Route(runtime, target, case.format, producer).tuned(case.finding)


def routes_for(case: StoredCase, stored: Route, matrix: Matrix) -> Iterator[Route]:
    """The stored route, with whatever the options change about it."""
    formats = [each for each in matrix.formats if _can_be(case, each)] or [case.format]
    for format in (each for each in formats if each.read_as in stored.runtime.formats):
        yield from matrix.variants(replace(stored, format=format))


def _can_be(case: StoredCase, format: Format) -> bool:
    try:
        return bool(case.subject.artifact(format))
    except Inexpressible:
        return False


def run_case(run: Run, case: StoredCase, route: Route) -> tuple[Trial, Sighting | None]:
    stored, session = case.finding, run.guests.session(route.guest, route.runtime)
    is_shipped = any(
        entry.id == stored.id and entry.subjects[0] is case.subject for entry in shipped_entries(stored.runtime)
    )
    with run.guests.confining(not (is_shipped or route.target.runs_beside_archdiff)):
        trial = provoked(run.executor, route, case.subject.artifact(route.format), stored, case.earlier)
        trial, sighting = run.triage.examine(case.subject, trial, case.precedent)
        run.record(case.name, CASES, trial, sighting)
    same_route = (route.runtime.name, route.format, route.tuning) == (stored.runtime, case.format, stored.tuning)
    if trial.verdict == "pass" and same_route and (route.target.name == stored.arch or stored.is_shared):
        run.recorder.replayed.add(stored.id)
    if case.earlier:
        session.retire_worker()
    return trial, sighting
