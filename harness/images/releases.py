"""Which releases of a runtime can be installed on a target, and under which Python."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.version import Version

from archdiff.harness.config import architectures, distributions
from archdiff.harness.config.architectures import Architecture
from archdiff.harness.config.distributions import Pin
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import Unavailable, UsageError
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.images import npm, wheels


@dataclass(frozen=True)
class Python:
    version: str
    suite: str = ""
    """The Debian suite that has it. The Python that runs archdiff has none."""
    glibc: int = wheels.NEWEST_GLIBC

    def pip_options(self, arch: Architecture) -> tuple[str, ...]:
        return tuple(wheels.platform_options(arch, self.version, self.glibc) if self.suite else [wheels.ONLY_WHEELS])


OWN_PYTHON = Python(f"{sys.version_info.major}.{sys.version_info.minor}")
DEBIANS_PYTHONS = (Python("3.11", "bookworm", 36), Python("3.13", "trixie", 41))
"""A release gets the first that it has a wheel for, so that as many as possible differ in nothing else."""
FURTHER_PYTHONS = ("3.11", "3.14", "3.9", "3.7")
"""They only tell a release that cannot be had from one that does not exist."""


def releases(tool: str | type[Tool], target: Target) -> list[str]:
    """The final releases that pip, npm or Maven has for the target, oldest first."""
    distribution = distributions.require(tool)
    name = distribution.name
    if not target.takes_pins:
        return []
    if target.is_wasm:
        return npm.versions(distributions.WEB_PACKAGE) if name == "onnxruntime" else []
    if distribution.maven_releases:
        return list(distribution.maven_releases)
    pythons = [OWN_PYTHON] if target.is_native else DEBIANS_PYTHONS
    found = {version for python in pythons for version in wheels.versions(name, python.pip_options(target.arch))}
    return [str(version) for version in sorted(found) if not version.is_prerelease]


def python_for(pin: Pin, arch: Architecture, pythons: Sequence[Python], debians: Collection[Version] = ()) -> Python:
    """`debians` are the releases that could be had in another way, for the message."""
    name, installable = pin.distribution.name, {*debians}
    for python in pythons:
        if wheels.fits(name, pin.version, python.pip_options(arch)):
            return python
        installable.update(wheels.versions(name, python.pip_options(arch)))
    final = sorted(version for version in installable if not version.is_prerelease)
    below, above = [each for each in final if each < pin.version], [each for each in final if each > pin.version]
    nearest = " and ".join(map(str, below[-1:] + above[:1]))
    hint = f" The nearest that can be installed: {nearest}." if nearest else ""
    if not _exists(pin):
        raise UsageError(f"pip finds no release {pin.version} of {name}.{hint}")
    nor = ", and no Debian suite has it there" * bool(debians)
    versions = " or ".join(python.version for python in pythons)
    raise Unavailable(f"{name} {pin.version} has no wheel for Python {versions} on {arch.name}{nor}.{hint}")


def _exists(pin: Pin) -> bool:
    commonest = architectures.ARCHITECTURES[0]
    options = (tuple(wheels.platform_options(commonest, python)) for python in FURTHER_PYTHONS)
    listings = (wheels.listing(pin.distribution.name, each) for each in options)
    # OpenCV 5.0.0 is the wheel 5.0.0.93.
    numbers = (version for each in listings for version in each.fitting | each.yanked)
    return any(pin.version == each or pin.version.release == each.release[:3] for each in numbers)
