"""Turns what a test found into pytest's words: failed, xfailed or skipped."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import pytest
from hypothesis import currently_in_test_context, reject

from archdiff.generators.artifact import Inexpressible
from archdiff.generators.model import Model
from archdiff.harness.errors import ArchdiffError
from archdiff.harness.execution.routes import Route
from archdiff.harness.running.suite import Bench, Work
from archdiff.reports.merge import replay_command
from archdiff.reports.results import Finding
from archdiff.reports.terminal import finding_text


def run_test(bench: Bench, work: Work, report_dir: Path) -> None:
    with _guarded(bench):
        report = bench.do(work)
    if new := [finding for finding in report.findings if bench.is_news(finding)]:
        pytest.fail("\n\n".join(_described(finding, report_dir) for finding in new), pytrace=False)
    if report.findings:
        pytest.xfail(
            "; ".join(f"{finding.id}: {finding.reason or 'the control shares it'}" for finding in report.findings)
        )
    has_passed = any(cell.verdicts.get("pass") for cell in report.cells)
    if not (has_passed or report.summary.kernel_cases or any(report.supported.values())):
        reasons = [gap.reason for gap in report.gaps] + [f"{row.verdict}: {row.detail}" for row in report.results]
        pytest.skip(f"nothing was compared: {reasons[0] if reasons else 'no model could be written'}")


class TargetFixture:
    """The value of the `archdiff_target` fixture."""

    def __init__(self, bench: Bench, route: Route, report_dir: Path) -> None:
        self._bench, self._route, self._report_dir = bench, route, report_dir
        self.arch, self.runtime, self.format = route.target.name, route.runtime.name, route.format.name
        self._count = 0

    def __repr__(self) -> str:
        return f"<{self._route.label}>"

    def check(self, model: Model) -> str:
        """Runs the model, and returns its verdict. Raises AssertionError for a fault that is not a known one.

        A model that the format cannot hold or the runtime does not support is rejected, as by `hypothesis.assume`.
        """
        __tracebackhide__ = True
        self._count += 1
        with _guarded(self._bench):
            if not self._bench.start(self._route):
                pytest.skip(self._bench.run.recorder.report.gaps[-1].reason)
            try:
                verdict, detail, finding = self._bench.try_model(str(self._count), model, self._route)
            except Inexpressible as error:
                _decline(str(error))
        if verdict == "unsupported":
            _decline(detail)
        if finding and self._bench.is_news(finding):
            raise AssertionError(_described(finding, self._report_dir))
        return verdict


@contextmanager
def _guarded(bench: Bench) -> Iterator[None]:
    """An error of the harness is told once, in the summary, and ends the run with its own status."""
    if not bench.stopped:
        try:
            yield
            return
        except ArchdiffError as error:
            bench.stopped = error
    pytest.skip("archdiff has stopped on an error")


def _described(finding: Finding, report_dir: Path) -> str:
    return finding_text(replace(finding, repeat=replay_command(report_dir / "findings" / finding.id)))


def _decline(reason: str) -> NoReturn:
    if currently_in_test_context():
        reject()
    pytest.skip(reason)
