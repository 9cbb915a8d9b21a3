"""The onnx package's own evaluator. It is no runtime under test, but a second opinion for `archdiff check`."""

from __future__ import annotations

import resource
from collections.abc import Sequence
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Job, Runtime

ROOM, ROOM_A_BYTE = 1 << 30, 32
"""It keeps every tensor, and a second opinion is not worth all the memory that a runtime may have."""


class OnnxReference(Runtime):
    name = "onnx.reference"
    modules = ("onnx",)
    fork_safe = reusable = takes_any_value = True

    def start(self) -> str:
        import onnx.reference

        self.onnx = onnx
        return str(onnx.__version__)

    def load(self, job: Job) -> Any:
        model = self.onnx.load(job.path()) if len(job.files) > 1 else self.onnx.load_from_string(job.data)
        return self.onnx.reference.ReferenceEvaluator(model)

    def run(self, loaded: Any, job: Job) -> Sequence[Any]:
        size = sum(map(len, job.files.values())) + sum(getattr(each, "nbytes", 0) for each in job.inputs.values())
        usual = resource.getrlimit(resource.RLIMIT_DATA)
        if usual[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (ROOM + ROOM_A_BYTE * size, usual[1]))
        try:
            with np.errstate(all="ignore"):
                return loaded.run(list(job.outputs) or None, dict(job.inputs))
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, usual)
