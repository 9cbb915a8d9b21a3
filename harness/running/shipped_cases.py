"""The job behind `archdiff export` without a report: runs shipped cases where they failed, and writes their folders."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from archdiff.harness import runtimes
from archdiff.harness.casefiles.export import export
from archdiff.harness.casefiles.shipped import shipped_case
from archdiff.harness.config.targets import parse_target
from archdiff.harness.errors import HarnessError, UsageError
from archdiff.harness.progress import Display
from archdiff.harness.running.plan import select
from archdiff.harness.running.replay import on_releases, run_case
from archdiff.harness.running.run import recorded_run
from archdiff.harness.triage.entries import shipped_entries


def export_shipped(ids: Sequence[str], to: Path, force: bool) -> list[str]:
    entries = {entry.id: entry for entry in shipped_entries()}
    if not ids:
        raise UsageError("Name a report's folder, or one of archdiff's own known findings with --id.")
    if strangers := [id for id in ids if id.lower() not in entries]:
        raise UsageError(f"archdiff ships no finding {strangers[0]}. For one of your own, name its report's folder.")
    selection, cases = select(Namespace(no_known=True), "native"), [shipped_case(entries[id.lower()]) for id in ids]
    with tempfile.TemporaryDirectory() as scratch:
        with recorded_run(selection, Path(scratch), Display(), selection.part("export")) as run:
            run.review.rehearses_replays = True
            for case in cases:
                target, runtime = parse_target(case.finding.arch, run.settings), runtimes.runtime(case.finding.runtime)
                (route,) = on_releases(case, target, runtime, selection)
                if not run.start(route, route.format.written, required=True):
                    raise HarnessError(f"{case.name} cannot be run here: {run.recorder.report.gaps[-1].reason}")
                run_case(run, case, route)
        if not run.recorder.summary.complete:
            raise KeyboardInterrupt
        shown = [case.finding.id for case in cases if case.finding.id in run.recorder.findings]
        lines = export(Path(scratch), to, shown, force=force) if shown else []
    if gone := [case.name for case in cases if case.finding.id not in shown]:
        raise HarnessError("\n".join([*lines, f"These do not fail here, so they have no case: {', '.join(gone)}."]))
    return lines
