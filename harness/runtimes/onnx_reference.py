"""The onnx package's own evaluator. It is no runtime under test, but a second opinion for `archdiff check`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Job, Runtime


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
        with np.errstate(all="ignore"):
            return loaded.run(list(job.outputs) or None, dict(job.inputs))
