"""From a failure to its finding. The first sighting of a fault is studied in full, and later ones only identified."""

from __future__ import annotations

import hashlib
import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from archdiff.harness.executor import Executor, Trial
from archdiff.harness.known import KnownFindings
from archdiff.harness.routes import FORMATS
from archdiff.harness.session import Request
from archdiff.harness.subjects import Subject
from archdiff.harness.symptoms import failed_check
from archdiff.harness.triage import details
from archdiff.harness.triage.causes import Diagnosis, Examiner
from archdiff.harness.triage.reduce import TRY_EACH_NODE_UP_TO, Reduced, StillFails, reduce, shrink_with_hypothesis
from archdiff.reports.results import Finding

RETRIES = 5
OUT_OF_MEMORY = re.compile("alloc|memory limit|MemoryError|Insufficient memory")
NOT_CONFIRMED = "It is not shrunk: the smaller models that were found did not show the same fault here."
HYPOTHESIS_SHARE = 0.05
"""Of the time for shrinking one failure, and of the whole run."""


@dataclass(frozen=True)
class Sighting:
    """A finding with the model that shows it."""

    finding: Finding
    subject: Subject
    trial: Trial
    earlier: Sequence[Request] = ()
    """What the same worker must run first."""


class Triage:
    def __init__(self, executor: Executor, examiner: Examiner, known: KnownFindings, jobs: int) -> None:
        self._executor, self._examiner, self._known, self._jobs = executor, examiner, known, jobs
        self._seconds = executor.settings.shrink_seconds
        self._studied: dict[str, Sighting] = {}
        self._began, self._hypothesis_seconds = time.monotonic(), 0.0

    def examine(self, subject: Subject, trial: Trial) -> Sighting | Trial:
        """Returns a rerun instead if the failure was the machine's: a timeout or a kill that does not come again."""
        history = trial.session.history_before(trial.request)
        again = self._executor.run(trial.route, trial.artifact)
        if not again.fails_like(trial):
            return self._unsteady(subject, trial, history, again)
        direct = self._direct(subject, trial)
        small, small_trial, diagnosis = self._identify(subject, direct)
        if upstream := self._misshapen_head(small.subject, small_trial, diagnosis):
            small, small_trial, diagnosis = self._identify(*upstream)
        finding = self._outline(small, small_trial, diagnosis)
        if finding.id not in self._studied:
            # What the control shows too owes nothing to this worker's past, and a fresh one must translate anew.
            shown_elsewhere = diagnosis.bench not in (None, small_trial.route)
            if not shown_elsewhere and not self._in_fresh_worker(small_trial).fails_like(small_trial):
                return self._unsteady(subject, trial, history, again)
            self._studied[finding.id] = self._study(subject, small, small_trial, diagnosis, finding)
        return self._studied[finding.id]

    def _direct(self, subject: Subject, trial: Trial) -> Trial:
        """A fault that plain ONNX shows too is the same fault, whatever it was saved as on the way."""
        route = trial.route
        if route.format.dialect != "onnx" or not route.writing(trial.artifact.format, self._executor.settings):
            return trial
        plain = self._examiner.attempt(replace(route, format=FORMATS[route.format.source], producer=None), subject)
        return plain if plain and plain.verdict == trial.verdict else trial

    def _identify(self, subject: Subject, trial: Trial) -> tuple[Reduced, Trial, Diagnosis]:
        first = self._examiner.diagnose(subject, trial, thorough=False)
        if first.mechanism:
            return Reduced(subject, unfinished=NOT_CONFIRMED), trial, first
        on_bench = self._still_fails(trial, first)
        on_target = self._still_fails(trial, replace(first, bench=trial.route))
        # A model reduced on the control may meet a second fault on the target. Then both must agree at each step.
        for still_fails in (on_bench, lambda each: on_bench(each) and (on_target(each) or None)):
            small = reduce(subject, still_fails, self._time_for(trial))
            small_trial = self._examiner.attempt(trial.route, small.subject)
            if small_trial and small_trial.fails_like(trial):
                return small, small_trial, self._examiner.diagnose(small.subject, small_trial)
        return Reduced(subject, unfinished=NOT_CONFIRMED), trial, self._examiner.diagnose(subject, trial)

    def _misshapen_head(self, small: Subject, trial: Trial, diagnosis: Diagnosis) -> tuple[Subject, Trial] | None:
        """A wrong shape upsets whichever op comes next, and is still one fault. A crash stays a finding of its own."""
        if diagnosis.mechanism or trial.verdict not in ("error", "mismatch") or small.size > TRY_EACH_NODE_UP_TO:
            return None
        for head in filter(None, (small.cut(range(count), keep_uses=True) for count in range(1, small.size))):
            if (other := self._examiner.attempt(trial.route, head)) and other.symptom == "shape":
                return head, other
        return None

    def _time_for(self, trial: Trial) -> float:
        """A large model's reruns are slow, and it needs more of them."""
        slow = trial.route.runtime.slow or trial.route.preparation() is not None
        return self._seconds * ((3 if slow else 1) + len(trial.artifact.ops) // 20)

    def _still_fails(self, trial: Trial, guide: Diagnosis) -> StillFails:
        def still_fails(candidate: Subject) -> bool | None:
            outcome = self._examiner.attempt(guide.bench or trial.route, candidate)
            if outcome is None or outcome.verdict == "unsupported":
                return None
            if not outcome.fails_like(trial):
                return False if outcome.passed else None
            contrast = self._examiner.attempt(guide.contrast, candidate) if guide.contrast else None
            return True if not guide.contrast or (contrast and contrast.passed) else None

        return still_fails

    def _outline(self, small: Reduced, trial: Trial, diagnosis: Diagnosis) -> Finding:
        """The finding's identity, without the details that only its first sighting needs."""
        route, outcome = trial.route, trial.outcome
        # A message already tells faults apart, and more would split one fault by the model that met it.
        traits = list(small.traits) if trial.verdict != "error" else []
        model = [sorted(trial.artifact.ops) or [small.subject.name], traits]
        manner = [outcome.stage, trial.symptom]
        if trial.verdict == "error" and (check := failed_check(trial.symptom)):
            # One check that fails for one reason is one fault, whichever op came to it.
            if outcome.stage == "load":
                model = []
            elif small.traits:
                model, manner = [list(small.traits)], [outcome.stage, check]
        if diagnosis.mechanism:
            # Garbage trips any of a runtime's checks, but it is one fault. Running out of memory is told apart.
            model, manner = [[diagnosis.mechanism]], ["memory" if OUT_OF_MEMORY.search(outcome.message) else ""]
        blamed_pass = ""
        if diagnosis.cause == "optimizer":
            blamed_pass = details.optimizer_pass(self._executor, diagnosis.bench or route, trial)
            # The same complaint about the same pass is the same fault, whichever ops the pass was rewriting.
            model = [[blamed_pass]] if blamed_pass and trial.verdict == "error" else [*model, [blamed_pass]]
        placed = diagnosis.cause in ("architecture", "cpu-model", "unknown")
        converter = trial.tool.name if outcome.stage == "convert" else ""
        identity = [route.runtime.name, route.format.dialect, converter, trial.verdict, *manner]
        identity += [
            diagnosis.cause,
            route.target.arch.name if placed else "",
            trial.producer if route.producer else "",
        ]
        return Finding(
            id=hashlib.sha256(json.dumps([identity, model]).encode()).hexdigest()[:8],
            arch=route.target.name,
            runtime=route.runtime.name,
            verdict=trial.verdict,
            cause=diagnosis.cause,
            ops=list(trial.artifact.ops),
            traits=[diagnosis.mechanism] if diagnosis.mechanism else list(small.traits),
            stage=outcome.stage,
            symptom=trial.symptom,
            format=route.format.name,
            producer=trial.producer,
            version=self._executor.start(route, trial.artifact.format),
            case=small.subject.name,
            optimizer_pass=blamed_pass,
        )

    def _study(
        self, original: Subject, small: Reduced, trial: Trial, diagnosis: Diagnosis, outline: Finding
    ) -> Sighting:
        still_fails = self._still_fails(trial, diagnosis)
        if diagnosis.mechanism:
            shrunk = reduce(small.subject, still_fails, self._time_for(trial))
            small, trial, diagnosis = self._same_fault(shrunk, trial, outline) or (small, trial, diagnosis)
        if not self._known.entry_for(outline) and (seconds := self._hypothesis_allowance()):
            began = time.monotonic()
            if simplest := shrink_with_hypothesis(original, small.subject, still_fails, seconds):
                shrunk = reduce(simplest, still_fails, self._time_for(trial))
                if shrunk.subject.size <= small.subject.size:
                    small, trial, diagnosis = self._same_fault(shrunk, trial, outline) or (small, trial, diagnosis)
            self._hypothesis_seconds += time.monotonic() - began
        finding = self._described(outline, small.subject, trial, diagnosis.evidence)
        if not all(self._executor.run(trial.route, trial.artifact).fails_like(trial) for _ in range(_repeats(trial))):
            finding = replace(finding, stability="intermittent", cause="unknown", optimizer_pass="")
            finding.evidence.append("It does not fail every time, so a rerun that was right proves nothing.")
        if small.unfinished:
            finding.evidence.append(small.unfinished)
        elif trial.comparison or small.subject.size == 1:
            finding.first_wrong_node = small.subject.maker_of(trial.comparison.output or 0 if trial.comparison else 0)
        return Sighting(finding, small.subject, trial)

    def _hypothesis_allowance(self) -> float:
        """The cuts have done most of the work by now, so a run with many findings must not drown in the rest."""
        earned = self._seconds / 2 / self._jobs + HYPOTHESIS_SHARE * (time.monotonic() - self._began)
        return HYPOTHESIS_SHARE * self._seconds if self._hypothesis_seconds < earned else 0

    def _same_fault(self, small: Reduced, trial: Trial, outline: Finding) -> tuple[Reduced, Trial, Diagnosis] | None:
        other = self._examiner.attempt(trial.route, small.subject)
        if other is None or not other.fails_like(trial):
            return None
        diagnosis = self._examiner.diagnose(small.subject, other)
        return (small, other, diagnosis) if self._outline(small, other, diagnosis).id == outline.id else None

    def _described(self, outline: Finding, subject: Subject, trial: Trial, evidence: list[str]) -> Finding:
        return replace(
            outline,
            ops=list(trial.artifact.ops),
            message=trial.detail,
            signal=trial.outcome.signal,
            stderr=trial.outcome.stderr[-4000:],
            stack=details.native_stack(self._executor, trial),
            evidence=list(evidence),
            model=subject.sketch(),
            differences=details.differences(trial),
        )

    def _in_fresh_worker(self, trial: Trial, earlier: Sequence[Request] = ()) -> Trial:
        trial.session.retire_worker()
        for request in earlier:
            trial.session.call(request)
        return self._executor.run(trial.route, trial.artifact)

    def _unsteady(self, subject: Subject, trial: Trial, history: Sequence[Request], again: Trial) -> Sighting | Trial:
        """Shrinking and reruns elsewhere prove nothing about a failure that comes and goes."""
        if again.passed and (trial.verdict == "timeout" or trial.outcome.signal == "SIGKILL"):
            return again
        # What a runtime makes of garbage varies from run to run, though its cause does not.
        if again.failed and (explained := self._examiner.diagnose(subject, trial, thorough=False)).mechanism:
            outline = self._outline(Reduced(subject), trial, explained)
            if outline.id in self._studied:
                return self._studied[outline.id]
            return Sighting(self._described(outline, subject, trial, explained.evidence), subject, trial)
        repeats = sum(self._in_fresh_worker(trial).fails_like(trial) for _ in range(RETRIES))
        earlier = () if repeats else self._needed_history(trial, history)
        if earlier:
            note = f"It is right in a fresh worker, and fails after {len(earlier)} earlier model(s) in the same one."
            diagnosis = Diagnosis(evidence=[note], mechanism="state left by earlier models")
            trial.session.retire_worker()
        else:
            diagnosis = Diagnosis(evidence=[f"It failed again in {repeats} of {RETRIES} fresh workers."])
        small = Reduced(subject)
        if repeats:
            steady = self._still_fails(trial, diagnosis)
            small = reduce(subject, lambda each: any(steady(each) for _ in range(RETRIES)), self._time_for(trial))
            reruns = (self._examiner.attempt(trial.route, small.subject) for _ in range(4 * RETRIES))
            shown = next((each for each in reruns if each and each.fails_like(trial)), None)
            small, trial = (replace(small, traits=()), shown) if shown else (Reduced(subject), trial)
        elif not earlier:
            diagnosis.mechanism = "seen once"
        outline = self._outline(small, trial, diagnosis)
        if outline.id not in self._studied:
            finding = self._described(outline, small.subject, trial, diagnosis.evidence)
            finding.stability = "depends-on-earlier-models" if earlier else "intermittent"
            self._studied[outline.id] = Sighting(finding, small.subject, trial, earlier)
        return self._studied[outline.id]

    def _needed_history(self, trial: Trial, history: Sequence[Request]) -> Sequence[Request]:
        if not history or not self._in_fresh_worker(trial, history).fails_like(trial):
            return ()
        while len(history) > 1:
            halves = history[len(history) // 2 :], history[: len(history) // 2]
            half = next((each for each in halves if self._in_fresh_worker(trial, each).fails_like(trial)), None)
            if half is None:
                break
            history = half
        return history


def _repeats(trial: Trial) -> int:
    """A hang or a large model has been seen three times by now, and each costs much."""
    return 0 if trial.verdict == "timeout" or trial.outcome.seconds > 1 else 2
