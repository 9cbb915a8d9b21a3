"""Extracts Debian packages into a folder. That needs no apt, no dpkg and no root, and runs no foreign code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.config.distributions import release_of
from archdiff.harness.config.settings import Settings
from archdiff.harness.errors import Unavailable
from archdiff.harness.images import background, cache, slim
from archdiff.harness.images.archives import Unpacker
from archdiff.harness.images.mirror import Mirror, NotThere, OutOfStep, contents
from archdiff.harness.images.packages import IsSpared, Package, PackageList, Unsatisfiable, closure
from archdiff.harness.progress import Display, Update

DOWNLOADS = 6
UPDATES_SURVIVED = 2
UNSTABLE, EXPERIMENTAL = "sid", "experimental"
NEWER_SUITES = (UNSTABLE, EXPERIMENTAL)
OLDER_SUITES = ("testing", "stable", "oldstable")
T = TypeVar("T")


@dataclass(frozen=True)
class Build:
    """One release of a library, as one suite has it."""

    release: Version
    suite: str
    package: str
    """As name=version."""


class Debian:
    def __init__(self, settings: Settings, display: Display, impatient: bool = False) -> None:
        self._settings, self._mirror = settings, Mirror(settings, display, impatient)

    def packages(self, arch: Architecture) -> PackageList:
        suite = self._settings.suite
        return self._through_updates([suite], lambda: self._mirror.packages(suite, arch))

    def builds(self, name: str, arch: Architecture, older_too: bool = True) -> Iterator[Build]:
        """The usual suite's comes first. A suite is read only when its turn comes."""
        for suite in dict.fromkeys((self._settings.suite, *NEWER_SUITES, *OLDER_SUITES * older_too)):
            with contextlib.suppress(NotThere):
                package = self._through_updates([suite], lambda: self._mirror.packages(suite, arch)).named(name)  # noqa: B023
                if package and (release := release_of(package.version)):
                    yield Build(release, suite, f"{name}={package.version}")

    def suites_under(self, suite: str) -> list[str]:
        """experimental is no whole system. On the usual suite, an image differs least from the usual one."""
        return list(dict.fromkeys((self._settings.suite, UNSTABLE))) if suite == EXPERIMENTAL else [suite]

    def has(self, name: str, suites: Sequence[str], arch: Architecture) -> bool:
        return self._through_updates(suites, lambda: any(name in self._mirror.packages(each, arch) for each in suites))

    def extract(
        self,
        arch: Architecture,
        names: Sequence[str],
        root: Path,
        update: Update,
        suite: str = "",
        is_spared: IsSpared = lambda package, by: False,
        wanted: Callable[[str], bool] = slim.is_wanted,
    ) -> dict[str, str]:
        """Fills the empty `root` with the packages and their dependencies, and returns their versions."""
        suite = suite or self._settings.suite
        bases = self.suites_under(suite)

        def resolved() -> list[Package]:
            for base in bases:
                try:
                    lists = [self._mirror.packages(each, arch) for each in dict.fromkeys((base, suite))]
                    return closure(lists, names, is_spared)
                except Unsatisfiable as error:
                    lacking = error
            raise Unavailable(f"Debian {suite} cannot install {', '.join(names)} on {arch.name}: it has no {lacking}.")

        def attempt() -> dict[str, str]:
            update("reading the package lists", 0)
            try:
                return self._unpack(resolved(), root, update, wanted)
            except OutOfStep:
                cache.remove(root)
                root.mkdir(parents=True)
                raise

        return self._through_updates([*bases, suite], attempt)

    def _through_updates(self, suites: Sequence[str], work: Callable[[], T]) -> T:
        """Begins again with new lists if the mirror is updated meanwhile."""
        for _ in range(UPDATES_SURVIVED):
            try:
                return work()
            except OutOfStep:
                self._mirror.forget(suites)
        return work()

    def _unpack(
        self, packages: Sequence[Package], root: Path, update: Update, wanted: Callable[[str], bool]
    ) -> dict[str, str]:
        unpacker = Unpacker(root, wanted)

        def add(package: Package) -> int:
            with contents(self._mirror.download(package)) as archive:
                unpacker.add(archive)
            return package.size

        total, done = sum(package.size for package in packages), 0
        with background.Pool(DOWNLOADS) as pool:
            jobs = [pool.submit(add, package) for package in sorted(packages, key=lambda package: -package.size)]
            for count, job in enumerate(as_completed(jobs), 1):
                done += job.result()
                update(f"{count} of {len(packages)} packages", 0.7 * done / total)
        unpacker.finish()
        return dict(sorted((package.name, package.version) for package in packages))
