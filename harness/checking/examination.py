"""Checks one of the user's models on one target with one runtime, and gives the answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from archdiff.generators.artifact import Artifact
from archdiff.harness.checking import answers
from archdiff.harness.checking.cures import Patient, with_cures
from archdiff.harness.checking.figures import figures_of
from archdiff.harness.checking.opening import described, unloadable
from archdiff.harness.checking.oracle import STORED, Expectation, Oracle
from archdiff.harness.checking.production import run_sets, with_least_history
from archdiff.harness.checking.sets import InputSet, input_sets, why_mute
from archdiff.harness.checking.upgrade import with_upgrade
from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.compare import compare
from archdiff.harness.execution.messages import Outputs
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import Value
from archdiff.harness.models.collect import Given
from archdiff.harness.models.file_subject import FileSubject, Values
from archdiff.harness.models.inputs import Feed
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.models.tolerance import Bar
from archdiff.harness.triage.faults import Sighting
from archdiff.harness.triage.pipeline import Triage
from archdiff.harness.versions.newest import Newest
from archdiff.reports.results import Answer, Verdict

RANKS = ("safe", "undecided", "unsafe")
THREADED_SETS, SLOW_SECONDS = 4, 20
"""On several threads each set runs many times. So only a few do, and of a slow model only one."""


@dataclass(frozen=True)
class Wishes:
    feed: Feed = field(default_factory=Feed)
    bar: Bar = field(default_factory=Bar)
    fix: Path | None = None
    cures: bool = True


@dataclass(frozen=True)
class Row:
    """One set of inputs on one route."""

    name: str
    trial: Trial
    answer: Answer
    sighting: Sighting | None = None

    @property
    def verdict(self) -> Verdict:
        if self.answer.answer == "safe":
            return "pass"
        return self.trial.verdict if self.sighting or self.trial.verdict == "unsupported" else "inconclusive"

    @property
    def rank(self) -> tuple[int, bool]:
        return RANKS.index(self.answer.answer), self.answer.blocks


class Examination:
    def __init__(
        self, triage: Triage, given: Given, routes: Sequence[Route], wishes: Wishes, newest: Newest | None = None
    ) -> None:
        """The routes differ only in their format and set-up, and have been started."""
        self._triage, self._executor, self._routes, self._wishes = triage, triage.reruns.executor, routes, wishes
        tolerance = replace(given.model.tolerance, bar=wishes.bar or given.model.tolerance.bar)
        self._given = replace(given, model=replace(given.model, tolerance=tolerance))
        self._witnesses = Witnesses(self._executor, routes[0], given.model.format)
        self._oracle = Oracle(self._given.model, self._witnesses)
        self._notes: dict[str, None] = {}
        self._newest = newest or Newest(self._executor)

    def carry_out(self) -> tuple[Answer, list[Row]]:
        """The answer, and the worst row of each stored data set in each format. Raises UsageError for bad input."""
        given, route = self._given, self._routes[0]
        model = described(given, self._witnesses, route)
        if isinstance(model, Trial):
            return self._ended_by(model)
        sets = input_sets(replace(given, model=model), self._wishes.feed, self._witnesses)
        expected = self._oracle.expectations(sets)
        self._notes |= dict.fromkeys(each.note for each in expected if each.note)
        if model.random:
            self._notes[f"Left out, since a random op with no seed makes it: {', '.join(model.random)}."] = None
        if route.format.name == kind_of(model.format).travels_as:
            self._notes[f"It went there as {route.format.name}, converted on this machine."] = None
            files = self._executor.written(route, expected[0].artifact)
            if isinstance(files, Trial):
                return self._ended_by(files)
            self._witnesses = Witnesses(self._executor, route, route.format.name)
            expected = [
                replace(e, artifact=replace(e.artifact, format=route.format.name, files=files)) for e in expected
            ]
        rows = self._rows(sets, expected)
        worst = max(rows, key=lambda row: row.rank)
        answer = worst.answer
        if answer.answer == "safe":
            answer = self._if_proven(answer, sets, expected)
            rows = [replace(row, answer=answer) for row in rows]
        elif answer.answer == "unsafe" and self._wishes.cures:
            answer = self._cured(worst, [each.artifact for each in expected])
        return replace(answer, reason=" ".join([answer.reason, *self._notes])), rows

    def _ended_by(self, trial: Trial) -> tuple[Answer, list[Row]]:
        row = self._failure(self._given.name, trial, Expectation(trial.artifact), self._blank(trial.route))
        return row.answer, [row]

    def _blank(self, route: Route) -> Answer:
        return Answer(self._given.name, "safe", "", version=self._executor.version(route), **route.place)

    def _rows(self, sets: Sequence[InputSet], expected: Sequence[Expectation]) -> list[Row]:
        kept: dict[tuple[str, Route], Row] = {}
        for route in self._routes:
            alike = replace(route, threads=1)
            if any(key[1] == alike and row.answer.blocks for key, row in kept.items()):
                continue
            earlier = [row.trial.outcome.seconds for key, row in kept.items() if key[1] == alike]
            count = None if not earlier else 1 if max(earlier) > SLOW_SECONDS else THREADED_SETS
            artifacts = [each.artifact for each in expected][:count]
            trials = run_sets(self._executor, route, artifacts, self._given.model.stateful)
            blank = replace(self._blank(route), compared_with=expected[0].source, **figures_of(trials))
            blank = blank if any(trial.outcome.status == "ok" for trial in trials) else self._blank(route)
            if sets[0].stored:  # each has a row, even after one that could not run
                trials += [self._executor.run(route, each) for each in artifacts[len(trials) :]]
            for index, trial in enumerate(trials):
                key = sets[index].name, alike
                if key not in kept or not kept[key].answer.blocks:
                    row = self._row(sets[index], trial, expected[index], blank)
                    kept[key] = max(kept.get(key, row), row, key=lambda each: each.rank)
        return list(kept.values())

    def _row(self, inputs: InputSet, trial: Trial, expected: Expectation, blank: Answer) -> Row:
        bar, name = self._given.model.tolerance.bar, inputs.name
        if trial.outcome.status == "ok":
            if answer := self._judged(trial, expected, blank, bar):
                return Row(name, trial, answer)
        elif trial.verdict == "error" and not self._witnesses.first_to_run(trial.artifact) and not expected.source:
            if trial.outcome.stage == "load" and (flaw := kind_of(trial.artifact.format).flaw(trial.artifact)) != "":
                raise unloadable(name, flaw or trial.detail)
            if trial.outcome.stage == "run" and inputs.guessed:
                reason = answers.sentence(f"It runs nowhere with made-up inputs: {trial.detail}")
                return Row(name, trial, answers.undecided(blank, reason, answers.REAL_INPUTS))
        return self._failure(name, with_least_history(self._executor, trial), expected, blank)

    def _judged(self, trial: Trial, expected: Expectation, blank: Answer, bar: Bar) -> Answer | None:
        """None if the outputs are wrong."""
        outputs = trial.outcome.outputs
        if not trial.artifact.readings:
            return answers.undecided(blank, "It runs, but there is nothing to compare with.", answers.EXPECTED_OUTPUTS)
        if bar.min_top1 is not None and (trial.passed or (trial.symptom == "values" and not bar.bounds_elements)):
            if blank.top1 is None:
                return answers.undecided(blank, "It has no scores or labels for --min-top1.", "Use --rtol or --atol.")
            if blank.top1 >= bar.min_top1:
                return blank
            reason = f"Its top-1 agreement is below {bar.min_top1:.1%}, though each score is within its bounds."
            return replace(blank, answer="unsafe", cause="unknown", reason=reason) if trial.passed else None
        if trial.verdict == "pass":
            return blank
        if trial.passed or (compare(expected.disputed, outputs).verdict != "mismatch" and expected.disputed):
            detail = trial.detail if trial.passed else "the spec reads two ways here, and the result fits the other"
            return answers.undecided(
                blank, f"It cannot be judged: {detail}.", "Set your own bar with --rtol or --atol."
            )
        for name, other in expected.dissent.items():
            if self._gives(trial, other):
                self._notes[f"The control, {expected.source}, is the one that departs."] = None
                return replace(blank, compared_with=name, largest_error=None, cosine=None, top1=None)
        is_noise = trial.symptom == "values" and not (bar or expected.model)
        if is_noise and compare(self._oracle.noisy(expected.artifact), outputs).verdict != "mismatch":
            reason = "Its outputs differ, but no more than when its inputs change in their last bits."
            return answers.undecided(blank, reason, "Set your own bar with --rtol, --atol or --min-top1.")
        return None

    def _failure(self, name: str, trial: Trial, expected: Expectation, blank: Answer) -> Row:
        trial, sighting = self._triage.examine(self._subject(name, trial.artifact, expected), trial)
        if sighting is None:
            if trial.verdict == "unsupported":
                return Row(name, trial, answers.refused(blank, trial))
            return Row(name, trial, blank if trial.verdict == "pass" else answers.undecided(blank, trial.detail))
        finding = sighting.finding
        if trial.verdict == "mismatch" and finding.cause == "architecture" and not expected.confirmed:
            self._notes["No second opinion says whether the target or the control is right."] = None
            finding = replace(finding, cause="unknown")
        answer = answers.failed(blank, trial, replace(sighting, finding=finding), self._triage)
        if finding.shared and expected.source == STORED and not expected.model and self._evaluator_agrees(trial):
            doubt = "A plain evaluator gives the same outputs as the target, so the stored ones may be what is wrong."
            reason = f"It does not give its stored outputs: {trial.detail}. {doubt}"
            answer = replace(answer, cause="unknown", reason=reason, advice="Check how the stored outputs were made.")
        return Row(name, trial, answer, sighting)

    def _evaluator_agrees(self, trial: Trial) -> bool:
        other = self._witnesses.outputs(self._witnesses.evaluator, replace(trial.artifact, before=()))
        return bool(other and self._gives(trial, other))

    def _gives(self, trial: Trial, other: Outputs) -> bool:
        readings = self._given.model.tolerance.expecting(trial.artifact, other.tensors, other.layouts).readings
        return compare(readings, trial.outcome.outputs).verdict == "pass"

    def _subject(self, name: str, artifact: Artifact, expected: Expectation) -> Subject:
        if expected.model and not artifact.before:
            return GraphSubject(name, expected.model, written={artifact.format: artifact})
        return FileSubject.trusting(name, artifact, self._witnesses.evaluators, self._given.model.tolerance)

    def _if_proven(self, answer: Answer, sets: Sequence[InputSet], expected: Sequence[Expectation]) -> Answer:
        """A pass is worth only as much as what it was compared with."""
        route, first, artifacts = self._routes[0], expected[0], [each.artifact for each in expected]
        if mute := why_mute(sets, artifacts):
            return answers.undecided(answer, mute, answers.REAL_INPUTS)
        if first.witness and not first.confirmed and first.source == answer.compared_with:
            evaluator = self._witnesses.evaluator
            if others := [
                name for name in first.dissent if not evaluator or not name.startswith(evaluator.runtime.name)
            ]:
                reason = f"It agrees with the control, but {others[0]} gives other outputs."
                return answers.undecided(answer, reason, "Give it expected outputs in a case folder.")
            if (first.witness.target, first.witness.runtime, "cpu") == (route.target, route.runtime, route.device):
                return answers.undecided(answer, f"{route.target.name} is its own baseline.", answers.EXPECTED_OUTPUTS)
        if not sets[0].stored and route.on_control != route:
            self._note_control(route.on_control, artifacts[0])
        threads = " and ".join(map(str, sorted({each.threads for each in self._routes})))
        kind = "made-up" if sets[0].made_up else "given"
        counted = f"{len(sets)} {kind} set{'s' * (len(sets) > 1)} of inputs"
        reason = f"Its outputs are right for {counted}, on {threads} thread{'s' * (threads != '1')}."
        return replace(answer, reason=reason, advice="Real inputs (--input) would prove more." * sets[0].made_up)

    def _note_control(self, control: Route, artifact: Artifact) -> None:
        outcome = self._witnesses.outcome(control, artifact)
        comparison = compare(artifact.readings, outcome.outputs)
        if outcome.status == "ok" and comparison.verdict == "mismatch" and not self._wishes.bar:
            self._notes[f"Set up alike, the control on {control.target.name} is wrong: {comparison.detail}."] = None

    def _cured(self, row: Row, artifacts: Sequence[Artifact]) -> Answer:
        def values() -> Mapping[str, Value]:
            return known.all if known else {}

        def is_right(trials: Sequence[Trial]) -> bool:
            if bar.min_top1 is None:
                return all(trial.verdict == "pass" for trial in trials)
            allowed = ("",) if bar.bounds_elements else ("", "values")
            ran = all(trial.outcome.status == "ok" and trial.symptom in allowed for trial in trials)
            return ran and (figures_of(trials)["top1"] or 0) >= bar.min_top1

        bar, net = self._given.model.tolerance.bar, kind_of(artifacts[0].format).net(artifacts[0])
        known = net and Values(artifacts[0], net, self._witnesses.evaluators)
        patient = Patient(self._executor, self._routes, artifacts, is_right, self._given.model.stateful)
        finding = row.sighting.finding if row.sighting else None
        answer = with_cures(row.answer, patient, row.trial, finding, values, self._wishes.fix)
        return with_upgrade(answer, patient, row.trial, finding, self._newest)
