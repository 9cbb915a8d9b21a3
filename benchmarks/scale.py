"""How `archdiff run` grows with models and cores, and each runtime's rate. Run it as `python benchmarks/scale.py`."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from archdiff.reports.store import load

ONNXRUNTIME = ("--runtime", "onnxruntime")
NAMED = ("--family", "batchnorm-first,empty-scale,zoomed-interp,reshape-pad")
RATES = (
    ("onnxruntime", "onnx"),
    ("opencv", "onnx"),
    ("tflite", "tflite"),
    ("tvm", "onnx"),
    ("openvino", "onnx"),
    ("tensorflow", "graphdef"),
)


@dataclass(frozen=True)
class Measured:
    models: int
    seconds: float
    peak_mb: float
    """Of the largest of archdiff's own process and its children."""


def measure(arguments: Sequence[object], cores: Sequence[int] = ()) -> Measured:
    allowed = cores or os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            [sys.executable, "-m", "archdiff", "run", "--engine", "qemu", "--report-dir", folder, *map(str, arguments)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        usage = os.wait4(process.pid, 0)[2]
        summary = load(folder).summary
    if not summary.complete:
        raise SystemExit(f"archdiff run {arguments} did not finish: {summary.error}")
    return Measured(summary.models, summary.seconds, usage.ru_maxrss / 1024)


def growth(models: int) -> None:
    few, many = (measure(["--arch", "native", *ONNXRUNTIME, "--examples", count]) for count in (models, 10 * models))
    print(
        f"{models} and {10 * models} models: {few.seconds:.1f} s and {many.seconds:.1f} s "
        f"({many.seconds / few.seconds:.1f} times), {few.peak_mb:.0f} MB and {many.peak_mb:.0f} MB "
        f"({many.peak_mb / few.peak_mb:.2f} times)"
    )


def cores(models: int) -> None:
    """Virtual cores differ in speed, so each of the two has its turn alone, one before the pair and one after."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    for title, families in (("the named families", NAMED), ("all families", ())):
        arguments = ["--arch", "s390x", *ONNXRUNTIME, *families, "--examples", models]
        before, both, after = (
            measure([*arguments, "--jobs", len(used)], used).seconds for used in ([first], [first, second], [second])
        )
        print(
            f"{models} models of {title} on s390x: {before:.1f} s and {after:.1f} s on one core, {both:.1f} s with "
            f"--jobs 2 on two ({(before + after) / 2 / both:.2f} times the rate)",
            flush=True,
        )


def rates(seconds: int) -> None:
    """Models a second of the four named families, with the triage of failures and without starting guests."""
    print("| Runtime | native | s390x |\n|---|---|---|")
    for runtime, format in RATES:
        cells = []
        for arch in ("native", "s390x"):
            ran = measure(["--arch", arch, "--runtime", runtime, "--format", format, *NAMED, "--time", seconds])
            cells.append(f"{ran.models / seconds:.1f}" if ran.models else "")
        print(f"| {runtime} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="growth|cores|rates")
    parts = parser.parse_args().parts
    for part, size in ((growth, 1000), (cores, 4000), (rates, 8)):
        if not parts or part.__name__ in parts:
            part(size)


if __name__ == "__main__":
    main()
