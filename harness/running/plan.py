"""Turns the options of either front into settings, and into the routes that they ask for."""

from __future__ import annotations

import itertools
import uuid
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from archdiff.generators.aim import op_names
from archdiff.generators.families import AIMED, FAMILIES
from archdiff.harness import runtimes
from archdiff.harness.config.distributions import Pin
from archdiff.harness.config.pins import USUAL, Pins, named_releases
from archdiff.harness.config.provenance import is_self_built
from archdiff.harness.config.settings import Settings, load_settings
from archdiff.harness.config.targets import Target, parse_targets, split_lists
from archdiff.harness.config.userfiles import choose
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.devices import spelled_for
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.adapter import Runtime
from archdiff.harness.models.formats import FORMATS, Format
from archdiff.harness.running.baseline import Baseline
from archdiff.harness.running.drawing import Aim
from archdiff.harness.triage.known import KnownFindings, load_known
from archdiff.reports.results import Gap, Part

MODES = {"on": (True,), "off": (False,), "both": (True, False)}


@dataclass(frozen=True)
class Matrix:
    """What the user asked for. An empty list means the defaults."""

    targets: Sequence[Target]
    runtimes: Sequence[type[Runtime]] = ()
    all_runtimes: bool = False
    formats: Sequence[Format] = ()
    all_formats: bool = False
    producers: Sequence[Target] = ()
    optimizations: Sequence[bool] = ()
    threads: Sequence[int] = ()
    pins: Pins = field(default_factory=dict)
    devices: Sequence[str] = ()

    def releases_of(self, runtime: type[Runtime], target: Target) -> list[Target]:
        """The target, once for each release of the runtime that was asked for."""
        usual = replace(target, self_built=True) if target.is_native and is_self_built(runtime) else target
        return [target.pinned(runtime, each) if each else usual for each in self.pins.get(runtime.name, [USUAL])]

    def places(self) -> Iterator[tuple[Target, type[Runtime]]]:
        for target in self.targets:
            for runtime in self.runtimes_for(target):
                yield from ((each, runtime) for each in self.releases_of(runtime, target))

    def runtimes_for(self, target: Target) -> list[type[Runtime]]:
        return [each for each in self._candidates(target) if not self.devices or self.devices_for(target, each)]

    def devices_for(self, target: Target, runtime: type[Runtime]) -> list[str]:
        """A device that no runtime knows stays, as do all for a named runtime that knows none: its guest refuses."""
        known = {device for device in self.devices for each in self._candidates(target) if spelled_for(each, device)}
        own = [spelled_for(runtime, device) or ("" if device in known else device) for device in self.devices]
        return list(dict.fromkeys(filter(None, own))) or list(self.devices if self.runtimes else ())

    def _candidates(self, target: Target) -> list[type[Runtime]]:
        if self.runtimes:
            return list(self.runtimes)
        everything = runtimes.all_runtimes()
        if self.all_runtimes:
            return everything
        if self.formats:
            everything = [each for each in everything if any(_is_own(f, each) for f in self.formats)]
        if target.is_native or target.build.libraries:
            return [each for each in everything if not why_missing(target, each)] or everything[:1]
        places = ("everywhere", "images") if target.has_debians_runtimes else ("everywhere",)
        # A subclass from another package does not inherit its place among the defaults.
        return [each for each in everything if vars(each).get("by_default") in places] or everything[:1]

    def variants(self, route: Route) -> Iterator[Route]:
        """The route with every producer and set-up that was asked for. Its own stand where none was."""
        modes = self.optimizations if route.runtime.has_optimizer else ()
        producers: Sequence[Target | None] = self.producers
        counts = self.threads if "threads" in route.runtime.axes else ()
        axes = producers or [route.producer], modes or [route.optimized], counts or [route.threads]
        devices = self.devices_for(route.target, route.runtime) if self.devices else [route.device]
        for producer, optimized, threads, device in itertools.product(*axes, devices):
            yield replace(route, producer=producer, optimized=optimized, threads=threads, device=device)

    def plan(self) -> tuple[list[Route], list[Gap]]:
        """The routes for generated models. A runtime or a format that was named and has none is a required gap."""
        routes, gaps = [], []
        for target, runtime in self.places():
            missing = why_missing(target, runtime)
            asked = [] if missing else self._routes(target, runtime)
            reasons = {route: route.why_missing(route.format.written) for route in asked}
            usable = [route for route, reason in reasons.items() if not reason]
            required = bool(self.runtimes) and not usable
            routes += usable
            gaps += [route.gap(reason, required) for route, reason in reasons.items() if reason]
            if not reasons:
                reason = missing or f"it reads only {', '.join(runtime.formats)}"
                pin = str(target.pin.version) if target.pin else USUAL
                gaps.append(Gap(reason, required, arch=target.name, runtime=runtime.name, pin=pin))
        for format in (each for each in self.formats if not any(route.format == each for route in routes)):
            reason = f"--format {format.name} was asked for, and no runtime that was chosen can take it here"
            first = self.targets[0]
            gaps.append(Route(self.runtimes_for(first)[0], first, format).gap(reason, required=True))
        return routes, list(dict.fromkeys(gaps))

    def saving(self, routes: Sequence[Route]) -> list[Route]:
        """The routes on which a target saves a model in its runtime's own formats, unless the user chose among them."""
        if self.formats or self.all_formats or self.producers:
            return []
        return [
            replace(route, format=format, producer=route.target)
            for route in routes
            for format in FORMATS.values()
            if format.plain == route.format and not format.is_direct and format.read_as in route.runtime.formats
        ]

    def _routes(self, target: Target, runtime: type[Runtime]) -> Iterator[Route]:
        for format in self.formats or FORMATS.values():
            # A runtime's own saved formats are most of what a producer is for.
            saved = self.producers and not format.is_direct
            is_usual = _is_own(format, runtime) and (self.all_formats or format.by_default or saved)
            if format.read_as in runtime.formats and (self.formats or is_usual):
                yield from self.variants(Route(runtime, target, format))


def _is_own(format: Format, runtime: type[Runtime]) -> bool:
    """Generated models reach a runtime in one of its `formats_on_request` only if both are named."""
    return format.read_as in runtime.formats and format.read_as not in getattr(runtime, "formats_on_request", ())


@dataclass(frozen=True)
class Selection:
    settings: Settings
    matrix: Matrix
    known: KnownFindings
    aim: Aim = field(default_factory=Aim)
    seed: int = 0
    shard: tuple[int, int] = (1, 1)
    baseline: Baseline = field(default_factory=Baseline)
    only_port: bool = False
    all_cases: bool = False

    def part(self, job: str) -> Part:
        """A new run of this selection, by which a merge knows it."""
        matrix = self.matrix
        chosen = {
            "arch": [each.name for each in matrix.targets],
            "runtime": ["all"] if matrix.all_runtimes else [each.name for each in matrix.runtimes],
            "release": [f"{name}=={each}" for name, versions in matrix.pins.items() for each in versions],
            "format": ["all"] if matrix.all_formats else [each.name for each in matrix.formats],
            "producer-arch": [each.name for each in matrix.producers],
            "device": matrix.devices,
            "family": self.aim.families,
            "op": self.aim.ops,
            "size": ["large"] * self.aim.large,
            "seed": [str(self.seed)],
        }
        options = (f"--{option}={','.join(sorted(names))}" for option, names in chosen.items() if names)
        return Part(uuid.uuid4().hex, " ".join([job, *options]), *self.shard)


def _pins(releases: Sequence[tuple[str, str]], all_runtimes: bool) -> Pins:
    chosen: dict[str, dict[Pin | None, None]] = {}
    for name, version in releases:
        if name.lower() != "all":
            runtime = runtimes.runtime(name)
            pins = chosen.setdefault(runtime.name, {None: None} if all_runtimes else {})
            pins[Pin.of(runtime, version) if version else None] = None
    return {name: [str(pin.version) if pin else USUAL for pin in pins] for name, pins in chosen.items() if any(pins)}


def select(
    options: Namespace,
    default_arch: str | None = None,
    folder: Path | None = None,
    usual_families: tuple[str, ...] = Aim.usual,
) -> Selection:
    """Options that a command does not have count as not given."""
    given = vars(options)

    def names(option: str, valid: list[str]) -> tuple[list[str], bool]:
        chosen = [choose(option, name, [*valid, "all"]) for name in split_lists(given.get(option) or ())]
        return ([], True) if "all" in chosen else (list(dict.fromkeys(chosen)), False)

    settings = load_settings(given.get("settings"), folder)
    settings = replace(settings, engine=given.get("engine") or settings.engine)
    targets = parse_targets(given.get("arch") or ([default_arch] if default_arch else ()), settings)
    if not targets:
        raise UsageError("Name an architecture, such as --arch s390x. `archdiff doctor` lists them.")
    releases = named_releases(given.get("runtime") or ())
    given = given | {"runtime": [name for name, _ in releases]}
    runtime_names, all_runtimes = names("runtime", runtimes.runtime_names())
    named = [runtimes.runtime(name) for name, _ in releases if name.lower() != "all"]
    if all_runtimes and (apart := [each.name for each in named if each.only_when_named]):
        raise UsageError(f"--runtime all leaves out {apart[0]}. Give it a run of its own, or name each runtime.")
    format_names, all_formats = names("format", list(FORMATS))
    matrix = Matrix(
        targets,
        [runtimes.runtime(name) for name in runtime_names],
        all_runtimes,
        [FORMATS[name] for name in format_names],
        all_formats,
        parse_targets(given.get("producer_arch") or (), settings),
        MODES.get(given.get("optimizations") or "", ()),
        sorted({*(given.get("threads") or ())}),
        _pins(releases, all_runtimes),
        split_lists(given.get("device") or [settings.device]),
    )
    baseline = Baseline.read(given["baseline"]) if given.get("baseline") else Baseline()
    earlier = baseline.findings, baseline.cases
    known = KnownFindings((), *earlier) if given.get("no_known") else load_known(settings.known, *earlier)
    families, all_families = names("family", list(FAMILIES))
    aim = replace(_aim(given, tuple(families)), usual=tuple(FAMILIES) if all_families else usual_families)
    seed, shard = given.get("seed") or 0, given.get("shard") or (1, 1)
    only_port = given.get("fail_on") == "port"
    return Selection(settings, matrix, known, aim, seed, shard, baseline, only_port, bool(given.get("all_cases")))


def _aim(given: dict[str, Any], families: tuple[str, ...]) -> Aim:
    try:
        ops = op_names(split_lists(given.get("op") or ()))
    except ValueError as error:
        raise UsageError(f"--op: {error}") from None
    aim = Aim(families, ops, given.get("size") == "large", given.get("guide") == "coverage", not given.get("threads"))
    if (aim.ops or aim.large) and (others := [each for each in families if each not in AIMED]):
        raise UsageError(f"The family {others[0]} follows neither --op nor --size. These do: {', '.join(AIMED)}.")
    return aim
