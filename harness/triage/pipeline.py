"""Takes a trial through the stages. The first sighting of a fault is studied in full, later ones only identified."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import CPU
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.triage import confirm, explain, recognize
from archdiff.harness.triage.faults import Faults, Sighting
from archdiff.harness.triage.kin import in_kindred_ops
from archdiff.harness.triage.known import Entry, KnownFindings
from archdiff.harness.triage.leads import Lead, Tracer, first_wrong_node
from archdiff.harness.triage.origin import gives_way
from archdiff.harness.triage.own_ops import in_own_ops
from archdiff.harness.triage.place import Diagnosis, Placer
from archdiff.harness.triage.reduce import Reduced, shrink_with_hypothesis
from archdiff.harness.triage.reruns import Reruns
from archdiff.reports.results import Finding, Stability

POLISHED = 16
"""Hypothesis shrinks the models of this many new findings. The cuts have done most of the work by then."""
FURTHER_FAULTS = 2
"""How many more faults are looked for behind a known one."""
NOT_REDUCED = "a failure that the control shares, which --fail-on port does not reduce"
TRIES_A_SECOND = 3
"""The setting shrink_seconds counts in these, so that a slow machine gets the same result as a fast one."""


class Triage:
    def __init__(self, executor: Executor, known: KnownFindings, only_port: bool = False) -> None:
        self.reruns, self.known, self.only_port = Reruns(executor), known, only_port
        self._placer, self._seconds = Placer(self.reruns), executor.settings.shrink_seconds
        self._tracer, self._faults = Tracer(self.reruns, self._placer, known), Faults(known)
        self._polished = 0

    def examine(self, subject: Subject, trial: Trial, depth: int = 0) -> tuple[Trial, Sighting | None]:
        """The trial that counts, which may be a rerun, and the fault that it shows if any."""
        if trial.verdict == "unsupported" and not (trial.limit or trial.fell_back):
            trial = confirm.review_refusal(self.reruns, subject, trial)
        if not trial.failed:
            return trial, None
        history = self.reruns.session(trial).history_before(trial.request)
        if sighting := self._recognized(subject, trial) or self._left_unreduced(subject, trial):
            self._faults.note_model(trial.request, sighting)
            return trial, sighting
        again = self.reruns.again(trial)
        if confirm.was_the_machine(trial, again):
            return again, None
        steady = self._steady(subject, trial) if again.fails_like(trial) else None
        sighting = steady or self._unsteady(subject, trial, history, again)
        self._faults.note_model(trial.request, sighting)
        if sighting.finding.known and sighting.form and depth < FURTHER_FAULTS:
            left = recognize.what_is_left(self.reruns, sighting.form, subject, trial)
            self._placer.mere_controls = {left[1].route.target} - {trial.route.target} if left else set()
            second = left and self.examine(*left, depth + 1)[1]
            self._placer.mere_controls = set()
            if second and not second.finding.known:
                return trial, second
        return trial, sighting

    def _recognized(self, subject: Subject, trial: Trial) -> Sighting | None:
        """A user's own model is always cut down, since they want to know where it goes wrong."""
        met = self._faults.of(trial.route.runtime.name, self.reruns.executor.version(trial.route))
        for signature, sighting in met if subject.generated else ():
            if recognize.explains(self.reruns, signature, cast(GraphSubject, subject), trial):
                return sighting
        return None

    def _left_unreduced(self, subject: Subject, trial: Trial) -> Sighting | None:
        if not (self.only_port and subject.generated):
            return None
        control = trial.route.on_control
        other = trial if control == trial.route else self.reruns.attempt(control, subject)
        if not (other and other.ends_like(trial)):
            return None
        evidence = [f"The control on {control.target.name} fails in the same way."]
        diagnosis = Diagnosis(evidence=evidence, shared=True, mechanism=NOT_REDUCED)
        return self._filed_as_it_is(Lead(Reduced(subject), trial, diagnosis), "stable")

    def _steady(self, subject: Subject, trial: Trial) -> Sighting | None:
        """None if it turns out to need this worker's past."""
        lead = self._tracer.traced(self._tracer.identify(subject, self._placer.most_direct(subject, trial)))
        finding = self._tracer.signed(lead)
        if (sighting := self._faults.with_id_of(finding)) is None:
            finding = self._tracer.with_signature(lead, finding)
            if subject.generated and (entry := self._explaining(lead, finding)):
                finding = replace(finding, aliases=[entry.id])
            if self._needs_a_past(lead, finding):
                return None
            sighting = self._faults.file(finding, lambda signed: self._study(subject, lead, signed))
        is_own = sighting.subject.name == subject.name or lead.small.unfinished
        return sighting if is_own else replace(sighting, here=first_wrong_node(lead) or ", ".join(finding.ops))

    def _needs_a_past(self, lead: Lead, finding: Finding) -> bool:
        """A fresh worker must translate all code anew, so it is spared where the failure is explained already."""
        shown_elsewhere = lead.diagnosis.bench not in (None, lead.trial.route)
        is_explained = shown_elsewhere or finding.cause == "byte-order" or self.known.entry_for(finding)
        return not (is_explained or self.reruns.in_fresh_worker(lead.trial).fails_like(lead.trial))

    def _explaining(self, lead: Lead, finding: Finding) -> Entry | None:
        """What would be recognized once the run has met a known fault is no news before that either."""
        small = lead.small.subject
        if self.known.entry_for(finding) or lead.diagnosis.mechanism or not isinstance(small, GraphSubject):
            return None
        for entry in self.known.entries_for(finding, with_baseline=True):
            signature = entry.signature if entry.signature and finding.cause in entry.signature.causes else None
            if signature and recognize.explains(self.reruns, signature, small, lead.trial):
                return entry
        return self._known_in_kin(lead, finding)

    def _known_in_kin(self, lead: Lead, finding: Finding) -> Entry | None:
        """The entry for a kindred op, if the small model fails alike in that op and has just the same needs there.

        A user's own entry takes only the ops that it names.
        """
        for op, other, subject in in_kindred_ops(finding, lead.small.subject):
            ops = [*dict.fromkeys(other if each == op else each for each in finding.graph_ops)]
            entry = self.known.entry_for(replace(finding, graph_ops=ops))
            trial = entry and not self.known.is_users(entry) and self.reruns.attempt(lead.trial.route, subject)
            if trial and trial.fails_like(lead.trial):
                kin = self._tracer.identify(subject, trial.judged_like(lead.trial))
                there = self._tracer.with_signature(kin, self._tracer.signed(kin))
                if (there.graph_ops, there.traits) == (ops, finding.traits) and self.known.entry_for(there) is entry:
                    return entry
        return None

    def _study(self, original: Subject, lead: Lead, signed: Finding) -> Sighting:
        still_fails = self._tracer.still_fails(lead.trial, lead.diagnosis)

        def improved(subject: Subject | None) -> Lead:
            other = subject and self._tracer.placed(self._tracer.reduced(subject, lead.trial, still_fails), lead.trial)
            is_no_larger = other and other.small.subject.size <= lead.small.subject.size
            return other if other and is_no_larger and self._tracer.signed(other).id == signed.id else lead

        if lead.diagnosis.mechanism:
            lead = improved(lead.small.subject)
        is_new = not self.known.entry_for(signed)
        if is_new and (tries := self._hypothesis_tries(lead.trial)):
            polished = improved(shrink_with_hypothesis(original, lead.small.subject, still_fails, tries))
            if polished is not lead:
                # In the larger model, a second fault may have spoiled the reruns that tell a known one.
                traced = self._tracer.traced(polished)
                anew = self._tracer.with_signature(traced, self._tracer.signed(traced))
                lead, signed = (traced, anew) if self.known.entry_for(anew) else (polished, signed)
        shown, trial = in_own_ops(self.reruns, lead.small.subject, lead.trial, signed.cause, is_new)
        small = replace(lead.small, subject=shown)
        finding = explain.described(self.reruns, signed, small.subject, trial, lead.diagnosis.evidence)
        if not confirm.always_fails(self.reruns, trial):
            self.reruns.forget()
            finding = replace(finding, stability="intermittent")
            if finding.cause not in ("threads", "device"):
                finding = replace(finding, cause="unknown", optimizer_pass="")
                finding.evidence.append("It does not fail every time, so a rerun that was right proves nothing.")
        if small.unfinished:
            finding.evidence.append(small.unfinished)
        else:
            finding = replace(finding, first_wrong_node=first_wrong_node(replace(lead, small=small, trial=trial)))
        return Sighting(finding, small.subject, trial)

    def _hypothesis_tries(self, trial: Trial) -> int:
        self._polished += 1
        if self._polished > POLISHED or trial.verdict == "timeout":
            return 0
        slow = trial.route.runtime.slow or trial.route.steps(trial.artifact.format)
        return int(self._seconds * TRIES_A_SECOND / (10 if slow else 1))

    def _unsteady(self, subject: Subject, trial: Trial, history: Sequence[Request], again: Trial) -> Sighting:
        """Reruns elsewhere prove nothing about a failure that comes and goes."""
        self.reruns.forget()
        if on_cpu := self._placer.fails_on_cpu(subject, trial, confirm.RETRIES):
            shown = self.reruns.again(on_cpu)
            steady = self._steady(subject, on_cpu) if shown.fails_like(on_cpu) else None
            return steady or self._unsteady(subject, on_cpu, (), shown)
        # What a runtime makes of garbage varies from run to run, though its cause does not.
        if again.failed and (explained := self._placer.diagnose(subject, trial, thorough=False)).mechanism:
            return self._filed_as_it_is(Lead(Reduced(subject), trial, explained), "stable")
        found = confirm.unsteadiness(self.reruns, trial, history)
        # A broken model can end in several ways, and the steady one replays.
        other = found.otherwise
        stands_for_it = other and (other.verdict == trial.verdict or gives_way(trial, other))
        if other and stands_for_it and (steady := self._steady(subject, other)):
            return steady
        if spoiler := self._faults.spoiler_in(found.earlier):
            return spoiler
        lead = self._tracer.unsteady_lead(subject, trial, found)
        was_never_right = again.failed and found.repeats == confirm.RETRIES
        if found.repeats and (steady := self._steady_origin(lead, was_never_right)):
            return steady
        if found.earlier:
            lead.diagnosis.shared = confirm.control_fails_after(self.reruns, subject, trial, found.earlier)
        elif trial.route.device != CPU:
            lead.diagnosis.cause = "device" if found.repeats else "unknown"
            lead.diagnosis.evidence.append(f"The same build on the CPU did not fail so in {confirm.RETRIES} runs.")
        else:
            diagnosis, small = lead.diagnosis, lead.small.subject
            diagnosis.shared = self._placer.control_fails(small, lead.trial, diagnosis, confirm.RETRIES)
            if confirm.needs_threads(self.reruns, lead.trial):
                diagnosis.cause, diagnosis.mechanism = "threads", ""
                diagnosis.evidence.append(f"On one thread it was right in all of {confirm.RETRIES} fresh workers.")
        return self._filed_as_it_is(
            lead, "depends-on-earlier-models" if found.earlier else "intermittent", found.earlier
        )

    def _steady_origin(self, lead: Lead, was_never_right: bool) -> Sighting | None:
        """A fault that always shows can leave garbage, with which the next node fails only now and then."""
        lead = replace(lead, trial=self._placer.on_one_thread(lead.small.subject, lead.trial))
        route = lead.trial.route
        if route.device != CPU or route.threads > 1 or self.known.entry_for(self._tracer.signed_as_it_is(lead)):
            return None
        # A model that fails alike in every fresh worker may have ended otherwise only in a used one.
        origin = self._tracer.origin(lead) or ((lead.small.subject, lead.trial) if was_never_right else None)
        return self._steady(*origin) if origin and confirm.always_fails(self.reruns, origin[1]) else None

    def _filed_as_it_is(self, lead: Lead, stability: Stability, earlier: Sequence[Request] = ()) -> Sighting:
        def study(signed: Finding) -> Sighting:
            finding = explain.described(self.reruns, signed, lead.small.subject, lead.trial, lead.diagnosis.evidence)
            return Sighting(replace(finding, stability=stability), lead.small.subject, lead.trial, earlier)

        signed = self._tracer.signed_as_it_is(lead)
        same = self._faults.with_id_of(signed)
        # The id holds no needs, so it cannot show that a signature which took one such failure covers this one.
        is_settled = same and (lead.diagnosis.mechanism or same.finding.id == signed.id)
        return same if same and is_settled else self._faults.file(self._tracer.with_signature(lead, signed), study)
