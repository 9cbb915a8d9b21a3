"""What --with names: Debian's packages, and whatever pip can install."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from archdiff.harness.config import architectures
from archdiff.harness.errors import UsageError
from archdiff.harness.suites.images import SuiteImages

DEBIAN_NAME = re.compile(r"[a-z0-9][a-z0-9.+-]+(=[\w.+:~-]+)?")
PLAIN_LIST = re.compile(r"[\w.+-]+(\s*,\s*[\w.+-]+)+")
WITH_EXTRAS = re.compile(r"(.*?)(\[[\w\s,.-]*\])?", re.DOTALL)
FILE_ENDINGS = (".txt", ".in", ".whl", ".tar.gz", ".zip")
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass(frozen=True)
class Additions:
    debian: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    """Among them the paths of projects and wheels."""
    files: tuple[Path, ...] = ()
    """Requirements files."""

    @property
    def needs_pip(self) -> bool:
        return bool(self.requirements or self.files)


def read_additions(given: Iterable[str], images: SuiteImages) -> Additions:
    debian, requirements, files, either = list[str](), list[str](), list[Path](), list[str]()
    for word in (
        word.strip() for each in given for word in (each.split(",") if PLAIN_LIST.fullmatch(each) else [each])
    ):
        if word.startswith("deb:"):
            debian.append(_debian_name(word.removeprefix("deb:")))
        elif word.startswith("pip:"):
            requirements.append(_requirement(word.removeprefix("pip:")))
        elif local := _local(word):
            path, extras = local
            if path.is_dir() or path.name.endswith(FILE_ENDINGS[2:]):
                requirements.append(f"{path}{extras}")
            else:
                files.append(path)
        elif not DEBIAN_NAME.fullmatch(word):
            requirements.append(_requirement(word))
        else:
            (debian if word.startswith("python3-") or "=" in word or "+" in word else either).append(word)
    found = _in_debian(sorted(either), images) if either else {}
    debian += [package for name in either for package in found[name]]
    requirements += [_requirement(name) for name in either if not found[name]]
    return Additions(tuple(sorted({*debian})), tuple(sorted({*requirements})), tuple(files))


def _local(word: str) -> tuple[Path, str] | None:
    """As with pip, a bare name is no path, though a folder has it."""
    name, extras = WITH_EXTRAS.fullmatch(word).groups("")  # type: ignore[union-attr]
    if "://" in name or not ("/" in name or name.startswith((".", "~")) or name.endswith(FILE_ENDINGS)):
        return None
    path = Path(name).expanduser().resolve()
    if not path.exists():
        raise UsageError(f"--with {word}: there is no such file or folder.")
    if path.suffix == ".deb":
        raise UsageError(f"--with {word}: a .deb file fits one side only. Name a package of Debian's.")
    path = path.parent if path.name in PROJECT_FILES else path
    if path.is_dir() and not any((path / each).exists() for each in PROJECT_FILES[:2]):
        raise UsageError(
            f"--with {word}: the folder has no pyproject.toml or setup.py. "
            "Modules in the working folder or on PYTHONPATH need no --with."
        )
    return path, extras


def _debian_name(word: str) -> str:
    if not DEBIAN_NAME.fullmatch(word):
        raise UsageError(f"--with: {word!r} cannot be the name of a Debian package.")
    return word


def _requirement(word: str) -> str:
    try:
        return word if re.match(r"[\w+]+://", word) else str(Requirement(word))
    except InvalidRequirement:
        raise UsageError(
            f"--with: {word!r} is no Debian package, requirement or path. Give each its own --with."
        ) from None


def _in_debian(names: list[str], images: SuiteImages) -> dict[str, list[str]]:
    """Debian's click is no Python library, and its python3-git is not git. With both, either wish is met."""

    def has(name: str) -> bool:
        return images.debian_package(name, architectures.host()) is not None

    def look_up(root: Path) -> dict[str, Any]:
        return {"names": {name: list(filter(has, (name, f"python3-{name}"))) if has(name) else [] for name in names}}

    return dict(images.kept("names", names, look_up).facts["names"])
