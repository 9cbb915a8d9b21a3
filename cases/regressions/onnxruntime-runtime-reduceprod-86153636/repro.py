"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

import onnxruntime as ort


def run(files, inputs, outputs, ranks, optimize):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(files[0], options, ["CPUExecutionProvider"]).run(outputs, inputs)


FILES = ['model.onnx']
INPUTS = ['x0']
OUTPUTS = ['t0']
DTYPES = ['float32']
RANKS = [3]
READINGS = 1  # more than one where the spec can be read in several ways
OPTIMIZE = True


def complaints(results, tensors, reading):
    if len(results) != len(DTYPES):
        yield f"expected {len(DTYPES)} outputs, got {len(results)}"
    for index, (name, dtype, actual) in enumerate(zip(OUTPUTS, DTYPES, map(np.asarray, results))):
        expected = tensors[f"expected_{reading}_{index}"]
        allowed = tensors.get(f"error_{reading}_{index}", 0)
        if actual.shape != expected.shape or actual.dtype.name != dtype:
            yield f"{name}: expected {dtype}{list(expected.shape)}, got {actual.dtype}{list(actual.shape)}"
            continue
        right = (actual == expected) | ((actual != actual) & (expected != expected))
        if np.any(allowed):
            with np.errstate(all="ignore"):
                right = right | (np.abs(actual - expected * 1.0) <= allowed) | np.isinf(allowed)
        if not np.all(right):
            yield f"{name}: {np.sum(~right)} of {right.size} elements are wrong"
            yield f"  expected {expected[~right][:6]}\n  got      {actual[~right][:6]}"


def main():
    folder = Path(__file__).resolve().parent
    with np.load(folder / "tensors.npz") as archive:
        tensors = {name: data.astype(data.dtype.newbyteorder("=")) for name, data in archive.items()}
    inputs = {name: tensors[f"input_{index}"] for index, name in enumerate(INPUTS)}
    results = run([str(folder / name) for name in FILES], inputs, OUTPUTS, RANKS, OPTIMIZE)
    verdicts = [list(complaints(results, tensors, reading)) for reading in range(READINGS)]
    if verdicts and all(verdicts):
        sys.exit("\n".join(verdicts[0]))
    print("The result is right.")


if __name__ == "__main__":
    main()
