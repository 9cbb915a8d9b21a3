"""Makes one report of a night's jobs. Whatever the matrix asks for and no job delivered is a required gap."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from archdiff.reports.folder import RESULTS, clear_cases
from archdiff.reports.matrix import cells_of, compared
from archdiff.reports.merge import merge_folders
from archdiff.reports.results import Gap, Report
from archdiff.reports.store import ReportError, load, save
from archdiff.reports.terminal import print_report
from archdiff.reports.write import write_reports

from .matrix import Entry, Job, Matrix

EARLIER = "night-before"


def gather(matrix: Matrix, parts: Path, destination: Path) -> Report:
    """`parts` holds the report folders of the jobs' steps."""
    delivered: dict[str, Report] = {}
    gaps: list[Gap] = []
    for job in matrix.jobs:
        lost = []
        for name in job.parts.values():
            try:
                delivered[name] = load(parts / name)
            except ReportError as error:
                lost.append(f"the job {name} left no report ({error})")
        gaps += [Gap(lost[0], True, arch=job.entry.arch, runtime=name) for name in job.entry.runtimes if lost]
    for entry in matrix.entries:
        gaps += _empty_cells(entry, [job for job in matrix.jobs if job.entry is entry], delivered)
    before = load(destination) if (destination / RESULTS).exists() else Report()
    if not any(is_night_of(before, seed) for each in delivered.values() for seed in each.summary.seeds):
        _keep_as_earlier(destination)
    clear_cases(destination / "findings")
    report = merge_folders([parts / name for name in delivered], destination)
    if not delivered:  # otherwise the jobs have passed on what the nights before had seen
        report.remembered = [*before.findings, *before.remembered]
    report.gaps += gaps
    write_reports(report, destination)
    print_report(report, Console())
    return report


def is_night_of(report: Report, seed: int) -> bool:
    return seed in report.summary.seeds


def baseline(folder: Path, seed: int) -> Path | None:
    """The last night's report. A night that is run again has the same seed, and must not excuse itself."""
    if (folder / RESULTS).exists() and is_night_of(load(folder), seed):
        folder /= EARLIER
    return folder if (folder / RESULTS).exists() else None


def _keep_as_earlier(folder: Path) -> None:
    if (folder / RESULTS).exists():
        clear_cases(folder / EARLIER / "findings")
        save(merge_folders([folder], folder / EARLIER), folder / EARLIER)


def _empty_cells(entry: Entry, jobs: list[Job], delivered: dict[str, Report]) -> Iterator[Gap]:
    reports = [delivered[job.name] for job in jobs if job.name in delivered]
    ran = {
        cell.runtime for report in reports for cell in cells_of(report) if cell.arch == entry.arch and compared(cell)
    }
    for runtime in entry.runtimes:
        if reports and runtime not in ran:
            reason = f"no model passed or failed in the jobs {jobs[0].group}-*"
            yield Gap(reason, True, arch=entry.arch, runtime=runtime)
