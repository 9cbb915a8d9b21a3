"""Checks one of the user's models on one target with one runtime, and gives the answer."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from archdiff.generators.artifact import Artifact
from archdiff.harness.checking import answers, evidence, nans
from archdiff.harness.checking.cures import Patient, with_cures
from archdiff.harness.checking.decoding import Decoder
from archdiff.harness.checking.figures import figures_of, shortfall
from archdiff.harness.checking.judge import IN_A_SHORTER_TYPE, Judge
from archdiff.harness.checking.layers import layer_trials
from archdiff.harness.checking.opening import described
from archdiff.harness.checking.oracle import CROSS_CHECKED_SETS, STORED, Expectation, Oracle
from archdiff.harness.checking.production import run_sets, with_least_history
from archdiff.harness.checking.sets import InputSet, input_sets, why_mute
from archdiff.harness.checking.upgrade import with_upgrade
from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.compare import compare
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import Value
from archdiff.harness.models.account import listed
from archdiff.harness.models.collect import Given
from archdiff.harness.models.file_subject import FileSubject, Values
from archdiff.harness.models.inputs import Feed
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.precision import SHORTER, computed_in
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.models.tolerance import Bar
from archdiff.harness.triage.pipeline import Triage
from archdiff.harness.triage.sighting import Sighting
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
    report: Path | None = None
    """The folder that gets a converted model."""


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
        self._settings: dict[str, str] = {}
        self._sets: Sequence[InputSet] = ()
        self._newest = newest or Newest(self._executor)

    def carry_out(self) -> tuple[Answer, list[Row]]:
        """The answer, and the worst row of each stored data set in each format. Raises UsageError for bad input."""
        answer, rows = self._examined()
        for note in self._notes:
            answer = answers.noted(answer, "Note", note)
        answer = replace(answer, settings=self._settings, versions=self._witnesses.versions | answer.versions)
        if self._given.model.tolerance.bar.only_figures:
            answer = replace(answer, allowed_error=None)
        return evidence.with_subject(answer, self._given, self._sets, self._wishes.feed.seed, self._routes[0]), rows

    @property
    def _judge(self) -> Judge:
        return Judge(self._oracle, self._witnesses, self._given.model.tolerance)

    def _examined(self) -> tuple[Answer, list[Row]]:
        route = self._routes[0]
        model = described(self._given, self._witnesses, route)
        if isinstance(model, Trial):
            return self._ended_by(model)
        self._given = self._given.described_as(model)
        sets = self._sets = input_sets(self._given, self._wishes.feed, self._witnesses)
        expected = self._oracle.expectations(sets)
        self._notes |= dict.fromkeys(each.note for each in expected if each.note)
        if model.random:
            self._notes[f"Left out, since a random op with no seed makes it: {', '.join(model.random)}."] = None
        if is_converted := route.format.name == kind_of(model.format).travels_as:
            self._notes[f"It went there as {route.format.name}, converted on this machine."] = None
            files = self._executor.written(route, expected[0].artifact)
            if isinstance(files, Trial):
                return self._ended_by(files)
            versions, self._witnesses = self._witnesses.versions, Witnesses(self._executor, route, route.format.name)
            self._witnesses.versions |= versions
            expected = [
                replace(e, artifact=replace(e.artifact, format=route.format.name, files=files)) for e in expected
            ]
        rows = self._rows(sets, expected)
        worst = max(rows, key=lambda row: row.rank)
        answer, artifacts = worst.answer, [each.artifact for each in expected]
        if answer.answer == "safe":
            answer = self._if_proven(answer, sets, expected)
            rows = [replace(row, answer=answer) for row in rows]
        elif self._wishes.cures and worst.trial.artifact.files is artifacts[0].files:  # and no single layer
            is_rounded_away = worst.trial.passed and worst.trial.artifact.precision in SHORTER
            answer = self._cured(worst, artifacts) if answer.answer == "unsafe" or is_rounded_away else answer
        if is_converted and answer.answer == "safe" and self._wishes.report:
            path = evidence.keep_converted(self._wishes.report, self._given.name, artifacts[0].files)
            answer = replace(answer, converted=str(path), advice=f"Ship {path}. {answer.advice}".strip())
        return answer, rows

    def _ended_by(self, trial: Trial) -> tuple[Answer, list[Row]]:
        row = self._failure(self._given.name, trial, Expectation(trial.artifact), self._blank(trial.route))
        return row.answer, [row]

    def _blank(self, route: Route) -> Answer:
        return Answer(self._given.name, "safe", "", version=self._executor.version(route), **route.place)

    def _rows(self, sets: Sequence[InputSet], expectations: Sequence[Expectation]) -> list[Row]:
        kept: dict[tuple[str, Route], Row] = {}
        for route in self._routes:
            alike, expected = replace(route, threads=1), list(expectations)
            if any(key[1] == alike and row.answer.blocks for key, row in kept.items()):
                continue
            earlier = [row.trial.outcome.seconds for key, row in kept.items() if key[1] == alike]
            count = None if not earlier else 1 if max(earlier) > SLOW_SECONDS else THREADED_SETS
            artifacts = [each.artifact for each in expected][:count]
            trials = run_sets(self._executor, route, artifacts, self._given.model.stateful)
            if not earlier:
                self._go_on_from_its_own_cache(sets, trials, expected)
            blank = replace(self._blank(route), compared_with=expected[0].source, **figures_of(trials))
            blank = blank if any(trial.outcome.status == "ok" for trial in trials) else self._blank(route)
            if self._given.data:  # each has a row, even after one that could not run
                trials += [self._executor.run(route, each) for each in artifacts[len(trials) :]]
            for index, trial in enumerate(trials):
                key = sets[index].name, alike
                if trial.outcome.placement and self._settings.get("precision", "float32") == "float32":
                    self._settings["precision"] = trial.outcome.placement.precision
                if key not in kept or not kept[key].answer.blocks:
                    row = self._row(sets[index], trial, expected[index], blank)
                    kept[key] = max(kept.get(key, row), row, key=lambda each: each.rank)
            if all(row.answer.answer == "safe" for row in kept.values()) and not earlier:
                kept |= {(row.name, alike): row for row in self._wrong_layers(trials, blank)}
        return list(kept.values())

    def _go_on_from_its_own_cache(
        self, sets: Sequence[InputSet], trials: list[Trial], expected: list[Expectation]
    ) -> None:
        """Replaces the trial of each later step of a decoder by one that is fed what the target gave before."""
        decoder, tolerance = Decoder.of(self._given.model), self._given.model.tolerance
        for index in (index for index in range(len(trials)) if sets[index].follows):
            last, artifact = trials[index - 1], expected[index].artifact
            if not (decoder and last.passed and trials[index].passed):
                return
            inputs = decoder.with_cache(artifact.inputs, dict(zip(artifact.outputs, last.outcome.outputs, strict=True)))
            if all(np.array_equal(inputs[name], artifact.inputs[name]) for name in decoder.cache):
                continue
            expected[index] = replace(expected[index], artifact=replace(artifact, inputs=inputs))
            if tolerance.quantized or tolerance.narrowest < 4 or last.artifact.precision in SHORTER:
                # Coarse roundings add up from step to step, so the control goes on from the same cache.
                expected[index] = self._oracle.witnessed(replace(artifact, inputs=inputs, readings=()))
            trials[index] = self._executor.run(last.route, expected[index].artifact)

    def _wrong_layers(self, trials: Sequence[Trial], blank: Answer) -> list[Row]:
        """A quantized model's bounds are wide. So its layers are judged too, unless it is right without those."""
        tolerance = self._given.model.tolerance
        if not tolerance.quantized or tolerance.bar:
            return []
        rough, right = (each for each in trials if not self._is_close(each)), 0
        for whole in itertools.islice(rough, CROSS_CHECKED_SETS):
            artifact = replace(whole.artifact, before=())
            for trial in layer_trials(whole.route, artifact, self._witnesses, tolerance):
                if trial.verdict == "mismatch":
                    self._notes["Rounding hides that in the whole model. It shows in one layer alone."] = None
                    return [self._failure(self._given.name, trial, Expectation(trial.artifact), blank)]
                right += trial.verdict == "pass"
        if right:
            self._notes[f"It was also right in {right:,} runs of single layers, on the control's own values."] = None
        return []

    def _is_close(self, trial: Trial) -> bool:
        values = [each.rounded() for each in trial.artifact.expected]
        readings = self._given.model.tolerance.expecting(trial.artifact, values, trial.artifact.layouts).readings
        return compare(readings, trial.outcome.outputs).verdict == "pass"

    def _row(self, inputs: InputSet, trial: Trial, expected: Expectation, blank: Answer) -> Row:
        trial, expected = self._judge.fairly(trial, expected)
        if answer := self._judge.answer(inputs, trial, expected, blank):
            return Row(inputs.name, trial, answer)
        if trial.outcome.status == "ok" and not (expected.stored or expected.by_reference):
            trial = replace(trial, artifact=nans.sparing_numbers(trial.artifact, trial.outcome.outputs))
        row = self._failure(inputs.name, with_least_history(self._executor, trial), expected, blank)
        is_in_doubt = inputs.blind and row.sighting and trial.outcome.stage == "run" and not expected.by_reference
        is_in_doubt = is_in_doubt and row.answer.cause != "byte-order"
        if is_in_doubt and not self._witnesses.outputs(self._witnesses.evaluator, expected.artifact):
            reason = f"It fails with made-up values for {listed(inputs.blind)}, which may be invalid: {trial.detail}"
            return Row(inputs.name, trial, answers.undecided(blank, answers.sentence(reason), answers.REAL_INPUTS))
        return row

    def _failure(self, name: str, trial: Trial, expected: Expectation, blank: Answer) -> Row:
        trial, sighting = self._triage.examine(self._subject(name, trial, expected), trial)
        if sighting is None:
            if trial.verdict == "unsupported":
                return Row(name, trial, answers.refused(blank, trial))
            return Row(name, trial, blank if trial.verdict == "pass" else answers.undecided(blank, trial.detail))
        finding = sighting.finding
        is_plain = expected.confirmed or nans.loses_numbers(trial.outcome.outputs, nans.values_of(trial.artifact))
        if trial.verdict == "mismatch" and finding.cause == "architecture" and not is_plain:
            self._notes["No second opinion says whether the target or the control is right."] = None
            finding = replace(finding, cause="unknown")
        answer = answers.failed(blank, trial, replace(sighting, finding=finding), self._triage)
        if finding.shared and expected.stored and not expected.by_reference and (doubt := self._doubt(trial, expected)):
            reason = answers.sentence(f"It does not give {expected.source}: {trial.detail}")
            answer = replace(answer, cause="unknown", reason=reason, headline="", notes={})
            answer = answers.noted(answer, "Cause", f"{doubt}, so the stored ones may be what is wrong.")
            answer = replace(answer, advice="Check how the stored outputs were made, and how the model was exported.")
        return Row(name, trial, answer, sighting)

    def _doubt(self, trial: Trial, expected: Expectation) -> str:
        """Why a runtime that misses the stored outputs may be right."""
        witnesses = self._witnesses
        if other := witnesses.outputs(witnesses.evaluator, expected.artifact):
            return "A plain evaluator gives the same outputs as the target" * self._judge.gives(trial, other)
        runs = [other for each in witnesses.all if (other := witnesses.outputs(each, expected.artifact))]
        is_users = expected.source != STORED or witnesses.evaluator is None
        all_agree = is_users and runs and all(self._judge.gives(trial, other) for other in runs)
        return "Every runtime that was asked gives the same outputs as the target" if all_agree else ""

    def _subject(self, name: str, trial: Trial, expected: Expectation) -> Subject:
        artifact = trial.artifact
        # In a shorter type, the reference would leave out the very elements that overflow.
        is_graph = expected.by_reference and not artifact.before and artifact.precision not in SHORTER
        if model := is_graph and kind_of(artifact.format).as_model(artifact):
            return GraphSubject(name, model, written={artifact.format: artifact})
        return FileSubject.trusting(name, artifact, self._witnesses.evaluators, self._given.model.tolerance)

    def _if_proven(self, answer: Answer, sets: Sequence[InputSet], expected: Sequence[Expectation]) -> Answer:
        """A pass is worth only as much as what it was compared with."""
        route, first, artifacts = self._routes[0], expected[0], [each.artifact for each in expected]
        if mute := why_mute(self._given.model, sets, artifacts):
            return answers.undecided(answer, mute, answers.REAL_INPUTS)
        if first.witness and not first.confirmed and first.source == answer.compared_with:
            evaluator = self._witnesses.evaluator
            if others := [
                name for name in first.dissent if not evaluator or not name.startswith(evaluator.runtime.name)
            ]:
                reason = f"It agrees with the control, but {others[0]} gives other outputs."
                return answers.undecided(answer, reason, "Give it expected outputs with --expect.")
            if (first.witness.target, first.witness.runtime, "cpu") == (route.target, route.runtime, route.device):
                return answers.undecided(answer, f"{route.target.name} is its own baseline.", answers.EXPECTED_OUTPUTS)
        if not sets[0].stored and route.on_control != route:
            self._note_control(route.on_control, artifacts[0])
        threads = " and ".join(map(str, sorted({each.threads for each in self._routes})))
        count = sum(not each.follows for each in sets)
        counted = f"{count:,} {'given' if sets[0].real else 'made-up'} set{'s' * (count > 1)} of inputs"
        steps = f" and {len(sets) - count} further steps on its own cache" * (len(sets) > count)
        precision = self._settings.get("precision", "float32")
        reason = f"Its outputs are right for {counted}{steps}, on {threads} thread{'s' * (threads != '1')}"
        reason += f", as far as computing in {precision} allows." if precision in SHORTER else "."
        self._notes |= dict.fromkeys(answer.notes.values())
        advice = "Real inputs (--input) would prove more." * (not sets[0].real and bool(sets[0].made_up))
        return replace(answer, reason=reason, headline="", notes={}, advice=advice)

    def _note_control(self, control: Route, artifact: Artifact) -> None:
        outcome = self._witnesses.outcome(control, artifact)
        if outcome.status == "ok" and not self._wishes.bar:
            readings = computed_in(artifact, outcome.placement.precision if outcome.placement else "").readings
            if (comparison := compare(readings, outcome.outputs)).verdict == "mismatch":
                self._notes[f"Set up alike, the control on {control.target.name} is wrong: {comparison.detail}."] = None

    def _cured(self, row: Row, artifacts: Sequence[Artifact]) -> Answer:
        def values() -> Mapping[str, Value]:
            return known.all if known else {}

        def is_right(trials: Sequence[Trial]) -> bool:
            for trial in trials:
                is_near = bar.only_figures and trial.outcome.status == "ok" and trial.symptom in ("", "values")
                lost = nans.loses_numbers(trial.outcome.outputs, nans.values_of(trial.artifact))
                if not (trial.verdict == "pass" or is_near) or (lost and (is_near or had_lost)):
                    return False
            figures, is_short = figures_of(trials), any(each.artifact.precision in SHORTER for each in trials)
            missed = shortfall(IN_A_SHORTER_TYPE if is_short else bar, figures["top1"], figures["cosine"])
            return missed == "" or (is_short and not missed)

        if not all(each.readings for each in artifacts):
            return row.answer
        had_lost = nans.loses_numbers(row.trial.outcome.outputs, nans.values_of(row.trial.artifact))
        bar, net = self._given.model.tolerance.bar, kind_of(artifacts[0].format).net(artifacts[0])
        known = net and Values(artifacts[0], net, self._witnesses.evaluators)
        patient = Patient(self._executor, self._routes, artifacts, is_right, self._given.model.stateful)
        finding = row.sighting.finding if row.sighting else None
        answer = with_cures(row.answer, patient, row.trial, finding, values, self._wishes.fix)
        if answer.answer != "unsafe":
            return answer
        return with_upgrade(answer, self._routes, artifacts[0].format, patient.recovers, finding, self._newest)
