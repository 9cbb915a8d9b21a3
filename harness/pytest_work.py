"""What a pytest test does. It runs in an xdist worker if there are any, and records into that test's own ledger."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import pytest
from hypothesis import currently_in_test_context, reject

from archdiff.generators import storage
from archdiff.generators.artifact import Inexpressible
from archdiff.generators.model import Model
from archdiff.harness.campaign import Budget, Campaign
from archdiff.harness.checks import Check
from archdiff.harness.errors import ArchdiffError
from archdiff.harness.ledger import Ledger, replay_command
from archdiff.harness.routes import Route
from archdiff.harness.run import Run
from archdiff.harness.subjects import GraphSubject
from archdiff.reports.results import Finding, Gap
from archdiff.reports.terminal import finding_text

OWN = "own"
"""The family of models that a user's test draws."""


@dataclass(frozen=True)
class FamilyOnRoute:
    family: str
    route: Route


class Bench:
    """One process's guests, and what the current test has done with them."""

    def __init__(self, run: Run, budget: Budget, report_dir: Path, required: bool) -> None:
        self.run, self._budget, self._report_dir, self._required = run, budget, report_dir, required
        self.models: set[str] = set()
        self.stopped: ArchdiffError | None = None

    def take_ledger(self) -> tuple[Ledger, set[str]]:
        taken = self.run.ledger, self.models
        self.run.ledger, self.models = Ledger(), set()
        return taken

    def test_for(self, work: FamilyOnRoute | Check | Gap) -> Callable[[], None]:
        def test() -> None:
            with self.guarded():
                self._do(work)
            self._judge()

        return test

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """An error of the harness is told once, in the summary, and ends the run with its own status."""
        if not self.stopped:
            try:
                yield
                return
            except ArchdiffError as error:
                self.stopped = error
        pytest.skip("archdiff has stopped on an error")

    def start(self, route: Route) -> bool:
        return self.run.start(route, route.format.written, self._required)

    def _do(self, work: FamilyOnRoute | Check | Gap) -> None:
        if isinstance(work, Gap):
            self.run.ledger.add_gap(work)
        elif isinstance(work, Check):
            self.models.add(work.name)
            work.go(self.run)
        elif self.start(work.route):
            Campaign(self.run, [work.route], [work.family], self._budget).go(each_model=self.count)

    def count(self, subject: GraphSubject) -> None:
        """Tests share models, and the summary counts each once."""
        self.models.add(hashlib.sha256(storage.dumps(subject.graph)).hexdigest()[:16])

    def describe(self, finding: Finding) -> str:
        return finding_text(replace(finding, repeat=replay_command(self._report_dir / "findings" / finding.id)))

    def _judge(self) -> None:
        report = self.run.ledger.report
        if new := [finding for finding in report.findings if not finding.known]:
            pytest.fail("\n\n".join(map(self.describe, new)), pytrace=False)
        if report.findings:
            pytest.xfail("; ".join(f"{finding.id}: {finding.reason}" for finding in report.findings))
        if not any(cell.verdicts.get("pass") for cell in report.cells):
            reasons = [gap.reason for gap in report.gaps] + [f"{r.verdict}: {r.detail}" for r in report.results]
            pytest.skip(f"nothing was compared: {reasons[0] if reasons else 'no model could be written'}")


class TargetFixture:
    """The value of the `archdiff_target` fixture."""

    def __init__(self, bench: Bench, route: Route) -> None:
        self._bench, self._route = bench, route
        self.arch, self.runtime, self.format = route.target.name, route.runtime.name, route.format.name
        self._count = 0

    def __repr__(self) -> str:
        return f"<{self._route.label}>"

    def check(self, model: Model) -> str:
        """Runs the model, and returns its verdict. Raises AssertionError for a fault that is not a known one.

        A model that the format cannot hold or the runtime does not support is rejected, as by `hypothesis.assume`.
        """
        __tracebackhide__ = True
        bench, run = self._bench, self._bench.run
        self._count += 1
        subject = GraphSubject(f"{OWN}-{self._count}", model)
        with bench.guarded():
            if not bench.start(self._route):
                pytest.skip(run.ledger.report.gaps[-1].reason)
            try:
                trial = run.executor.run(self._route, subject.artifact(self._route.format))
            except Inexpressible as error:
                self._decline(str(error))
            bench.count(subject)
            sighting = run.settle(subject, OWN, trial)
        if sighting is None and trial.verdict == "unsupported":
            self._decline(trial.detail)
        if sighting and not (finding := run.ledger.findings[sighting.finding.id]).known:
            raise AssertionError(bench.describe(finding))
        return "error" if trial.verdict == "unsupported" else trial.verdict

    @staticmethod
    def _decline(reason: str) -> NoReturn:
        if currently_in_test_context():
            reject()
        pytest.skip(reason)
