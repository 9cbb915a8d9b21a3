"""Makes a lead of a failure: cuts its model down, finds where the fault lives, and signs it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.triage import confirm, explain, recognize, sign
from archdiff.harness.triage.complete import with_signature
from archdiff.harness.triage.known import KnownFindings
from archdiff.harness.triage.origin import Origin, at_home, on_the_control, on_the_cpu, origin_of
from archdiff.harness.triage.place import Diagnosis, Placer
from archdiff.harness.triage.reduce import EFFORT, Reduced, StillFails, reduce
from archdiff.harness.triage.reruns import Reruns
from archdiff.reports.results import Finding

NOT_CONFIRMED = "It is not shrunk: the smaller models that were found did not show the same fault here."
SEEN_ONCE, AFTER_OTHERS = "seen once", "state left by earlier models"
EFFORT_A_SECOND = 100
"""The reruns that a very large model gets for each of shrink_seconds."""


@dataclass(frozen=True)
class Lead:
    """What the stages have made of a failure so far."""

    small: Reduced
    trial: Trial
    diagnosis: Diagnosis


def first_wrong_node(lead: Lead) -> str:
    comparison, small = lead.trial.comparison, lead.small.subject
    return small.maker_of(comparison.output if comparison else 0) if comparison or small.size == 1 else ""


class Tracer:
    def __init__(self, reruns: Reruns, placer: Placer, known: KnownFindings) -> None:
        self.reruns, self._placer, self.known = reruns, placer, known
        self._effort = max(EFFORT, int(reruns.executor.settings.shrink_seconds * EFFORT_A_SECOND))

    def with_signature(self, lead: Lead, finding: Finding) -> Finding:
        return with_signature(self.reruns, self.known, finding, lead.small, lead.trial, lead.diagnosis)

    def traced(self, lead: Lead) -> Lead:
        origin = None if lead.diagnosis.mechanism else self.origin(lead)
        if origin is None:
            return lead
        # The same model on the control may have an origin of its own.
        traced = self.identify(*origin)
        return self.traced(traced) if origin[0] is lead.small.subject else traced

    def origin(self, lead: Lead) -> Origin | None:
        """The part of the small model in which the failure starts. An id that a user has accepted must stay."""
        small, trial, diagnosis = lead.small.subject, lead.trial, lead.diagnosis
        has_no_cause = (
            diagnosis.cause == "unknown" and not diagnosis.both_break_heap and isinstance(small, GraphSubject)
        )
        may_be_garbage = trial.ran_out_of_memory or (has_no_cause and not self.known.entry_for(self.signed(lead)))
        origin = on_the_control(self.reruns, small, trial) if may_be_garbage else None
        if diagnosis.cause == "device" and not self.known.entry_for(self.signed(lead)):
            origin = origin or on_the_cpu(self.reruns, small, trial)
        origin = origin or at_home(self.reruns, small, trial)
        origin = origin or origin_of(self.reruns, small, trial, diagnosis.bench or trial.route)
        return origin if origin and not self.known.accepts(self.signed(lead)) else None

    def identify(self, subject: Subject, trial: Trial) -> Lead:
        first = self._placer.diagnose(subject, trial, thorough=False)
        if first.mechanism:
            return Lead(Reduced(subject, unfinished=NOT_CONFIRMED), trial, first)
        on_bench = self.still_fails(trial, first)
        on_target = self.still_fails(trial, replace(first, bench=trial.route))
        # A model reduced on the control may meet a second fault on the target. Then both must agree at each step.
        for still_fails in (on_bench, lambda each: on_bench(each) and (on_target(each) or None)):
            if lead := self.placed(self.reduced(subject, trial, still_fails), trial):
                return lead
        return Lead(Reduced(subject, unfinished=NOT_CONFIRMED), trial, self._placer.diagnose(subject, trial))

    def placed(self, small: Reduced, trial: Trial) -> Lead | None:
        """None unless the small model fails on the target as the trial did."""
        other = self.reruns.attempt(trial.route, small.subject)
        if other is None or not other.fails_like(trial):
            return None
        other = other.judged_like(trial)
        return Lead(small, other, self._placer.diagnose(small.subject, other))

    def reduced(self, subject: Subject, trial: Trial, still_fails: StillFails) -> Reduced:
        """Each step that keeps a hang costs the whole time limit, so a hang only loses nodes."""
        return reduce(subject, still_fails, self._effort, only_cuts=trial.verdict == "timeout")

    def still_fails(self, trial: Trial, guide: Diagnosis, anew: bool = False) -> StillFails:
        def still_fails(candidate: Subject) -> bool | None:
            outcome = self.reruns.attempt(guide.bench or trial.route, candidate, anew)
            if outcome is None or not outcome.fails_like(trial):
                return False if outcome and outcome.passed else None
            contrast = self.reruns.attempt(guide.contrast, candidate) if guide.contrast else None
            return True if not guide.contrast or (contrast and contrast.passed) else None

        return still_fails

    def signed(self, lead: Lead) -> Finding:
        trial, diagnosis, blamed = lead.trial, lead.diagnosis, ""
        if diagnosis.cause == "optimizer":
            blamed = explain.optimizer_pass(self.reruns, diagnosis.bench or trial.route, trial)
        finding = sign.signed(lead.small, trial, diagnosis, blamed, self.reruns.executor.version(trial.route))
        return replace(finding, id=self._presumed_id(lead, finding) or finding.id)

    def _presumed_id(self, lead: Lead, finding: Finding) -> str:
        """Corrupted memory shows differently from run to run, so reduction cannot tell what such a fault needs."""
        small = lead.small.subject
        is_erratic = finding.cause == "unknown" or lead.small.unfinished == NOT_CONFIRMED
        if is_erratic and lead.diagnosis.mechanism in ("", SEEN_ONCE, AFTER_OTHERS) and isinstance(small, GraphSubject):
            for entry in () if self.known.entry_for(finding) else self.known.entries_for(finding):
                if entry.signature and recognize.may_be_corrupted_by(entry.signature, small, lead.trial):
                    return entry.id
        return ""

    def signed_as_it_is(self, lead: Lead) -> Finding:
        """What an unsteady failure needs goes into its signature, but never into its id."""
        signed = self.signed(replace(lead, small=replace(lead.small, traits=())))
        return replace(signed, traits=signed.traits or list(lead.small.traits))

    def unsteady_lead(self, subject: Subject, trial: Trial, found: confirm.Unsteadiness) -> Lead:
        whole, retries = Reduced(subject), confirm.RETRIES
        if found.earlier:
            count = len(found.earlier)
            note = f"It does not fail so in a fresh worker, but does after {count} earlier model(s) in the same one."
            return Lead(whole, trial, Diagnosis(evidence=[note], mechanism=AFTER_OTHERS))
        diagnosis = Diagnosis(evidence=[f"It failed again in {found.repeats} of {retries} fresh workers."])
        if not found.repeats:
            return Lead(whole, trial, replace(diagnosis, mechanism=SEEN_ONCE))
        fails = self.still_fails(trial, diagnosis, anew=True)

        def ever_fails(candidate: Subject) -> bool | None:
            was_always_right = True
            for _ in range(retries):
                if verdict := fails(candidate):
                    return True
                was_always_right &= verdict is False
            return False if was_always_right else None

        small = self.reduced(subject, trial, ever_fails)
        reruns = (self.reruns.attempt(trial.route, small.subject, anew=True) for _ in range(4 * retries))
        shown = next((each.judged_like(trial) for each in reruns if each and each.fails_like(trial)), None)
        return Lead(small, shown, diagnosis) if shown else Lead(whole, trial, diagnosis)
