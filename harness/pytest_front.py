"""pytest's side of a run with --arch: the tests' parameters, and one report from what each test sends back.

A test's results and case files travel on its pytest report, so xdist workers need no disk in common.
"""

from __future__ import annotations

import base64
import threading
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import pytest

from archdiff.generators.families import FAMILIES
from archdiff.harness.campaign import Budget, can_express
from archdiff.harness.casefiles.export import export
from archdiff.harness.checks import Check, regression_checks
from archdiff.harness.errors import ArchdiffError, HarnessError, UsageError
from archdiff.harness.given.collect import case_folders
from archdiff.harness.interrupts import interrupt_on_termination, undisturbed
from archdiff.harness.ledger import FolderLedger, Ledger
from archdiff.harness.options import DEFAULT_REPORT_DIR
from archdiff.harness.plugin import FIXTURES, OPTIONS, destination
from archdiff.harness.progress import Display
from archdiff.harness.pytest_work import Bench, FamilyOnRoute, TargetFixture
from archdiff.harness.routes import Route
from archdiff.harness.run import Run
from archdiff.harness.selection import select
from archdiff.reports.codec import from_json, to_json
from archdiff.reports.results import Gap, Report
from archdiff.reports.status import exit_status
from archdiff.reports.terminal import matrix_text

DEFAULT_EXAMPLES = 20
NO_TESTS = "No test used --arch. Outside a clone of archdiff, add --pyargs archdiff.cases."


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ArchdiffError as error:
        pytest.exit(f"archdiff: {error}", error.exit_status)


class Front:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = Namespace(**{name.replace("-", "_"): config.getoption(destination(name)) for name in OPTIONS})
        self._is_worker = hasattr(config, "workerinput")
        self._report_dir: Path = self._options.report_dir or DEFAULT_REPORT_DIR
        # With no configuration file, pytest's root can be any existing path on the command line, such as a report's.
        self._project = config.rootpath if config.inipath else config.invocation_params.dir
        self._ledger: FolderLedger | None = None
        self._models: set[str] = set()
        self._stop_status = 0
        self._exported: list[str] = []

    # Planning: the same in the controller and in every worker.

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        with _as_usage_error():
            self._selection = select(self._options, folder=self._project)
            self._routes, self._gaps = self._selection.matrix.plan(self._selection.settings)
            self._checks = list(self._regressions())
            if not (self._is_worker or self._config.option.collectonly):
                self._ledger = FolderLedger(self._config.invocation_params.dir / self._report_dir)
                self._ledger.report.summary.seeds = [self._options.seed or 0]
        if threading.current_thread() is threading.main_thread():
            interrupt_on_termination()

    def _regressions(self) -> Iterator[Check]:
        named = [*self._selection.settings.cases, *(self._options.cases or ())]
        for folder in named:
            if not folder.is_dir():
                raise UsageError(f"The cases folder {folder} does not exist.")
        usual = [Path(str(files("archdiff.cases"))), self._project / "cases"]
        roots = [folder.resolve() for folder in (*usual, *named) if folder.is_dir()]
        for folder in dict.fromkeys(case for root in roots for case in case_folders(root)):
            yield from regression_checks(folder, self._selection.matrix, self._selection.settings)

    def parameters(self, fixture: str) -> tuple[list[Any], list[str]]:
        if fixture == "archdiff_target":
            return self._routes, [route.label for route in self._routes]
        if fixture == "archdiff_case":
            return self._checks, [f"{check.name}-{check.route.label}" for check in self._checks]
        families = self._selection.families or FAMILIES
        cells = [FamilyOnRoute(f, route) for f in families for route in self._routes if can_express(f, route.format)]
        ids = [f"{cell.family}-{cell.route.label}" for cell in cells]
        return [*cells, *self._gaps], [
            *ids,
            *("-".join(filter(None, (g.format, g.runtime, g.arch))) for g in self._gaps),
        ]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        number, parts = self._options.shard or (1, 1)
        ours = [item for item in items if set(FIXTURES) & set(getattr(item, "fixturenames", ()))]
        others = {item for index, item in enumerate(ours) if index % parts != number - 1}
        if others:
            self._config.hook.pytest_deselected(items=list(others))
            items[:] = [item for item in items if item not in others]

    # Working: in each worker, or in the one process that there is.

    @cached_property
    def _bench(self) -> Bench:
        selection = self._selection
        display = Display(self._uncaptured, shared=self._is_worker)
        jobs = getattr(self._config, "workerinput", {}).get("workercount", 1)
        run = Run(selection.settings, display, selection.known, Ledger(), jobs)
        budget = Budget(self._options.seed or 0, self._options.examples or DEFAULT_EXAMPLES)
        return Bench(run, budget, self._report_dir, required=not selection.matrix.all_runtimes)

    def _uncaptured(self) -> AbstractContextManager[object]:
        capture: Any = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    def work(self, parameter: Route | FamilyOnRoute | Check | Gap) -> Any:
        return (
            TargetFixture(self._bench, parameter) if isinstance(parameter, Route) else self._bench.test_for(parameter)
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and set(FIXTURES) & set(getattr(item, "fixturenames", ())):
            report.archdiff = self._parcel()  # type: ignore[attr-defined]
        return report

    def _parcel(self) -> dict[str, Any]:
        ledger, models = self._bench.take_ledger()
        stopped = self._bench.stopped
        ledger.report.summary.error = str(stopped or "")
        return {
            "report": to_json(ledger.report),
            "cases": {
                id: {n: base64.b64encode(d).decode() for n, d in case.items()} for id, case in ledger.cases.items()
            },
            "models": sorted(models),
            "replayed": sorted(ledger.replayed),
            "stop_status": stopped.exit_status if stopped else 0,
        }

    # Reporting: in the controller.

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._ledger and (parcel := vars(report).pop("archdiff", None)):
            self._absorb(self._ledger, parcel)

    def _absorb(self, ledger: FolderLedger, parcel: dict[str, Any]) -> None:
        cases = {id: {n: base64.b64decode(d) for n, d in case.items()} for id, case in parcel["cases"].items()}
        self._models.update(parcel["models"])
        self._stop_status = self._stop_status or parcel["stop_status"]
        ledger.replayed.update(parcel["replayed"])
        part = from_json(Report, parcel["report"])
        part.summary.models = len(self._models) - ledger.report.summary.models
        try:
            ledger.absorb(part, cases)
        except HarnessError as error:
            ledger.report.summary.error, self._stop_status = str(error), error.exit_status
        if self._stop_status:
            self._session.shouldfail = "archdiff cannot go on"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        with undisturbed() if threading.current_thread() is threading.main_thread() else nullcontext():
            if "_bench" in vars(self):
                if self._ledger:  # what an interrupted test had found
                    self._absorb(self._ledger, self._parcel())
                self._bench.run.close()
            if self._ledger:
                session.exitstatus = self._finish(self._ledger, exitstatus)

    def _finish(self, ledger: FolderLedger, pytest_status: int) -> int:
        report = ledger.report
        ended = pytest_status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not self._stop_status
        report.summary.complete = ended and not self._session.shouldfail
        if not (report.cells or report.gaps or report.summary.error) and pytest_status != pytest.ExitCode.INTERRUPTED:
            report.summary.error = NO_TESTS
        if report.summary.complete:
            report.no_longer_seen = self._selection.known.unseen(report.cells, ledger.findings, ledger.replayed)
        try:
            ledger.finish()
            if self._options.export_cases:
                self._exported = export(ledger.folder, self._options.export_cases, only_new=True)
        except (ArchdiffError, OSError) as error:
            report.summary.error = report.summary.error or str(error)
            return HarnessError.exit_status
        return self._stop_status or pytest_status or exit_status(report)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._ledger:
            terminalreporter.section("archdiff")
            terminalreporter.line(
                matrix_text(self._ledger.report, self._config.get_terminal_writer().fullwidth).rstrip()
            )
            for line in [*self._exported, f"Report: {self._report_dir / 'report.html'}"]:
                terminalreporter.line(line)
