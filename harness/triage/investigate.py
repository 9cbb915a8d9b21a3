"""Turns a failure into findings: confirm, minimize, place, key. It knows nothing of the known findings."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from archdiff.generators.features import features
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.session import HISTORY, MAX_REMEMBERED_BYTES, WINDOW
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.triage import confirm, explain, recognize
from archdiff.harness.triage.key import AFTER_OTHERS, NOT_MINIMIZED, OUT_OF_TIME, SEEN_ONCE, Key
from archdiff.harness.triage.localize import can_follow_from, source_of
from archdiff.harness.triage.minimize import Minimized, Minimizer
from archdiff.harness.triage.own_ops import in_own_ops
from archdiff.harness.triage.place import Diagnosis, Placer
from archdiff.harness.triage.precedent import repeated
from archdiff.harness.triage.reduce import Reduced
from archdiff.harness.triage.reruns import Reruns
from archdiff.harness.triage.sighting import Precedent, Sighting
from archdiff.harness.triage.trigger import holds, trigger_and_twin
from archdiff.reports.results import Finding, Stability

FURTHER_FAULTS = 2
"""How many more faults are looked for in a model that has shown one."""
BY_CHANCE = "It does not fail every time, so a rerun that was right proves nothing."


class Investigator:
    def __init__(self, reruns: Reruns, placer: Placer, only_port: bool) -> None:
        self._reruns, self._only_port, self._placer = reruns, only_port, placer
        self._minimizer = Minimizer(reruns, self._placer)
        self._met: dict[object, list[Sighting]] = defaultdict(list)
        self._spoilers: deque[tuple[Mapping[str, bytes], Sighting]] = deque(maxlen=HISTORY)
        """The last models that failed and left their worker alive, perhaps with damaged memory."""

    def sightings(self, subject: Subject, trial: Trial, precedent: Precedent | None, depth: int = 0) -> list[Sighting]:
        """One for each fault that the model shows. A hang has been confirmed."""
        history = self._reruns.session(trial).history_before(trial.request)
        replayed = precedent and repeated(self._reruns, precedent, subject, trial)
        found = replayed or self._duplicate(subject, trial) or self._left_to_the_control(subject, trial)
        if found is None:
            with self._reruns.hasty(trial.verdict == "timeout"):
                again = trial if trial.verdict == "timeout" else self._reruns.again(trial)
                steady = self._steady(subject, trial) if again.fails_like(trial) else None
                found = steady or self._flaky(subject, trial, history, again)
        if trial.verdict in ("mismatch", "error") and not found.finding.root_cause:
            self._reruns.retire_workers(trial)
            if sum(map(len, trial.request.files.values())) <= MAX_REMEMBERED_BYTES:
                self._spoilers.append((trial.request.files, found))
        if replayed or depth == FURTHER_FAULTS or self._reruns.is_late:
            return [found]
        with self._reruns.hasty():
            left = recognize.what_still_fails(self._reruns, found, subject, trial)
        further = self.sightings(*left, precedent if left[0] is subject else None, depth + 1) if left else []
        return [found, *further]

    def _met_on(self, trial: Trial) -> list[Sighting]:
        """A case must show the version that it names, and an own build shares nothing with another."""
        route = trial.route
        own = (route.target, route.producer) if route.has_own_build else None
        return self._met[route.runtime, route.format.dialect, self._reruns.executor.version(route), own]

    def _duplicate(self, subject: Subject, trial: Trial) -> Sighting | None:
        """A user's own model is always minimized, since they want to know where it goes wrong."""
        met = self._met_on(trial)
        if not (met and isinstance(subject, GraphSubject) and subject.generated):
            return None
        misread = (each for each in met if recognize.has_misread_tensors(self._reruns, each, subject, trial))
        if found := next(misread, None):
            return found
        has = features(subject.model)
        return next((each for each in met if recognize.is_duplicate(self._reruns, each, subject, has, trial)), None)

    def _left_to_the_control(self, subject: Subject, trial: Trial) -> Sighting | None:
        control = trial.route.on_control
        if not (self._only_port and subject.generated) or trial.route.has_own_build:
            return None
        other = trial if control == trial.route else self._reruns.attempt(control, subject)
        if not (other and other.ends_like(trial)):
            return None
        evidence = [f"The control on {control.target.name} fails in the same way."]
        diagnosis = Diagnosis(control, evidence=evidence, shared=True)
        return self._filed(Minimized(Reduced(subject), trial, diagnosis), NOT_MINIMIZED)

    def _steady(self, subject: Subject, trial: Trial) -> Sighting | None:
        """None if it turns out to need this worker's past."""
        case = self._minimizer.minimized(subject, self._placer.most_direct(subject, trial))
        while source := not case.diagnosis.root_cause and source_of(self._reruns, *case.parts):
            case = self._minimizer.minimized(*source)
        if self._reruns.is_late and not case.diagnosis.root_cause:
            return self._filed(case, OUT_OF_TIME)
        # A fresh worker must translate all code anew, so it is spared where the failure is explained already.
        is_explained = case.diagnosis.bench != case.trial.route or case.diagnosis.cause == "byte-order"
        is_met = case.key().id in {each.finding.id for each in self._met_on(case.trial)}
        if not (is_explained or is_met or self._reruns.in_fresh_worker(case.trial).fails_like(case.trial)):
            return None
        found = self._filed(case, original=subject)
        if found.subject.name == subject.name or case.small.unfinished:
            return found
        return replace(found, here=case.first_wrong_node or ", ".join(case.trial.artifact.ops))

    def _flaky(self, subject: Subject, trial: Trial, history: Sequence[Request], again: Trial) -> Sighting:
        """Reruns elsewhere prove nothing about a failure that comes and goes."""
        reruns, placer = self._reruns, self._placer
        reruns.forget()
        if on_cpu := placer.fails_on_cpu(subject, trial, confirm.RETRIES):
            steady = self._steady(subject, on_cpu) if (again := reruns.again(on_cpu)).fails_like(on_cpu) else None
            return steady or self._flaky(subject, on_cpu, (), again)
        # What a runtime makes of garbage varies from run to run, though its cause does not.
        if again.failed and (explained := placer.diagnose(subject, trial, thorough=False)).root_cause:
            return self._filed(Minimized(Reduced(subject), trial, explained))
        seen = confirm.flakiness(reruns, trial, history)
        other = seen.otherwise
        if other and can_follow_from(trial, other) and (steady := self._steady(subject, other)):
            return steady
        if not seen.repeats:
            suspects = [each.files for each in seen.earlier or history[-WINDOW:]]
            if spoiler := next((each for files, each in reversed(self._spoilers) if files in suspects), None):
                return spoiler
        case = self._minimizer.minimized_though_flaky(subject, trial, seen)
        if seen.repeats and (source := source_of(reruns, *case.parts)):
            # A fault that always shows can leave garbage, with which the next node fails only now and then.
            part, alone = source[0], placer.on_one_thread(*source)
            if confirm.always_fails(reruns, alone) and (steady := self._steady(part, alone)):
                return steady
        placer.place_flaky(*case.parts, seen)
        if seen.earlier:
            return self._filed(case, AFTER_OTHERS, "depends-on-earlier-models", seen.earlier)
        return self._filed(case, "" if seen.repeats else SEEN_ONCE, "intermittent")

    def _filed(
        self,
        case: Minimized,
        label: str = "",
        stability: Stability = "stable",
        earlier: Sequence[Request] = (),
        original: Subject | None = None,
    ) -> Sighting:
        """The earlier sighting with its key and trigger, or else a new one."""
        key, met, model = case.key(label, stability), self._met_on(case.trial), case.small.subject
        same = [each for each in met if each.finding.id == key.id and each.bench == case.diagnosis.bench]
        if same and (key.label or not isinstance(model, GraphSubject)):
            return same[0]
        if isinstance(model, GraphSubject):
            has = features(model.model)
            for each in same:
                if any(holds(trigger, model.graph, has) for trigger in each.finding.triggers[:1]):
                    return each
        if original and not same:
            case = self._minimizer.polished(original, case)
        met.append(replace(self._studied(case, key, stability), earlier=earlier))
        return met[-1]

    def _studied(self, case: Minimized, key: Key, stability: Stability) -> Sighting:
        reruns, (small, trial, diagnosis) = self._reruns, case.parts
        has, triggers, twin = frozenset(filter(None, [diagnosis.root_cause])), [], None
        if isinstance(small, GraphSubject) and key.label == diagnosis.root_cause:
            still_fails = self._minimizer.judge(trial, diagnosis, is_flaky=stability != "stable")
            trigger, twin = trigger_and_twin(reruns, case, still_fails)
            triggers = [trigger]
            has |= {*features(small.model)}
            reruns.retire_workers()
        if stability == "stable" and key.label == diagnosis.root_cause:
            small, trial = in_own_ops(reruns, small, trial, diagnosis.cause)
            if not (diagnosis.root_cause or confirm.always_fails(reruns, trial)):
                stability = "intermittent"
                if diagnosis.cause not in ("threads", "device"):
                    evidence = [*diagnosis.evidence, BY_CHANCE]
                    diagnosis = replace(diagnosis, cause="unknown", optimizer_pass="", evidence=evidence)
        finding = Finding(
            key.id,
            trial.verdict,
            diagnosis.cause,
            [],
            traits=[key.label] if key.label else list(case.small.traits),
            root_cause=diagnosis.root_cause,
            triggers=triggers,
            shared=diagnosis.shared,
            optimizer_pass=diagnosis.optimizer_pass,
            stability=stability,
            evidence=[*diagnosis.evidence, *filter(None, [case.small.unfinished])],
            **trial.route.place,
        )
        finding = explain.described(reruns, finding, small, trial, is_minimal=not case.small.unfinished)
        return Sighting(finding, small, trial, (), diagnosis.bench, key, has, twin)
