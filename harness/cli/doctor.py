"""archdiff doctor"""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from archdiff.harness import runtimes
from archdiff.harness.config.targets import NATIVE
from archdiff.harness.errors import UsageError
from archdiff.harness.running import survey
from archdiff.harness.running.plan import select
from archdiff.reports.wording import one_line


def doctor(arguments: Namespace) -> int:
    selection = select(arguments, default_arch=f"{NATIVE},all,wasm32")
    matrix = replace(selection.matrix, runtimes=selection.matrix.runtimes or runtimes.every_runtime())
    if matrix.pins:
        raise UsageError("doctor shows each target's own release. Try another with `archdiff images build`.")
    if not arguments.markdown:
        print("\n".join(survey.machine(selection.settings)), end="\n\n")
    look = survey.tried if arguments.run else survey.expected
    rows = {
        runtime.name: [look(selection, target, runtime) for target in matrix.targets]
        for runtime in matrix.runtimes_for(matrix.targets[0])
    }
    reasons = list(dict.fromkeys(square.reason for row in rows.values() for square in row if square.reason))
    lines = [["Runtime", *(target.name for target in matrix.targets)]]
    lines += [[name, *(s.text or f"no ({reasons.index(s.reason) + 1})" for s in row)] for name, row in rows.items()]
    if arguments.markdown:
        lines.insert(1, ["---"] * len(lines[0]))
        print("\n".join(f"| {' | '.join(line)} |" for line in lines))
    else:
        table = Table(*lines[0], box=None)
        for line in lines[1:]:
            table.add_row(*map(Text, line))
        Console(highlight=False, width=None if sys.stdout.isatty() else 200).print(table)
    print("".join(f"\n{number}. {one_line(reason, 400)}" for number, reason in enumerate(reasons, 1)))
    if not arguments.markdown:
        print("\nDevices beside the CPU, for --device:")
        for target in matrix.targets:
            # Starting every emulator would turn a glance into minutes.
            asked = arguments.run or arguments.arch or not target.is_emulated
            found = [
                f"{runtime.name} ({names})"
                for runtime in (matrix.runtimes_for(target) if asked else ())
                if (names := survey.devices(selection, target, runtime, build=arguments.run))
            ]
            text = ", ".join(found) or "none" if asked else f"`archdiff doctor --arch {target.name}` lists them"
            print(f"  {target.name}: {text}")
    if not arguments.run:
        print("\n'on demand' is built on first use. `archdiff doctor --run` builds every cell and runs models in it.")
    return 0
