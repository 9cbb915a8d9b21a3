"""What the oracle's benchmarks share: the stream of models, and an onnxruntime that may crash."""

from __future__ import annotations

import multiprocessing
import tempfile
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from archdiff.generators.artifact import Artifact
from archdiff.generators.copying import SPECIAL_TYPES, TYPE_BLIND
from archdiff.generators.draw import Draw
from archdiff.generators.families import STEERED
from archdiff.generators.focus import NEWEST_OPSET, OLDEST_OPSET, Focus
from archdiff.generators.formats.onnx import write
from archdiff.generators.model import Model
from archdiff.generators.probes import probe_models, single_op_model, special_probes
from archdiff.generators.steering import Steering
from archdiff.harness.compare import compare
from archdiff.harness.guest.adapter import Job, Unsupported
from archdiff.harness.guest.runs import runs
from archdiff.harness.runtimes.onnxruntime import OnnxRuntime

ATTEMPTS = 20
Outcome = tuple[str, str]
"""A verdict and its detail."""


def campaign(count: int, seed: int, focus: Focus, families: Sequence[str] = ("random", "fusion")) -> Iterator[Model]:
    """Steered models, of the families in turn."""
    steering = Steering(seed)
    for index in range(count):
        family = families[index % len(families)]
        steered = steering.focus(index, focus) if family in STEERED else focus
        draws = (Draw(family, steered, f"{seed}/{index}" + "+" * attempt) for attempt in range(ATTEMPTS))
        model = next(filter(None, map(Draw.model, draws)), None)
        if model is None:
            raise RuntimeError(f"model {index} was rejected")
        steering.observe(model)
        yield model


class IsolatedRuntime:
    """onnxruntime in a child process, which is replaced when it dies."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=_serve, args=(theirs,), daemon=True).start()
        theirs.close()
        self.version: str = self._pipe.recv()

    def run(self, artifact: Artifact, optimize: bool) -> list[np.ndarray] | Outcome:
        self._pipe.send((artifact.files, artifact.inputs, artifact.outputs, artifact.before, optimize))
        try:
            return self._pipe.recv()
        except EOFError:
            self._start()
            return "crash", ""

    def judge(self, model: Model, optimize: bool = False) -> Outcome:
        result = self.run(write(model), optimize)
        if isinstance(result, tuple):
            return result
        comparison = compare(model.readings, result)
        return comparison.verdict, comparison.detail

    def probed_focus(self) -> Focus:
        def loads(opset: int) -> bool:
            model = single_op_model("Relu", "float32", Focus(max_opset=opset))
            return model is not None and self.judge(model)[0] == "pass"

        opset = next(filter(loads, range(NEWEST_OPSET, OLDEST_OPSET - 1, -1)))
        probes = list(probe_models("onnx", opset, all_dtypes=True))
        for special in SPECIAL_TYPES["onnx"]:
            probes += [(op, special, model) for op, model in special_probes("onnx", opset, special, TYPE_BLIND)]
        lacking = frozenset((op, dtype) for op, dtype, model in probes if self.judge(model)[0] == "unsupported")
        return Focus(max_opset=opset, avoid=lacking)


def _serve(pipe: Connection) -> None:
    runtime = OnnxRuntime()
    pipe.send(runtime.start())
    with tempfile.TemporaryDirectory() as scratch:
        while True:
            files, inputs, outputs, before, optimize = pipe.recv()
            job = Job("onnx", files, inputs, outputs, (), optimize, Path(scratch))
            try:
                *_, (_, _, tensors) = runs(runtime, job, before)
                pipe.send(tensors)
            except Exception as error:
                pipe.send(("unsupported" if isinstance(error, Unsupported) else "error", str(error)))
