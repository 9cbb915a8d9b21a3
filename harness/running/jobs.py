"""Does a command's work in this process, or in several that each take a share of it."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import multiprocessing.connection
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

from archdiff.harness.errors import ArchdiffError, HarnessError, UsageError
from archdiff.harness.interrupts import interrupt_on_termination, undisturbed
from archdiff.harness.progress import Display, Silent, Update
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.run import Run, recorded_run
from archdiff.reports.codec import ReportError
from archdiff.reports.folder import claim, clear_jobs, job_folders, locked, read_case_files, write_case
from archdiff.reports.journal import Journal
from archdiff.reports.matrix import anything_compared
from archdiff.reports.merge import merge_folders
from archdiff.reports.results import Part, Report
from archdiff.reports.write import write_reports

PR_SET_PDEATHSIG = 1
Tell = Callable[[int, float], None]
"""Takes how many models or cases are done, and which fraction of the work that is."""


class Task(Protocol):
    @property
    def unit(self) -> str:
        """What it counts, such as "models"."""

    def share(self, number: int, count: int) -> Self: ...

    def prepare(self, run: Run, selection: Selection) -> Callable[[Tell], None]:
        """Starts the guests, and returns the work itself."""


@dataclass(frozen=True)
class _Work:
    selection: Selection
    task: Task
    folder: Path
    part: Part


def do(command: str, task: Task, selection: Selection, folder: Path, jobs: int) -> Report:
    number, parts = selection.shard
    work = _Work(selection, task.share(number - 1, parts), folder, selection.part(command))
    if jobs > 1:
        for each in (folder, *(folder / "jobs" / str(number) for number in range(jobs))):
            claim(each)
        with locked(folder), contextlib.closing(Journal(folder, selection.known.baseline)):
            return _in_jobs(_with_baseline_out_of_jobs(work), jobs)
    display = Display()
    with recorded_run(selection, folder, display, work.part) as run:
        go = work.task.prepare(run, selection)
        with display.task(f"Running {task.unit}") as update:
            show = _shown_by(update, task.unit)
            go(lambda count, done: show(count, done, len(run.recorder.findings)))
    return run.recorder.report


def _shown_by(update: Update, unit: str) -> Callable[[int, float, int], None]:
    started = time.monotonic()

    def show(count: int, done: float, findings: int) -> None:
        if done and (spent := time.monotonic() - started):
            minutes, seconds = divmod(round(spent / done - spent), 60)
            update(f"{count} {unit}, {count / spent:.1f}/s, {findings} findings, {minutes}:{seconds:02} left", done)

    return show


def _with_baseline_out_of_jobs(work: _Work) -> _Work:
    """A killed run's cases are in its jobs' folders, which are about to be cleared."""
    baseline, cases = work.selection.baseline, dict(work.selection.baseline.cases)
    for finding, case in baseline.cases.items():
        if case.resolve().is_relative_to((work.folder / "jobs").resolve()):
            cases[finding] = work.folder / "findings" / finding
            write_case(cases[finding], read_case_files(case))
    return replace(work, selection=replace(work.selection, baseline=replace(baseline, cases=cases)))


def _in_jobs(work: _Work, count: int) -> Report:
    """Each job is a shard in a process of its own. The first builds what is missing, while the others wait."""
    context, folder, started = multiprocessing.get_context("spawn"), work.folder, time.monotonic()
    shares = [
        replace(
            work,
            task=work.task.share(number, count),
            folder=folder / "jobs" / str(number),
            part=replace(work.part, id=f"{work.part.id}-{number}"),
        )
        for number in range(count)
    ]
    clear_jobs(folder)
    tallies = [context.RawArray("d", 3) for _ in shares]
    jobs = [context.Process(target=_job, args=(shares[n], tallies[n], n == 0, os.getpid())) for n in range(count)]
    interrupted = False
    try:
        for job in jobs:
            job.start()
        _watch(jobs, tallies, work.task.unit)
    except KeyboardInterrupt:
        interrupted = True
    with undisturbed():
        for job in (job for job in jobs if job.pid):
            job.terminate()
            job.join()
        report = merge_folders(job_folders(folder), folder)
        summary = report.summary
        summary.seconds = round(time.monotonic() - started, 2)
        summary.complete &= not interrupted and not any(job.exitcode for job in jobs)
        summary.parts, summary.lacking = [replace(work.part, compared=anything_compared(report))], []
        write_reports(report, folder)
        clear_jobs(folder)
    if summary.error:
        usage = any(job.exitcode == UsageError.exit_status for job in jobs)
        raise (UsageError if usage else HarnessError)(summary.error)
    return report


def _watch(jobs: list[Any], tallies: list[Any], unit: str) -> None:
    def running() -> bool:
        multiprocessing.connection.wait([job.sentinel for job in jobs if job.is_alive()], 0.25)
        return any(job.is_alive() for job in jobs) and not any(job.exitcode for job in jobs)

    while running() and not any(tally[1] for tally in tallies):
        pass
    with Display().task(f"Running {unit} in {len(jobs)} jobs") as update:
        show = _shown_by(update, unit)
        while running():
            counts, done, findings = zip(*tallies, strict=True)
            show(int(sum(counts)), sum(done) / len(jobs), int(max(findings)))


def follow_parent(parent: int) -> bool:
    """Has this process interrupted when its parent ends. False if that has happened already."""
    os.setsid()  # Ctrl-C reaches the parent alone, which then tells each job once
    interrupt_on_termination()
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))
    return os.getppid() == parent


def _job(work: _Work, tally: Any, speaks: bool, parent: int) -> None:
    if not follow_parent(parent):
        return
    try:
        with recorded_run(work.selection, work.folder, Display() if speaks else Silent(), work.part) as run:

            def note(count: int, done: float) -> None:
                tally[:] = count, done, len(run.recorder.findings)

            work.task.prepare(run, work.selection)(note)
    except ArchdiffError as error:
        raise SystemExit(error.exit_status) from None
    except (KeyboardInterrupt, ReportError):
        raise SystemExit(HarnessError.exit_status) from None
