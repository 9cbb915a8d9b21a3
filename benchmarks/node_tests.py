"""How much of the code that ONNX's node tests reach has a run reached too, and which tests reach the rest?

    python benchmarks/node_tests.py FOLDER ours.json

FOLDER holds tests in ONNX's backend-test layout, and ours.json comes from `coverage.py --save`.
"""

from __future__ import annotations

import argparse
import contextlib
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

from archdiff.generators.artifact import Artifact
from archdiff.harness import runtimes
from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import parse_target
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.guests import Guests
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.collect import find, read_given
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.progress import Display


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("saved", type=Path)
    parser.add_argument("--arch", default="s390x")
    parser.add_argument("--top", type=int, default=20, help="how many tests to name")
    options = parser.parse_args()
    ours = {name: set(each) for name, each in json.loads(options.saved.read_text())["libraries"].items()}
    settings = replace(load_settings(), engine="qemu")
    route = Route(runtimes.runtime("onnxruntime"), parse_target(options.arch, settings), FORMATS["onnx"])
    total, missed = 0, Counter[str]()
    with contextlib.closing(Guests(settings, Display(), coverage=True)) as guests:
        executor = Executor(guests)
        for given in map(read_given, find([options.folder])):
            executor.run(route, Artifact("onnx", given.model.files, given.data[0].inputs, given.model.outputs, ()))
            for library, new in guests.reached(route.guest, route.runtime).items():
                total += len(new)
                missed[given.name] += len(new - ours.get(library, set()))
    for name, count in missed.most_common(options.top):
        print(f"{count:>10,}  {name}")
    print(f"The tests reach {total:,} instructions. {options.saved} has {1 - missed.total() / total:.1%} of them.")


if __name__ == "__main__":
    main()
