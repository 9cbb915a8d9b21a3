"""Tells archdiff's own files in a folder from the user's. Only the first kind is ever replaced or removed."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from archdiff.reports.codec import ReportError

RESULTS, JOURNAL, CHECKPOINT, MANIFEST = "results.json", "journal.jsonl", "checkpoint.json", "case.json"
OPENINGS = {
    RESULTS: rb'\{\s*"schema":\s*\d+,\s*"summary":\s*\{\s*"models":\s*\d+,\s*"executions"',
    JOURNAL: rb'\{"journal": \d+, "run": "',
    CHECKPOINT: rb'\{"run": "[0-9a-f]{32}", "summary"',
    "junit.xml": rb'<\?xml [^>]*>\s*<testsuites name="archdiff">',
    "summary.md": rb"## archdiff: (passed|new findings|incomplete|unsafe)\s+`",
    "report.html": rb"(?s)<!doctype html>.*<title>archdiff: ",
}
"""How every release has begun each file."""
CASE_NAMES = (
    *(MANIFEST, "graph.json", "tensors.npz", "repro.py", "ISSUE.md"),
    *("model", "source", "prepared", "earlier", "test_data_set_0"),
)
"""What a case folder holds beside its model's files."""


def is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(OPENINGS[path.name], file.read(1024)))


def claim(folder: Path) -> None:
    """Raises ReportError if a report there would replace a file that archdiff did not write."""
    for path in (folder / name for name in OPENINGS):
        if (path.exists() or path.is_symlink()) and not is_ours(path):
            raise _not_ours(path)


def job_folders(folder: Path) -> list[Path]:
    """Those that `run --jobs` has written to."""
    numbered = (job for job in sorted(folder.glob("jobs/*")) if job.name.isdecimal() and not job.is_symlink())
    return [job for job in numbered if is_ours(job / JOURNAL) or is_ours(job / RESULTS)]


def clear(folder: Path) -> None:
    """Removes a report, and its folder too unless something of the user's is in it."""
    clear_jobs(folder)
    clear_cases(folder / "findings")
    for path in filter(is_ours, (folder / name for name in OPENINGS)):
        path.unlink()
    _remove_if_empty(folder)


def clear_jobs(folder: Path) -> None:
    for job in job_folders(folder):
        clear(job)
        _remove_if_empty(job.parent)


def clear_cases(folder: Path) -> None:
    for case in folder.glob("*"):
        if own := list(own_entries(case)):
            for path in own:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            _remove_if_empty(case)
            _remove_if_empty(folder)


def write_case(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces a case in one step, so that a killed run leaves no half of one. What the user added to it stays."""
    own = list(own_entries(folder))
    if not own and (folder.is_symlink() or folder.is_file() or any(folder.glob("*"))):
        raise _not_ours(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        new = Path(scratch, "new")
        for name, data in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(data)
        added = [path for path in folder.glob("*") if path not in own]
        if clash := next((path for path in added if (new / path.name).exists()), None):
            raise _not_ours(clash)
        if folder.exists():
            old = folder.rename(Path(scratch, "old"))
            for path in added:
                (old / path.name).rename(new / path.name)
        new.rename(folder)


def read_case_files(folder: Path) -> dict[str, bytes]:
    """Reports are published, so a link in a case must not pull this machine's files into one."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if "__pycache__" not in path.parts}


def own_entries(case: Path) -> Iterator[Path]:
    """What archdiff wrote into a case folder."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        manifest = json.loads((case / MANIFEST).read_bytes())
        if manifest["finding"]["id"] and not case.is_symlink():
            names = {*CASE_NAMES, *(name.partition("/")[0] for name in manifest["model"]["files"])}
            yield from [path for path in case.iterdir() if path.name in names]


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _not_ours(path: Path) -> ReportError:
    return ReportError(f"archdiff did not write {path}, and will not replace it. Move it, or name another folder.")
