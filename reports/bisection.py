"""bisect.json, and what it says in sentences."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Literal

from archdiff.reports.codec import ReportError, to_json, write_atomically
from archdiff.reports.wording import counted, one_line

FILE = "bisect.json"
OPENING = rb'\{\s*"schema":\s*\d+,\s*"written_by":\s*"archdiff bisect"'
Mark = Literal["good", "bad", "skipped"]


@dataclass(frozen=True)
class Tried:
    version: str
    result: Mark
    verdict: str = ""
    """Empty if the release could not be started."""
    detail: str = ""
    changed: str = ""
    """What was changed in the file, so that this release would load it."""


@dataclass(frozen=True, kw_only=True)
class Bisection:
    schema: int = 1
    written_by: str = "archdiff bisect"
    case: str
    runtime: str
    library: str
    """The wheel whose releases were tried."""
    arch: str
    compared_with: str = ""
    fault: str = ""
    introduced_in: str | None = None
    fixed_in: str | None = None
    tried: list[Tried] = field(default_factory=list)
    """Oldest first."""
    not_tried: list[str] = field(default_factory=list)
    complete: bool = True

    @property
    def judged(self) -> list[Tried]:
        return [each for each in self.tried if each.result != "skipped"]


def claim(folder: Path) -> None:
    """Raises ReportError if the file there is not archdiff's."""
    path = folder / FILE
    if not (path.exists() or path.is_symlink()):
        return
    with contextlib.suppress(OSError):
        if path.is_file() and not path.is_symlink() and re.match(OPENING, path.read_bytes()):
            return
    raise ReportError(f"archdiff did not write {path}, and will not replace it. Move it, or name another folder.")


def write(bisection: Bisection, folder: Path) -> None:
    claim(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / FILE, json.dumps(to_json(bisection), indent=1) + "\n")


def lines(bisection: Bisection) -> list[str]:
    rows = [
        f"  {each.version:<12} {each.result:<8} {one_line(' '.join([each.changed, each.detail]), 160)}".rstrip()
        for each in bisection.tried
    ]
    heading = one_line(f"{bisection.case} with {bisection.library} on {bisection.arch}", 400)
    return [heading, *rows, "", *(one_line(each, 2000) for each in _sentences(bisection))]


def _sentences(bisection: Bisection) -> list[str]:
    said = [f"The fault: {bisection.fault}"] if bisection.fault else []
    said += [f"Compared with {bisection.compared_with}."] if bisection.compared_with else []
    said += _conclusion(bisection) if bisection.complete else ["The search was stopped, so it names no release."]
    if left := bisection.not_tried:
        said.append(f"Not tried: {', '.join(left)}. A fault can go and come again; --all tries every release.")
    return said


def _conclusion(bisection: Bisection) -> list[str]:
    judged = bisection.judged
    stretches = [list(same) for result, same in groupby(judged, lambda each: each.result) if result == "bad"]
    if not judged:
        return ["No release could be judged."]
    if not stretches:
        return [f"No fault shows in the {counted(len(judged), 'release')} that could run it."]
    *earlier, last = stretches
    before, after = judged[: judged.index(last[0])], judged[judged.index(last[-1]) + 1 :]
    came = f"{last[0].version} has it already, and no older release could be judged."
    if before:
        doubt = _between(bisection.tried, before[-1], last[0])
        came = f"Introduced in {last[0].version}; {before[-1].version} is right.{doubt}"
    went = f"Not fixed: {last[-1].version}, the newest release that could be judged, has it."
    if after:
        doubt = _between(bisection.tried, last[-1], after[0])
        went = f"Fixed in {after[0].version}; {last[-1].version} has it.{doubt}"
    also = ", ".join(each.version for stretch in earlier for each in stretch)
    return [came, went, *([f"It was there before, too: in {also}."] if also else [])]


def _between(tried: Sequence[Tried], older: Tried, newer: Tried) -> str:
    skipped = ", ".join(each.version for each in tried[tried.index(older) + 1 : tried.index(newer)])
    return f" The change may also lie in {skipped}, which could not be judged." if skipped else ""
