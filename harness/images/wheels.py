"""Installs Python wheels with pip, so that the user's index settings apply."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from packaging.version import Version

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.errors import HarnessError, Unavailable
from archdiff.harness.images import programs
from archdiff.harness.progress import Update

NEWEST_GLIBC = 60
ONLY_WHEELS = "--only-binary=:all:"
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OWN_CHOICES = {"PIP_CONSTRAINT": os.devnull, "PIP_REQUIREMENT": os.devnull, "PIP_USER": "0"}
"""The user's pins and requirements are for the environment that archdiff is in, and do not fit a guest's."""


def install(
    requirements: Sequence[str], folder: Path, options: Sequence[str], update: Update, what: str
) -> dict[str, str]:
    """Returns the versions of all that the folder then holds."""

    def on_line(line: str) -> None:
        if line.startswith(("Collecting", "Installing")):
            update(" ".join(line.lower().split()[:2]), None)

    pip = [*PIP, "install", "--no-compile", "--upgrade"]
    try:
        programs.run([*pip, "--target", folder, *options, "--", *requirements], OWN_CHOICES, on_line, "pip")
    except programs.ProgramFailed as error:
        if _is_final(error):
            raise Unavailable(f"No wheel fits {what}. ({error.gist})") from error
        raise HarnessError(f"Cannot install wheels for {what}. Check the network. ({error.gist})") from error
    names = (info.name.removesuffix(".dist-info").rpartition("-") for info in sorted(folder.glob("*.dist-info")))
    return {name: version for name, _, version in names}


@cache
def versions(name: str, options: tuple[str, ...]) -> frozenset[Version]:
    """Those with a wheel that fits, pre-releases included."""
    lines: list[str] = []
    try:
        programs.run([*PIP, "index", "versions", "--pre", *options, "--", name], OWN_CHOICES, lines.append, "pip")
    except programs.ProgramFailed as error:
        if not _is_final(error):
            raise HarnessError(f"Cannot list the releases of {name}. Check the network. ({error.gist})") from error
    listed = "".join(lines).partition("Available versions:")[2].partition("\n")[0]
    return frozenset(map(Version, listed.replace(",", " ").split()))


def _is_final(error: programs.ProgramFailed) -> bool:
    """pip also says that nothing matches when it cannot reach its index."""
    verdicts = ("No matching distribution", "not a supported wheel", "ResolutionImpossible")
    return any(verdict in error.output for verdict in verdicts) and "Retrying" not in error.output


def platform_options(arch: Architecture, python: str, glibc: int = NEWEST_GLIBC) -> list[str]:
    machine = "armv7l" if arch.name == "armv7" else arch.name
    tags = [f"manylinux_2_{minor}" for minor in range(glibc, 16, -1)] + ["manylinux2014", "linux"]
    platforms = [f"--platform={tag}_{machine}" for tag in tags]
    return [ONLY_WHEELS, f"--python-version={python}", "--implementation=cp", *platforms]
