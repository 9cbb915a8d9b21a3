"""The oracle against real onnxruntime, through the benchmarks, which keep it in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("onnxruntime")

# Where onnxruntime itself is wrong or refuses a valid model. docs/oracle.md gives the spec's reason for each.
JUDGED = re.compile(
    r"Resize|Reduce\w+|\w+Pool|Conv|ConvInteger|QLinear\w+|MatMul|MatMulInteger|Scatter\w+|Shrink|Pow|Pad|Einsum"
    r"|(Layer|RMS)Normalization"
)


def benchmark(name, *options):
    command = [sys.executable, "-m", f"benchmarks.{name}", *options]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True).stdout


def test_planted_faults_are_caught():
    output = benchmark("oracle_planted", "--seeds", "1")
    caught, planted = map(int, re.search(r"caught \[(\d+)\] of (\d+)", output).groups())
    assert planted >= 30
    assert caught >= 0.95 * planted, output


def test_a_sound_runtime_raises_no_alarm():
    output = benchmark("oracle_alarms", "--models", "800")
    failures = re.findall(r"^## (.*): \w+, (\d+) models", output, re.MULTILINE)
    assert all(JUDGED.fullmatch(ops) for ops, _ in failures), output
    assert sum(int(count) for _, count in failures) <= 16, output
    assert int(re.search(r"'pass': (\d+)", output)[1]) > 740
