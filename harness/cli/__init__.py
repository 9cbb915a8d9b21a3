"""The archdiff command. Each subcommand imports what it needs when it runs, so that --help is instant."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from archdiff.harness.config import options
from archdiff.harness.errors import ArchdiffError, HarnessError, UsageError
from archdiff.harness.interrupts import interrupt_on_termination

EXIT_STATUSES = (
    "Exit status: 0 no new finding, 1 new findings, 2 bad usage or input, 3 the harness or its environment failed."
)
JOBS = {"jobs": {"type": options.positive, "default": 1, "metavar": "N", "help": "processes, each with its own guests"}}
OWN_CODE: dict[str, dict[str, Any]] = {
    "engine": {**options.WHERE["engine"], "help": "default: qemu, which needs no container"},
    "with": {
        "action": "append",
        "dest": "additions",
        "default": [],
        "metavar": "PACKAGE",
        "help": "a Debian package, a Python requirement, a requirements file, or a project's folder such as .",
    },
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="archdiff",
        description="Differential testing of ML runtimes across CPU architectures.",
        epilog=EXIT_STATUSES,
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, help: str, *shared: Mapping[str, Mapping[str, Any]]) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=f"{help[0].upper()}{help[1:]}.", allow_abbrev=False)
        sub.set_defaults(module=module)
        for option, details in (item for group in shared for item in group.items()):
            sub.add_argument(f"--{option}", **details)
        return sub

    usual = (options.WHERE, options.HOW, options.REPORTING)
    settings = {"settings": options.WHERE["settings"]}

    run = command("run", "commands", "generate models and run them", *usual, options.GENERATION, JOBS)
    run.add_argument("--time", type=options.seconds, metavar="SECONDS", help="stop drawing models after this long")
    run.add_argument("--guide", type=str.lower, choices=("none", "coverage"), help="steer by the guest's coverage")
    run.add_argument("--remember", action="store_true", help="keep new failures in a database, and try those first")

    kernels = {name: options.GENERATION[name] for name in ("op", "seed", "shard")}
    command("sweep", "commands", "run every kernel, and draw the map of what works where", *usual, kernels, JOBS)

    check = command("check", "commands", "check your own models or case folders", *usual)
    check.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    _add_inputs_and_bounds(check)
    check.add_argument("--min-top1", type=options.share, metavar="X", help="the least top-1 agreement, such as 0.99")
    check.add_argument("--min-cosine", type=options.share, metavar="X", help="the least cosine similarity of any row")
    check.add_argument("--fix", type=Path, metavar="DIR", help="write mended models there")

    place = {name: options.WHERE[name] for name in ("arch", "settings")} | OWN_CODE
    execute = command("exec", "own_code", "run a command, or a shell, on the target", place)
    execute.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")

    reporting = {name: options.REPORTING[name] for name in ("report-dir", "baseline")}
    test = command("test", "own_code", "run your pytest suite on the target and on its control", place, reporting, JOBS)
    test.add_argument(
        "--timeout", type=options.seconds, metavar="SECONDS", help="for each test on the control (default: 120)"
    )
    _add_bounds(test)
    test.add_argument("words", nargs="*", metavar="-- PYTEST_ARGS")

    replay = command("replay", "commands", "run an exported case where it failed", options.WHERE)
    replay.add_argument("case", type=Path, metavar="CASE")
    replay.add_argument("--report-dir", type=Path, metavar="DIR", help="also write the reports")

    set_up = {name: options.HOW[name] for name in ("optimizations", "threads")}
    bisect = command("bisect", "bisect", "find the releases that brought and fixed a fault", options.WHERE, set_up)
    bisect.add_argument("case", type=Path, metavar="CASE", help="an exported finding, a case folder or a model")
    bisect.add_argument("--all", action="store_true", help="try every release")
    bisect.add_argument("--report-dir", **options.REPORTING["report-dir"])
    _add_inputs_and_bounds(bisect)

    export = command("export", "commands", "copy a report's findings out as regression cases")
    export.add_argument("report", type=Path, nargs="?", metavar="REPORT_DIR", help="default: archdiff's own findings")
    export.add_argument("--to", type=Path, required=True, metavar="DIR")
    export.add_argument("--id", action="append", default=[], help="only this finding")
    export.add_argument("--new", action="store_true", help="leave out known findings")
    export.add_argument("--force", action="store_true", help="replace cases that exist")

    accept = command("accept", "commands", "add findings to the known ones", settings)
    accept.add_argument("ids", nargs="+", metavar="ID")
    accept.add_argument("--reason", required=True, help="why it is a fault, or where it was reported")
    accept.add_argument("--report-dir", **options.REPORTING["report-dir"])
    accept.add_argument("--to", type=Path, metavar="FILE", help="default: archdiff-known.toml")

    merge = command("merge", "commands", "make one report from many, or from a killed run")
    merge.add_argument("reports", nargs="+", type=Path, metavar="REPORT_DIR")
    merge.add_argument("--report-dir", **options.REPORTING["report-dir"])

    doctor = command("doctor", "doctor", "show what works on this machine, and how to get the rest", options.WHERE)
    doctor.add_argument("--run", action="store_true", help="build what is missing, and run models in every cell")
    doctor.add_argument("--markdown", action="store_true", help="print the table as Markdown")

    images = command("images", "images", "list, build, refresh, prune, save or load images", options.WHERE)
    images.add_argument(
        "action", nargs="?", choices=("list", "build", "refresh", "prune", "save", "load"), default="list"
    )
    images.add_argument("file", nargs="?", type=Path, help="the archive to save or load")
    images.add_argument("--all", action="store_true", help="prune current images too")
    return top


def _add_inputs_and_bounds(check: argparse.ArgumentParser) -> None:
    check.add_argument(
        "--input",
        "--inputs",
        action="append",
        metavar="[NAME=]PATH",
        help="an .npz, .npy or .pb file, a .csv or .parquet table, a .txt file, an image, or a folder",
    )
    check.add_argument("--columns", action="append", metavar="LIST", help="a table's columns, in the model's order")
    check.add_argument("--expect", action="append", metavar="[NAME=]FILE", help="the right outputs for those inputs")
    check.add_argument("--shape", action="append", metavar="NAME=SIZES", help="such as x=1,3,224,224 or batch=4")
    check.add_argument("--seed", type=options.seed, default=0, metavar="S", help="for made-up inputs")
    _add_bounds(check)


def _add_bounds(check: argparse.ArgumentParser) -> None:
    check.add_argument("--rtol", type=options.bound, metavar="X", help="the allowed error, as a share of each value")
    check.add_argument("--atol", type=options.bound, metavar="X", help="the allowed error, as a number")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any) -> None:  # type: ignore[override]
        from importlib.metadata import version

        print(f"archdiff {version('archdiff')}")
        parser.exit()


def _parsed(argv: Sequence[str] | None) -> argparse.Namespace:
    """The shell turns `--input *.npy` into one value and many strays. `--input FILE MODEL` must work too."""
    top, words = parser(), list(sys.argv[1:] if argv is None else argv)
    end = words.index("--") if words[:1] == ["test"] and "--" in words else len(words)
    arguments, strays = top.parse_known_args(words[:end])
    if "words" in arguments:
        if strays:
            top.error(f"unrecognized arguments: {' '.join(strays)}. Put -- before what is for the target")
        arguments.words = arguments.words[arguments.words[:1] == ["--"] :] + words[end + 1 :]
    if strays and (arguments.command != "check" or any(word.startswith("-") for word in strays)):
        top.error(f"unrecognized arguments: {' '.join(strays)}")
    if arguments.command == "check":
        named, arguments.paths = [*arguments.paths, *map(Path, strays)], []
        endings = {Path(each).suffix for each in arguments.input or ()} - {"", ".pb"}  # a .pb may be a model
        for path in named:
            if path.suffix in endings or (arguments.input and path.match("input_*.pb")):
                arguments.input.append(str(path))
            else:
                arguments.paths.append(path)
        if not arguments.paths:
            top.error("name a model to check")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parsed(argv)
    from archdiff.reports.codec import ReportError

    interrupt_on_termination()
    try:
        gc.disable()  # the imports make no garbage, and collecting would be a quarter of their time
        module = import_module(f"archdiff.harness.cli.{arguments.module}")
        gc.freeze()
        gc.enable()
        return int(getattr(module, arguments.command)(arguments))
    except ArchdiffError as error:
        return _stop(error, error.exit_status)
    except ReportError as error:
        return _stop(error, UsageError.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return HarnessError.exit_status
    except OSError as error:
        return _stop(error, HarnessError.exit_status)
    except KeyboardInterrupt:
        return _stop("Interrupted.", HarnessError.exit_status)
    except Exception:  # Python's own status, 1, would say that there are findings
        sys.excepthook(*sys.exc_info())
        return _stop("That is a bug in archdiff. Please report it.", HarnessError.exit_status)


def _stop(message: object, status: int) -> int:
    from archdiff.reports.wording import clean

    print(f"archdiff: {clean(str(message))}", file=sys.stderr)
    return status
