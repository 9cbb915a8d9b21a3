"""Extracts Debian packages into a folder. That needs no apt, no dpkg and no root, and runs no foreign code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from pathlib import Path

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.config.settings import Settings
from archdiff.harness.errors import Unavailable
from archdiff.harness.images import background, slim
from archdiff.harness.images.archives import Unpacker
from archdiff.harness.images.mirror import Mirror, contents
from archdiff.harness.images.packages import Package, Unsatisfiable
from archdiff.harness.progress import Display, Update

DOWNLOADS = 6


class Debian:
    def __init__(self, settings: Settings, display: Display) -> None:
        self._settings, self._mirror = settings, Mirror(settings, display)

    def extract(
        self,
        arch: Architecture,
        names: Sequence[str],
        root: Path,
        update: Update,
        suite: str = "",
        is_spared: Callable[[str], object] = lambda package: False,
        wanted: Callable[[str], bool] = slim.is_wanted,
    ) -> dict[str, str]:
        """Fills `root` with the packages and their dependencies, and returns their versions."""
        suite = suite or self._settings.suite
        update("reading the package lists", 0)
        try:
            packages = self._mirror.packages(suite, arch).closure(names, is_spared)
        except Unsatisfiable as error:
            raise Unavailable(
                f"Debian {suite} cannot install {', '.join(names)} on {arch.name}: it has no {error}."
            ) from error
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
