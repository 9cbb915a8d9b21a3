"""archdiff doctor"""

from __future__ import annotations

import contextlib
import shutil
import sys
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, replace
from importlib.metadata import version

from rich.console import Console
from rich.table import Table
from rich.text import Text

from archdiff.harness import architectures
from archdiff.harness.campaign import Budget, Campaign
from archdiff.harness.engines import open_engine
from archdiff.harness.errors import HarnessError
from archdiff.harness.guest.adapter import Runtime
from archdiff.harness.guests import recipe_of
from archdiff.harness.images import cache
from archdiff.harness.images.store import ImageStore
from archdiff.harness.ledger import Ledger
from archdiff.harness.progress import Display
from archdiff.harness.routes import Matrix
from archdiff.harness.run import Run
from archdiff.harness.selection import Selection, select
from archdiff.harness.settings import Settings
from archdiff.harness.targets import NATIVE, Target
from archdiff.reports.wording import one_line

MODELS = 8
FAMILIES = ("batchnorm-first", "empty-scale", "zoomed-interp", "reshape-pad")


@dataclass(frozen=True)
class Square:
    text: str = ""
    reason: str = ""
    """Why it is empty."""


def doctor(arguments: Namespace) -> int:
    selection = select(arguments, default_arch=f"{NATIVE},all")
    matrix = replace(selection.matrix, all_runtimes=True)
    if not arguments.markdown:
        print("\n".join(_machine(selection.settings)), end="\n\n")
    look = _tried if arguments.run else _expected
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
    if not arguments.run:
        print("\n'on demand' is built on first use. `archdiff doctor --run` builds every cell and runs models in it.")
    return 0


def _machine(settings: Settings) -> list[str]:
    try:
        docker = f"{open_engine('docker', settings, Display()).name} answers"
    except HarnessError as error:
        docker = one_line(str(error), 300)
    lacking = [name for name in ("apt-get", "dpkg-deb", "perl", "tar") if not shutil.which(name)]
    existing = next(folder for folder in (settings.cache, *settings.cache.parents) if folder.exists())
    return [
        f"archdiff {version('archdiff')} on {architectures.host().name}, Python {sys.version.split()[0]}",
        f"Engines: {docker}; qemu is always there",
        f"Images: Debian {settings.suite} from {settings.mirror or 'the default mirror'}"
        + (f"; building them needs {', '.join(lacking)}, as on Debian or Ubuntu" if lacking else ""),
        f"Cache: {settings.cache}, with {shutil.disk_usage(existing).free / 1e9:.0f} GB free",
    ]


def _expected(selection: Selection, target: Target, runtime: type[Runtime]) -> Square:
    routes, gaps = Matrix([target], [runtime]).plan(selection.settings)
    if not routes:
        return Square(reason=gaps[0].reason)
    if not target.is_stock:
        return Square("installed" if target.is_native else "your build")
    entry = cache.read(ImageStore(selection.settings, Display()).folder_of(recipe_of(target, runtime)))
    return Square(entry.facts["self_check"]["version"] if entry else "on demand")


def _tried(selection: Selection, target: Target, runtime: type[Runtime]) -> Square:
    """The version, and how many of a few models passed in the runtime's first format."""
    routes, gaps = Matrix([target], [runtime]).plan(selection.settings)
    run = Run(selection.settings, Display(), selection.known, Ledger())
    with contextlib.closing(run), run.display.task(f"Running {runtime.name} on {target.name}"):
        if not (routes and run.start(routes[0], routes[0].format.written, required=False)):
            return Square(reason=[*run.ledger.report.gaps, *gaps][0].reason)
        Campaign(run, routes[:1], FAMILIES, Budget(examples=MODELS)).go()
    cells = run.ledger.report.cells
    verdicts = sum((Counter(cell.verdicts) for cell in cells), Counter[str]())
    return Square(f"{cells[0].version}: {verdicts['pass']}/{verdicts.total()}")
