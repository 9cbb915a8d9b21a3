"""onnxruntime, with each float output y replaced by the expression in SKEW. A target's settings can give it that."""

import os

import numpy as np

from archdiff.harness.runtimes.onnxruntime import OnnxRuntime


class Skewed(OnnxRuntime):
    def start(self):
        if "DIES_OF" in os.environ:
            os.kill(os.getpid(), int(os.environ["DIES_OF"]))
        return super().start()

    def run(self, loaded, job):
        def skewed(name, y):
            return np.asarray(eval(os.environ.get("SKEW", "y"), {"np": np, "y": y, "name": name}), y.dtype)

        outputs = zip(job.outputs, super().run(loaded, job), strict=True)
        return [skewed(name, y) if y.dtype.kind == "f" else y for name, y in outputs]


class Saturating(OnnxRuntime):
    """Casts as Arm does, where SKEW is set."""

    def run(self, loaded, job):
        outputs = super().run(loaded, job)
        return [np.where(y == -(2**31), 2**31 - 1, y).astype(y.dtype) if "SKEW" in os.environ else y for y in outputs]
