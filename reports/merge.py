"""One report folder from many."""

from __future__ import annotations

import shlex
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from archdiff.reports.combine import merge
from archdiff.reports.results import Report
from archdiff.reports.store import case_folders, load_parts

__all__ = ["merge", "merge_folders"]


def merge_folders(folders: Iterable[Path | str], destination: Path | str) -> Report:
    """Copies each kept case to `destination/findings/<id>`. The caller writes the reports.

    A folder that is named twice counts once.
    """
    distinct = {Path(folder).resolve(): folder for folder in folders}
    parts = [part for folder in distinct.values() for part in load_parts(folder)]
    merged = merge(report for _, report in parts)
    cases = case_folders(parts)
    for finding in merged.findings:
        if finding.id in cases:
            copy = Path(destination) / "findings" / finding.id
            _copy_case(cases[finding.id], copy)
            finding.repeat = f"archdiff replay {shlex.quote(str(copy))}"
    return merged


def _copy_case(case: Path, copy: Path) -> None:
    if case.resolve() == copy.resolve():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent, prefix=".") as scratch:
        # A merged report is published, so a link in a part must not pull this machine's files into it.
        shutil.copytree(case, Path(scratch, "new"), ignore=_links)
        if copy.is_symlink() or copy.exists():
            copy.rename(Path(scratch, "old"))
        Path(scratch, "new").rename(copy)


def _links(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(folder, name).is_symlink()]
