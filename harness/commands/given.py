"""archdiff check and archdiff replay"""

from __future__ import annotations

import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from archdiff.harness import runtimes
from archdiff.harness.casefiles.stored import MANIFEST, read_case
from archdiff.harness.checks import checks_for, replay_check
from archdiff.harness.commands.lifecycle import recorded_run, show
from archdiff.harness.errors import UsageError
from archdiff.harness.given.collect import expand, is_case_folder, read_given
from archdiff.harness.given.inputs import Feed, inputs_for
from archdiff.harness.ledger import replay_command
from archdiff.harness.options import DEFAULT_REPORT_DIR
from archdiff.harness.progress import Display
from archdiff.harness.selection import select
from archdiff.reports.wording import clean


def check(arguments: Namespace) -> int:
    selection, paths = select(arguments), expand(arguments.paths)
    feed = Feed(arguments.input or (), arguments.shape or (), arguments.seed)
    for path in paths:
        _refuse_bad_input(path, feed)
    folder, display = arguments.report_dir or DEFAULT_REPORT_DIR, Display()
    with recorded_run(selection, folder, display) as run, display.task("Checking models") as update:
        for number, path in enumerate(paths):
            update(f"{path.name}, {number + 1} of {len(paths)}", number / len(paths))
            checks = list(checks_for(path, selection.matrix, selection.settings, feed))
            run.ledger.report.summary.models += len({each.name for each in checks})
            for each in checks:
                each.go(run)
            run.ledger.checkpoint()
    report = run.ledger.report
    for result in report.results:
        if result.verdict in ("unsupported", "inconclusive") and len(paths) == 1:
            display.say(f"{result.runtime} on {result.arch}: {result.verdict}: {clean(result.detail)}")
    return show(report, folder)


def _refuse_bad_input(path: Path, feed: Feed) -> None:
    """Before any image is built."""
    if path.is_dir() and is_case_folder(path) and (feed.files or feed.shapes):
        raise UsageError(f"{path} brings its own inputs. To give others, name the model file in it.")
    if (path / MANIFEST).is_file():
        read_case(path)
        return
    for given in read_given(path):
        if given.model.inputs is not None and given.data is None:
            inputs_for(given.model.inputs, feed)


def replay(arguments: Namespace) -> int:
    """A case that still fails gives status 1 even if its fault is known."""
    case = read_case(arguments.case)
    selection = select(Namespace(**vars(arguments), no_known=True), default_arch=case.arch)
    with tempfile.TemporaryDirectory() as scratch:
        with recorded_run(selection, arguments.report_dir or Path(scratch), Display()) as run:
            run.ledger.report.summary.models = 1
            for target in selection.matrix.targets:
                for runtime in selection.matrix.runtimes or [runtimes.runtime(case.runtime)]:
                    replay_check(case, target, runtime, selection.settings, required=True).go(run)
        report = run.ledger.report
        report.findings = [replace(each, repeat=replay_command(arguments.case, each.arch)) for each in report.findings]
        return show(report, arguments.report_dir)
