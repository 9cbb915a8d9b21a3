"""Runs one model on one release after another, and marks each as good, bad or skipped."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, replace

from archdiff.harness.checking.yardstick import Yardstick
from archdiff.harness.config import distributions
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.triage.confirm import was_the_machine
from archdiff.harness.triage.provoke import is_right, shows
from archdiff.reports.bisection import Mark, Tried
from archdiff.reports.wording import one_line

DETAIL_LENGTH = 400


@dataclass(frozen=True)
class Fault:
    verdict: str
    stage: str
    symptom: str
    message: str

    def __str__(self) -> str:
        return f"{self.verdict} at stage {self.stage} ({one_line(self.message, DETAIL_LENGTH)})."


@dataclass(frozen=True)
class _Ran:
    trial: Trial
    changed: str
    doubt: str
    right_unoptimized: bool


class ReleaseTrials:
    def __init__(
        self,
        executor: Executor,
        yardstick: Yardstick,
        route: Route,
        tool: type[Tool],
        fault: Fault | None,
        suspects: Collection[str],
    ) -> None:
        """With no `fault`, it is the first that is met. `suspects` are the releases that the user has it from."""
        self._executor, self._yardstick, self._route, self._tool = executor, yardstick, route, tool
        self.fault, self._suspects = fault, suspects
        self._order = distributions.require(tool).version
        self._ran: dict[str, _Ran | str] = {}

    def run(self, version: str) -> None:
        route = replace(self._route, target=self._route.target.pinned(self._tool, version))
        try:
            self._ran[version] = self._on(route)
        except Unavailable as error:
            self._ran[version] = str(error)
        self._end_guests(route)
        self.fault = self.fault or self._first_fault()

    def tried(self) -> list[Tried]:
        """Oldest first. A release that was skipped before the fault was known may turn out to have it."""
        return [self._marked(version, self._ran[version]) for version in sorted(self._ran, key=self._order)]

    def _on(self, route: Route) -> _Ran:
        yardstick, artifact, changed = self._yardstick, self._yardstick.artifact, ""
        files = artifact.files
        trial = yardstick.worst(route, files)
        if _did_not_load(trial) and (older := kind_of(artifact.format).restamped(artifact)):
            other = yardstick.worst(route, older.files)
            if not other.ends_like(trial):
                trial, files, changed = other, older.files, f"With {older.change}."
        if trial.failed and was_the_machine(trial, again := yardstick.worst(route, files)):
            trial = again
        plain = route.unoptimized if trial.verdict in ("error", "unsupported") else None
        right_unoptimized = bool(plain and is_right(yardstick.worst(plain, files)))
        if right_unoptimized:  # then it does not lack what it says that it lacks
            trial = replace(trial, contradicted=True)
        return _Ran(trial, changed, yardstick.doubt(trial) if trial.verdict == "mismatch" else "", right_unoptimized)

    def _end_guests(self, route: Route) -> None:
        """Dozens of warm runtimes would fill the memory."""
        steps = [(step.target, step.converter) for step in route.steps(self._yardstick.artifact.format)]
        for target, tool in [(route.target, route.runtime), *steps]:
            if target.key_of(tool) in self._executor.guests.environments and target.for_tool(tool).pin:
                with contextlib.suppress(Unavailable):
                    self._executor.guests.session(target, tool).close()

    def _first_fault(self) -> Fault | None:
        """An old release rejects much that it does not know yet. That is a fault only if something else says so."""
        ran = {version: each for version, each in self._ran.items() if isinstance(each, _Ran)}
        loaded = [self._order(version) for version, each in ran.items() if each.trial.outcome.stage == "run"]
        for version, each in ran.items():
            trial, loaded_before = each.trial, any(older < self._order(version) for older in loaded)
            is_fault = not _did_not_load(trial) or each.right_unoptimized or loaded_before or version in self._suspects
            if trial.failed and is_fault and not each.doubt:
                return Fault(trial.verdict, trial.outcome.stage, trial.symptom, trial.detail)
        return None

    def _marked(self, version: str, ran: _Ran | str) -> Tried:
        if isinstance(ran, str):
            return Tried(version, "skipped", detail=one_line(ran, DETAIL_LENGTH))
        trial, fault = ran.trial, self.fault
        result: Mark = "skipped"
        if is_right(trial):
            result, why = "good", ""
        elif trial.passed or ran.doubt:
            why = f"It cannot be judged: {ran.doubt or trial.detail}"
        elif fault and shows(trial, fault.verdict, fault.stage, fault.symptom):
            result, why = "bad", trial.detail
        else:
            why = f"{'It does not load' if _did_not_load(trial) else 'It fails in another way'}: {trial.detail}"
        return Tried(version, result, trial.verdict, one_line(why, DETAIL_LENGTH), ran.changed)


def _did_not_load(trial: Trial) -> bool:
    return trial.outcome.status in ("error", "unsupported") and trial.outcome.stage != "run"
