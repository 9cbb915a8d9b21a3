"""Python requirements for the images: resolved once for all sides, and installed into a folder for each."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shlex
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.errors import HarnessError, Unavailable, UsageError
from archdiff.harness.images import cache, programs, tree, wheels
from archdiff.harness.images.packages import Package
from archdiff.harness.progress import Display
from archdiff.harness.suites.additions import PROJECT_FILES, Additions
from archdiff.harness.suites.images import SuiteImages, native_program, python_version

DEBIANS_NAMES = {"pillow": "pil", "scikit-learn": "sklearn", "scikit-image": "skimage", "pyzmq": "zmq"}
"""Where Debian goes by a module's name that is not in the project's."""
NO_COMPILER = "archdiff-compiles-nothing"
NO_COMPILERS = dict.fromkeys(("CC", "CXX", "FC", "RUSTC"), NO_COMPILER)
"""What they made would be for this machine, and could take an hour to be refused."""
INCLUDED = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)
INDEX_OPTION = re.compile(r"^\s*(-[if]|--(?:extra-)?index-url|--find-links|--trusted-host)[\s=]+(\S+)", re.MULTILINE)
NOT_SOURCES = ("__pycache__", "archdiff-report", "build", "dist", "node_modules")
PURE = "-none-any.whl"


@dataclass(frozen=True)
class Chosen:
    name: str
    version: str
    source: str
    """What pip builds it from, or its wheel. Empty for a wheel from an index, which may differ between the sides."""
    is_local: bool

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Requirements:
    """pip resolves them in the control's Python, where it sees what Debian's packages provide."""

    def __init__(self, additions: Additions, control: cache.Entry, images: SuiteImages, display: Display) -> None:
        self._additions, self._control, self._images, self._display = additions, control, images, display
        self._python = python_version(control.root)
        self._texts = dict(_texts(additions.files))
        self._indexes = [word for path, text in self._texts.items() for word in _index_options(path, text)]
        self._chosen: list[Chosen] | None = None
        self._stamps: dict[Chosen, str] = {}
        debians = metadata.distributions(path=[str(control.root / "usr/lib/python3/dist-packages")])
        self._provided = {canonicalize_name(each.name): each.version for each in debians if each.name}

    def folder(self, arch: Architecture | None) -> cache.Entry:
        """With `arch` None, it holds only pure Python."""
        if self._chosen is None:
            self._chosen = self._resolved(arch)
            # Once, since a build may write into the project.
            self._stamps = {each: _stamp(Path(each.source)) for each in self._chosen if each.is_local}
        fetched = [each for each in self._chosen if not each.is_local]
        local = list(self._stamps)
        name = f"{arch.name if arch else 'pure'}-requirements"
        base = self._images.kept(name, [self._python, fetched], lambda root: self._install(fetched, root, arch))
        if not local:
            return base

        def build(root: Path) -> dict[str, Any]:
            for older in self._images.folder.glob(f"{own}-{'?' * 10}"):
                cache.remove(older)
            tree.mirror(base.root, root)
            return self._install(local, root, arch)

        own = f"{name}-{_digest([base.folder.name, local])}"
        return self._images.kept(own, list(self._stamps.values()), build)

    def _resolved(self, arch: Architecture | None) -> list[Chosen]:
        asked = [*self._additions.requirements, *(word for path in self._additions.files for word in ("-r", str(path)))]

        def resolve(root: Path) -> dict[str, Any]:
            if arch:
                self._refuse_early(arch)
            with self._display.task("Resolving the requirements"):
                return {"chosen": [vars(_chosen(each)) for each in self._dry_run(asked)]}

        # A project's own requirements are in its files, and a wheel's in itself.
        patterns = (*PROJECT_FILES, "requirements*.txt")
        files = [path for each in self._local_paths() for name in patterns for path in sorted(each.glob(name))]
        stamps = [_stamp(path) for path in (*files, *filter(Path.is_file, self._local_paths()))]
        ingredients = [self._control.facts["id"], asked, list(self._texts.values()), stamps]
        return [Chosen(**each) for each in self._images.kept("resolution", ingredients, resolve).facts["chosen"]]

    def _local_paths(self) -> list[Path]:
        lines = (*self._additions.requirements, *self._lines())
        words = (re.sub(r"^(-e|--editable)\s+|\[[^/]*\]$", "", line) for line in lines)
        return [Path(word).absolute() for word in words if word.startswith(".") or "/" in word]

    def _lines(self) -> list[str]:
        lines = (
            re.split(r"(?:^|\s)#|\s--|\\$", line)[0] for text in self._texts.values() for line in text.splitlines()
        )
        return list(filter(None, map(str.strip, lines)))

    def _refuse_early(self, arch: Architecture) -> None:
        """To resolve torch for this machine, pip may fetch gigabytes, and for an old numpy it would try to build it."""
        lines = [*self._additions.requirements, *self._lines()]
        for project in self._local_paths():
            with contextlib.suppress(OSError, ValueError):  # pip will say what is wrong
                lines += (
                    tomllib.loads((project / "pyproject.toml").read_text("utf-8"))
                    .get("project", {})
                    .get("dependencies", [])
                )
        lacking = []
        for requirement in _unconditional(lines):
            name, wanted = canonicalize_name(requirement.name), requirement.specifier
            if name in self._provided and wanted.contains(self._provided[name], prereleases=True):
                continue
            package = self._debians(name, arch)
            if package and not package.path.endswith("_all.deb") and not any(wanted.filter(self._versions(name, arch))):
                lacking.append(self._no_build(f"{name}{wanted}", name, arch))
        if lacking:
            raise Unavailable(" ".join(dict.fromkeys(lacking)))

    def _dry_run(self, asked: Sequence[str]) -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory(prefix="archdiff-") as folder, _tidying(self._local_paths()):
            python, report = Path(folder, "python"), Path(folder, "report.json")
            program = shlex.join(native_program(self._control.root, "python3"))
            home = shlex.quote(str(self._control.root / "usr"))
            variables = f'PYTHONEXECUTABLE="$0" PYTHONHOME={home} PYTHONNOUSERSITE=1'
            python.write_text(f'#!/bin/sh\n{variables} exec {program} "$@"\n')
            python.chmod(0o755)
            install = ["install", "--dry-run", "--prefer-binary", "--break-system-packages", "--report", str(report)]
            try:
                _pip(["--python", str(python), *install, *asked])
            except programs.ProgramFailed as error:
                if "Retrying" in error.output:
                    raise HarnessError(
                        f"--with: pip cannot reach its index. Check the network. ({error.gist})"
                    ) from error
                raise UsageError(
                    f"--with: pip cannot resolve the requirements for Python {self._python}. Each must be in Debian "
                    f"or in pip's index, and one without a wheel cannot have compiled code. ({_gist(error)})"
                ) from error
            return list(json.loads(report.read_bytes())["install"])

    def _install(self, chosen: Sequence[Chosen], root: Path, arch: Architecture | None) -> dict[str, Any]:
        (root / "bin").mkdir(exist_ok=True)
        if chosen:
            title = f"Installing {', '.join(each.name for each in chosen)[:200]}"
            with self._display.task(title), tempfile.TemporaryDirectory(dir=root.parent) as folder:
                self._pip_install(chosen, folder, arch)
                _move_in(Path(folder), root)
                self._images.compile(root)
        found = metadata.distributions(path=[str(root)])
        return {"wheels": {each.name: each.version for each in found}} | ({"arch": arch.name} if arch else {})

    def _pip_install(self, chosen: Sequence[Chosen], folder: str, arch: Architecture | None) -> None:
        pins = [self._wheel(each, arch) if each.source else f"{each.name}=={each.version}" for each in chosen]
        try:
            _pip(["install", "--no-compile", "--no-deps", "--target", folder, *self._options(arch), *pins])
        except programs.ProgramFailed as error:
            lacking = [
                self._no_build(str(each), each.name, arch)
                for each in chosen
                if not each.source and each.version not in self._versions(each.name, arch)
            ]
            if lacking:
                raise Unavailable(" ".join(lacking)) from error
            raise HarnessError(f"--with: pip cannot install the requirements. ({error.gist})") from error

    def _wheel(self, chosen: Chosen, arch: Architecture | None) -> str:
        """The one wheel that all sides get."""
        if chosen.source.endswith(".whl"):
            wheel = chosen.source
        else:
            name = f"wheel-{_digest(chosen)}"

            def build(root: Path) -> dict[str, Any]:
                for older in self._images.folder.glob(f"{name}-{'?' * 10}"):
                    cache.remove(older)
                try:
                    with _tidying([Path(chosen.source)] * chosen.is_local):
                        _pip(
                            [
                                "wheel",
                                "--no-deps",
                                "--ignore-requires-python",
                                "-w",
                                str(root),
                                *self._indexes,
                                chosen.source,
                            ]
                        )
                except programs.ProgramFailed as error:
                    if NO_COMPILER in error.output:
                        raise Unavailable(self._no_build(str(chosen), chosen.name, arch)) from error
                    raise Unavailable(f"{chosen.name} does not build as pure Python. ({_gist(error)})") from error
                return {}

            wheel = str(next(self._images.kept(name, [self._stamps.get(chosen)], build).root.glob("*.whl")))
        if not wheel.endswith(PURE):
            raise Unavailable(self._no_build(str(chosen), chosen.name, arch))
        return wheel

    def _options(self, arch: Architecture | None) -> list[str]:
        pure = [wheels.ONLY_WHEELS, f"--python-version={self._python}", "--platform=any"]
        return [*(wheels.platform_options(arch, self._python) if arch else pure), *self._indexes]

    def _versions(self, name: str, arch: Architecture | None) -> set[str]:
        return set(map(str, wheels.versions(name, tuple(self._options(arch)))))

    def _no_build(self, what: str, name: str, arch: Architecture | None) -> str:
        place = f"Python {self._python} on {arch.name}" if arch else "your own build"
        return f"{what} has compiled code, and no build for {place}. {self._advice(name, arch)}"

    def _advice(self, name: str, arch: Architecture | None) -> str:
        if arch and (package := self._debians(name, arch)):
            fix = "allow that version" if canonicalize_name(name) in self._provided else f"add --with {package.name}"
            return f"Debian has it as {package.name} {package.version}: {fix}."
        return "Build a wheel for each side, and name those as `wheels` of targets in archdiff.toml."

    def _debians(self, name: str, arch: Architecture) -> Package | None:
        name = canonicalize_name(name)
        bare = re.sub(r"^(python-|py)|(-contrib)?-(python|py|cpu|binary)(-headless)?$", "", name)
        names = (f"python3-{each}" for each in (DEBIANS_NAMES.get(name, name), bare, name.replace("-", ".")))
        return next(filter(None, (self._images.debian_package(each, arch) for each in names)), None)


def install_own_wheels(paths: Sequence[Path], root: Path, arch: Architecture, python: str) -> None:
    """A target's `wheels`, over what `root` holds."""
    with tempfile.TemporaryDirectory(dir=root.parent) as folder:
        options = [*wheels.platform_options(arch, python), "--no-deps"]
        wheels.install(list(map(str, paths)), Path(folder), options, lambda *_: None, f"Python {python} on {arch.name}")
        _move_in(Path(folder), root)


def _unconditional(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            if not ((requirement := Requirement(line)).url or requirement.marker):
                yield requirement


def _pip(arguments: Sequence[str]) -> None:
    env = {**wheels.OWN_CHOICES, **NO_COMPILERS, "PYTHONPATH": "", "PIP_REQUIRE_VIRTUALENV": "0"}
    programs.run([*wheels.PIP, *arguments], env, name="pip")


def _gist(error: programs.ProgramFailed) -> str:
    """Of a failed build, pip's own error says only that a subprocess failed."""
    lines = [line.strip() for line in error.output.partition("[end of output]")[0].splitlines() if line.strip()]
    return " ".join(lines[-3:])[-600:] if "[end of output]" in error.output else error.gist


def _chosen(item: dict[str, Any]) -> Chosen:
    name, version, origin = item["metadata"]["name"], item["metadata"]["version"], item["download_info"]
    address = urlsplit(origin["url"])
    if vcs := origin.get("vcs_info"):
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return Chosen(name, version, f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}{folder}", False)
    if item["is_direct"] and address.scheme == "file":
        return Chosen(name, version, unquote(address.path), True)
    if item["is_direct"]:
        return Chosen(name, version, origin["url"], False)
    return Chosen(name, version, "" if address.path.endswith(".whl") else f"{name}=={version}", False)


def _move_in(installed: Path, root: Path) -> None:
    """File by file, since packages share namespaces and `bin`. Scripts get the target's Python."""
    for name, _ in list(cache.walk(installed)):
        source, place = installed / name, root / name
        if name.startswith("bin/") and os.fsencode(sys.executable) in (script := source.read_bytes())[:1000]:
            source.write_bytes(b"#!/usr/bin/env python3\n" + script.partition(b"\n")[2])
        place.parent.mkdir(parents=True, exist_ok=True)
        source.replace(place)


@contextlib.contextmanager
def _tidying(projects: Sequence[Path]) -> Iterator[None]:
    """setuptools builds in the project, and its `build` would bring deleted modules back next time."""

    def made() -> set[Path]:
        return {
            path for each in projects for name in ("build", "*.egg-info", "*/*.egg-info") for path in each.glob(name)
        }

    before = made()
    try:
        yield
    finally:
        for path in made() - before:
            cache.remove(path)


def _texts(files: Iterable[Path], within: tuple[Path, ...] = ()) -> Iterator[tuple[Path, str]]:
    """Those files and the ones that they include. What is missing, pip will report."""
    for path in (each.resolve() for each in files if each.is_file() and each.resolve() not in within):
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
        yield path, text
        yield from _texts((path.parent / name for name in INCLUDED.findall(text)), (*within, path))


def _index_options(path: Path, text: str) -> Iterator[str]:
    for option, value in INDEX_OPTION.findall(text):
        yield from (option, str(path.parent / value) if (path.parent / value).exists() else os.path.expandvars(value))


def _stamp(source: Path) -> str:
    """It changes with any file that could go into the wheel."""
    files = [source] * source.is_file()
    for folder, folders, names in os.walk(source):
        at_top = NOT_SOURCES if folder == str(source) else NOT_SOURCES[:1]
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name.endswith(".egg-info") or name in at_top)
            and not any(Path(folder, name, mark).exists() for mark in ("pyvenv.cfg", "report.html", "journal.jsonl"))
        )
        files += [Path(folder, name) for name in sorted(names)]
    return _digest([(path, (info := path.stat()).st_size, info.st_mtime_ns) for path in files if path.exists()])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]
