"""A run from start to report. However it ends, its guests end and its results so far are written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console

from archdiff.harness.errors import HarnessError
from archdiff.harness.interrupts import undisturbed
from archdiff.harness.ledger import FolderLedger
from archdiff.harness.progress import Display
from archdiff.harness.run import Run
from archdiff.harness.selection import Selection
from archdiff.reports.results import Report
from archdiff.reports.status import exit_status
from archdiff.reports.terminal import print_report


@contextmanager
def recorded_run(selection: Selection, folder: Path, display: Display, jobs: int = 1) -> Iterator[Run]:
    """An interruption ends the block quietly, and the report says that it is incomplete. Errors pass on."""
    ledger = FolderLedger(folder)
    run = Run(selection.settings, display, selection.known, ledger, jobs)
    summary = ledger.report.summary
    try:
        yield run
    except KeyboardInterrupt:
        summary.complete = False
    except Exception as error:
        summary.complete, summary.error = False, str(error) or type(error).__name__
        raise
    finally:
        with undisturbed():
            run.close()
            if summary.complete:
                ledger.report.no_longer_seen = run.known.unseen(ledger.report.cells, ledger.findings, ledger.replayed)
            # A full disk has been reported once already.
            with suppress(*([HarnessError] if summary.error else [])):
                ledger.finish()


def show(report: Report, folder: Path | None) -> int:
    console = Console(highlight=False)
    print_report(report, console)
    if folder:
        console.print(f"Report: {folder / 'report.html'}", markup=False, emoji=False, soft_wrap=True)
    return exit_status(report)
