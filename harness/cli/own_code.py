"""archdiff exec and archdiff test"""

from __future__ import annotations

import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from archdiff.harness.config.options import DEFAULT_REPORT_DIR
from archdiff.harness.config.settings import Settings, load_settings
from archdiff.harness.config.targets import Target, parse_targets
from archdiff.harness.errors import UsageError
from archdiff.harness.progress import Display
from archdiff.harness.suites.commands import Command
from archdiff.harness.suites.places import Places, check_target
from archdiff.harness.suites.starters import starter_for


def exec(arguments: Namespace) -> int:
    settings, (target, *others) = _where(arguments)
    if others:
        raise UsageError("exec runs a command in one place. Name one architecture.")
    check_target(target)
    display = Display()
    starter = starter_for(target, settings, display)
    (place,) = Places(settings, arguments.additions, display).prepare([target])
    shell = ["bash", "--norc"] if target.is_stock else ["sh"]  # the user's .bashrc is for this machine's programs
    prompt = {} if arguments.words else {"PS1": f"({target.name}) $ "}
    with tempfile.TemporaryDirectory(prefix="archdiff-", ignore_cleanup_errors=True) as folder:
        return starter.run(Command(place, arguments.words or shell, Path(folder), prompt, serves=False))


def test(arguments: Namespace) -> int:
    from rich.console import Console

    from archdiff.harness.models.tolerance import Bar
    from archdiff.harness.suites.job import Suite, run_suite
    from archdiff.reports.codec import ReportError
    from archdiff.reports.status import exit_status
    from archdiff.reports.store import load
    from archdiff.reports.terminal import print_report

    settings, targets = _where(arguments)
    try:
        baseline = load(arguments.baseline).tests if arguments.baseline else []
    except ReportError as error:
        raise UsageError(f"--baseline: {error}. Name the folder of an earlier report.") from error
    folder, bar = arguments.report_dir or DEFAULT_REPORT_DIR, Bar(arguments.rtol, arguments.atol)
    suite = Suite(
        settings, targets, arguments.words, arguments.additions, arguments.jobs, bar, baseline, arguments.timeout
    )
    report = run_suite(suite, folder, Display())
    console = Console(highlight=False)
    print_report(report, console)
    console.print(f"Report: {folder / 'report.html'}", markup=False, emoji=False, soft_wrap=True)
    return exit_status(report)


def _where(arguments: Namespace) -> tuple[Settings, tuple[Target, ...]]:
    settings = load_settings(arguments.settings)
    targets = parse_targets(arguments.arch or (), settings)
    if not targets:
        raise UsageError("Name an architecture, such as --arch s390x. `archdiff doctor` lists them.")
    return replace(settings, engine=arguments.engine or settings.engine), targets
