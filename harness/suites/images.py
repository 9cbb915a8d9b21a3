"""The images in which the user's own code runs: a small Debian system with pytest, and the packages asked for."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from debian.debian_support import Version

from archdiff.harness.config import architectures
from archdiff.harness.config.architectures import Architecture
from archdiff.harness.errors import HarnessError
from archdiff.harness.images import cache, programs, tree
from archdiff.harness.images.packages import Package
from archdiff.harness.images.store import ImageStore

SHELL = ("bash", "coreutils", "dash", "debianutils", "diffutils", "findutils", "grep", "gzip", "mawk", "sed", "tar")
BASE_PACKAGES = (*SHELL, "base-files", "libc-bin", "netbase", "python-is-python3", "python3-numpy", "python3-pytest")
MANUALS = tuple(f"usr/share/{name}/" for name in ("doc", "info", "lintian", "locale", "man"))
ALTERNATIVES = {"awk": "mawk", "c++": "g++", "cc": "gcc", "which": "which.debianutils"}
"""The links that install scripts would make."""
OLDEST_PROOT = Version("5.4")
"""Older ones look up statx's paths among the host's files."""


class SuiteImages(ImageStore):
    def tools(self) -> Path:
        """A tree for this machine with PRoot, and with the images' release of Python."""
        host, suite = architectures.host(), self._settings.suite

        def build(root: Path) -> dict[str, Any]:
            with self._display.task("Fetching PRoot") as update:
                versions = self._debian.extract(host, ["proot", "python3"], root, update)
            if Version(versions["proot"]) < OLDEST_PROOT:
                raise HarnessError(f"The PRoot of Debian {suite} is too old to run your code. Use the suite forky.")
            tree.make_runnable(root, host)
            return {"packages": versions}

        return self.kept("tools-proot", [], build).root

    def system(self, arch: Architecture, packages: Iterable[str]) -> cache.Entry:
        further = sorted(set(packages) - set(BASE_PACKAGES))

        def build(root: Path) -> dict[str, Any]:
            added = f" with {', '.join(further)}" * bool(further)
            with self._display.task(f"Building the {arch.name} image for your code{added}") as update:
                names = [*further, *BASE_PACKAGES]
                versions = self._debian.extract(
                    arch, names, root, update, wanted=lambda name: not name.startswith(MANUALS)
                )
                tree.make_runnable(root, arch)
                _complete(root)
                update("compiling its bytecode", 0.8)
                self.compile(*root.glob("usr/lib/python3*"))
            return {"arch": arch.name, "suite": self._settings.suite, "packages": versions}

        return self.kept(f"{arch.name}-system", [BASE_PACKAGES, further], build)

    def compile(self, *folders: Path) -> None:
        """On this machine's CPU. Under QEMU, importing PyTorch from its sources would take minutes."""
        python = native_program(self.tools(), "python3")
        with contextlib.suppress(programs.ProgramFailed):  # some packages hold samples of bad syntax
            programs.run([*python, "-I", "-m", "compileall", "-qq", "-x", r"/dist-packages/.*/tests?/", *folders])

    def kept(self, name: str, ingredients: Sequence[object], build: Callable[[Path], dict[str, Any]]) -> cache.Entry:
        return cache.ensure(self._folder(name, *ingredients), build, self._display)

    def debian_package(self, name: str, arch: Architecture) -> Package | None:
        return self._debian._mirror.packages(self._settings.suite, arch).named(name)


def native_program(root: Path, name: str) -> list[str]:
    return [*tree.launcher(root, architectures.host()), str(root / "usr/bin" / name)]


def python_version(root: Path) -> str:
    return (root / "usr/bin/python3").resolve().name.removeprefix("python")


def local_packages(root: Path) -> str:
    """Where Debian's Python looks first."""
    return f"usr/local/lib/python{python_version(root)}/dist-packages"


def _complete(root: Path) -> None:
    for name, program in ALTERNATIVES.items():
        if (root / "usr/bin" / program).exists() and not os.path.lexists(root / "usr/bin" / name):
            (root / "usr/bin" / name).symlink_to(program)
    for name in (local_packages(root), "usr/local/bin"):
        (root / name).mkdir(parents=True, exist_ok=True)
