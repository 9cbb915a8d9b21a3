"""archdiff export, archdiff accept and archdiff merge"""

from __future__ import annotations

from argparse import Namespace

from archdiff.harness import known
from archdiff.harness.casefiles import export as exporting
from archdiff.harness.commands.lifecycle import show
from archdiff.harness.options import DEFAULT_REPORT_DIR
from archdiff.harness.settings import load_settings
from archdiff.reports.merge import merge_folders
from archdiff.reports.store import load
from archdiff.reports.write import write_reports


def export(arguments: Namespace) -> int:
    lines = exporting.export(arguments.report, arguments.to, arguments.id, arguments.new, arguments.force)
    print("\n".join(lines) or "The report has no findings to export.")
    return 0


def accept(arguments: Namespace) -> int:
    path = arguments.to or load_settings(arguments.settings).known
    for finding in exporting.pick(load(arguments.report_dir or DEFAULT_REPORT_DIR).findings, arguments.ids):
        added = known.accept(finding, arguments.reason, path)
        print(f"{finding.id} is {'now' if added else 'already'} in {path}.")
    return 0


def merge(arguments: Namespace) -> int:
    folder = arguments.report_dir or DEFAULT_REPORT_DIR
    report = merge_folders(arguments.reports, folder)
    write_reports(report, folder)
    return show(report, folder)
