"""Says what one trial means: right, wrong, or nothing that can be held against the runtime."""

from __future__ import annotations

from dataclasses import dataclass, replace

from archdiff.harness.checking import answers, blame, nans
from archdiff.harness.checking.figures import shortfall
from archdiff.harness.checking.opening import unloadable
from archdiff.harness.checking.oracle import Expectation, Oracle
from archdiff.harness.checking.sets import InputSet
from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.compare import compare
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.messages import Outputs
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.precision import SHORTER
from archdiff.harness.models.tolerance import Bar, Tolerance
from archdiff.reports.results import Answer
from archdiff.reports.wording import one_line

IN_A_SHORTER_TYPE = Bar(min_top1=0.9, min_cosine=0.99)
"""The bounds of bfloat16 are so wide that a model can keep to them and still be of no use."""
OWN_BAR = "Set your own bar with --rtol, --atol, --min-top1 or --min-cosine."


@dataclass(frozen=True)
class Judge:
    oracle: Oracle
    witnesses: Witnesses
    tolerance: Tolerance

    def fairly(self, trial: Trial, expected: Expectation) -> tuple[Trial, Expectation]:
        """The reference leaves out what may overflow, but a NaN there is wrong if the control has a number."""
        is_in_doubt = expected.by_reference and not expected.stored and trial.passed
        if is_in_doubt and nans.loses_numbers(trial.outcome.outputs, nans.values_of(trial.artifact)):
            other = self.oracle.witnessed(replace(expected.artifact, readings=()))
            if nans.loses_numbers(trial.outcome.outputs, nans.values_of(other.artifact)):
                return replace(trial, artifact=replace(other.artifact, before=trial.artifact.before)), other
        return trial, expected

    def answer(self, inputs: InputSet, trial: Trial, expected: Expectation, blank: Answer) -> Answer | None:
        """None if it is a failure for triage to look into. Raises UsageError for an invalid model."""
        if trial.outcome.status == "ok":
            answer = self._of_outputs(trial, expected, blank)
        else:
            answer = self._of_no_outputs(inputs, trial, expected, blank)
        if answer is None and trial.failed and (step := blame.undefined_step(trial, self.witnesses)):
            reason = f"{step}. The result of that is undefined, so runtimes and CPUs may differ."
            return answers.undecided(
                blank, reason, answers.REAL_INPUTS if inputs.made_up else "Change the model there."
            )
        return answer

    def _of_no_outputs(self, inputs: InputSet, trial: Trial, expected: Expectation, blank: Answer) -> Answer | None:
        if not trial.outcome.declined and (flaw := blame.invalidity(trial, self.witnesses)):
            raise UsageError(
                f"{inputs.name} is invalid, so no runtime is at fault. Export it again. ({one_line(flaw, 500)})"
            )
        if expected.source or self.witnesses.first_to_run(self.witnesses.plain(trial.artifact)):
            return None
        if trial.ran_out_of_memory:
            return answers.undecided(
                blank, "It needs more memory than memory_mb allows, everywhere.", answers.MORE_MEMORY
            )
        if trial.verdict == "error" and trial.outcome.stage == "load":
            if kind_of(trial.artifact.format).flaw(trial.artifact) is None:
                raise unloadable(inputs.name, trial.detail)
        elif trial.failed and trial.outcome.stage == "run" and inputs.guessed:
            reason = answers.sentence(f"It runs nowhere with made-up inputs: {trial.detail}")
            return answers.undecided(blank, reason, answers.REAL_INPUTS)
        return None

    def _of_outputs(self, trial: Trial, expected: Expectation, blank: Answer) -> Answer | None:
        outputs, bar, right = trial.outcome.outputs, self.tolerance.bar, nans.values_of(trial.artifact)
        if not trial.artifact.readings:
            return answers.undecided(blank, "It runs, but there is nothing to compare with.", answers.EXPECTED_OUTPUTS)
        if not trial.passed and nans.loses_numbers(outputs, right):
            return None
        if not (trial.passed or expected.stored or expected.by_reference) and nans.loses_numbers(right, outputs):
            if compare(nans.sparing_numbers(trial.artifact, outputs).readings, outputs).verdict == "mismatch":
                return None
            reason = (
                "It gives numbers where its baseline gives NaN or infinity, so nothing says whether they are right."
            )
            return answers.undecided(blank, reason, answers.EXPECTED_OUTPUTS)
        if bar and (trial.passed or (trial.symptom == "values" and bar.only_figures)):
            if (missed := shortfall(bar, blank.top1, blank.cosine)) is None:
                reason = "It has no scores or labels for --min-top1 or --min-cosine."
                return answers.undecided(blank, reason, "Use --rtol or --atol.")
            if missed:
                reason = f"{missed}, though each value is within its bounds."
                return replace(blank, answer="unsafe", cause="unknown", reason=reason) if trial.passed else None
            if bar.only_figures:
                return blank
        if trial.verdict == "pass":
            precision = trial.artifact.precision
            if precision in SHORTER and (missed := shortfall(IN_A_SHORTER_TYPE, blank.top1, blank.cosine)):
                return answers.undecided(blank, f"{missed}, though rounding in {precision} explains that.", OWN_BAR)
            return blank
        return self._excused(trial, expected, blank)

    def _excused(self, trial: Trial, expected: Expectation, blank: Answer) -> Answer | None:
        outputs = trial.outcome.outputs
        if trial.passed or (compare(expected.disputed, outputs).verdict != "mismatch" and expected.disputed):
            detail = trial.detail if trial.passed else "the spec reads two ways here, and the result fits the other"
            return answers.undecided(blank, f"It cannot be judged: {detail}.", OWN_BAR)
        for name, other in expected.dissent.items():
            if self.gives(trial, other):
                agreed = replace(
                    blank, compared_with=name, largest_error=None, allowed_error=None, cosine=None, top1=None
                )
                return answers.noted(agreed, "Note", f"The control, {expected.source}, is the one that departs.")
        is_noise = trial.symptom == "values" and not (self.tolerance.bar or expected.by_reference)
        if is_noise and compare(self.oracle.noisy(expected.artifact), outputs).verdict != "mismatch":
            reason = "Its outputs differ, but no more than when its inputs change in their last bits."
            return answers.undecided(blank, reason, OWN_BAR)
        return None

    def gives(self, trial: Trial, other: Outputs) -> bool:
        readings = self.tolerance.expecting(trial.artifact, other.tensors, other.layouts).readings
        return compare(readings, trial.outcome.outputs).verdict == "pass"
