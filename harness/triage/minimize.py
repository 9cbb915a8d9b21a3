"""Minimizes a failing model without letting it drift to another fault, and places the result."""

from __future__ import annotations

from dataclasses import dataclass, replace

from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.triage import confirm, explain
from archdiff.harness.triage.key import Key
from archdiff.harness.triage.place import Diagnosis, Placer
from archdiff.harness.triage.reduce import EFFORT, Reduced, StillFails, reduce, shrink_with_hypothesis
from archdiff.harness.triage.reruns import Reruns

NOT_CONFIRMED = "It is not minimized: the smaller models that were found did not show the same fault here."
EFFORT_A_SECOND = 100
"""The reruns that a very large model gets for each of shrink_seconds."""
POLISHED, TRIES_A_SECOND = 16, 3
"""Hypothesis shrinks the models of so many findings. Its effort is counted, so that every machine gets one result."""
TINY = 32
"""A model whose tensors have no more elements than this is read at a glance, and gains nothing by shrinking."""


@dataclass(frozen=True)
class Minimized:
    small: Reduced
    trial: Trial
    diagnosis: Diagnosis

    @property
    def parts(self) -> tuple[Subject, Trial, Diagnosis]:
        return self.small.subject, self.trial, self.diagnosis

    @property
    def first_wrong_node(self) -> str:
        return explain.first_wrong_node(self.small.subject, self.trial)

    def key(self, label: str = "", stability: str = "stable") -> Key:
        """Chance has a say in the traits of a flaky failure, so they stay out."""
        traits = self.small.traits if stability == "stable" else ()
        return Key.of(self.small.subject.name, self.trial, self.diagnosis, traits, label)


class Minimizer:
    def __init__(self, reruns: Reruns, placer: Placer) -> None:
        self._reruns, self._placer, self._seconds = reruns, placer, reruns.executor.settings.shrink_seconds
        self._polished = 0

    def minimized(self, subject: Subject, trial: Trial) -> Minimized:
        """A model with a root cause is left whole, since that says all that its key needs."""
        first = self._placer.diagnose(subject, trial, thorough=False)
        if first.root_cause:
            return Minimized(Reduced(subject, unfinished=NOT_CONFIRMED), trial, first)
        on_bench, on_target = self.judge(trial, first), self.judge(trial, replace(first, bench=trial.route))
        # A model minimized on the control may meet a second fault on the target. Then both must agree at each step.
        for still_fails in (on_bench, lambda each: on_bench(each) and (on_target(each) or None)):
            if case := self._placed(subject, trial, still_fails):
                return case
        return Minimized(Reduced(subject, unfinished=NOT_CONFIRMED), trial, self._placer.diagnose(subject, trial))

    def polished(self, original: Subject, case: Minimized) -> Minimized:
        """For a key's first model. Hypothesis also shrinks shapes and values."""
        still_fails, route = self.judge(case.trial, case.diagnosis), case.trial.route

        def improved(subject: Subject | None) -> Minimized:
            other = subject and self._placed(subject, case.trial, still_fails)
            is_no_larger = other and other.small.subject.size <= case.small.subject.size
            return other if other and is_no_larger and other.key().id == case.key().id else case

        if case.diagnosis.root_cause:
            case = improved(case.small.subject)
        if case.trial.verdict == "timeout" or _is_tiny(case.small.subject):
            return case
        self._polished += 1
        if self._polished > POLISHED:
            return case
        is_slow = route.runtime.slow or route.steps(case.trial.artifact.format)
        tries = int(self._seconds * TRIES_A_SECOND / (10 if is_slow else 1))
        return improved(shrink_with_hypothesis(original, case.small.subject, still_fails, tries) if tries else None)

    def minimized_though_flaky(self, subject: Subject, trial: Trial, seen: confirm.Flakiness) -> Minimized:
        diagnosis = Diagnosis(trial.route, evidence=[seen.sentence])
        small = self._reduced(subject, trial, self.judge(trial, diagnosis, is_flaky=True)) if seen.repeats else None
        for _ in range(4 * confirm.RETRIES if small else 0):
            if small and (other := self._reruns.attempt(trial.route, small.subject, True)) and other.fails_like(trial):
                return Minimized(small, other.judged_like(trial), diagnosis)
        return Minimized(Reduced(subject), trial, diagnosis)

    def judge(self, trial: Trial, guide: Diagnosis, is_flaky: bool = False) -> StillFails:
        """Says whether a model fails on the bench like the trial, and for the same cause."""

        def still_fails(candidate: Subject) -> bool | None:
            was_right = not self._reruns.is_late
            with self._reruns.hasty():
                for _ in range(was_right * (confirm.RETRIES if is_flaky else 1)):
                    other = self._reruns.attempt(guide.bench, candidate, anew=is_flaky)
                    if other and other.fails_like(trial):
                        contrast = guide.contrast and self._reruns.attempt(guide.contrast, candidate)
                        return True if not guide.contrast or (contrast and contrast.passed) else None
                    was_right &= bool(other and other.passed)
            return False if was_right else None

        return still_fails

    def _placed(self, subject: Subject, trial: Trial, still_fails: StillFails) -> Minimized | None:
        """None unless the small model fails on the target as the trial did."""
        small = self._reduced(subject, trial, still_fails)
        # A try that ran out of its short time may only have been slow.
        with self._reruns.hasty(trial.verdict == "timeout" and small.subject is subject):
            other = self._reruns.attempt(trial.route, small.subject)
        if other is None or not other.fails_like(trial):
            return None
        other = other.judged_like(trial)
        return Minimized(small, other, self._placer.diagnose(small.subject, other))

    def _reduced(self, subject: Subject, trial: Trial, still_fails: StillFails) -> Reduced:
        """Each step that keeps a hang costs seconds, so a hang only loses nodes."""
        effort = max(EFFORT, int(self._seconds * EFFORT_A_SECOND))
        return reduce(subject, still_fails, effort, only_cuts=trial.verdict == "timeout")


def _is_tiny(subject: Subject) -> bool:
    return isinstance(subject, GraphSubject) and all(x.value.size <= TINY for x in subject.model.values.values())
