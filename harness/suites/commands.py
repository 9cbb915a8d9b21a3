"""A command on a target: what it sees of this machine, and what the launcher is told."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archdiff.harness.suites import launcher
from archdiff.harness.suites.images import native_program
from archdiff.harness.suites.places import Place

HOSTS_OWN = re.compile(
    r"(LD|LC|QEMU|PROOT|CONDA|PYENV|PYTEST_XDIST)_.*|PATH|SHELL|ENV|BASH_ENV|BASH_FUNC_.*|LANG|LANGUAGE|LOCPATH|GCONV_PATH"
    r"|GLIBC_TUNABLES|JAVA_HOME|VIRTUAL_ENV|PYTHON(HOME|EXECUTABLE|STARTUP|USERBASE|PLATLIBDIR)|PYTEST_CURRENT_TEST"
    r"|OPENBLAS_CORETYPE|ATEN_CPU_CAPABILITY|NPY_(EN|DIS)ABLE_CPU_FEATURES"
)
"""Variables that name this machine's programs, libraries or CPU."""
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
ALWAYS = {"LANG": "C.UTF-8", "PYTHONNOUSERSITE": "1", "ORT_DISABLE_TELEMETRY": "1"}
ACCOUNTS = (Path("/etc/passwd"), Path("/etc/group"))
NETWORK = tuple(map(Path, ("/etc/hosts", "/etc/resolv.conf", "/etc/ssl/certs", "/etc/pki")))
PROJECT_MARKS = (".git", "pyproject.toml", "pytest.ini", "pytest.toml", "setup.cfg", "setup.py", "tox.ini")


@dataclass(frozen=True)
class Command:
    place: Place
    words: Sequence[str]
    folder: Path
    """A temporary one of its own."""
    env: Mapping[str, str]
    serves: bool
    """Whether it talks to archdiff, and ends when its input does."""

    @property
    def users_folders(self) -> list[Path]:
        """The working folder and those that the command names, each with the project around it."""
        words = [*self.words[1:], *os.environ.get("PYTHONPATH", "").split(":")]
        named = [path for path in _paths_in([self.words[0]] * ("/" in self.words[0]) + words) if not _is_system(path)]
        found = {_project_of(path) for path in (Path.cwd(), *named)}
        found = {path for path in found if not self._would_hide_the_target(path)}
        return sorted(path for path in found if not found.intersection(path.parents))

    def _would_hide_the_target(self, path: Path) -> bool:
        if path == Path("/") or (_is_system(path) and len(path.parts) == 2):
            return True
        return bool(self.place.root and any((self.place.root / path.relative_to("/")).glob("*")))

    def launch(self, in_container: bool) -> list[str]:
        """Fills its folder, and returns the launcher's command line."""
        place, target = self.place, self.place.target
        files = (*ACCOUNTS, *NETWORK) if place.root else ()
        home = [] if self._would_hide_the_target(Path.home()) else [Path.home()]
        spec = {
            "proot": native_program(place.tools, "proot"),
            "root": "" if target.is_native else str(place.root or "/"),
            "shared": list(
                map(str, [*self.users_folders, *home, self.folder, *files, *filter(None, [place.packages])])
            ),
            "binds": place.binds,
            "qemu": list(place.qemu),
            "cwd": str(Path.cwd()),
            "command": list(self.words),
            "env": self._environment(in_container),
            "inherits": bool(target.build.image),
            "serves": self.serves,
        }
        (self.folder / "spec.json").write_text(json.dumps(spec))
        script = shutil.copy(launcher.__file__, self.folder)
        python = native_program(place.tools, "python3") if in_container else [sys.executable]
        return [*python, "-I", "-S", "-B", str(script), str(self.folder)]

    def _environment(self, in_container: bool) -> dict[str, str]:
        target, env = self.place.target, dict(os.environ)
        if not target.is_native:
            env = {name: value for name, value in env.items() if not HOSTS_OWN.fullmatch(name)} | ALWAYS
            env |= {} if target.build.image else {"PATH": PATH}
            env |= {"HOME": "/tmp", "TMPDIR": "/tmp"} if in_container else {}
        env = {**self.env, **env, **dict(target.build.env)}
        if self.place.packages and not self.place.binds:
            env["PYTHONPATH"] = ":".join(filter(None, [env.get("PYTHONPATH"), str(self.place.packages)]))
        return env


def _paths_in(words: Sequence[str]) -> Iterator[Path]:
    """Also in an option's value, a test's id, and a line for the shell."""
    for word in words:
        for piece in {
            word,
            word.partition("=")[2],
            word.partition("::")[0],
            *re.findall(r"""(?<![\w.])\.{0,2}/[^\s"';|&<>()]+""", word),
        }:
            if piece and os.path.exists(piece):  # noqa: PTH110 (a word may be too long for a path)
                yield from {Path(os.path.abspath(piece)), Path(piece).resolve()}  # noqa: PTH100


def _is_system(path: Path) -> bool:
    return len(path.parts) < 2 or path.parts[1] in (*launcher.SYSTEM, "dev", "proc", "run", "sys")


def _project_of(path: Path) -> Path:
    """The outermost that has a mark, up to the repository."""
    project = folder = path if path.is_dir() else path.parent
    for each in (folder, *folder.parents[:-1]):
        if each != Path.home() and any(os.path.exists(each / mark) for mark in PROJECT_MARKS):  # noqa: PTH110
            project = each
            if os.path.exists(each / ".git"):  # noqa: PTH110
                break
    return project
