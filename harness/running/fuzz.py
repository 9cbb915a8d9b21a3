"""The job behind `archdiff run`: a campaign in this process, or in several."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import multiprocessing.connection
import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hypothesis.database import DirectoryBasedExampleDatabase

from archdiff.harness.casefiles.stored import read_case
from archdiff.harness.errors import ArchdiffError, HarnessError, UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.interrupts import interrupt_on_termination, undisturbed
from archdiff.harness.progress import Display, Silent, Update
from archdiff.harness.running.campaign import Budget, Campaign
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.probing import distinct_for_probes, settle_probes
from archdiff.harness.running.replay import run_case, stored_route
from archdiff.harness.running.run import Run, recorded_run
from archdiff.reports.codec import ReportError
from archdiff.reports.folder import claim, clear_jobs, job_folders, locked, read_case_files, write_case
from archdiff.reports.journal import Journal
from archdiff.reports.matrix import compared
from archdiff.reports.merge import merge_folders
from archdiff.reports.results import Part, Report
from archdiff.reports.write import write_reports

DEFAULT_EXAMPLES = 200
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class _Work:
    selection: Selection
    budget: Budget
    folder: Path
    remember: bool
    part: Part


def fuzz(
    selection: Selection, folder: Path, examples: int | None, seconds: float | None, jobs: int, remember: bool
) -> Report:
    if selection.aim.guided and not any(target.is_emulated for target in selection.matrix.targets):
        raise UsageError("--guide coverage needs QEMU. Name an emulated target, such as s390x or x86_64:max.")
    number, parts = selection.shard
    budget = Budget(selection.seed, examples or (None if seconds else DEFAULT_EXAMPLES), seconds)
    work = _Work(selection, budget.part(number - 1, parts), folder, remember, selection.part("run"))
    if jobs > 1:
        for each in (folder, *(folder / "jobs" / str(number) for number in range(jobs))):
            claim(each)
        with locked(folder), contextlib.closing(Journal(folder, selection.known.baseline)):
            return _in_jobs(_with_baseline_out_of_jobs(work), jobs)
    display = Display()
    with recorded_run(selection, folder, display, work.part) as run:
        campaign = _campaign(run, work)
        with display.task("Running models") as update:
            campaign.go(lambda models, spent: _tell(update, work.budget, models, spent, len(run.recorder.findings)))
        _replay_baseline(run, work, campaign.routes)
    return run.recorder.report


def _replay_baseline(run: Run, work: _Work, routes: Sequence[Route]) -> None:
    """Another seed meets other faults, so only its own case can show that a fault is gone."""
    selection, places = work.selection, {(route.runtime.name, route.target.name): route for route in routes}
    for finding in selection.known.baseline if work.budget.first == 0 else ():
        route, folder = places.get((finding.runtime, finding.arch)), selection.baseline.cases.get(finding.id)
        if route and folder and finding.id not in run.recorder.findings and finding.stability == "stable":
            case = read_case(folder)
            stored = stored_route(case, route.target, route.runtime, selection.settings)
            if run.start(stored, case.subject.artifact(stored.format).format, required=False):
                run_case(run, case, stored)


def _campaign(run: Run, work: _Work) -> Campaign:
    selection, recorder = work.selection, run.recorder
    recorder.summary.seeds = [selection.seed]
    routes, gaps = selection.matrix.plan()
    for gap in gaps:
        recorder.add_gap(gap)
    run.guests.coverage, run.guests.coverage_is_exact = True, selection.aim.guided
    run.prefetch(routes)
    routes = [route for route in routes if run.start(route, route.format.written, not selection.matrix.all_runtimes)]
    database = DirectoryBasedExampleDatabase(selection.settings.cache / "hypothesis") if work.remember else None
    saving = selection.matrix.saving(routes) if selection.aim.guided else []
    saving = [route for route in saving if run.start(route, route.format.written, required=False)]
    campaign = Campaign(run, routes, selection.aim, work.budget, database, saving)
    for family in (family for family in selection.aim.families if family not in campaign.families):
        for route in routes:
            recorder.add_gap(route.gap(f"{route.format.name} cannot express the family {family}"))
    for route in routes if selection.aim.ops and not campaign.families else ():
        recorder.add_gap(route.gap(f"it takes none of the ops {', '.join(selection.aim.ops)}", required=True))
    for route in distinct_for_probes(campaign.probed) if work.budget.first == 0 else ():
        settle_probes(run, route, selection.aim.ops, selection.baseline.supported)
    return campaign


def _tell(update: Update, budget: Budget, models: int, spent: float, findings: int) -> None:
    done = budget.done(models, spent)
    if done and spent:
        minutes, seconds = divmod(round(spent / done - spent), 60)
        update(f"{models} models, {models / spent:.1f}/s, {findings} findings, {minutes}:{seconds:02} left", done)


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
            budget=work.budget.part(number, count),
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
        _watch(jobs, tallies, work.budget)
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
        summary.parts, summary.lacking = [replace(work.part, compared=any(map(compared, report.cells)))], []
        write_reports(report, folder)
        clear_jobs(folder)
    if summary.error:
        usage = any(job.exitcode == UsageError.exit_status for job in jobs)
        raise (UsageError if usage else HarnessError)(summary.error)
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


def _job(work: _Work, tally: Any, speaks: bool, parent: int) -> None:
    os.setsid()  # Ctrl-C reaches the parent alone, which then tells each job once
    interrupt_on_termination()
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))
    if os.getppid() != parent:
        return
    try:
        with recorded_run(work.selection, work.folder, Display() if speaks else Silent(), work.part) as run:
            campaign = _campaign(run, work)
            campaign.go(_tally_into(tally, run))
            _replay_baseline(run, work, campaign.routes)
    except ArchdiffError as error:
        raise SystemExit(error.exit_status) from None
    except (KeyboardInterrupt, ReportError):
        raise SystemExit(HarnessError.exit_status) from None


def _tally_into(tally: Any, run: Run) -> Callable[[int, float], None]:
    def note(models: int, spent: float) -> None:
        tally[:] = models, spent, len(run.recorder.findings)

    return note
