"""Reads the nightly matrix. It needs only the standard library, so that planning a night installs nothing."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

VERSION = 1
RUN, SWEEP, CASES = "run", "sweep", "cases"
KNOWN = Path(__file__).parents[1] / "cases/known"
_KEYS = {"version": int, "seconds": int, "entry": list}
_ENTRY_KEYS = {"arch": str, "producer": str, "shards": int, "required": list, "only_required": bool, "device": str}
_ENTRY_KEYS |= {"family": str, "label": str, "sweep": bool}


class MatrixError(Exception):
    """The matrix, or what was asked of it, is wrong."""


@dataclass(frozen=True)
class Entry:
    arch: str
    required: Sequence[str]
    """The runtimes that must give results, each with a release or without."""
    producer: str = ""
    shards: int = 1
    only_required: bool = False
    """Otherwise every runtime is tried, and the report says why the others are not there."""
    device: str = ""
    family: str = ""
    sweep: bool = True
    label: str = ""
    """Tells its jobs from those of another entry for the same place."""

    @property
    def runtimes(self) -> list[str]:
        return [name.partition("==")[0] for name in self.required]


@dataclass(frozen=True)
class Job:
    entry: Entry
    shard: int

    @property
    def group(self) -> str:
        """The shards of an entry need the same images."""
        entry = self.entry
        words = [entry.arch, entry.producer and f"from-{entry.producer}", entry.device, entry.label]
        return re.sub(r"[^\w-]", "-", "-".join(filter(None, words)))

    @property
    def name(self) -> str:
        return f"{self.group}-{self.shard}"

    @property
    def parts(self) -> dict[str, str]:
        """The folder for each step's report. A family narrows all of the job, and a case names its own producer."""
        entry = self.entry
        has_cases = not entry.producer and any((KNOWN / f"{name}.toml").exists() for name in entry.runtimes)
        steps = [RUN] if entry.family else [RUN, *[SWEEP] * entry.sweep, *[CASES] * has_cases]
        return {step: self.name if step == RUN else f"{self.name}-{step}" for step in steps}

    def command(self, step: str, seconds: float, seed: int) -> list[str]:
        entry = self.entry
        options = {
            "arch": entry.arch,
            "producer-arch": entry.producer,
            "runtime": ",".join(entry.required) if entry.only_required else "all",
            "device": entry.device,
            "family": entry.family,
            "shard": f"{self.shard}/{entry.shards}",
            "seed": str(seed),
        }
        start = {
            RUN: ["archdiff", "run", f"--time={seconds:g}", "--remember"],
            SWEEP: ["archdiff", "sweep"],
            CASES: ["pytest", "-q", "--pyargs", "archdiff.cases", "-k", "test_case", "--all-cases"],
        }
        return [*start[step], *(f"--{option}={value}" for option, value in options.items() if value)]


@dataclass(frozen=True)
class Matrix:
    seconds: int
    entries: Sequence[Entry]

    @property
    def jobs(self) -> list[Job]:
        return [Job(entry, shard) for entry in self.entries for shard in range(1, entry.shards + 1)]

    def job(self, name: str) -> Job:
        jobs = {job.name: job for job in self.jobs}
        _check_names("job", [name], jobs)
        return jobs[name]

    def narrowed(self, archs: Sequence[str], runtimes: Sequence[str], shards: int | None) -> Matrix:
        """An empty list keeps everything. An entry stays only if its producer is among `archs` too."""
        _check_names("architecture", archs, [entry.arch for entry in self.entries])
        _check_names("runtime", runtimes, [name for entry in self.entries for name in entry.runtimes])
        kept = []
        for entry in self.entries:
            required = [name for name in entry.required if not runtimes or name.partition("==")[0] in runtimes]
            if required and (not archs or {entry.arch, entry.producer or entry.arch} <= set(archs)):
                only = entry.only_required or bool(runtimes)
                kept.append(replace(entry, required=required, only_required=only, shards=shards or entry.shards))
        if not kept:
            raise MatrixError(f"no entry has {', '.join(runtimes) or 'a runtime'} on {', '.join(archs)}")
        return replace(self, entries=kept)


def read_matrix(path: Path) -> Matrix:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if table.get("version") != VERSION:
            raise MatrixError(f"version must be {VERSION}")
        _check_table(table, _KEYS, needed=_KEYS)
        for entry in table["entry"]:
            _check_table(entry, _ENTRY_KEYS, needed=("arch", "required"))
            if "==" in "".join(map(str, entry["required"])) and not entry.get("only_required"):
                raise MatrixError(f"the entry for {entry['arch']} names a release, so it needs only_required = true")
        matrix = Matrix(table["seconds"], [Entry(**entry) for entry in table["entry"]])
        names = [job.name for job in matrix.jobs]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise MatrixError(f"two entries both make the job {twice}")
    except (OSError, ValueError, MatrixError) as error:
        raise MatrixError(f"{path}: {error}") from None
    return matrix


def _check_table(table: Any, kinds: Mapping[str, type], needed: Iterable[str]) -> None:
    if not isinstance(table, dict):
        raise MatrixError(f"{table!r} is no table")
    _check_names("key", table, kinds)
    for key, value in table.items():
        if type(value) is not kinds[key] or (type(value) is int and value < 1):
            raise MatrixError(f"{key} cannot be {value!r}")
    for key in needed:
        if not table.get(key):
            raise MatrixError(f"{key} is missing")


def _check_names(what: str, names: Iterable[str], valid: Collection[str]) -> None:
    for name in names:
        if name not in valid:
            raise MatrixError(f"unknown {what} {name!r}; choose from {', '.join(dict.fromkeys(valid))}")
