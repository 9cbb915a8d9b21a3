"""ONNX Runtime as browsers run it: the WebAssembly build in onnxruntime-web, under Node."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Declined, Job
from archdiff.harness.guest.relay import LIBRARY_VARIABLE, Crash, Relayed
from archdiff.harness.guest.values import dtype_named, is_narrow, packed, unpacked
from archdiff.harness.runtimes.onnxruntime import OnnxRuntime, _honest_refusals

FOUR_BITS = ("int4", "uint4")
STATUS = re.compile(r".*? ERROR_CODE: (\d+), ERROR_MESSAGE: (.*)", re.S)
THROWN = re.compile(r"^(\w*Error)(?: \[\w+\])?: (.*?)(?=\n    at |\Z)", re.M | re.S)
CANNOT_CROSS = re.compile(r"Can't access output tensor data|unsupported (data type: \d+|type: u?int4)$")
"""These come from the JavaScript around the module, and say nothing about its kernels."""
TRAP = re.compile(r"^(RuntimeError(?: \[\w+\])?: .*|RangeError: Maximum call stack.*)((?:\n    at .*)*)", re.M)
SIGNALS = {"by zero": "SIGFPE", "unrepresentable": "SIGFPE", "unreachable": "SIGABRT", "bort": "SIGABRT"}
"""What the same fault raises natively, so that a crash can be compared with the control's. Any other is SIGSEGV."""
STATUSES = {
    1: ("Fail", "FAIL"),
    2: ("InvalidArgument", "INVALID_ARGUMENT"),
    6: ("RuntimeException", "RUNTIME_EXCEPTION"),
    7: ("InvalidProtobuf", "INVALID_PROTOBUF"),
    9: ("NotImplemented", "NOT_IMPLEMENTED"),
    10: ("InvalidGraph", "INVALID_GRAPH"),
}


def session_options(optimize: bool, options: Mapping[str, Any]) -> dict[str, Any]:
    chosen: dict[str, Any] = {} if optimize else {"graphOptimizationLevel": "disabled"}
    if off := options.get("disabled_passes"):
        chosen["extra"] = {"optimization": {"disable_specified_optimizers": ";".join(off)}}
    return chosen


class OnnxRuntimeWeb(Relayed, OnnxRuntime):
    """It stands in for OnnxRuntime on the target wasm32."""

    interpreter, program, machine = "node", "onnxruntime_web.mjs", "wasm32"
    fork_safe = False

    @classmethod
    def code_for(cls, format: str, optimize: bool, options: Mapping[str, Any]) -> str:
        threads = [f"ort.env.wasm.numThreads = {options['threads']};"] if "threads" in options else []
        chosen = json.dumps(session_options(optimize, options))
        return "\n".join([*threads, f"const session = await ort.InferenceSession.create(model, {chosen});"])

    def equip(self, source: str, folder: Path) -> None:
        """Without archdiff's copy of the package, it takes the one that is installed in the working folder."""
        super().equip(source, folder)
        (folder / "node_modules").symlink_to(Path(os.environ.get(LIBRARY_VARIABLE, ""), "node_modules").absolute())

    def crash_in(self, log: str) -> Crash | None:
        if not (trap := TRAP.search(log)):
            return None
        name = next((name for word, name in SIGNALS.items() if word in trap[1]), "SIGSEGV")
        functions = re.findall(r"wasm-function\[\d+\]", trap[2])
        return Crash(name, [("ort-wasm", each) for each in functions], f"WebAssembly stopped with {trap[1][:500]}")

    def exception_in(self, trace: str) -> Exception:
        """A status is worded as in the Python binding, so that a fault is the same one on the control."""
        kind, text = (THROWN.findall(trace) or [("Error", trace)])[0]
        if CANNOT_CROSS.match(text):
            return Declined(f"a value cannot cross into JavaScript: {text}")
        if (status := STATUS.match(text)) and int(status[1]) in STATUSES:
            kind, word = STATUSES[int(status[1])]
            text = f"[ONNXRuntimeError] : {status[1]} : {word} : {status[2]}"
        return type(kind, (Exception,), {})(text)

    def devices(self) -> Sequence[str]:
        return ()

    def prepare(self, job: Job) -> None:
        """A process cannot change its number of threads."""
        self.use_process(job.threads)
        self.ask({"type": "prepare", "threads": job.threads})

    def load(self, job: Job) -> Any:
        if "device" in job.options:
            raise Declined("onnxruntime-web has no options for its CPU provider")
        self.prepare(job)
        options = session_options(job.optimize, job.options) | {"executionProviders": ["wasm"], "logSeverityLevel": 4}
        request = {"path": str(job.path()), "external": list(job.files)[1:], "options": options}
        with _honest_refusals():
            return self.ask({"type": "load", **request})[0]

    def run(self, loaded: Any, job: Job) -> Sequence[Any]:
        feeds, kinds = {}, {}
        for name, data in job.inputs.items():
            if not isinstance(data, np.ndarray):
                raise Declined("sequences, maps and empty optionals cannot cross into JavaScript")
            if data.dtype.name in FOUR_BITS:
                kinds[name] = {"type": data.dtype.name, "dims": data.shape}
            elif is_narrow(data.dtype) or data.dtype.kind == "c":
                raise Declined(f"{data.dtype} cannot cross into JavaScript")
            feeds[name] = np.frombuffer(packed(data), np.uint8) if name in kinds else data
        request = {"type": "run", "outputs": list(job.outputs or loaded["outputs"]), "packed": kinds}
        with _honest_refusals():
            header, tensors, _ = self.ask(request, feeds)
        return [_restored(data, *kind) for (_, data), kind in zip(tensors, header["kinds"], strict=True)]

    def describe(self, job: Job) -> dict[str, Any]:
        loaded = self.load(job)
        if "inputs" not in loaded or not all(each["isTensor"] for each in loaded["inputs"]):
            raise Declined("this release of onnxruntime-web cannot list the model's inputs")
        inputs = [{"name": each["name"], "dtype": each["type"], "shape": each["shape"]} for each in loaded["inputs"]]
        return {"inputs": inputs, "outputs": loaded["outputs"]}


def _restored(data: np.ndarray, dtype: str, shape: Sequence[int]) -> np.ndarray:
    return unpacked(lambda size: data.tobytes(), dtype_named(dtype), shape) if dtype in FOUR_BITS else data
