"""Small models, and archdiff as a user runs it."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from forking import Forker

from archdiff.generators.graph import Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.progress import Display

REPO = Path(__file__).parents[2]
PLUGINS = REPO / "tests/plugins"
CASES = REPO / "tests/data/cases"
FOUR_FAMILIES = "batchnorm-first,empty-scale,zoomed-interp,reshape-pad"
RUN_SECONDS = 1500
READ_LATE = re.compile(r"ARCHDIFF_|DOCKER_|FAULTS$|\w+_MARK$")
TURNS = itertools.cycle(range(2))
"""Two runs in a row must not share their hash seed, or an order that depends on it would go unnoticed."""


def chain(*ops, input_name="x"):
    names = [input_name, *(f"t{index}" for index in range(len(ops)))]
    nodes = tuple(Node(op, (names[index],), (names[index + 1],)) for index, op in enumerate(ops))
    data = np.array([[-1.5, 0.25, 2.0]], np.float32)
    return GraphSubject(input_name, Model.of(Graph((Input(input_name, data),), (), nodes, (names[-1],))))


@dataclass
class Ran:
    status: int
    output: str
    folder: Path

    @property
    def report(self):
        return json.loads((self.folder / "archdiff-report/results.json").read_text())

    @property
    def findings(self):
        return self.report["findings"]

    def finding_of(self, case):
        (row,) = [row for row in self.report["results"] if row["case"] == case]
        return next(finding for finding in self.findings if finding["id"] == row["finding"])


def environment(env):
    """FAULTS in `env` also installs the faulty runtime."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    plugins = {"PYTHONPATH": str(PLUGINS)} if "FAULTS" in (env or {}) else {}
    return {**inherited, "COLUMNS": "200", **plugins, **(env or {})}


def start(module, folder, *arguments, env=None, **options):
    """Starts archdiff or pytest."""
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=folder,
        env=environment(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def finish(process, folder, seconds=RUN_SECONDS):
    try:
        output, _ = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return Ran(process.returncode, output, Path(folder))


@cache
def forker(variables, turn):
    return Forker(dict(variables))


def archdiff(folder, *arguments, env=None):
    """A variable that Python or a library may read as it starts takes a new process."""
    if not all(map(READ_LATE.match, env or ())):
        return finish(start("archdiff", folder, *arguments, env=env), folder)
    whole = environment(env)
    early = frozenset(each for each in whole.items() if not READ_LATE.match(each[0]))
    status, output = forker(early, next(TURNS)).run(folder, list(map(str, arguments)), whole, RUN_SECONDS)
    return Ran(status, output, Path(folder))


def run_pytest(folder, *arguments, env=None):
    return finish(start("pytest", folder, "-p", "no:cacheprovider", *arguments, env=env), folder)


def eventually(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return value


def descendants(pid):
    found = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a worker may end meanwhile
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def containers_of(pid, engine="docker"):
    from archdiff.harness.engines.daemon import connect

    return connect(engine, Display()).api.containers(all=True, filters={"label": f"archdiff.pid={pid}"})
