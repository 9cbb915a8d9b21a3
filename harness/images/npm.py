"""Installs JavaScript packages with npm, so that the user's registry settings apply."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from packaging.version import Version

from archdiff.harness.errors import HarnessError, Unavailable, UsageError
from archdiff.harness.images import programs

MISSING = "npm fetches onnxruntime-web, and `npm` is not on the PATH: install it with Node"
UNUSED = ("*.map", "*.jsep.wasm", "*.jspi.wasm", "*.asyncify.wasm")
"""Source maps and the builds for GPUs, which are five sixths of the size."""


def install(name: str, version: str, folder: Path) -> None:
    quiet = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-save", "--no-package-lock")
    try:
        _npm(["install", "--prefix", str(folder), *quiet, "--", f"{name}@{version}"])
    except programs.ProgramFailed as error:
        if "ETARGET" in error.output:
            listed = ""
            with contextlib.suppress(HarnessError):
                listed = f" It has: {', '.join(versions(name))}."
            raise UsageError(f"npm finds no release {version} of {name}.{listed}") from error
        if re.search(r"\bE40[34]\b", error.output):
            versions(name)  # or a registry that refuses everything would look like one that lacks this release
            raise Unavailable(f"npm cannot get {name} {version}. ({_said(error)})") from error
        raise HarnessError(f"Cannot install {name} {version}. Check the network. ({_said(error)})") from error
    for path in [path for pattern in UNUSED for path in folder.rglob(pattern)]:
        path.unlink()


@cache
def versions(name: str) -> list[str]:
    """The final releases, oldest first."""
    try:
        return sorted(re.findall(r'"(\d+\.\d+\.\d+)"', _npm(["view", "--json", "--", name, "versions"])), key=Version)
    except programs.ProgramFailed as error:
        raise HarnessError(f"Cannot list the releases of {name}. Check the network. ({_said(error)})") from error


def _npm(arguments: Sequence[str]) -> str:
    if not shutil.which("npm"):
        raise Unavailable(MISSING)
    lines: list[str] = []
    programs.run(["npm", *arguments], on_line=lines.append)
    return "".join(lines)


def _said(error: programs.ProgramFailed) -> str:
    return " ".join(re.findall(r"^npm (?:error|ERR!) (.*)", error.output, re.M)[:3]) or error.gist
