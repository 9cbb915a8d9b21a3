"""Installs Python wheels with pip, so that the user's index settings apply."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import Version

from archdiff.harness.config.addresses import without_credentials
from archdiff.harness.config.architectures import Architecture
from archdiff.harness.errors import HarnessError, Unavailable
from archdiff.harness.images import programs
from archdiff.harness.progress import Update

NEWEST_GLIBC = 60
ONLY_WHEELS = "--only-binary=:all:"
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OWN_CHOICES = {"PIP_CONSTRAINT": os.devnull, "PIP_REQUIREMENT": os.devnull, "PIP_USER": "0", "PIP_QUIET": "0"}
"""The user's pins and requirements are for the environment that archdiff is in, and do not fit a guest's."""
NOT_FETCHED = re.compile(r"Could not fetch URL (\S+): (?!404|410)(.*?)(?: - skipping)?$", re.M)
YANKED = re.compile(r"Skipping link: yanked for reason: .*/[^/-]+-(\d[\w.!]*)-[^/]*\.whl")
NOTHING_FITS = ("No matching distribution", "not a supported wheel", "ResolutionImpossible")


class IndexDown(HarnessError):
    pass


@dataclass(frozen=True)
class Listing:
    fitting: frozenset[Version]
    """Those with a wheel that fits, pre-releases included."""
    yanked: frozenset[Version]
    """Whether they fit is not known. pip installs one only if it is named."""


def install(
    requirements: Sequence[str], folder: Path, options: Sequence[str], update: Update, what: str
) -> dict[str, str]:
    """Returns the versions of all that the folder then holds."""

    def on_line(line: str) -> None:
        if line.startswith(("Collecting", "Installing")):
            update(" ".join(line.lower().split()[:2]), None)

    pip = ["install", "--no-compile", "--upgrade", "--target", str(folder)]
    try:
        _pip([*pip, *options, "--", *requirements], on_line)
    except (programs.ProgramFailed, IndexDown) as error:
        if _is_final(error):
            raise Unavailable(f"No wheel fits {what}. ({_gist(error)})") from error
        raise HarnessError(f"Cannot install wheels for {what}. Check the network. ({_gist(error)})") from error
    names = (info.name.removesuffix(".dist-info").rpartition("-") for info in sorted(folder.glob("*.dist-info")))
    return {name: version for name, _, version in names}


def versions(name: str, options: tuple[str, ...]) -> frozenset[Version]:
    return listing(name, options).fitting


@cache
def listing(name: str, options: tuple[str, ...]) -> Listing:
    """Raises HarnessError unless every index has answered, since part of a list would pass for the whole."""
    log: list[str] = []
    try:
        _pip(["index", "versions", "--pre", *options, "--", name], logged=log.append, needs_every_index=True)
    except (programs.ProgramFailed, IndexDown) as error:
        if not _is_final(error):
            raise HarnessError(f"Cannot list the releases of {name}. Check the network. ({_gist(error)})") from error
    listed = log[0].partition("Available versions:")[2].partition("\n")[0].replace(",", " ").split()
    return Listing(frozenset(map(Version, listed)), frozenset(map(Version, YANKED.findall(log[0]))))


def fits(name: str, version: Version, options: tuple[str, ...]) -> bool:
    found = listing(name, options)
    if version in found.fitting or version not in found.yanked:
        return version in found.fitting
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return bool(install([f"{name}=={version}"], Path(scratch), [*options, "--no-deps"], lambda *_: None, name))
        except Unavailable:
            return False


def _pip(
    arguments: Sequence[str],
    on_line: Callable[[str], None] = lambda line: None,
    logged: Callable[[str], None] = lambda log: None,
    needs_every_index: bool = False,
) -> None:
    """pip passes over an index that fails, and says so only in its log."""
    with tempfile.NamedTemporaryFile(prefix="archdiff-pip-") as file:
        failure = None
        try:
            programs.run([*PIP, "--log", file.name, *arguments], OWN_CHOICES, on_line, "pip")
        except programs.ProgramFailed as error:
            failure = error
        logged(log := file.read().decode(errors="replace"))
    for address, reason in NOT_FETCHED.findall(log) if failure or needs_every_index else ():
        # An extra index on S3, such as PyTorch's, says 403 of a project that it lacks.
        if not (reason.startswith("403") and "Fetched page" in log):
            raise IndexDown(without_credentials(f"{address}: {reason}")[:400])
    if failure:
        raise failure


def _is_final(error: HarnessError) -> bool:
    return isinstance(error, programs.ProgramFailed) and any(verdict in error.output for verdict in NOTHING_FITS)


def _gist(error: HarnessError) -> str:
    return error.gist if isinstance(error, programs.ProgramFailed) else str(error)


def platform_options(arch: Architecture, python: str, glibc: int = NEWEST_GLIBC) -> list[str]:
    machine = "armv7l" if arch.name == "armv7" else arch.name
    tags = [f"manylinux_2_{minor}" for minor in range(glibc, 16, -1)] + ["manylinux2014", "linux"]
    platforms = [f"--platform={tag}_{machine}" for tag in tags]
    return [ONLY_WHEELS, f"--python-version={python}", "--implementation=cp", *platforms]
