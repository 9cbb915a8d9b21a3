"""The job behind `archdiff check`: given models and stored cases, each on the routes that fit it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from archdiff.harness import runtimes
from archdiff.harness.casefiles.stored import read_case
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.adapter import Runtime
from archdiff.harness.models.collect import Given, expand, is_case_folder, read_given
from archdiff.harness.models.formats import FORMATS, Format
from archdiff.harness.models.inputs import Feed, inputs_for
from archdiff.harness.progress import Display
from archdiff.harness.running import replay
from archdiff.harness.running.checker import Checker
from archdiff.harness.running.plan import Matrix, Selection
from archdiff.harness.running.run import Run, recorded_run
from archdiff.reports.folder import MANIFEST
from archdiff.reports.results import Report


@dataclass(frozen=True)
class Check:
    """One model on one route."""

    name: str
    route: Route
    source: str
    required: bool
    action: Callable[..., object]

    def go(self, run: Run) -> None:
        if run.start(self.route, self.source, self.required):
            self.action(run, route=self.route)


def check(paths: Sequence[Path], selection: Selection, feed: Feed, folder: Path) -> Report:
    paths, display = expand(paths), Display()
    for path in paths:
        _refuse_bad_input(path, feed)
    _refuse_unused(selection.matrix, [each.route for path in paths for each in checks_for(path, selection, feed)])
    with recorded_run(selection, folder, display, selection.part("check")) as run, display.task("Checking") as update:
        for number, path in enumerate(paths):
            update(f"{path.name}, {number + 1} of {len(paths)}", number / len(paths))
            checks = list(checks_for(path, selection, feed))
            run.recorder.summary.models += len({each.name for each in checks})
            for each in checks:
                each.go(run)
            run.recorder.checkpoint()
    return run.recorder.report


def _refuse_bad_input(path: Path, feed: Feed) -> None:
    """Before any image is built."""
    if path.is_dir() and is_case_folder(path) and (feed.files or feed.shapes):
        raise UsageError(f"{path} brings its own inputs. To give others, name the model file in it.")
    for given in () if (path / MANIFEST).is_file() else read_given(path):
        if given.model.inputs is not None and given.data is None:
            inputs_for(given.model.inputs, feed)


def _refuse_unused(matrix: Matrix, routes: Sequence[Route]) -> None:
    for runtime in (each for each in matrix.runtimes if not any(route.runtime is each for route in routes)):
        reads = ", ".join(runtime.formats)
        raise UsageError(f"--runtime {runtime.name} can read none of these models: it reads {reads}. Leave it out.")
    for format in (each for each in matrix.formats if not any(route.format == each for route in routes)):
        raise UsageError(f"None of these models can be run as --format {format.name}. Leave it out.")


def checks_for(path: Path, selection: Selection, feed: Feed) -> Iterator[Check]:
    """Unless runtimes were named, a stored case goes to its own, and another model to the first that reads it."""
    matrix = selection.matrix
    if (path / MANIFEST).is_file():
        yield from _stored_checks(path, selection, required=True)
        return
    for given in read_given(path):
        source = FORMATS[given.model.format]
        for target in matrix.targets:
            for runtime in _readers(matrix, target, source):
                for route in _routes(matrix, target, runtime, source):
                    action = partial(_check_given, given=given, feed=feed)
                    yield Check(given.name, route, source.name, not matrix.all_runtimes, action)


def regression_checks(folder: Path, selection: Selection) -> Iterator[Check]:
    """For pytest. A stored case runs on each target for which its runtime and its format were selected."""
    if (folder / MANIFEST).is_file():
        return _stored_checks(folder, selection, required=False)
    return checks_for(folder, selection, Feed())


def _stored_checks(folder: Path, selection: Selection, required: bool) -> Iterator[Check]:
    case, matrix = read_case(folder), selection.matrix
    for target in matrix.targets:
        if required:
            chosen = matrix.runtimes or [runtimes.runtime(case.finding.runtime)]
        elif matrix.formats and case.format not in matrix.formats:
            chosen = []
        else:
            selected = (each for each in matrix.runtimes_for(target) if each.name == case.finding.runtime)
            chosen = [each for each in selected if not why_missing(target, each)]
        for runtime in chosen:
            stored = replay.stored_route(case, target, runtime, selection.settings)
            for route in replay.routes_for(case, stored, matrix) if required else [stored]:
                source = case.subject.artifact(route.format).format
                yield Check(case.name, route, source, required, partial(replay.run_case, case=case))


def _readers(matrix: Matrix, target: Target, source: Format) -> list[type[Runtime]]:
    readers = [each for each in runtimes.all_runtimes() if source.read_as in each.formats]
    if matrix.runtimes or matrix.all_runtimes:
        return list(matrix.runtimes or readers)
    return [min(readers, key=lambda each: (bool(why_missing(target, each)), not each.first_choice))]


def _routes(matrix: Matrix, target: Target, runtime: type[Runtime], source: Format) -> Iterator[Route]:
    derived = [each for each in FORMATS.values() if each.source == source.name or each == source]
    asked = [each for each in derived if matrix.all_formats or each in matrix.formats] or [source]
    for format in (each for each in asked if each.read_as in runtime.formats):
        yield from matrix.variants(Route(runtime, target, format))


def _check_given(run: Run, given: Given, route: Route, feed: Feed) -> None:
    Checker(run, given, route, feed).check()
