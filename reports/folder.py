"""Tells archdiff's own files in a folder from the user's. Only the first kind is ever replaced or removed."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from archdiff.reports.codec import ReportError
from archdiff.reports.swap import write_folder

RESULTS, JOURNAL, CHECKPOINT, MANIFEST = "results.json", "journal.jsonl", "checkpoint.json", "case.json"
PREVIOUS = "results.previous.json"
VIEWS = ("junit.xml", "summary.md", "report.html")
OPENINGS = {
    **dict.fromkeys((RESULTS, PREVIOUS), rb'\{\s*"schema":\s*\d+,\s*"summary":\s*\{\s*"models":\s*\d+,\s*"executions"'),
    JOURNAL: rb'\{"journal": \d+, "run": "',
    CHECKPOINT: rb'\{"run": "[0-9a-f]{32}", "summary"',
    "junit.xml": rb'<\?xml [^>]*>\s*<testsuites name="archdiff">',
    "summary.md": rb"## archdiff: (passed|new findings|incomplete|unsafe|tests differ)\s+`",
    "report.html": rb"(?s)<!doctype html>.*<title>archdiff: ",
}
"""How every release has begun each file."""
CASE_NAMES = (
    *(MANIFEST, "graph.json", "twin.json", "tensors.npz", "repro.py", "Repro.java", "repro.mjs", "ISSUE.md"),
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


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Raises ReportError while another run writes there. The lock ends with its process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ReportError(
                f"Another run of archdiff is writing to {folder}. Wait for it, or name another --report-dir."
            ) from None
        except OSError:  # NFS locks no folders
            pass
        yield
    finally:
        os.close(descriptor)


def remove_views(folder: Path) -> None:
    for path in filter(is_ours, (folder / name for name in VIEWS)):
        path.unlink()


def retire(folder: Path) -> None:
    """An earlier report must not pass for that of a run which cannot write its own. This needs no free space."""
    remove_views(folder)
    if is_ours(folder / RESULTS):
        (folder / RESULTS).replace(folder / PREVIOUS)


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
        with locked(job):  # a killed run's jobs may still be ending
            clear(job)
        _remove_if_empty(job.parent)


def clear_cases(folder: Path) -> None:
    for case in folder.glob("*"):
        if own := own_files(case):
            for path in sorted(own, key=lambda path: path.name == MANIFEST):
                path.unlink()
            for parent in sorted(_folders_of(own, case), reverse=True):
                _remove_if_empty(parent)
            _remove_if_empty(folder)


def write_case(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces a case in one step, so that a killed run leaves no half of one. What the user added to it stays."""
    own = own_files(folder)
    if not own and (folder.is_symlink() or folder.is_file() or any(folder.glob("*"))):
        raise _not_ours(folder)
    ours = own | _folders_of(own, folder)
    added = {path for path in folder.rglob("*") if path not in ours}
    for name, data in files.items():
        path = folder / name
        if path in added and (path.is_symlink() or not path.is_file() or path.read_bytes() != data):
            raise _not_ours(path)
        for parent in (each for each in added.intersection(path.parents) if each.is_symlink() or not each.is_dir()):
            raise _not_ours(parent)
    for path in (each for each in added if each.is_dir() and not os.access(each, os.R_OK | os.X_OK)):
        raise _not_ours(path)
    write_folder(folder, files, sorted(added - {folder / name for name in files}))


def read_case_files(folder: Path) -> dict[str, bytes]:
    """Reports are published, so a link in a case must not pull this machine's files into one."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if "__pycache__" not in path.parts}


def own_files(case: Path) -> set[Path]:
    """What archdiff wrote into a case folder, by its manifest."""
    try:
        manifest = json.loads((case / MANIFEST).read_bytes())
        if not manifest["finding"]["id"] or case.is_symlink():
            return set()
        sets = (manifest.get(key) for key in ("model", "source", "prepared"))
        names = {*CASE_NAMES, *(each.get("folder", "") + name for each in sets if each for name in each["files"])}
        names.update(f"earlier/{index}.frame" for index in range(manifest.get("earlier", 0)))
        for side in ("input", "output"):
            names.update(f"test_data_set_0/{side}_{index}.pb" for index in range(len(manifest.get(f"{side}s", ()))))
        # From the listing, so that no name in a manifest can lead out of the folder.
        return {path for path in case.rglob("*") if path.relative_to(case).as_posix() in names and not path.is_dir()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return set()


def _folders_of(files: set[Path], case: Path) -> set[Path]:
    return {parent for path in files for parent in path.parents if parent.is_relative_to(case)}


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _not_ours(path: Path) -> ReportError:
    return ReportError(f"archdiff did not write {path}, and will not replace it. Move it, or name another folder.")
