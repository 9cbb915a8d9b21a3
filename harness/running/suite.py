"""The job behind `pytest --arch`: which tests there are, what each does, and one report from them all.

A test's results and case files go into a parcel of plain values, so xdist workers need no disk in common.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from archdiff.generators import storage
from archdiff.generators.families import OPEN_FAMILIES
from archdiff.generators.model import Model
from archdiff.harness.errors import ArchdiffError, HarnessError, UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.collect import case_folders
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.progress import Display, Silent
from archdiff.harness.running.background import Background
from archdiff.harness.running.campaign import Budget, Campaign
from archdiff.harness.running.drawing import can_express
from archdiff.harness.running.jobs import Tell
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.probing import PROBES, distinct_for_probes, settle_probes
from archdiff.harness.running.recorder import FolderRecorder, Recorder
from archdiff.harness.running.regressions import Regression, regressions, shipped_regressions
from archdiff.harness.running.run import Run
from archdiff.harness.running.sweep import Sweep
from archdiff.harness.running.sweep_job import swept_routes
from archdiff.harness.running.sweep_judge import SWEEP
from archdiff.reports.codec import ReportError, from_json, to_json
from archdiff.reports.results import Finding, Gap, Report

DEFAULT_EXAMPLES = 20
OWN = "own"
"""The family of models that a user's test draws."""
NO_TESTS = "No test used --arch. Outside a clone of archdiff, add --pyargs archdiff.cases."


@dataclass(frozen=True)
class FamilyOnRoute:
    family: str
    route: Route


Work = FamilyOnRoute | Regression | Gap


class Plan:
    """The same in the controller and in every worker. Each list pairs a test's id with its parameter."""

    def __init__(self, selection: Selection, project: Path, named: Sequence[Path]) -> None:
        self._families = selection.aim.chosen
        routes, self._gaps = selection.matrix.plan()
        self._swept = [] if selection.aim.families else swept_routes(selection, routes)
        self.routes = [(route.label, route) for route in routes]
        earlier = filter(None, (selection.baseline.cases.get(each.id) for each in selection.known.baseline))
        checks = (
            each for folder in (*_cases(selection, project, named), *earlier) for each in regressions(folder, selection)
        )
        self.cases = [
            (f"{check.name}-{check.route.label}", check) for check in (*shipped_regressions(selection), *checks)
        ]

    @property
    def cells(self) -> list[tuple[str, Work]]:
        pairs = [(f, route) for f in self._families for _, route in self.routes if can_express(f, route.format)]
        probed = [(PROBES, route) for route in distinct_for_probes([r for f, r in pairs if f in OPEN_FAMILIES])]
        work = *probed, *pairs, *((SWEEP, route) for route in self._swept)
        return [
            *((f"{family}-{route.label}", FamilyOnRoute(family, route)) for family, route in work),
            *(("-".join(filter(None, (gap.format, gap.pinned_runtime, gap.arch))), gap) for gap in self._gaps),
        ]


def _cases(selection: Selection, project: Path, named: Sequence[Path]) -> Iterator[Path]:
    for folder in (*selection.settings.cases, *named):
        if not folder.is_dir():
            raise UsageError(f"The cases folder {folder} does not exist.")
        if folder in named and not any(case_folders(folder)):
            raise UsageError(
                f"--cases {folder} holds no case: no folder in it has a case.json, or a model.onnx beside a "
                "test_data_set_0. Use `archdiff check` for a model without test data."
            )
    usual = (project / "cases", *selection.settings.cases)
    roots = [folder.resolve() for folder in (*usual, *named) if folder.is_dir()]
    yield from dict.fromkeys(case for root in roots for case in case_folders(root))


class Bench:
    """One process's guests, and what the current test has done with them."""

    def __init__(self, selection: Selection, display: Display, examples: int | None) -> None:
        self._open = partial(Run.open, selection.settings, known=selection.known, only_port=selection.only_port)
        self.run, self._display = self._open(display), display
        self._background: Background[FamilyOnRoute] | None = None
        self._budget = Budget(selection.seed, examples or DEFAULT_EXAMPLES)
        self._selection, self._aim = selection, selection.aim
        self._required = not selection.matrix.all_runtimes
        self._models: set[str] = set()
        self.stopped: ArchdiffError | None = None

    def prefetch(self, parameters: Iterable[object]) -> None:
        """For those of the tests' parameters that are routes or have one."""
        parameters = list(parameters)
        sweeps = [each for each in parameters if isinstance(each, FamilyOnRoute) and each.family == SWEEP]
        if 0 < len(sweeps) < len(parameters) and not self._display.shared:  # xdist has its own way to use the cores
            self._background = Background(sweeps, partial(self._open, Silent()), self._sweep)
        routes = (route for each in parameters if isinstance(route := getattr(each, "route", each), Route))
        with contextlib.suppress(ArchdiffError):  # the first test meets it again, and reports it
            self.run.prefetch(list(dict.fromkeys(routes)))

    def is_news(self, finding: Finding) -> bool:
        return not finding.known and (finding.is_ports or not self.run.triage.only_port)

    def start(self, route: Route) -> bool:
        return self.run.start(route, route.format.written, self._required)

    def do(self, work: Work) -> Report:
        if isinstance(work, Gap):
            self.run.recorder.add_gap(work)
        elif isinstance(work, Regression):
            self._models.add(work.name)
            work.go(self.run)
        elif work.family == SWEEP:
            self._await_sweep(work)
        elif not self.start(work.route):
            pass
        elif work.family == PROBES:
            settle_probes(self.run, work.route, self._aim.ops, self._selection.baseline.supported)
        else:
            Campaign(self.run, [work.route], replace(self._aim, families=(work.family,)), self._budget).go(
                each_model=self._count
            )
        return self.run.recorder.report

    def _await_sweep(self, work: FamilyOnRoute) -> None:
        with self._display.task(f"Sweeping the kernels of {work.route.label}") as update:

            def tell(cases: int, done: float) -> None:
                update(f"{cases} kernel cases", done)

            if self._background and work in self._background.works:
                recorded = self._background.result(work, tell)
                self.run.recorder.absorb(recorded.report, recorded.cases)
            else:
                self._sweep(self.run, work, tell)

    def _sweep(self, run: Run, work: FamilyOnRoute, tell: Tell) -> None:
        run.prefetch([work.route])
        if run.start(work.route, work.route.format.written, self._required):
            Sweep(run, work.route, self._selection).go(tell)

    def try_model(self, name: str, model: Model, route: Route) -> tuple[str, str, Finding | None]:
        """The verdict, its detail and the finding. Raises Inexpressible if the format cannot hold the model."""
        subject = GraphSubject(f"{OWN}-{name}", model)
        trial, sighting = self.run.triage.examine(subject, self.run.executor.run(route, subject.artifact(route.format)))
        self._count(subject)
        self.run.record(subject.name, OWN, trial, sighting)
        return trial.verdict, trial.detail, sighting.finding if sighting else None

    def _count(self, subject: GraphSubject) -> None:
        """Tests share models, and the summary counts each once."""
        self._models.add(hashlib.sha256(storage.dumps(subject.graph)).hexdigest()[:16])

    def parcel(self) -> dict[str, Any]:
        """All that was recorded since the last one."""
        recorder, models = self.run.recorder, self._models
        self.run, self._models = replace(self.run, recorder=Recorder()), set()
        recorder.summary.error = str(self.stopped or "")
        cases = recorder.cases.items()
        return {
            "report": to_json(recorder.report),
            "cases": {id: {name: base64.b64encode(data).decode() for name, data in case.items()} for id, case in cases},
            "models": sorted(models),
            "replayed": sorted(recorder.replayed),
            "stop_status": self.stopped.exit_status if self.stopped else 0,
        }


class Tally:
    """The controller's report."""

    def __init__(self, selection: Selection, folder: Path) -> None:
        self.recorder = FolderRecorder(folder, selection.part("pytest"), selection.only_port, selection.known.baseline)
        self._known = selection.known
        self.recorder.summary.seeds = [selection.seed]
        self._models: set[str] = set()
        self.stop_status = 0

    def absorb(self, parcel: dict[str, Any]) -> None:
        recorder, part = self.recorder, from_json(Report, parcel["report"])
        cases = {id: {n: base64.b64decode(data) for n, data in case.items()} for id, case in parcel["cases"].items()}
        self._models.update(parcel["models"])
        self.stop_status = self.stop_status or parcel["stop_status"]
        recorder.replayed.update(parcel["replayed"])
        part.summary.models = len(self._models) - recorder.summary.models
        try:
            recorder.absorb(part, cases)
            recorder.checkpoint()
        except (HarnessError, ReportError) as error:
            recorder.summary.error, self.stop_status = str(error), HarnessError.exit_status

    def finish(self, ran_to_the_end: bool, interrupted: bool) -> Report:
        report = self.recorder.report
        report.summary.complete = ran_to_the_end and not self.stop_status
        if not (report.cells or report.kernels or report.gaps or report.summary.error or interrupted):
            report.summary.error = NO_TESTS
        return self.recorder.finish(self._known)
