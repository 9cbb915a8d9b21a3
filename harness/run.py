"""What the command line and pytest share: guests, triage and a ledger, and how a trial becomes a result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from archdiff.harness.casefiles.pack import pack
from archdiff.harness.errors import Unavailable
from archdiff.harness.executor import Executor, Trial
from archdiff.harness.guests import Guests
from archdiff.harness.known import KnownFindings
from archdiff.harness.ledger import Ledger
from archdiff.harness.progress import Display
from archdiff.harness.routes import Route
from archdiff.harness.settings import Settings
from archdiff.harness.subjects import Subject
from archdiff.harness.targets import control_of
from archdiff.harness.triage.causes import Examiner
from archdiff.harness.triage.findings import Sighting, Triage
from archdiff.harness.triage.refusals import Refusals
from archdiff.reports.results import Gap, Result, Verdict

CASES = "cases"
"""The family of given models and regression cases."""
DETAIL_LENGTH = 300


class Run:
    def __init__(
        self, settings: Settings, display: Display, known: KnownFindings, ledger: Ledger, jobs: int = 1
    ) -> None:
        """`jobs` is the number of processes that share the work, this one included."""
        self.settings, self.display, self.known, self.ledger = settings, display, known, ledger
        self.guests = Guests(settings, display)
        self.executor = Executor(self.guests)
        examiner = Examiner(self.executor)
        self._triage, self._refusals = Triage(self.executor, examiner, known, jobs), Refusals(self.executor, examiner)
        self._versions: dict[Route, str] = {}

    def start(self, route: Route, source: str, required: bool) -> bool:
        """Starts the route's guests. One that cannot be had becomes a gap."""
        try:
            self._versions[route] = self.executor.start(route, source)
        except Unavailable as error:
            self.ledger.add_gap(Gap(route.target.name, route.runtime.name, str(error), route.format.name, required))
            return False
        self.ledger.report.environments |= self.guests.environments
        return True

    def settle(self, subject: Subject, family: str, trial: Trial) -> Sighting | None:
        """Records the trial, and returns the sighting of a fault if it was one."""
        if trial.verdict == "unsupported":
            trial = self._refusals.review(subject, trial)
        examined = self._triage.examine(subject, trial) if trial.failed else trial
        if isinstance(examined, Trial):
            self.record(subject.name, family, examined)
            return None
        self.record_sighting(subject.name, family, trial, examined)
        return examined

    def record_sighting(self, case: str, family: str, trial: Trial, sighting: Sighting) -> None:
        # The version decides whether a fault is known, and targets can differ in it.
        finding = replace(sighting.finding, version=self._versions[trial.route])
        if entry := self.known.entry_for(finding):
            finding = replace(finding, known=True, reason=entry.reason)
        recorded = self.ledger.findings.get(finding.id)
        if recorded is None or (recorded.known and not finding.known):
            files = pack(replace(sighting, finding=finding), self._environments(sighting.trial.route))
            self.ledger.add_finding(finding, files)
            self.ledger.report.environments |= self.guests.environments
        self.record(case, family, trial, finding=finding.id)

    def record(
        self,
        case: str,
        family: str,
        trial: Trial,
        verdict: Verdict | None = None,
        detail: str = "",
        finding: str | None = None,
    ) -> None:
        route = trial.route
        result = Result(
            case,
            route.target.name,
            route.runtime.name,
            route.format.name,
            verdict or trial.verdict,
            finding,
            trial.producer,
            family,
            route.optimize,
            " ".join((detail or trial.detail).split())[:DETAIL_LENGTH],
        )
        listed = family == CASES or result.verdict != "pass"
        self.ledger.add_result(result, self._versions[route], trial.outcome.seconds, listed)

    def _environments(self, route: Route) -> dict[str, dict[str, Any]]:
        """The consumer's, the control's, and those of the converters on the way."""
        names = [
            f"{route.runtime.name}@{each.name}" for each in (route.target, control_of(route.target, self.settings))
        ]
        steps = (route.writing(route.format.written, self.settings), route.preparation())
        names += [f"{step.converter.name}@{step.target.name}" for step in steps if step]
        return {name: self.guests.environments[name] for name in names if name in self.guests.environments}

    def close(self) -> None:
        self.guests.close()
