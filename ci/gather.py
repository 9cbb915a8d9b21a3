"""Makes one report of a night's jobs. Whatever the matrix asks for and no job delivered is a required gap."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from archdiff.reports.folder import RESULTS, clear_cases
from archdiff.reports.matrix import cells_of, compared
from archdiff.reports.merge import merge_folders
from archdiff.reports.results import Gap, Report
from archdiff.reports.store import ReportError, load
from archdiff.reports.terminal import print_report
from archdiff.reports.write import write_reports

from .matrix import Entry, Job, Matrix


def gather(matrix: Matrix, parts: Path, destination: Path) -> Report:
    """`parts` holds each job's report folder, under the job's name."""
    delivered: dict[str, Report] = {}
    gaps: list[Gap] = []
    for job in matrix.jobs:
        try:
            delivered[job.name] = load(parts / job.name)
        except ReportError as error:
            reason = f"the job {job.name} left no report ({error})"
            gaps += [Gap(reason, True, arch=job.entry.arch, runtime=name) for name in job.entry.required]
    for entry in matrix.entries:
        gaps += _empty_cells(entry, [job for job in matrix.jobs if job.entry is entry], delivered)
    before = load(destination) if (destination / RESULTS).exists() else Report()
    clear_cases(destination / "findings")
    report = merge_folders([parts / name for name in delivered], destination)
    if not delivered:  # otherwise the jobs have passed on what the nights before had seen
        report.remembered = [*before.findings, *before.remembered]
    report.gaps += gaps
    write_reports(report, destination)
    print_report(report, Console())
    return report


def _empty_cells(entry: Entry, jobs: list[Job], delivered: dict[str, Report]) -> Iterator[Gap]:
    reports = [delivered[job.name] for job in jobs if job.name in delivered]
    ran = {
        cell.runtime for report in reports for cell in cells_of(report) if cell.arch == entry.arch and compared(cell)
    }
    for runtime in entry.required:
        if reports and runtime not in ran:
            reason = f"no model passed or failed in the jobs {jobs[0].group}-*"
            yield Gap(reason, True, arch=entry.arch, runtime=runtime)
