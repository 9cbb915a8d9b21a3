"""What every job shares: a bench of guests and triage, a recorder, and how a trial becomes a result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from archdiff.harness.casefiles.pack import pack
from archdiff.harness.casefiles.standalone.drafts import Script
from archdiff.harness.config.settings import Settings
from archdiff.harness.errors import DoesNotStart, HarnessError, Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.guests import Guests
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.support import Supports
from archdiff.harness.execution.trial import Trial
from archdiff.harness.interrupts import undisturbed
from archdiff.harness.models.subject import Subject
from archdiff.harness.progress import Display
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.recorder import FolderRecorder, Recorder
from archdiff.harness.running.review import Review
from archdiff.harness.triage.known import KnownFindings
from archdiff.harness.triage.pipeline import Triage
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.results import Gap, Part, Result, Verdict

CASES = "cases"
"""The family of given models and regression cases."""
DETAIL_LENGTH = 300


@dataclass(frozen=True)
class Run:
    """One process's guests and triage. `replace` gives it another recorder, as each pytest test has."""

    executor: Executor
    triage: Triage
    review: Review
    supports: Supports
    recorder: Recorder = field(default_factory=Recorder)

    @classmethod
    def open(cls, settings: Settings, display: Display, known: KnownFindings, only_port: bool = False) -> Run:
        executor = Executor(Guests(settings, display))
        return cls(executor, Triage(executor, known, only_port), Review(executor), Supports(executor))

    @property
    def guests(self) -> Guests:
        return self.executor.guests

    @property
    def settings(self) -> Settings:
        return self.executor.settings

    def prefetch(self, routes: Sequence[Route], controls: bool = True) -> None:
        """Has the routes' guests built and started side by side, the targets first."""
        wanted = [*routes, *(route.on_control for route in routes if controls)]
        self.guests.prefetch((route.guest, route.runtime) for route in wanted)
        steps = (step for route in routes if route.producer for step in route.steps(route.format.written))
        self.guests.prefetch((step.target, step.converter) for step in steps)

    def start(self, route: Route, source: str, required: bool) -> bool:
        """Starts the route's guests. One that cannot be had becomes a gap."""
        try:
            if reason := route.why_missing(source):
                raise Unavailable(reason)
            self.executor.start(route, source)
        except Unavailable as error:
            self.recorder.add_gap(route.gap(str(error), required or isinstance(error, DoesNotStart)))
            return False
        self.recorder.report.environments |= self.guests.environments
        return True

    def start_all(self, selection: Selection, routes: Sequence[Route], gaps: Sequence[Gap]) -> list[Route]:
        """Those of a selection's routes that can be had."""
        self.recorder.summary.seeds = [selection.seed]
        for gap in gaps:
            self.recorder.add_gap(gap)
        self.prefetch(routes)
        return [each for each in routes if self.start(each, each.format.written, not selection.matrix.all_runtimes)]

    def settle(self, subject: Subject, family: str, trial: Trial) -> Sighting | None:
        """Records the trial, and returns the sighting of a fault if it was one."""
        trial, sighting = self.triage.examine(subject, trial)
        self.record(subject.name, family, trial, sighting)
        return sighting

    def record(
        self,
        case: str,
        family: str,
        trial: Trial,
        sighting: Sighting | None = None,
        verdict: Verdict | None = None,
        detail: str = "",
    ) -> None:
        route = trial.route
        for each in (sighting, *sighting.beside) if sighting else ():
            reviewed, script = self.review.of(each)
            finding = replace(reviewed.finding, count=1, archs=[route.target.name])
            self.recorder.add_finding(finding, partial(self._case_of, reviewed, script))
            self.recorder.report.environments |= self.guests.environments
        result = Result(
            case,
            verdict or trial.verdict,
            sighting.finding.id if sighting else None,
            family,
            " ".join((detail or trial.detail).split())[:DETAIL_LENGTH],
            producer=trial.producer,
            version=self.executor.version(route),
            **route.place,
        )
        where = trial.outcome.placement
        nodes = {where.precision: where.on_device, "cpu": where.nodes - where.on_device} if where else {}
        self.recorder.add_result(result, trial.outcome.seconds, family == CASES or result.verdict != "pass", nodes)

    def _case_of(self, sighting: Sighting, script: Script | None) -> dict[str, bytes]:
        return pack(sighting, self._environments(sighting.trial), script)

    def _environments(self, trial: Trial) -> dict[str, dict[str, Any]]:
        """The consumer's, the control's, and those of the converters on the way."""
        route = trial.route
        names = [each.key_of(route.runtime) for each in (route.target, route.target.control)]
        names += [step.target.key_of(step.converter) for step in route.steps(trial.artifact.format)]
        return {name: self.guests.environments[name] for name in names if name in self.guests.environments}

    def close(self) -> None:
        self.guests.close()


@contextmanager
def recorded_run(selection: Selection, folder: Path, display: Display, part: Part) -> Iterator[Run]:
    """However the block ends, the guests end and the results so far are written. An interruption ends it quietly."""
    recorder = FolderRecorder(folder, part, selection.only_port, selection.known.baseline)
    run = replace(Run.open(selection.settings, display, selection.known, selection.only_port), recorder=recorder)
    try:
        yield run
    except KeyboardInterrupt:
        recorder.summary.complete = False
    except Exception as error:
        recorder.summary.complete, recorder.summary.error = False, str(error) or type(error).__name__
        raise
    finally:
        with undisturbed():
            run.close()
            # A full disk has been reported once already.
            with suppress(*([HarnessError] if recorder.summary.error else [])):
                recorder.finish(selection.known)
