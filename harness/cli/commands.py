"""The subcommands that run models or handle reports. Each takes the parsed arguments and returns the exit status."""

from __future__ import annotations

import csv
from argparse import Namespace
from pathlib import Path

from rich.console import Console

from archdiff.harness.casefiles import export as exporting
from archdiff.harness.casefiles.stored import read_case
from archdiff.harness.checking.examination import Wishes
from archdiff.harness.config.options import DEFAULT_REPORT_DIR
from archdiff.harness.config.settings import load_settings
from archdiff.harness.models.inputs import Feed
from archdiff.harness.models.tolerance import Bar
from archdiff.harness.running import check as checking
from archdiff.harness.running import replay as replaying
from archdiff.harness.running import sweep_job
from archdiff.harness.running.fuzz import fuzz
from archdiff.harness.running.plan import select
from archdiff.harness.running.shipped_cases import export_shipped
from archdiff.harness.triage import entries
from archdiff.reports.folder import claim, locked, retire
from archdiff.reports.merge import merge_folders
from archdiff.reports.results import Report
from archdiff.reports.status import exit_status
from archdiff.reports.store import case_folders, load, load_parts
from archdiff.reports.terminal import print_report
from archdiff.reports.write import write_reports


def run(arguments: Namespace) -> int:
    folder = arguments.report_dir or DEFAULT_REPORT_DIR
    report = fuzz(select(arguments), folder, arguments.examples, arguments.time, arguments.jobs, arguments.remember)
    return _show(report, folder)


def sweep(arguments: Namespace) -> int:
    folder = arguments.report_dir or DEFAULT_REPORT_DIR
    return _show(sweep_job.sweep(select(arguments), folder, arguments.jobs), folder)


def check(arguments: Namespace) -> int:
    folder = arguments.report_dir or DEFAULT_REPORT_DIR
    bar = Bar(arguments.rtol, arguments.atol, arguments.min_top1, arguments.min_cosine)
    wishes = Wishes(feed_of(arguments), bar, arguments.fix)
    return _show(checking.check(arguments.paths, select(arguments), wishes, folder), folder)


def feed_of(arguments: Namespace) -> Feed:
    lists = csv.reader(arguments.columns or (), skipinitialspace=True)  # a name with a comma can be quoted
    columns = [name.strip() for each in lists for name in each if name.strip()]
    return Feed(arguments.input or (), arguments.shape or (), arguments.seed, columns, arguments.expect or ())


def replay(arguments: Namespace) -> int:
    """A case that still fails gives status 1 even if its fault is known."""
    case = read_case(arguments.case)
    selection = select(Namespace(**vars(arguments), no_known=True), default_arch=case.finding.arch)
    return _show(replaying.replay(arguments.case, case, selection, arguments.report_dir), arguments.report_dir)


def export(arguments: Namespace) -> int:
    if arguments.report:
        lines = exporting.export(arguments.report, arguments.to, arguments.id, arguments.new, arguments.force)
    else:
        lines = export_shipped(arguments.id, arguments.to, arguments.force)
    print("\n".join(lines) or "The report has no findings to export.")
    return 0


def accept(arguments: Namespace) -> int:
    path = arguments.to or load_settings(arguments.settings).known
    folder = arguments.report_dir or DEFAULT_REPORT_DIR
    findings, cases = exporting.pick(load(folder).findings, arguments.ids), case_folders(load_parts(folder))
    outcomes = entries.accept([(each, cases.get(each.id)) for each in findings], arguments.reason, path)
    for finding, added in zip(findings, outcomes, strict=True):
        print(f"{finding.id} is {'now' if added else 'already'} in {path}.")
    return 0


def merge(arguments: Namespace) -> int:
    folder = arguments.report_dir or DEFAULT_REPORT_DIR
    claim(folder)
    with locked(folder):
        try:
            report = merge_folders(arguments.reports, folder)
            write_reports(report, folder)
        except OSError:
            if not any(each.resolve().is_relative_to(folder.resolve()) for each in arguments.reports):
                retire(folder)
            raise
    return _show(report, folder)


def _show(report: Report, folder: Path | None) -> int:
    console = Console(highlight=False)
    print_report(report, console)
    if folder:
        console.print(f"Report: {folder / 'report.html'}", markup=False, emoji=False, soft_wrap=True)
    return exit_status(report)
