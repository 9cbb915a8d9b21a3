"""One report folder from many."""

from __future__ import annotations

import hashlib
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from archdiff.reports.codec import ReportError
from archdiff.reports.combine import merge
from archdiff.reports.duplicates import without_duplicates
from archdiff.reports.folder import claim, read_case_files, write_case
from archdiff.reports.matrix import anything_compared
from archdiff.reports.results import Part, Report
from archdiff.reports.store import case_folders, load_parts

__all__ = ["merge", "merge_folders", "replay_command"]


def merge_folders(folders: Iterable[Path | str], destination: Path | str) -> Report:
    """Copies each kept case to `destination/findings/<id>`. The caller writes the reports.

    A run counts once, however many copies of it are named.
    """
    claim(Path(destination))
    loaded = {folder: load_parts(folder) for folder in folders}
    merged = without_duplicates(merge(_distinct({folder: _whole(parts) for folder, parts in loaded.items()})))
    merged.summary.lacking = list(_lacking(merged.summary.parts))
    cases = case_folders([part for parts in loaded.values() for part in parts])
    for index, finding in enumerate(merged.findings):
        if case := cases.get(finding.id):
            copy = Path(destination) / "findings" / finding.id
            if case.resolve() != copy.resolve():
                write_case(copy, read_case_files(case))
            merged.findings[index] = replace(finding, repeat=replay_command(copy))
    return merged


def replay_command(case: Path, arch: str = "") -> str:
    return shlex.join(["archdiff", "replay", str(case), *(["--arch", arch] if arch else [])])


def _whole(parts: Sequence[tuple[Path, Report]]) -> Report:
    report = merge(report for _, report in parts)
    if not report.summary.parts:  # the first release recorded none, so its runs are known by their content
        digest = hashlib.sha256(repr(report).encode()).hexdigest()[:32]
        report.summary.parts = [Part(digest, compared=anything_compared(report))]
    return report


def _distinct(reports: dict[Path | str, Report]) -> list[Report]:
    """Leaves out a copy, and a part of a merged report that is named too."""
    holders: dict[str, Path | str] = {}
    for folder in sorted(reports, key=lambda folder: -len(reports[folder].summary.parts)):
        runs = [part.id for part in reports[folder].summary.parts]
        if not holders.keys() & runs:
            holders |= dict.fromkeys(runs, folder)
        elif not holders.keys() >= set(runs):
            other = next(holders[run] for run in runs if run in holders)
            raise ReportError(f"{folder} and {other} share some runs, which would count twice. Merge their parts.")
    return [report for folder, report in reports.items() if folder in holders.values()]


def _lacking(parts: Sequence[Part]) -> Iterator[str]:
    present: dict[tuple[str, int], set[int]] = defaultdict(set)
    for part in parts:
        present[part.campaign, part.shards].add(part.shard)
        if not part.compared:
            shard = f"shard {part.shard}/{part.shards} of " * (part.shards > 1)
            yield f"nothing was compared in {shard}{part.campaign or 'one of its parts'}"
    for (campaign, shards), numbers in present.items():
        if missing := [f"{number}/{shards}" for number in range(1, shards + 1) if number not in numbers]:
            yield f"there is no shard {', '.join(missing)} of {campaign}"
