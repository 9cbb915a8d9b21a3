"""Finds a runtime's newest release, and asks whether it still has a fault."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from archdiff.harness.config import distributions
from archdiff.harness.config.targets import Target, native
from archdiff.harness.errors import ArchdiffError, Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.images import releases, wheels
from archdiff.harness.triage.provoke import is_right, provoked, shows
from archdiff.harness.triage.sighting import Sighting
from archdiff.harness.versions.library import blamed_tool, wheel_version
from archdiff.reports.codec import write_atomically
from archdiff.reports.results import Finding
from archdiff.reports.wording import one_line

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

    def taking(self, route: Route) -> Route:
        return replace(route, target=self.target)


class Newest:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._found: dict[str, Release | str] = {}
        self._built: dict[tuple[str, str], list[Version] | str] = {}

    def judged(self, sighting: Sighting) -> Finding:
        """The finding with what the newest release makes of its model."""
        finding, trial = sighting.finding, sighting.trial
        try:
            if (release := self.worth_trying(trial, finding)) is None:
                return finding
            if self.is_in_use(release, trial.route, trial.artifact.format, finding.cause):
                return replace(finding, newest=f"This is the newest, {release}.", fixed_in_newest=False)
            route = release.taking(trial.route)
            other = provoked(self._executor, route, trial.artifact, finding, sighting.earlier)
            if sighting.earlier:
                self._executor.guests.session(route.guest, route.runtime).retire_worker()
        except ArchdiffError as error:
            return replace(finding, newest=f"Not tried: {one_line(str(error), 300)}")
        if is_right(other):
            return replace(finding, newest=f"{release} on native is right.", fixed_in_newest=True)
        if shows(other, finding.verdict, finding.stage, finding.symptom):
            return replace(finding, newest=f"{release} on native still has the fault.", fixed_in_newest=False)
        said = f"{other.verdict} ({one_line(other.detail, 160)})"
        return replace(finding, newest=f"{release} on native ends in another way, which proves nothing: {said}.")

    def worth_trying(self, trial: Trial, finding: Finding) -> Release | None:
        """None where this machine's CPU can say nothing about the fault. Raises Unavailable if it cannot be had."""
        tool = blamed_tool(trial.route, trial.artifact.format, finding.cause)
        return self.on_native(tool) if self.knows(tool) and finding.shared and finding.cause != "cpu-model" else None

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
        """The newest that has a wheel for the target, if any has. Raises Unavailable if pip cannot say."""
        if target.is_native:
            return self.on_native(tool)
        key = library, _ = distributions.require(tool).name, target.arch.name
        if key not in self._built:
            try:
                _asked(library)  # or a silent index would look like one without such wheels
                options = ((*each.pip_options(target.arch), *IMPATIENT) for each in releases.DEBIANS_PYTHONS)
                self._built[key] = [
                    e for each in options for e in wheels.versions(library, each) if not e.is_prerelease
                ]
            except ArchdiffError as error:
                self._built[key] = str(error)
        if isinstance(built := self._built[key], str):
            raise Unavailable(built)
        return Release(library, max(built), target.pinned(tool, str(max(built)))) if built else None

    @staticmethod
    def is_in_use(release: Release, route: Route, source: str, cause: str) -> bool:
        tool = blamed_tool(route, source, cause)
        place = next((step.target for step in route.steps(source) if step.converter is tool), route.target)
        version = wheel_version(place, tool)
        return version is not None and version >= release.version

    def _started(self, library: str, tool: type[Tool]) -> Release:
        note = self._executor.settings.cache / "newest" / f"{library}-python{releases.OWN_PYTHON.version}"
        remembered = _remembered(note)
        version = remembered or _asked(library)
        installed = wheel_version(native(), tool)
        if installed and installed >= version:
            release = Release(library, installed, native())
        else:
            release = Release(library, version, native().pinned(tool, str(version)))
            self._executor.guests.session(release.target, tool)
        # Only now, so that a remembered release needs no network.
        with contextlib.suppress(OSError):
            if not remembered:
                note.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(note, str(version), durable=False)
        return release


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
