"""Puts case folders in place whole, and copies a report's findings out as regression cases."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from archdiff.harness.errors import UsageError
from archdiff.harness.guest.wire import checked_name
from archdiff.reports.results import Finding
from archdiff.reports.store import case_folders, load, load_parts


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces the folder in one step, so that a killed run leaves no half of a case."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        for name, data in files.items():
            path = Path(scratch, "new", checked_name(name))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        shutil.move(Path(scratch, "new"), folder)


def read_folder(folder: Path) -> dict[str, bytes]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if "__pycache__" not in path.parts}


def case_name(finding: Finding) -> str:
    words = "-".join([finding.runtime, finding.cause, *list(dict.fromkeys(finding.ops))[:3]])
    return f"{re.sub('[^a-z0-9]+', '-', words.lower())[:80].strip('-')}-{finding.id}"


def pick(findings: Sequence[Finding], ids: Sequence[str]) -> list[Finding]:
    by_id = {finding.id: finding for finding in findings}
    for wanted in ids:
        if wanted.lower() not in by_id:
            raise UsageError(f"The report has no finding {wanted}. It has: {', '.join(by_id) or 'none'}.")
    return [by_id[wanted.lower()] for wanted in ids] or list(findings)


def export(report: Path, to: Path, ids: Sequence[str] = (), only_new: bool = False, force: bool = False) -> list[str]:
    """Returns a line for each finding. A fault that has a case in `to` already keeps it, unless `force`."""
    sources = case_folders(load_parts(report))
    findings = [each for each in pick(load(report).findings, ids) if not (only_new and each.known)]
    if lost := [finding.id for finding in findings if finding.id not in sources]:
        raise UsageError(f"{report} lacks the folder findings/{lost[0]}. Copy the whole report folder.")
    lines = []
    for finding in findings:
        files = read_folder(sources[finding.id])
        folder = next(to.glob(f"*-{finding.id}"), to / case_name(finding))
        if not folder.exists() or force:
            lines.append(f"{'Replaced' if folder.exists() else 'Exported'} {folder}")
            write_folder(folder, files)
        elif read_folder(folder) == files:
            lines.append(f"Unchanged {folder}")
        else:
            lines.append(f"Kept {folder}, which exists and differs. --force replaces it.")
    return lines
