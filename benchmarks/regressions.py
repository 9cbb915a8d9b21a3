"""Whether regressions in a user's own build turn a run red. Run it as `python benchmarks/regressions.py`.

The build is Debian's onnxruntime or OpenCV behind a `command` target, with faults of regressions.toml that
plant.py adds. Several go into one run of the default main job, each in another op, and each needs a finding of its own.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import parse_target
from archdiff.harness.engines.base import Launch
from archdiff.harness.execution.guests import Guests
from archdiff.harness.images import tree
from archdiff.harness.progress import Display
from archdiff.reports.results import Finding
from archdiff.reports.store import load

TOGETHER = 20


@dataclass(frozen=True)
class Result:
    struck: set[str]
    """The ops whose faults took effect."""
    status: int
    news: list[Finding]


def own_build(folder: Path, runtime: str, arch: str, *plants: str) -> None:
    """Writes settings in which the target `mine` is the stock runtime, with plants such as "Conv wrong True"."""
    settings = load_settings()
    target = parse_target(arch, settings)
    with contextlib.closing(Guests(settings, Display())) as guests:
        image = guests.image(target, runtimes.runtime(runtime))
    assert image.root
    launch, root = Launch(image, [], target.is_emulated), str(image.root)
    prefix = [*launch.qemu(root), "-L", root] if target.is_emulated else tree.launcher(image.root, image.arch)
    env = launch.environment(root) | {"PYTHONPATH": str(folder), "PLANT_LOG": str(folder / "strikes")}
    env |= {"PLANTS": json.dumps([runtime, *plants])} if plants else {}
    shutil.copy(Path(__file__).with_name("plant.py"), folder / "sitecustomize.py")
    command = ["env", *(f"{name}={value}" for name, value in env.items()), *prefix, f"{root}/usr/bin/python3"]
    (python := folder / "python").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    python.chmod(0o755)
    mine = {"arch": arch, "command": ["env"], "python": str(python)}
    (folder / "archdiff.toml").write_text(tomli_w.dumps({"try_newest": False, "targets": {"mine": mine}}))


def run_planted(folder: Path, runtime: str, plants: Sequence[str], arch: str, *options: str) -> Result:
    """The main job on that runtime."""
    own_build(folder, runtime, arch, *plants)
    command = [sys.executable, "-m", "pytest", "--pyargs", "archdiff.cases", "-p", "no:cacheprovider", "--arch=mine"]
    ran = subprocess.run([*command, f"--runtime={runtime}", *options], cwd=folder, capture_output=True)
    if ran.returncode not in (0, 1):
        raise RuntimeError((ran.stdout + ran.stderr).decode()[-2000:])
    struck = {*(folder / "strikes").read_text().split()} if (folder / "strikes").exists() else set()
    return Result(struck, ran.returncode, load(folder / "archdiff-report").news)


def _groups(plants: Sequence[str], most: int) -> Iterator[dict[str, str]]:
    rest = list(plants)
    while rest:
        group = dict(list({each.split()[0]: each for each in rest}.items())[:most])
        rest = [each for each in rest if each not in group.values()]
        yield group


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default=architectures.host().name)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the plants that have this text, or whose runtime has")
    parser.add_argument("--together", type=int, default=TOGETHER, help="how many share a run")
    options, caught, planted, strays = parser.parse_args(), 0, 0, 0
    for runtime, listed in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        for group in _groups([each for each in listed if options.only in f"{runtime} {each}"], options.together):
            with tempfile.TemporaryDirectory() as folder:
                result = run_planted(Path(folder), runtime, [*group.values()], options.arch, f"--seed={options.seed}")
            for op, plant in group.items():
                found = [each.verdict for each in result.news if op in each.ops]
                verdict = f"red, {found}" if found else "GREEN" if op in result.struck else "GREEN, never struck"
                print(f"{runtime} {plant}: {verdict}", flush=True)
                caught, planted = caught + bool(found), planted + 1
            for stray in (each for each in result.news if group.keys().isdisjoint(each.ops)):
                print(f"FALSE ALARM: {stray.ops} {stray.verdict} {stray.message[:200]}")
                strays += 1
    print(f"{caught} of {planted} were caught, with {strays} findings in other ops.")


if __name__ == "__main__":
    main()
