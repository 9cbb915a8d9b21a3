"""The routes for a given model or a stored case. Each list holds those of one release and device: one answer."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Sequence

from archdiff.harness import runtimes
from archdiff.harness.casefiles.stored import StoredCase, read_case
from archdiff.harness.checking.witnesses import readers_of
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.devices import spelled_for
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.adapter import Runtime
from archdiff.harness.models.collect import Found
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.running import replay
from archdiff.harness.running.plan import Matrix, Selection


def given_routes(matrix: Matrix, target: Target, format: str) -> list[list[Route]]:
    """Unless runtimes were named, a model goes to the first that reads it and can be had there."""
    source, stand_in = FORMATS[format], FORMATS.get(kind_of(format).travels_as)
    derived = [each for each in FORMATS.values() if each.source == source.name or each in (source, stand_in)]
    asked = [each for each in derived if matrix.all_formats or each in matrix.formats]

    def routes_of(runtime: type[Runtime], place: Target) -> list[Route]:
        own = stand_in if stand_in and format not in runtime.formats else source
        formats = [each for each in asked or [own] if each.read_as in runtime.formats]
        return [route for each in formats for route in matrix.variants(Route(runtime, place, each))]

    everyone = dict.fromkeys([*readers_of(format), *runtimes.all_runtimes()])
    places = ((each, place) for each in matrix.runtimes or everyone for place in matrix.releases_of(each, target))
    groups = _for_each_device(itertools.starmap(routes_of, places))
    if matrix.runtimes or matrix.all_runtimes:
        return groups
    first: dict[str, list[Route]] = {}
    for routes in sorted(groups, key=lambda routes: bool(why_missing(target, routes[0].runtime))):
        first.setdefault(routes[0].device, routes)
    return list(first.values())


def _for_each_device(groups: Iterable[list[Route]]) -> list[list[Route]]:
    return [
        [route for route in group if route.device == device]
        for group in groups
        for device in dict.fromkeys(route.device for route in group)
    ]


def stored_routes(selection: Selection, target: Target, case: StoredCase) -> list[list[Route]]:
    """Unless runtimes were named, a case goes to its own."""
    chosen = selection.matrix.runtimes or [runtimes.runtime(case.finding.runtime)]
    stored = (route for runtime in chosen for route in replay.on_releases(case, target, runtime, selection))
    return _for_each_device(list(replay.routes_for(case, each, selection.matrix)) for each in stored)


def refuse_unused(selection: Selection, models: Sequence[Found]) -> None:
    matrix, groups = selection.matrix, list[list[Route]]()
    is_readable = False
    list(matrix.places())  # your own build refuses a release
    for found in models if matrix.runtimes or matrix.formats or matrix.devices else ():
        with contextlib.suppress(UsageError):  # its answer will say why
            for target in matrix.targets:
                if found.is_stored_case:
                    groups += stored_routes(selection, target, read_case(found.path))
                else:
                    groups += given_routes(matrix, target, found.format)
            is_readable = True
    routes = [route for group in groups for route in group]
    for runtime in (each for each in matrix.runtimes if is_readable and all(r.runtime is not each for r in routes)):
        reads = ", ".join(runtime.formats)
        raise UsageError(f"--runtime {runtime.name} can read none of these models: it reads {reads}. Leave it out.")
    for format in (each for each in matrix.formats if is_readable and all(route.format != each for route in routes)):
        raise UsageError(f"None of these models can be run as --format {format.name}. Leave it out.")
    for device in matrix.devices if is_readable else ():
        if all(route.device != (spelled_for(route.runtime, device) or device) for route in routes):
            raise UsageError(f"No runtime that reads these models has the device {device}. Leave it out.")
