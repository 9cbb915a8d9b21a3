"""Installs Python wheels with pip, so that the user's index settings apply."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.errors import HarnessError, Unavailable
from archdiff.harness.images import programs
from archdiff.harness.progress import Update

NEWEST_GLIBC = 60
OWN_CHOICES = {"PIP_CONSTRAINT": os.devnull, "PIP_REQUIREMENT": os.devnull, "PIP_USER": "0"}
"""The user's pins and requirements are for the environment that archdiff is in, and do not fit a guest's."""


def install(
    requirements: Sequence[str], folder: Path, options: Sequence[str], update: Update, what: str
) -> dict[str, str]:
    """Returns the versions of all that the folder then holds."""

    def on_line(line: str) -> None:
        if line.startswith(("Collecting", "Installing")):
            update(" ".join(line.lower().split()[:2]), None)

    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile", "--upgrade"]
    try:
        programs.run([*pip, "--target", folder, *options, "--", *requirements], OWN_CHOICES, on_line, "pip")
    except programs.ProgramFailed as error:
        no_wheel = "No matching distribution" in error.output or "not a supported wheel" in error.output
        if no_wheel and "Retrying" not in error.output:
            raise Unavailable(f"No wheel fits {what}. ({error.gist})") from error
        raise HarnessError(f"Cannot install wheels for {what}. Check the network. ({error.gist})") from error
    names = (info.name.removesuffix(".dist-info").rpartition("-") for info in sorted(folder.glob("*.dist-info")))
    return {name: version for name, _, version in names}


def platform_options(arch: Architecture, python: str) -> list[str]:
    machine = "armv7l" if arch.name == "armv7" else arch.name
    tags = [f"manylinux_2_{minor}" for minor in range(NEWEST_GLIBC, 16, -1)] + ["manylinux2014", "linux"]
    platforms = [f"--platform={tag}_{machine}" for tag in tags]
    return ["--only-binary=:all:", f"--python-version={python}", "--implementation=cp", *platforms]
