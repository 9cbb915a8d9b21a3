"""The job behind `archdiff bisect`: the release that brought a fault, and the one that fixed it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from archdiff.harness.casefiles.stored import StoredCase, read_case
from archdiff.harness.checking.examination import Wishes
from archdiff.harness.checking.sets import refuse_bad_feed
from archdiff.harness.checking.yardstick import CaseYardstick, GivenYardstick, Yardstick
from archdiff.harness.config import distributions
from archdiff.harness.config.targets import NATIVE, Target
from archdiff.harness.errors import Unavailable, UsageError
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.guests import Guests, why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.images.store import ImageStore
from archdiff.harness.interrupts import undisturbed
from archdiff.harness.models.collect import Given, find, read_given
from archdiff.harness.progress import Display
from archdiff.harness.running.check_routes import given_routes, stored_routes
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.release_trials import Fault, ReleaseTrials
from archdiff.harness.triage.entries import release
from archdiff.harness.versions import search
from archdiff.harness.versions.library import blamed_tool, wheel_version
from archdiff.reports import bisection
from archdiff.reports.bisection import Bisection

Model = Given | StoredCase


def read_model(path: Path, wishes: Wishes) -> Model:
    found, *others = find([path])
    if others:
        raise UsageError(f"{path} holds {len(others) + 1} models. Name one of them, such as {found.path}.")
    if not found.is_stored_case:
        given = read_given(found)
        refuse_bad_feed(given, wishes.feed)
        return given
    if wishes.feed.files or wishes.feed.shapes or wishes.bar:
        raise UsageError(f"{path} brings its own inputs and bounds. To give others, name the model file in it.")
    return read_case(found.path)


def usual_arch(model: Model) -> str:
    """A fault that the control shares is quickest to follow without an image."""
    needs_its_place = isinstance(model, StoredCase) and (model.finding.is_ports or model.finding.cause == "cpu-model")
    return model.finding.arch if isinstance(model, StoredCase) and needs_its_place else NATIVE


def bisect(
    model: Model, selection: Selection, wishes: Wishes, folder: Path, everything: bool = False, confined: bool = False
) -> Bisection:
    """However it ends, the releases that were tried are written down. `confined` puts `native` into containers."""
    bisection.claim(folder)
    question, display = _question(model, selection), Display()
    confined = confined or not question.route.target.runs_beside_archdiff
    with contextlib.closing(Guests(selection.settings, display)) as guests, guests.confining(confined):
        executor, versions = Executor(guests), question.versions
        yardstick, fault = _yardstick(executor, model, question, wishes), None
        if isinstance(model, StoredCase):
            fault = Fault(model.finding.verdict, model.finding.stage, model.finding.symptom, model.finding.message)
        suspects = [versions[index] for index in question.suspects]
        trials, complete = ReleaseTrials(executor, yardstick, question.route, question.tool, fault, suspects), False
        try:
            with display.task("Trying releases") as update:
                while (index := _next(question, trials, everything)) is not None:
                    update(versions[index], None)
                    trials.run(versions[index])
            complete = True
        finally:
            with undisturbed():
                result = _result(model.name, question, trials, yardstick.source, complete)
                bisection.write(result, folder)
    return result


@dataclass(frozen=True)
class _Question:
    route: Route
    tool: type[Tool]
    versions: Sequence[str]
    suspects: Sequence[int]
    """Where the fault was met."""


def _question(model: Model, selection: Selection) -> _Question:
    route = _route(model, selection)
    target, tool, met_in = route.target, route.runtime, ""
    if isinstance(model, StoredCase):
        tool = blamed_tool(route, model.subject.artifact(model.format).format, model.finding.cause)  # type: ignore[assignment]
        met_in = release(model.finding.version)
    library, versions = distributions.require(tool), ImageStore(selection.settings, Display()).releases(tool, target)
    if not target.takes_pins:
        raise UsageError(f"{target.name} is your own build, which is one release. Use --arch native.")
    if not versions:
        raise Unavailable(
            f"{library.name} has no wheel and no Debian package for {target.name}, so there is no release to try. A "
            "fault that the control shares can be followed with --arch native."
        )
    if target.pin and target.pin.covers(tool) and target.pin.version not in map(library.version, versions):
        raise UsageError(f"{target.pin} is no final release that is built for {target.name}: {', '.join(versions)}.")
    exact = wheel_version(target, tool) if target.pin or not met_in else None
    suspects = [
        index
        for index, each in enumerate(versions)
        if (library.version(each) == exact if exact else met_in and f"{each}.".startswith(f"{met_in}."))
    ]
    return _Question(route, tool, versions, suspects[::-1])


def _route(model: Model, selection: Selection) -> Route:
    matrix = selection.matrix
    target: Target = matrix.targets[0]
    if isinstance(model, StoredCase):
        groups = stored_routes(selection, target, model)
    else:
        groups = given_routes(matrix, target, model.model.format)
    if len(matrix.targets) > 1 or matrix.all_runtimes or len(matrix.runtimes) > 1 or sum(map(len, groups)) > 1:
        raise UsageError("bisect follows one runtime in one place. Give each option one value.")
    if not groups:
        runtime = matrix.runtimes[0]
        raise UsageError(f"--runtime {runtime.name} cannot read {model.name}: it reads {', '.join(runtime.formats)}.")
    return groups[0][0]


def _yardstick(executor: Executor, model: Model, question: _Question, wishes: Wishes) -> Yardstick:
    if isinstance(model, StoredCase):
        return CaseYardstick(executor, model)
    # An old release is a poor witness, so the expectation comes from the installed one or else the newest.
    target = replace(question.route.target, pin=None)
    if not target.is_native or why_missing(target, question.tool):
        target = target.pinned(question.tool, question.versions[-1])
    return GivenYardstick(executor, model, replace(question.route, target=target), wishes.feed, wishes.bar)


def _marks(question: _Question, trials: ReleaseTrials) -> search.Marks:
    return {question.versions.index(each.version): each.result for each in trials.tried()}


def _next(question: _Question, trials: ReleaseTrials, everything: bool) -> int | None:
    return search.next_release(len(question.versions), _marks(question, trials), question.suspects, everything)


def _result(name: str, question: _Question, trials: ReleaseTrials, source: str, complete: bool) -> Bisection:
    versions, marks = question.versions, _marks(question, trials)
    came, went = (None if each is None or not complete else versions[each] for each in search.ends(marks))
    return Bisection(
        case=name,
        runtime=question.route.runtime.name,
        library=distributions.require(question.tool).name,
        arch=question.route.target.name,
        compared_with=source,
        fault=str(trials.fault or ""),
        introduced_in=came,
        fixed_in=went,
        tried=trials.tried(),
        not_tried=[each for index, each in enumerate(versions) if index not in marks],
        complete=complete,
    )
