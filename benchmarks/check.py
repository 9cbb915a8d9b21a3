"""How `archdiff check` grows with a model's weights and nodes. Run it as `python benchmarks/check.py [ARCH]`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from archdiff.reports.store import load

LAYERS, WIDTH = 100, 224


def dense_stack(layers: int, width: int) -> onnx.ModelProto:
    """Orthogonal weights keep the signal alive at any depth."""
    rng, nodes, weights = np.random.default_rng(0), [], []
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0].astype(np.float32)
    for layer in range(layers):
        weights.append(numpy_helper.from_array(rng.permutation(rotation), f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"y{layer}"]))
        nodes.append(helper.make_node("Neg", [f"y{layer}"], [f"x{layer + 1}"]))
    ends = [[helper.make_tensor_value_info(f"x{index}", onnx.TensorProto.FLOAT, [1, width])] for index in (0, layers)]
    graph = helper.make_graph(nodes, "stack", ends[0], ends[1], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def measure(model: onnx.ModelProto, arch: str) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the largest process."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        command = [sys.executable, "-m", "archdiff", "check", "model.onnx", "--arch", arch, "--engine", "qemu"]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        usage = os.wait4(process.pid, 0)[2]
        report = load(Path(folder, "archdiff-report"))
    if [each.answer for each in report.answers] != ["safe"]:
        raise SystemExit(f"The model should be safe: {report.answers}")
    return report.summary.seconds, usage.ru_maxrss / 1024


def main(arch: str = "s390x") -> None:
    root_of_ten = 10**0.5
    sizes = {
        "base": (LAYERS, WIDTH),
        "ten times the weights": (LAYERS, round(WIDTH * root_of_ten)),
        "ten times the nodes": (10 * LAYERS, round(WIDTH / root_of_ten)),
    }
    base = None
    for title, (layers, width) in sizes.items():
        seconds, peak = measure(dense_stack(layers, width), arch)
        base = base or (seconds, peak)
        print(
            f"{title}, {2 * layers} nodes and {4 * layers * width**2 / 1e6:.0f} MB: {seconds:.1f} s "
            f"({seconds / base[0]:.1f} times), {peak:.0f} MB ({peak / base[1]:.1f} times)",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
