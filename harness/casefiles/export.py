"""Copies a report's findings out as regression cases."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from archdiff.harness.casefiles.shipped import case_name
from archdiff.harness.errors import UsageError
from archdiff.reports.folder import read_case_files, write_case
from archdiff.reports.results import Finding
from archdiff.reports.store import case_folders, load, load_parts


def pick(findings: Sequence[Finding], ids: Sequence[str]) -> list[Finding]:
    own = {finding.id: finding for finding in findings}
    by_id = {alias: finding for finding in findings for alias in finding.aliases} | own
    for wanted in ids:
        if wanted.lower() not in by_id:
            raise UsageError(f"The report has no finding {wanted}. It has: {', '.join(own) or 'none'}.")
    return [by_id[wanted.lower()] for wanted in ids] or list(findings)


def export(report: Path, to: Path, ids: Sequence[str] = (), only_new: bool = False, force: bool = False) -> list[str]:
    """Returns a line for each finding. A fault that has a case in `to` already keeps it, unless `force`."""
    sources = case_folders(load_parts(report))
    findings = [each for each in pick(load(report).findings, ids) if not (only_new and each.known)]
    if lost := [finding.id for finding in findings if finding.id not in sources]:
        raise UsageError(f"{report} lacks the folder findings/{lost[0]}. Copy the whole report folder.")
    lines = []
    for finding in findings:
        files = read_case_files(sources[finding.id])
        folder = next(
            to.glob(f"*-{finding.id}"), to / case_name(finding.runtime, finding.cause, finding.ops, finding.id)
        )
        if not folder.exists() or force:
            lines.append(f"{'Replaced' if folder.exists() else 'Exported'} {folder}")
            write_case(folder, files)
        elif read_case_files(folder) == files:
            lines.append(f"Unchanged {folder}")
        else:
            lines.append(f"Kept {folder}, which exists and differs. --force replaces it.")
    return lines
