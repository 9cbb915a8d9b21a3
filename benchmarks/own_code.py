"""What `archdiff test` costs, from an empty cache and against bare QEMU: `python benchmarks/own_code.py [ARCH]`."""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import parse_target
from archdiff.harness.progress import Display
from archdiff.harness.suites.places import Places

PACKAGES = ["python3-onnx", "python3-parameterized"]
SUITE = ["--pyargs", *(f"onnx.test.{name}_test" for name in ("numpy_helper", "serialization", "helper"))]
ROUNDS = 2


def measure(argv: Sequence[object], folder: str, env: Mapping[str, str]) -> tuple[float, float]:
    """The seconds on the clock, and those of all processes on the CPU."""

    def clocks() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), usage.ru_utime + usage.ru_stime

    before = clocks()
    subprocess.run(list(map(str, argv)), cwd=folder, env=env, check=True, capture_output=True)
    after = clocks()
    return after[0] - before[0], after[1] - before[1]


def main(arch: str) -> None:
    archdiff = [sys.executable, "-m", "archdiff"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_one.py").write_text("def test_one(): pass")
        empty = {**os.environ, "ARCHDIFF_CACHE": f"{folder}/.cache"}
        for name in ("From an empty cache", "Again"):
            clock, cpu = measure([*archdiff, "test", "--arch", arch], folder, empty)
            print(f"{name}, one test: {clock:.1f} s, {cpu:.1f} s of CPU", flush=True)

        settings = load_settings()
        places = Places(settings, PACKAGES, Display())
        place, _ = places.prepare(places.sides(parse_target(arch, settings)))
        options = ["--arch", arch, *(f"--with={each}" for each in PACKAGES), "--"]
        commands: dict[str, Sequence[object]] = {
            "bare QEMU": [*place.qemu, "-L", place.root, f"{place.root}/usr/bin/python3", "-m", "pytest", *SUITE],
            "archdiff exec": [*archdiff, "exec", *options, "python3", "-m", "pytest", *SUITE],
            "archdiff test": [*archdiff, "test", *options, *SUITE],
        }
        rounds = [{name: measure(argv, folder, os.environ) for name, argv in commands.items()} for _ in range(ROUNDS)]
        least = {name: min(each[name][1] for each in rounds) for name in commands}
        for name, cpu in least.items():
            clock = min(each[name][0] for each in rounds)
            print(f"{name}: {clock:.1f} s, {cpu:.1f} s of CPU, {cpu / least['bare QEMU']:.2f} times bare QEMU's")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "s390x")
