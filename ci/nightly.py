"""Runs the nightly matrix: all of it, or one step of it. Start it as `python -m ci.nightly`."""

from __future__ import annotations

import argparse
import json
import math
import random
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .matrix import Job, Matrix, MatrixError, read_matrix

# GitHub stops a job's step after its budget and this long for the images, the sweep, the cases and shrinking.
ALLOWANCE_MINUTES = 180


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        matrix = read_matrix(options.matrix).narrowed(options.arch, options.runtime, options.shards)
        jobs = [matrix.job(options.job)] if options.job else matrix.jobs
    except MatrixError as error:
        parser.error(str(error))
    seconds = options.time or matrix.seconds
    seed = random.randrange(2**32) if options.seed is None else options.seed
    if options.plan:
        _print_plan(jobs, seconds, seed)
        return 0
    from archdiff.reports import folder  # planning installs nothing
    from archdiff.reports.codec import ReportError

    try:
        folder.claim(options.report_dir)
    except ReportError as error:
        parser.error(str(error))
    if options.merge:
        return _merge(matrix, options.report_dir)
    for job in jobs:  # before any of them starts, so that an earlier night can never stand in for one
        for name in job.parts.values():
            folder.clear(options.report_dir / "parts" / name)
    if options.job:
        return 0 if _run(jobs[0], seconds, seed, options.report_dir) else 3
    try:
        for job in jobs:
            _run(job, seconds, seed, options.report_dir)
    except KeyboardInterrupt:
        print("Interrupted. Merging what there is.", file=sys.stderr)
    return _merge(matrix, options.report_dir)


def _parser() -> argparse.ArgumentParser:
    def names(text: str) -> list[str]:
        """A CPU model keeps its features, as in aarch64:max,sme=off."""
        return [name.strip() for name in re.split(r",(?![\w-]+=)", text) if name.strip()]

    def positive_number(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    parser = argparse.ArgumentParser(prog="tox -e nightly --", description="Runs the matrix and merges its reports.")
    add = parser.add_argument
    add("--time", type=positive_number, metavar="SECONDS", help="each job's budget (default: the matrix's)")
    add("--seed", type=int, help="default: a new one; the last night's runs that night again")
    add("--arch", type=names, action="extend", default=[], help="only these architectures, as a comma list")
    add("--runtime", type=names, action="extend", default=[], help="only these runtimes, as a comma list")
    add("--shards", type=positive_number, metavar="N", help="the jobs for each entry (default: the matrix's)")
    add("--matrix", type=Path, default=Path(__file__).with_name("matrix.toml"), metavar="FILE")
    add("--report-dir", type=Path, default=Path("archdiff-report-nightly"), metavar="DIR")
    step = parser.add_argument_group("one step only, as the GitHub workflow runs it").add_mutually_exclusive_group()
    step.add_argument("--plan", action="store_true", help="print the jobs and a seed as a step's outputs")
    step.add_argument("--job", metavar="NAME", help="run one job into DIR/parts/NAME")
    step.add_argument("--merge", action="store_true", help="merge DIR/parts, and export the new cases")
    return parser


def _print_plan(jobs: Sequence[Job], seconds: int, seed: int) -> None:
    outputs = {
        "jobs": json.dumps([{"name": job.name, "group": job.group} for job in jobs]),
        "seed": seed,
        "minutes": math.ceil(seconds / 60) + ALLOWANCE_MINUTES,
        "week": time.strftime("%G-%V", time.gmtime()),
    }
    print(*(f"{name}={value}" for name, value in outputs.items()), sep="\n")


def _run(job: Job, seconds: int, seed: int, report_dir: Path) -> bool:
    """Whether every step ran to its end. New findings are for the merge to judge."""
    from .gather import baseline

    # The night before is still in `report_dir`, since only the merge replaces it.
    earlier = [f"--baseline={folder}"] if (folder := baseline(report_dir, seed)) else []
    statuses = [
        _command(*job.command(step, seconds, seed), *earlier, f"--report-dir={report_dir / 'parts' / name}")
        for step, name in job.parts.items()
    ]
    return set(statuses) <= {0, 1}


def _merge(matrix: Matrix, report_dir: Path) -> int:
    from archdiff.reports.folder import clear_cases
    from archdiff.reports.status import exit_status

    from .gather import gather

    report = gather(matrix, report_dir / "parts", report_dir)
    cases = report_dir / "new-cases"
    clear_cases(cases)
    has_new = any(not finding.known for finding in report.findings)
    if has_new and _command("archdiff", "export", str(report_dir), f"--to={cases}", "--new"):
        return 3
    return exit_status(report)


def _command(program: str, *arguments: str) -> int:
    """Runs the command that is installed beside this Python. An interrupted one gets the time to write its report."""
    print(program, *arguments, flush=True)
    with subprocess.Popen([Path(sys.executable).with_name(program), *arguments], start_new_session=True) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            process.terminate()
            process.wait()
            raise


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    sys.exit(main())
