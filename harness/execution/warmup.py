"""The model that a guest runs before it forks, so that every worker starts with QEMU's translations."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np
import onnx.parser

from archdiff.harness.execution.messages import Request
from archdiff.harness.guest.adapter import Runtime, Tool
from archdiff.harness.models.formats import FORMATS

# The parser writes typed fields, which no runtime is known to misread.
MODEL = """
<ir_version: 7, opset_import: ["" : 13]>
warmup (float[1, 1, 4, 4] x) => (float[1, 1, 2, 2] y)
<float[1, 1, 2, 2] w = {1, 2, 3, 4}, float[1] one = {1}>
{
    convolved = Conv <kernel_shape = [2, 2]> (x, w)
    normal = BatchNormalization (convolved, one, one, one, one)
    active = Relu (normal)
    joined = Add (active, normal)
    y = MaxPool <kernel_shape = [2, 2]> (joined)
}
"""


def requests(tool: type[Tool], arch: str) -> list[Request]:
    if issubclass(tool, Runtime) and "onnx" in tool.formats and not tool.prepared_by("onnx", arch):
        return [_request()]
    saved = [
        each for each in FORMATS.values() if tool.name in each.writers and each.written == "onnx" and not each.is_direct
    ]
    return [replace(_request(), type="convert", options={"to": each.read_as, "arch": arch}) for each in saved[-1:]]


@cache
def _request() -> Request:
    files = {"model.onnx": onnx.parser.parse_model(MODEL).SerializeToString()}
    return Request("run", "onnx", files, {"x": np.ones((1, 1, 4, 4), np.float32)}, ["y"], [4], timeout=120)
