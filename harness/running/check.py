"""The job behind `archdiff check`: an answer for each model, target and runtime, whatever becomes of the others."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from archdiff.harness.casefiles.stored import StoredCase, read_case
from archdiff.harness.checking import answers, evidence
from archdiff.harness.checking.cures import Patient, with_cures
from archdiff.harness.checking.examination import RANKS, Examination, Wishes
from archdiff.harness.checking.figures import figures_of
from archdiff.harness.checking.sets import refuse_bad_feed
from archdiff.harness.checking.startup import death_at_start
from archdiff.harness.checking.upgrade import with_upgrade
from archdiff.harness.errors import ArchdiffError, DoesNotStart, Unavailable, UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.collect import Found, Given, find, read_given
from archdiff.harness.models.confinement import OverMemoryLimit, memory_limit
from archdiff.harness.progress import Display
from archdiff.harness.running import replay
from archdiff.harness.running.check_routes import given_routes, refuse_unused, stored_routes
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.run import CASES, Run, recorded_run
from archdiff.reports.folder import own_files
from archdiff.reports.results import Answer, Gap, Report

SEVERAL_THREADS = 4


def check(paths: Sequence[Path], selection: Selection, wishes: Wishes, folder: Path) -> Report:
    cases = filter(own_files, [*folder.glob("findings/*"), *folder.glob("jobs/*/findings/*")])
    everything, display = find(paths, [*cases, *evidence.kept_converted(folder)]), Display()
    models, wishes = [each for each in everything if not each.foreign], replace(wishes, report=folder)
    refuse_unused(selection, models)
    with recorded_run(selection, folder, display, selection.part("check")) as run, display.task("Checking") as update:
        run.review.asks_about_known = True
        checker = _Checker(run, selection, wishes)
        for found in (each for each in everything if each.foreign):
            run.recorder.add_gap(Gap(found.problem, arch=selection.matrix.targets[0].name, runtime="no runtime"))
        for number, found in enumerate(models):
            update(f"{found.name}, {number + 1} of {len(models)}", number / len(models))
            for answer in checker.answers(found):
                run.recorder.add_answer(answer)
            run.recorder.checkpoint(dict)
    return run.recorder.report


def examine(run: Run, given: Given, routes: Sequence[Route], wishes: Wishes) -> Answer:
    with run.guests.confining(not routes[0].target.runs_beside_archdiff):
        answer, rows = Examination(run.triage, given, routes, wishes, run.review.newest).carry_out()
        for row in rows:
            detail = row.answer.reason if row.verdict == "inconclusive" else ""
            run.record(row.name, CASES, row.trial, row.sighting, row.verdict, detail)
    run.recorder.report.environments |= run.guests.environments
    return answer


class _Checker:
    def __init__(self, run: Run, selection: Selection, wishes: Wishes) -> None:
        self._run, self._selection, self._wishes = run, selection, wishes
        self._broken: dict[Route, str] = {}

    def answers(self, found: Found) -> Iterator[Answer]:
        matrix = self._selection.matrix
        try:
            with memory_limit(self._selection.settings.memory_mb):
                model = self._read(found)
        except Exception as error:
            yield from (_after(error, _blank(found, each.name)) for each in matrix.targets)
            return
        self._run.recorder.summary.models += 1
        for target in matrix.targets:
            if isinstance(model, Given):
                threaded = replace(matrix, threads=matrix.threads or (1, SEVERAL_THREADS))
                groups = given_routes(threaded, target, model.model.format)
            else:
                groups = stored_routes(self._selection, target, model)
            with self._run.guests.confining(not target.runs_beside_archdiff):
                given = [
                    evidence.with_circumstances(self._answer(found, model, routes), self._run.executor, routes)
                    for routes in groups
                ]
            # `--runtime all` means those that can be had there.
            given = [each for each in given if each.version or each.blocks or not matrix.all_runtimes] or given[:1]
            reason = "None of the runtimes that were named reads it."
            yield from given or [answers.undecided(_blank(found, target.name), reason, "Leave --runtime out.")]

    def _read(self, found: Found) -> Given | StoredCase:
        if found.is_stored_case:
            if self._wishes.feed.is_given:
                raise UsageError(f"{found.path} brings its own inputs. To give others, name the model file in it.")
            return read_case(found.path)
        given = read_given(found, with_loose_data=not self._wishes.feed.is_given)
        refuse_bad_feed(given, self._wishes.feed)
        return given

    def _answer(self, found: Found, model: Given | StoredCase, routes: Sequence[Route]) -> Answer:
        blank = Answer(found.name, "undecided", "", **routes[0].place)
        needs_control = isinstance(model, Given) and not any(each.expected for each in model.data)
        self._run.prefetch(routes, controls=needs_control)
        for route in routes:
            source = model.model.format if isinstance(model, Given) else model.subject.artifact(route.format).format
            if reason := self._why_not_started(route, source):
                return self._unstarted(model, routes, source, reason, blank)
        blank = replace(blank, version=self._run.executor.version(routes[0]))
        try:
            with memory_limit(self._selection.settings.memory_mb):
                if isinstance(model, Given):
                    return examine(self._run, model, routes, self._wishes)
                given = [self._replayed(model, route, replace(blank, **route.place)) for route in routes]
            answer = max(given, key=lambda each: (RANKS.index(each.answer), each.blocks))
            return evidence.with_case(answer, model.subject.artifact(routes[0].format), bool(self._wishes.bar))
        except Exception as error:
            if isinstance(error, MemoryError):
                self._run.guests.close()  # it may have come in the middle of a reply
            return _after(error, blank)

    def _unstarted(
        self, model: Given | StoredCase, routes: Sequence[Route], source: str, reason: str, blank: Answer
    ) -> Answer:
        def recovers(others: Sequence[Route]) -> bool:
            assert isinstance(model, Given)
            self._run.executor.start(others[0], source)
            wishes = replace(self._wishes, cures=False, report=None)
            return Examination(self._run.triage, model, others, wishes).carry_out()[0].answer == "safe"

        if (answer := death_at_start(self._run.executor, routes[0], reason, blank)) is None:
            return answers.undecided(blank, answers.sentence(f"It cannot run here: {reason}"))
        if not isinstance(model, Given):
            return answer
        answer = replace(answer, model_sha256=evidence.checksums(model.model.files, model.path))
        return with_upgrade(answer, routes, source, recovers, None, self._run.review.newest)

    def _why_not_started(self, route: Route, source: str) -> str:
        if route not in self._broken:
            try:
                if not route.why_missing(source):
                    self._raise_a_death(route, source)
                if not self._run.start(route, source, required=False):
                    self._run.executor.start(route, source)
            except UsageError:
                raise
            except ArchdiffError as error:
                self._broken[route] = route.why_missing(source) or str(error)
        return self._broken.get(route, "")

    def _raise_a_death(self, route: Route, source: str) -> None:
        """A death at the start is the model's answer, and no gap."""
        try:
            self._run.executor.start(route, source)
        except DoesNotStart:
            raise
        except Unavailable:
            pass

    def _replayed(self, case: StoredCase, route: Route, blank: Answer) -> Answer:
        trial, sighting = replay.run_case(self._run, case, route)
        if trial.outcome.status == "ok":
            blank = replace(blank, compared_with="its stored outputs", **figures_of([trial]))
        if trial.verdict == "pass":
            return replace(blank, answer="safe", reason="Its outputs are right for its stored inputs.")
        if trial.passed:
            return answers.undecided(blank, f"It cannot be judged: {trial.detail}.")
        if sighting is None:
            return answers.refused(blank, trial)
        answer = answers.failed(blank, trial, sighting, self._run.triage)
        patient = Patient(self._run.executor, [route], [trial.artifact], lambda trials: trials[0].verdict == "pass")
        if trial.artifact.before or case.earlier or not self._wishes.fix:
            answer = replace(answer, advice=f"`archdiff replay` shows finding {answer.finding} again.")
        else:
            answer = with_cures(answer, patient, trial, sighting.finding, dict, self._wishes.fix)
        if trial.artifact.before or not trial.artifact.readings:  # the patient lacks those sets
            return answer
        newest = self._run.review.newest
        return with_upgrade(answer, [route], trial.artifact.format, patient.recovers, sighting.finding, newest)


def _blank(found: Found, arch: str) -> Answer:
    return Answer(found.name, "undecided", "", arch=arch, runtime="")


def _after(error: Exception, blank: Answer) -> Answer:
    """One model's trouble, even a bug of ours, is its answer and no more."""
    if isinstance(error, ArchdiffError):
        return replace(blank, reason=str(error), unreadable=isinstance(error, UsageError))
    if isinstance(error, OverMemoryLimit):
        return answers.undecided(blank, "Comparing it takes more memory than memory_mb allows.", answers.MORE_MEMORY)
    if isinstance(error, MemoryError):
        return answers.undecided(blank, "This machine ran out of memory.", "Check a smaller part of the model.")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}, line {frame.lineno}"
    reason = answers.sentence(f"archdiff failed on it with {type(error).__name__} in {where}: {error}")
    return answers.undecided(blank, reason, "That is a bug in archdiff. Please report it.")
