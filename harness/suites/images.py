"""The images in which the user's own code runs: a small Debian system with pytest, and the packages asked for."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from debian.debian_support import Version

from archdiff.harness.config import architectures
from archdiff.harness.config.architectures import Architecture
from archdiff.harness.errors import HarnessError, Unavailable
from archdiff.harness.images import cache, tree
from archdiff.harness.images.packages import Package
from archdiff.harness.images.store import ImageStore
from archdiff.harness.suites.bytecode import compile_tree

SHELL = ("bash", "coreutils", "dash", "debianutils", "diffutils", "findutils", "grep", "gzip", "mawk", "sed", "tar")
BASE_PACKAGES = (*SHELL, "base-files", "libc-bin", "netbase", "python-is-python3", "python3-numpy", "python3-pytest")
MANUALS = tuple(f"usr/share/{name}/" for name in ("doc", "info", "lintian", "locale", "man"))
ALTERNATIVES = {"awk": "mawk", "c++": "g++", "cc": "gcc", "which": "which.debianutils"}
"""The links that install scripts would make."""
OLDEST_PROOT = Version("5.4")
"""Older ones look up statx's paths among the host's files."""
_compiling = threading.Lock()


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
                try:
                    versions = self._debian.extract(arch, [*further, *BASE_PACKAGES], root, update, wanted=_is_wanted)
                except Unavailable as error:
                    raise Unavailable(str(error).replace(f", {', '.join(BASE_PACKAGES)}", "")) from error
                tree.make_runnable(root, arch)
                _complete(root)
                update("compiling its bytecode", 0.8)
                self.compile(root)
            return {"arch": arch.name, "suite": self._settings.suite, "packages": versions}

        return self.kept(f"{arch.name}-system", [BASE_PACKAGES, further], build)

    def compile(self, root: Path) -> None:
        tools = self.tools()
        tag = f"cpython-{python_version(tools).replace('.', '')}"
        with _compiling:  # in turn, so that the second side takes over from the first
            others = [each for each in self.folder.glob("*-system-*/root") if each != root]
            compile_tree(root, native_program(tools, "python3"), tag, others if (root / "usr").is_dir() else ())

    def kept(self, name: str, ingredients: Sequence[object], build: Callable[[Path], dict[str, Any]]) -> cache.Entry:
        return self._ensure(self._folder(name, *ingredients), build)

    def debian_package(self, name: str, arch: Architecture) -> Package | None:
        return self._debian.packages(arch).named(name)


def native_program(root: Path, name: str) -> list[str]:
    return [*tree.launcher(root, architectures.host()), str(root / "usr/bin" / name)]


def python_version(root: Path) -> str:
    return (root / "usr/bin/python3").resolve().name.removeprefix("python")


def local_packages(root: Path) -> str:
    """Where Debian's Python looks first."""
    return f"usr/local/lib/python{python_version(root)}/dist-packages"


def _is_wanted(name: str) -> bool:
    return not name.startswith(MANUALS)


def _complete(root: Path) -> None:
    for name, program in ALTERNATIVES.items():
        if (root / "usr/bin" / program).exists() and not os.path.lexists(root / "usr/bin" / name):
            (root / "usr/bin" / name).symlink_to(program)
    for name in (local_packages(root), "usr/local/bin"):
        (root / name).mkdir(parents=True, exist_ok=True)
