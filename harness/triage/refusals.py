"""Checks a runtime's "not supported". It is an error if the same build runs the model after all."""

from __future__ import annotations

from dataclasses import replace

from archdiff.harness.executor import Executor, Trial
from archdiff.harness.subjects import Subject
from archdiff.harness.triage import byteswap
from archdiff.harness.triage.causes import Examiner


class Refusals:
    def __init__(self, executor: Executor, examiner: Examiner) -> None:
        self._executor, self._examiner = executor, examiner

    def review(self, subject: Subject, trial: Trial) -> Trial:
        """The trial as an error if the refusal is false, and otherwise with what the control says about it."""
        route = trial.route
        control = route.on_control(self._executor.settings)
        may_be_swapped = route.target.arch.byte_order == "big" and trial.outcome.stage != "convert"
        control_runs = may_be_swapped and (other := self._examiner.attempt(control, subject)) and other.passed
        if (control_runs and self._runs_swapped(trial)) or self._runs_unoptimized(subject, trial):
            return replace(trial, route=replace(route, false_refusal=trial.symptom))
        if control_runs:
            message = f"The control on {control.target.name} runs it, but here: {trial.detail}"
            return replace(trial, outcome=replace(trial.outcome, message=message))
        return trial

    def _runs_swapped(self, trial: Trial) -> bool:
        """A byte-swapped parameter can look like one that the runtime lacks."""
        return any(self._executor.run(trial.route, each).passed for _, each, _ in byteswap.swapped_versions(trial))

    def _runs_unoptimized(self, subject: Subject, trial: Trial) -> bool:
        """An optimizer can make a node that has no kernel."""
        if not (trial.route.optimize and trial.route.runtime.has_optimizer):
            return False
        plain = replace(trial.route, optimize=False)
        if plain.target.is_stock and plain.target.is_emulated and not plain.target.build.wheels:
            # Most refusals are honest, and the control says so without holding up the emulator.
            control = plain.on_control(self._executor.settings)
            if (first := self._examiner.attempt(control, subject)) and first.verdict == "unsupported":
                return False
        other = self._examiner.attempt(plain, subject)
        return bool(other and other.passed)
