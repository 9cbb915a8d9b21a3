"""Whether regressions in a user's own build turn a run red. Run it as `python benchmarks/regressions.py`.

The build is Debian's onnxruntime or OpenCV behind a `command` target, with one fault that plant.py adds.
"""

from __future__ import annotations

import argparse
import contextlib
import shlex
import shutil
import subprocess
import sys
import tempfile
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
from archdiff.harness.triage.entries import shipped_entries
from archdiff.reports.results import Finding
from archdiff.reports.store import load

PLANTS = {
    "onnxruntime": """
        Einsum wrong always, Resize wrong attribute=mode, Pad wrong rank=3, MaxPool wrong attribute=dilations,
        ReduceSum wrong dtype=int32, Cast error dtype=float64, ScatterND crash rank=2, AveragePool crash tail=1,
        Conv lost always, MatMul wrong tail=3, Gemm lost attribute=transB, Div wrong large=True,
        Softmax lost dtype=float64, Tanh wrong tail=2, Sigmoid crash rank=4, Floor error rank=3,
        Sqrt wrong dtype=float16,
        LeakyRelu wrong attribute=alpha, Sin lost always, Softsign crash large=True, Ceil wrong tail=1, Elu error tail=3
    """,
    "opencv": """
        Einsum wrong always, ReduceMean wrong always, ConvTranspose crash always, Conv wrong attribute=strides,
        MaxPool wrong tail=3, Softmax lost always, Gemm error attribute=transA, Slice wrong rank=3, Concat crash rank=4,
        Transpose wrong large=True, MatMul lost rank=3, AveragePool error tail=2,
        Tanh wrong tail=1, Sigmoid crash rank=3, Exp wrong rank=4, Floor lost always, Ceil error large=True,
        Sin wrong large=True, Softplus crash tail=2, Elu wrong attribute=alpha, Cos lost rank=4, Softsign error rank=2
    """,
}
EXAMPLES = 40


@dataclass(frozen=True)
class Result:
    is_shown: bool
    status: int
    news: list[Finding]


def own_build(folder: Path, runtime: str, arch: str, plant: str = "") -> None:
    """Writes settings in which the target `mine` is the stock runtime, with a plant such as "Conv wrong always"."""
    settings = load_settings()
    target = parse_target(arch, settings)
    with contextlib.closing(Guests(settings, Display())) as guests:
        image = guests.image(target, runtimes.runtime(runtime))
    assert image.root
    launch, root = Launch(image, [], target.is_emulated), str(image.root)
    prefix = [*launch.qemu(root), "-L", root] if target.is_emulated else tree.launcher(image.root, image.arch)
    env = launch.environment(root) | {"PYTHONPATH": str(folder), "PLANT_LOG": str(folder / "strikes")}
    env |= {"PLANT": f"{runtime} {plant}"} if plant else {}
    shutil.copy(Path(__file__).with_name("plant.py"), folder / "sitecustomize.py")
    command = ["env", *(f"{name}={value}" for name, value in env.items()), *prefix, f"{root}/usr/bin/python3"]
    (python := folder / "python").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    python.chmod(0o755)
    mine = {"arch": arch, "command": ["env"], "python": str(python)}
    (folder / "archdiff.toml").write_text(tomli_w.dumps({"try_newest": False, "targets": {"mine": mine}}))


def run_planted(folder: Path, runtime: str, plant: str, arch: str, examples: int = EXAMPLES, seed: int = 0) -> Result:
    """The part of the main job that has the op: its probes, its shipped cases and random models around it."""
    own_build(folder, runtime, arch, plant)
    op = plant.split()[0]
    options = [
        "--arch=mine",
        f"--runtime={runtime}",
        "--format=onnx",
        "--family=random",
        f"--op={op}",
        f"--seed={seed}",
    ]
    command = [sys.executable, "-m", "pytest", "--pyargs", "archdiff.cases", "-p", "no:cacheprovider", *options]
    ran = subprocess.run(
        [*command, f"--examples={examples}", "-k", f"test_family or -{op}-"], cwd=folder, capture_output=True
    )
    if ran.returncode not in (0, 1):
        raise RuntimeError((ran.stdout + ran.stderr).decode()[-2000:])
    return Result((folder / "strikes").exists(), ran.returncode, load(folder / "archdiff-report").news)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default=architectures.host().name)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the plants with this text")
    options, results = parser.parse_args(), []
    for runtime, listed in PLANTS.items():
        with_entries = {op for entry in shipped_entries(runtime) for each in entry.triggers for op in each.ops}
        for plant in (each.strip() for each in listed.split(",") if options.only in f"{runtime} {each.strip()}"):
            with tempfile.TemporaryDirectory() as folder:
                results.append(result := run_planted(Path(folder), runtime, plant, options.arch, seed=options.seed))
            found = "; ".join(f"{'+'.join(each.ops)} {each.verdict} {each.traits}" for each in result.news)
            verdict = "red" if result.status else "GREEN" if result.is_shown else "not shown"
            print(
                f"{runtime} {plant}{' (has entries)' * (plant.split()[0] in with_entries)}: {verdict}. {found}",
                flush=True,
            )
    shown = [each for each in results if each.is_shown]
    red = [each for each in shown if each.status]
    findings = sum(len(each.news) for each in red) / max(len(red), 1)
    print(f"{len(results)} planted, {len(shown)} shown, {len(red)} red, with {findings:.2f} findings each.")


if __name__ == "__main__":
    main()
