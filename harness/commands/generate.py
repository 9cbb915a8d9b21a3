"""archdiff run"""

from __future__ import annotations

import ctypes
import multiprocessing
import multiprocessing.connection
import os
import shutil
import signal
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hypothesis.database import DirectoryBasedExampleDatabase

from archdiff.harness.campaign import Budget, Campaign
from archdiff.harness.commands.lifecycle import recorded_run, show
from archdiff.harness.errors import ArchdiffError, HarnessError, UsageError
from archdiff.harness.interrupts import interrupt_on_termination, undisturbed
from archdiff.harness.options import DEFAULT_REPORT_DIR
from archdiff.harness.progress import Display, Silent, Update
from archdiff.harness.run import Run
from archdiff.harness.selection import Selection, select
from archdiff.reports.merge import merge_folders
from archdiff.reports.results import Gap, Report
from archdiff.reports.write import write_reports

DEFAULT_EXAMPLES = 200
PR_SET_PDEATHSIG = 1


def run(arguments: Namespace) -> int:
    selection = select(arguments)
    folder = arguments.report_dir or DEFAULT_REPORT_DIR
    examples = arguments.examples or (None if arguments.time else DEFAULT_EXAMPLES)
    number, parts = arguments.shard or (1, 1)
    budget = Budget(arguments.seed or 0, examples, arguments.time).part(number - 1, parts)
    if arguments.jobs > 1:
        return show(_in_jobs(arguments, budget, folder), folder)
    display = Display()
    with recorded_run(selection, folder, display) as current:
        campaign = _prepare(current, selection, budget, arguments.remember)
        with display.task("Running models") as update:
            campaign.go(lambda models, spent: _tell(update, budget, models, spent, len(current.ledger.findings)))
    return show(current.ledger.report, folder)


def _prepare(current: Run, selection: Selection, budget: Budget, remember: bool) -> Campaign:
    matrix, ledger = selection.matrix, current.ledger
    ledger.report.summary.seeds = [budget.seed]
    routes, gaps = matrix.plan(selection.settings)
    for gap in gaps:
        ledger.add_gap(gap)
    routes = [route for route in routes if current.start(route, route.format.written, not matrix.all_runtimes)]
    database = DirectoryBasedExampleDatabase(selection.settings.cache / "hypothesis") if remember else None
    campaign = Campaign(current, routes, selection.families, budget, database)
    for family in (family for family in selection.families if family not in campaign.families):
        for route in routes:
            reason = f"{route.format.name} cannot express the family {family}"
            ledger.add_gap(Gap(route.target.name, route.runtime.name, reason, route.format.name))
    return campaign


def _tell(update: Update, budget: Budget, models: int, spent: float, findings: int) -> None:
    done = budget.done(models, spent)
    if done and spent:
        minutes, seconds = divmod(round(spent / done - spent), 60)
        update(f"{models} models, {models / spent:.1f}/s, {findings} findings, {minutes}:{seconds:02} left", done)


def _in_jobs(arguments: Namespace, budget: Budget, folder: Path) -> Report:
    """Each job is a shard in a process of its own. The first builds what is missing, while the others wait."""
    context, count, started = multiprocessing.get_context("spawn"), arguments.jobs, time.monotonic()
    folders = [folder / "jobs" / str(number) for number in range(count)]
    shutil.rmtree(folder / "jobs", ignore_errors=True)
    tallies = [context.RawArray("d", 3) for _ in folders]
    jobs = [
        context.Process(
            target=_job, args=(arguments, budget.part(n, count), folders[n], tallies[n], n == 0, os.getpid())
        )
        for n in range(count)
    ]
    interrupted = False
    try:
        for job in jobs:
            job.start()
        _watch(jobs, tallies, budget)
    except KeyboardInterrupt:
        interrupted = True
    with undisturbed():
        for job in (job for job in jobs if job.pid):
            job.terminate()
            job.join()
        report = merge_folders([each for each in folders if each.is_dir()], folder)
        report.summary.seconds = round(time.monotonic() - started, 2)
        report.summary.complete &= not interrupted and not any(job.exitcode for job in jobs)
        write_reports(report, folder)
        shutil.rmtree(folder / "jobs", ignore_errors=True)
    if report.summary.error:
        usage = any(job.exitcode == UsageError.exit_status for job in jobs)
        raise (UsageError if usage else HarnessError)(report.summary.error)
    return report


def _watch(jobs: list[Any], tallies: list[Any], budget: Budget) -> None:
    def running() -> bool:
        multiprocessing.connection.wait([job.sentinel for job in jobs if job.is_alive()], 0.25)
        return any(job.is_alive() for job in jobs) and not any(job.exitcode for job in jobs)

    while running() and not any(tally[1] for tally in tallies):
        pass
    with Display().task(f"Running models in {len(jobs)} jobs") as update:
        while running():
            models, spent, findings = zip(*tallies, strict=True)
            _tell(update, budget, int(sum(models)), max(spent), int(max(findings)))


def _job(arguments: Namespace, budget: Budget, folder: Path, tally: Any, speaks: bool, parent: int) -> None:
    os.setsid()  # Ctrl-C reaches the parent alone, which then tells each job once
    interrupt_on_termination()
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))
    if os.getppid() != parent:
        return
    try:
        selection = select(arguments)
        with recorded_run(selection, folder, Display() if speaks else Silent(), arguments.jobs) as current:
            _prepare(current, selection, budget, arguments.remember).go(_tally_into(tally, current))
    except ArchdiffError as error:
        raise SystemExit(error.exit_status) from None
    except KeyboardInterrupt:
        raise SystemExit(HarnessError.exit_status) from None


def _tally_into(tally: Any, current: Run) -> Callable[[int, float], None]:
    def note(models: int, spent: float) -> None:
        tally[:] = models, spent, len(current.ledger.findings)

    return note
