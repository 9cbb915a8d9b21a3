"""Takes a trial to its findings. Only the last step asks whether they are inherited, accepted or known."""

from __future__ import annotations

from dataclasses import replace

from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import Subject
from archdiff.harness.triage import confirm
from archdiff.harness.triage.investigate import Investigator
from archdiff.harness.triage.known import KnownFindings
from archdiff.harness.triage.place import Placer
from archdiff.harness.triage.published import Published
from archdiff.harness.triage.reruns import Reruns
from archdiff.harness.triage.sighting import Precedent, Sighting


class Triage:
    def __init__(self, executor: Executor, known: KnownFindings, only_port: bool = False) -> None:
        self.known, self.only_port, self.published = known, only_port, Published(executor)
        # So the search for an own build's fault cannot drift to one that it has inherited.
        self.reruns = Reruns(executor, proves_nothing=lambda trial: bool(self.published.failing_too(trial)))
        self._placer = Placer(self.reruns)
        self._investigator = Investigator(self.reruns, self._placer, only_port)

    def examine(
        self, subject: Subject, trial: Trial, precedent: Precedent | None = None
    ) -> tuple[Trial, Sighting | None]:
        """The trial that counts, which may be a rerun, and the fault that it shows. One that fails the run is first."""
        self._placer.targets.add(trial.route.target)
        with self.reruns.hasty(False):
            trial, found = self._sightings(subject, trial, precedent)
            with self.reruns.hasty():
                marked = [self.known.marked(each, self.reruns) for each in found]
        distinct = {each.finding.id: each for each in sorted(marked, key=lambda each: not each.finding.known)}
        ordered = sorted(distinct.values(), key=lambda each: each.finding.known)
        return trial, replace(ordered[0], beside=tuple(ordered[1:])) if ordered else None

    def _sightings(self, subject: Subject, trial: Trial, precedent: Precedent | None) -> tuple[Trial, list[Sighting]]:
        if trial.passed or trial.outcome.declined or trial.fell_back:
            return trial, []
        if trial.verdict == "timeout":
            self.reruns.executor.guests.display.say(f"{subject.name} hangs on {trial.route.label}. Examining it.")
        if confirm.may_be_the_machine(trial) and not (again := self.reruns.again(trial)).failed:
            return again, []
        if there := self.published.failing_too(trial, confirm.RETRIES if trial.failed else 1):
            there, found = self._sightings(subject, there.judged_like(trial), precedent)
            if found or not there.passed:
                self.reruns.retire_workers(*[trial] * trial.missed)
                trial = replace(trial, as_published=True, contradicted=there.contradicted)
                return trial, [self._inherited(each, trial, there) for each in found]
        if trial.verdict == "unsupported" and not trial.limit:
            is_lost = self.published.running(trial) or confirm.is_false_refusal(self.reruns, subject, trial)
            trial = replace(trial, contradicted=bool(is_lost))
        found = self._investigator.sightings(subject, trial, precedent) if trial.failed else []
        return trial, [self._with_owner(each) for each in found]

    def _with_owner(self, sighting: Sighting) -> Sighting:
        finding, trial = replace(sighting.finding, inherited=False, regression=False), sighting.trial
        if not trial.route.has_own_build:
            return replace(sighting, finding=finding)
        tries = 1 if finding.stability == "stable" else confirm.tries_for(trial)
        if there := self.published.failing_too(trial, tries, sighting.earlier):
            return self._inherited(replace(sighting, finding=finding), trial, there)
        evidence = list(dict.fromkeys([*self.published.evidence(trial), *finding.evidence]))
        return replace(sighting, finding=replace(finding, regression=True, evidence=evidence))

    def _inherited(self, sighting: Sighting, own: Trial, there: Trial) -> Sighting:
        name, version = own.route.target.name, self.reruns.executor.version(own.route)
        said = f"The published build, {self.published.name_of(there)}, fails in the same way as {name}."
        finding = replace(sighting.finding, arch=name, version=version, inherited=True, reason=said)
        return replace(sighting, finding=replace(finding, evidence=[said, *finding.evidence]))
