"""Finds a runtime's newest release, and asks whether it still has a fault."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from archdiff.harness.config import distributions
from archdiff.harness.config.targets import Target, native
from archdiff.harness.errors import ArchdiffError, Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import CPU, Tool
from archdiff.harness.images import releases, wheels
from archdiff.harness.triage.provoke import is_right, provoked, shows
from archdiff.harness.triage.sighting import Sighting
from archdiff.harness.versions.library import blamed_tool, wheel_version
from archdiff.reports.codec import write_atomically
from archdiff.reports.results import Finding
from archdiff.reports.wording import one_line

NOTES = "newest"
"""The cache's folder for the numbers of the newest releases."""
REMEMBERED_SECONDS = 24 * 3600
IMPATIENT = ("--retries=0", "--timeout=3")
"""Nobody asked for this, so a machine with no network must not wait for it."""


@dataclass(frozen=True)
class Release:
    library: str
    version: Version
    target: Target
    """Pinned, unless that release is the one that is installed beside archdiff."""

    def __str__(self) -> str:
        return f"{self.library} {self.version}"

    @property
    def among(self) -> str:
        return "" if self.target.is_native else f" for {self.target.arch.name}"

    def taking(self, route: Route) -> Route:
        return replace(route, target=self.target)


class Newest:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._found: dict[str, Release | str] = {}
        self._built: dict[tuple[str, str], Version | str | None] = {}

    def judged(self, sighting: Sighting) -> Finding:
        """The finding with what the newest release makes of its model."""
        finding, trial = sighting.finding, sighting.trial
        try:
            if (release := self.worth_trying(trial, finding)) is None:
                return finding
            if self.is_in_use(release, trial.route, trial.artifact.format, finding.cause):
                return replace(finding, newest=f"This is the newest{release.among}, {release}.", fixed_in_newest=False)
            route = release.taking(trial.route)
            other = provoked(self._executor, route, trial.artifact, finding, sighting.earlier)
            if sighting.earlier:
                self._executor.guests.session(route.guest, route.runtime).retire_worker()
        except ArchdiffError as error:
            return replace(finding, newest=f"Not tried: {one_line(str(error), 300)}")
        place = release.target.name
        if is_right(other):
            return replace(finding, newest=f"{release} on {place} is right.", fixed_in_newest=True)
        if shows(other, finding.verdict, finding.stage, finding.symptom):
            return replace(finding, newest=f"{release} on {place} still has the fault.", fixed_in_newest=False)
        said = f"{other.verdict} ({one_line(other.detail, 160)})"
        return replace(finding, newest=f"{release} on {place} ends in another way, which proves nothing: {said}.")

    def worth_trying(self, trial: Trial, finding: Finding) -> Release | None:
        """None where no other release can say anything about the fault. Raises Unavailable if it cannot be had."""
        route = trial.route
        target, tool = route.target, blamed_tool(route, trial.artifact.format, finding.cause)
        if not self.knows(tool):
            return None
        if finding.shared and finding.cause != "cpu-model":
            return self.on_native(tool)
        # Only Debian's builds have the devices of Debian's build.
        if target.is_stock and target.takes_pins and tool is route.runtime and not route.producer:
            release = self.on_target(tool, target)
            return release if release and (route.device == CPU or release.target.takes_debians_release) else None
        return None

    def knows(self, tool: type[Tool]) -> bool:
        return bool(distributions.find(tool) and self._executor.settings.try_newest)

    def on_native(self, tool: type[Tool]) -> Release:
        """Raises Unavailable if it cannot be had."""
        library = distributions.require(tool).name
        if library not in self._found:
            try:
                self._found[library] = self._started(library, tool)
            except ArchdiffError as error:
                self._found[library] = str(error)
        if isinstance(found := self._found[library], str):
            raise Unavailable(found)
        return found

    def on_target(self, tool: type[Tool], target: Target) -> Release | None:
        """The newest wheel or Debian package for the target, if any. Raises Unavailable if that cannot be asked."""
        if target.is_native:
            return self.on_native(tool)
        key = library, arch = distributions.require(tool).name, target.arch.name
        if key not in self._built:
            try:
                self._built[key] = self._daily(f"{library}-{arch}", lambda: self._built_for(tool, target))
            except ArchdiffError as error:
                self._built[key] = str(error)
        if isinstance(built := self._built[key], str):
            raise Unavailable(built)
        return Release(library, built, target.pinned(tool, str(built))) if built else None

    def is_in_use(self, release: Release, route: Route, source: str, cause: str) -> bool:
        tool = blamed_tool(route, source, cause)
        place = next((step.target for step in route.steps(source) if step.converter is tool), route.target)
        version = wheel_version(place, tool)
        if version is None and place.has_debians_runtimes:
            packages = self._executor.guests.environments.get(place.key_of(tool), {}).get("packages", {})
            version = distributions.release_of(packages.get(distributions.require(tool).debian, ""))
        return version is not None and version >= release.version

    def _built_for(self, tool: type[Tool], target: Target) -> Version | None:
        distribution, found = distributions.require(tool), list[Version]()
        if distribution.debian and not target.arch.has_wheels:
            return self._executor.guests.images.newest_in_debian(distribution.debian, target.arch)
        _asked(distribution.name)  # or pip without an index would look like one without such wheels
        for python in releases.DEBIANS_PYTHONS:
            found += wheels.versions(distribution.name, (*python.pip_options(target.arch), *IMPATIENT))
        return max((each for each in found if not each.is_prerelease), default=None)

    def _started(self, library: str, tool: type[Tool]) -> Release:
        def started() -> Version:
            version = _asked(library)
            if (release := self._on_native(library, tool, version)).target.pin:
                self._executor.guests.session(release.target, tool)  # so that a remembered release needs no network
            return version

        version = self._daily(f"{library}-python{releases.OWN_PYTHON.version}", started)
        assert version
        return self._on_native(library, tool, version)

    @staticmethod
    def _on_native(library: str, tool: type[Tool], version: Version) -> Release:
        installed = wheel_version(native(), tool)
        if installed and installed >= version:
            return Release(library, installed, native())
        return Release(library, version, native().pinned(tool, str(version)))

    def _daily(self, name: str, ask: Callable[[], Version | None]) -> Version | None:
        note = self._executor.settings.cache / NOTES / name
        if remembered := _remembered(note):
            return remembered
        if version := ask():
            with contextlib.suppress(OSError):
                note.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(note, str(version), durable=False)
        return version


def _remembered(note: Path) -> Version | None:
    with contextlib.suppress(OSError, InvalidVersion, UnicodeError):
        if 0 <= time.time() - note.stat().st_mtime < REMEMBERED_SECONDS:
            return Version(note.read_text())
    return None


def _asked(library: str) -> Version:
    listed = frozenset[Version]()
    with contextlib.suppress(ArchdiffError):
        listed = wheels.versions(library, (wheels.ONLY_WHEELS, *IMPATIENT))
    if final := [each for each in listed if not each.is_prerelease]:
        return max(final)
    raise Unavailable(f"pip could not list the releases of {library}.")
