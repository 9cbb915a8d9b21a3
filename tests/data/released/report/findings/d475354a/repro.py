"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

import cv2


class Blob(np.ndarray):
    wrap_channels = False  # or the last of three axes is read as channels


def run(files, inputs, outputs, ranks, optimize):
    cv2._registerMatType(Blob)
    net = cv2.dnn.readNet(*files)
    net.enableFusion(optimize)
    net.enableWinograd(False)
    # OpenCV keeps images as NCHW, even those of a TensorFlow graph.
    nhwc = files[0].endswith(".pb")
    for name, data in inputs.items():
        blob = data.transpose(0, 3, 1, 2) if nhwc and data.ndim == 4 else data
        net.setInput(np.ascontiguousarray(blob).view(Blob), name.removesuffix(":0"))
    names = [name.removesuffix(":0") for name in outputs]
    folded = nhwc and not {*names} <= {*net.getLayerNames()}
    results = net.forward(net.getUnconnectedOutLayersNames() if folded else names)
    results = [each.transpose(0, 2, 3, 1) if nhwc and each.ndim == 4 else each for each in results]
    # It also pads ranks 0 and 1 to 2, keeps uint8 as int8 less 128, and otherwise has only floats.
    results = [y.view("u1") ^ 128 if (y.dtype, to) == ("i1", "uint8") else y for y, to in zip(results, DTYPES)]
    results = [each.astype(dtype) for each, dtype in zip(results, DTYPES)]
    return [each.reshape((-1,) * rank) if rank < each.ndim <= 2 else each for each, rank in zip(results, ranks)]


FILES = ['model.onnx']
INPUTS = ['x0']
OUTPUTS = ['t4']
DTYPES = ['float32']
RANKS = [4]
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
