"""pytest's hooks for a run with --arch. The work is in running/suite.py."""

from __future__ import annotations

import shlex
import threading
from argparse import Namespace
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from archdiff.generators.families import CORE_FAMILIES
from archdiff.harness.casefiles.export import export
from archdiff.harness.config import architectures
from archdiff.harness.config.options import DEFAULT_REPORT_DIR
from archdiff.harness.errors import ArchdiffError, HarnessError, UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.interrupts import interrupt_on_termination, undisturbed
from archdiff.harness.plugin.outcomes import TargetFixture, run_test
from archdiff.harness.progress import Display
from archdiff.harness.running.plan import select
from archdiff.harness.running.suite import Bench, Plan, Tally, Work
from archdiff.reports.codec import ReportError
from archdiff.reports.status import exit_status
from archdiff.reports.terminal import matrix_text
from archdiff.reports.wording import counted

ON_HOST = ("archdiff_ran_on", "host")
"""A property of a test, which reaches --junitxml too."""


class Front:
    def __init__(self, config: pytest.Config, options: Namespace, fixtures: dict[str, str]) -> None:
        """`fixtures` names the list in the plan that gives each its parameters."""
        self._config, self._options, self._fixtures = config, options, fixtures
        self._is_worker = hasattr(config, "workerinput")
        self._report_dir: Path = options.report_dir or DEFAULT_REPORT_DIR
        self._tally: Tally | None = None
        self._exported: list[str] = []
        self._on_host: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session, config = session, self._config
        # With no configuration file, pytest's root can be any existing path on the command line, such as a report's.
        project = config.rootpath if config.inipath else config.invocation_params.dir
        try:
            self._selection = select(self._options, folder=project, usual_families=CORE_FAMILIES)
            self._plan = Plan(self._selection, project, self._options.cases or ())
            if not (self._is_worker or config.option.collectonly):
                self._tally = Tally(self._selection, config.invocation_params.dir / self._report_dir)
        except (ArchdiffError, ReportError) as error:
            pytest.exit(f"archdiff: {error}", getattr(error, "exit_status", UsageError.exit_status))
        if threading.current_thread() is threading.main_thread():
            interrupt_on_termination()

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        for fixture in (name for name in self._fixtures if name in metafunc.fixturenames):
            listed = getattr(self._plan, self._fixtures[fixture])
            metafunc.parametrize(fixture, [work for _, work in listed], ids=[id for id, _ in listed], indirect=True)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        number, parts = self._selection.shard
        others = {item for index, item in enumerate(filter(self._is_ours, items)) if index % parts != number - 1}
        if others:
            self._config.hook.pytest_deselected(items=list(others))
            items[:] = [item for item in items if item not in others]

    def _is_ours(self, item: pytest.Item) -> bool:
        return bool(self._fixtures.keys() & getattr(item, "fixturenames", ()))

    @cached_property
    def _bench(self) -> Bench:
        bench = Bench(self._selection, Display(self._uncaptured, shared=self._is_worker), self._options.examples)
        chosen = (getattr(getattr(item, "callspec", None), "params", {}) for item in self._session.items)
        bench.prefetch(params[name] for params in chosen for name in self._fixtures if name in params)
        return bench

    def _uncaptured(self) -> AbstractContextManager[object]:
        capture: Any = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    def fixture_for(self, parameter: Route | Work) -> Any:
        if isinstance(parameter, Route):
            return TargetFixture(self._bench, parameter, self._report_dir)
        return partial(run_test, self._bench, parameter, self._report_dir)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and self._is_ours(item):
            report.archdiff = self._bench.parcel()  # type: ignore[attr-defined]
        elif self._elsewhere and not self._is_ours(item):
            report.user_properties.append(ON_HOST)
        return report

    @cached_property
    def _elsewhere(self) -> list[str]:
        """The targets on which an ordinary test does not run."""
        return [target.name for target in self._selection.matrix.targets if not target.is_native]

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        status = yield
        if status and status[0] == "passed" and _ran_on_host(report):
            return "passed on the host", status[1], ("PASSED on the host", {"green": True})
        return status

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and _ran_on_host(report):
            self._on_host.add(report.nodeid)
        if self._tally and (parcel := vars(report).pop("archdiff", None)):
            self._tally.absorb(parcel)
            if self._tally.stop_status:
                self._session.shouldfail = "archdiff cannot go on"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        with undisturbed() if threading.current_thread() is threading.main_thread() else nullcontext():
            if "_bench" in vars(self):
                if self._tally:  # what an interrupted test had found
                    self._tally.absorb(self._bench.parcel())
                self._bench.run.close()
            if self._tally:
                session.exitstatus = self._finish(self._tally, exitstatus)

    def _finish(self, tally: Tally, status: int) -> int:
        ended = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not self._session.shouldfail
        try:
            report = tally.finish(ended, interrupted=status == pytest.ExitCode.INTERRUPTED)
            if self._options.export_cases:
                self._exported = export(tally.recorder.folder, self._options.export_cases, only_new=True)
        except (ArchdiffError, ReportError, OSError) as error:
            tally.recorder.summary.error = tally.recorder.summary.error or str(error)
            return HarnessError.exit_status
        return tally.stop_status or status or exit_status(report)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._tally:
            terminalreporter.section("archdiff")
            text = matrix_text(self._tally.recorder.report, self._config.get_terminal_writer().fullwidth)
            for line in [text.rstrip(), *self._exported, f"Report: {self._report_dir / 'report.html'}"]:
                terminalreporter.line(line)
        if self._on_host:
            arch, host = ",".join(self._elsewhere), architectures.host().name
            terminalreporter.line(
                f"{counted(len(self._on_host), 'test')} did not use archdiff, and so ran on this machine ({host}), "
                f"not on {arch}. To run your own tests there: archdiff test --arch {shlex.quote(arch)} -- PYTEST_ARGS",
                yellow=True,
                bold=True,
            )


def _ran_on_host(report: pytest.TestReport) -> bool:
    return any(tuple(each) == ON_HOST for each in getattr(report, "user_properties", ()))
