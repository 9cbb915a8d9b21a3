"""The onnx package's own evaluator, as a runtime from outside archdiff."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Job, Needs, Runtime, Unsupported


class OnnxReference(Runtime):
    name = "onnx-reference"
    formats = ("onnx",)
    modules = ("onnx",)
    fork_safe = True

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("python3-onnx",))

    def start(self) -> str:
        import onnx.reference

        self.onnx = onnx
        return onnx.__version__

    def load(self, job: Job) -> Any:
        try:
            return self.onnx.reference.ReferenceEvaluator(self.onnx.load(job.path()))
        except NotImplementedError as error:
            raise Unsupported(str(error)) from error

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        return loaded.run(list(job.outputs), dict(job.inputs))
