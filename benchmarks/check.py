"""How `archdiff check` grows with a model's weights, nodes and inputs: `python benchmarks/check.py [ARCH]`."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from archdiff.reports.store import load

LAYERS, WIDTH = 100, 224
PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""In a small process, since a child's peak starts at its parent's."""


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


def activation() -> onnx.ModelProto:
    """Its output is as large as its input."""
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N, 256] x) => (float[N, 256] y) { y = Relu (x) }'
    return onnx.parser.parse_model(text)


def measure(model: onnx.ModelProto, arch: str, rows: int = 0) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the largest process."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        command = [sys.executable, "-m", "archdiff", "check", "model.onnx", "--arch", arch, "--engine", "qemu"]
        if rows:
            width = model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
            np.save(Path(folder, "rows.npy"), np.random.default_rng(0).standard_normal((rows, width), np.float32))
            command += ["--input", "rows.npy"]
        ran = subprocess.run([sys.executable, "-c", PEAK_OF, *command], cwd=folder, capture_output=True, check=True)
        report = load(Path(folder, "archdiff-report"))
    if [each.answer for each in report.answers] != ["safe"]:
        raise SystemExit(f"The model should be safe: {report.answers}")
    return report.summary.seconds, int(ran.stdout) / 1024


def main(arch: str = "s390x") -> None:
    root_of_ten = 10**0.5
    base = dense_stack(LAYERS, WIDTH), 0
    pairs = {
        "the weights (20 MB)": (base, (dense_stack(LAYERS, round(WIDTH * root_of_ten)), 0)),
        "the nodes (200)": (base, (dense_stack(10 * LAYERS, round(WIDTH / root_of_ten)), 0)),
        "the rows (2,000, one at a time)": ((dense_stack(2, 16), 2000), (dense_stack(2, 16), 20_000)),
        "the input (10 MB)": ((activation(), 10_000), (activation(), 100_000)),
    }
    for title, pair in pairs.items():
        (seconds, peak), (longer, higher) = (measure(model, arch, rows) for model, rows in pair)
        print(
            f"Ten times {title}: {seconds:.1f} to {longer:.1f} s ({longer / seconds:.1f} times), "
            f"{peak:.0f} to {higher:.0f} MB ({higher / peak:.1f} times)",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
