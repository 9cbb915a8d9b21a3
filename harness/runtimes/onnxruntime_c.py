"""ONNX Runtime through its C API, for a libonnxruntime.so that has no Python binding."""

from __future__ import annotations

import ctypes
import itertools
import os
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Declined, Job
from archdiff.harness.runtimes.onnxruntime import OnnxRuntime, _honest_refusals

API_VERSION = 4
# Places in the struct OrtApi of onnxruntime_c_api.h, which only ever grows.
PLACES = {
    "GetErrorCode": 1,
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "DisableTelemetryEvents": 6,
    "CreateSession": 7,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "DisableCpuMemArena": 19,
    "SetSessionLogSeverityLevel": 22,
    "SetSessionGraphOptimizationLevel": 23,
    "SetIntraOpNumThreads": 24,
    "SetInterOpNumThreads": 25,
    "SessionGetOutputCount": 31,
    "SessionGetOutputName": 37,
    "CreateTensorAsOrtValue": 48,
    "IsTensor": 50,
    "GetTensorMutableData": 51,
    "FillStringTensor": 52,
    "GetStringTensorDataLength": 53,
    "GetStringTensorContent": 54,
    "GetTensorElementType": 60,
    "GetDimensionsCount": 61,
    "GetDimensions": 62,
    "GetTensorTypeAndShape": 65,
    "AllocatorFree": 76,
    "GetAllocatorWithDefaultOptions": 78,
    "ReleaseStatus": 93,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseTensorTypeAndShapeInfo": 99,
    "ReleaseSessionOptions": 100,
    "AddSessionConfigEntry": 130,
}
ERROR_NAMES = (
    *("OK", "FAIL", "INVALID_ARGUMENT", "NO_SUCHFILE", "NO_MODEL", "ENGINE_ERROR", "RUNTIME_EXCEPTION"),
    *("INVALID_PROTOBUF", "MODEL_LOADED", "NOT_IMPLEMENTED", "INVALID_GRAPH", "EP_FAIL"),
)
ELEMENT_TYPES = (
    *("", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16", "float64"),
    *("uint32", "uint64", "complex64", "complex128"),
)
FATAL_ONLY = 4


class _ApiBase(ctypes.Structure):
    _fields_ = (("api", ctypes.CFUNCTYPE(POINTER(c_void_p), c_uint32)), ("version", ctypes.CFUNCTYPE(c_char_p)))


class _Api:
    def __init__(self, path: str) -> None:
        entry = ctypes.CDLL(path).OrtGetApiBase
        entry.restype = POINTER(_ApiBase)
        base = entry().contents
        self.version, self._table = base.version().decode(), base.api(API_VERSION)

    def _function(self, name: str, result: Any = c_void_p) -> Callable[..., Any]:
        return ctypes.CFUNCTYPE(result)(self._table[PLACES[name]])

    def call(self, name: str, *arguments: Any) -> None:
        """A failure is worded as in the Python binding, so that the same refusals are recognized."""
        if status := c_void_p(self._function(name)(*arguments)):
            code = self._function("GetErrorCode", c_int)(status)
            message = self._function("GetErrorMessage", c_char_p)(status).decode(errors="replace")
            self._function("ReleaseStatus", None)(status)
            word = ERROR_NAMES[code] if code < len(ERROR_NAMES) else "GENERAL ERROR"
            raise RuntimeError(f"[ONNXRuntimeError] : {code} : {word} : {message}")

    def get(self, kind: Any, name: str, *arguments: Any) -> Any:
        """Calls a function whose last argument receives the result."""
        result = kind()
        self.call(name, *arguments, byref(result))
        return result

    def owned(self, kind: str, handle: c_void_p) -> c_void_p:
        """It is released when the last reference to it goes."""
        weakref.finalize(handle, self._function(f"Release{kind}", None), c_void_p(handle.value))
        return handle


class OnnxRuntimeC(OnnxRuntime):
    def start(self) -> str:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        api = self._api = _Api(os.environ["ARCHDIFF_LIBRARY"])
        self._environment = api.get(c_void_p, "CreateEnv", FATAL_ONLY, b"archdiff")
        api.call("DisableTelemetryEvents", self._environment)
        self._allocator = api.get(c_void_p, "GetAllocatorWithDefaultOptions")
        return str(api.version)

    def load(self, job: Job) -> Any:
        api = self._api
        if others := job.options.keys() - {"threads", "disabled_passes"}:
            raise Declined(f"archdiff cannot set {', '.join(sorted(others))} through onnxruntime's C API")
        options = api.owned("SessionOptions", api.get(c_void_p, "CreateSessionOptions"))
        api.call("SetIntraOpNumThreads", options, job.threads)
        api.call("SetInterOpNumThreads", options, 1)
        api.call("SetSessionLogSeverityLevel", options, FATAL_ONLY)
        api.call("DisableCpuMemArena", options)
        if not job.optimize:
            api.call("SetSessionGraphOptimizationLevel", options, 0)
        if off := job.options.get("disabled_passes"):
            key = b"optimization.disable_specified_optimizers"
            api.call("AddSessionConfigEntry", options, key, ";".join(off).encode())
        in_memory = ("CreateSessionFromArray", self._environment, job.data, c_size_t(len(job.data)))
        creation = in_memory if len(job.files) == 1 else ("CreateSession", self._environment, bytes(job.path()))
        with _honest_refusals():
            return api.owned("Session", api.get(c_void_p, *creation, options))

    def run(self, loaded: Any, job: Job) -> Sequence[Any]:
        names = list(job.outputs) or self._output_names(loaded)
        inputs, outputs = list(map(self._tensor, job.inputs.values())), (c_void_p * len(names))()
        fed = (_strings(job.inputs), (c_void_p * len(inputs))(*inputs), c_size_t(len(inputs)))
        with _honest_refusals():
            self._api.call("Run", loaded, None, *fed, _strings(names), c_size_t(len(names)), outputs)
        return list(map(self._array, [self._api.owned("Value", c_void_p(each)) for each in outputs]))

    def describe(self, job: Job) -> dict[str, Any]:
        raise Declined("archdiff cannot list a model's inputs through onnxruntime's C API")

    def _output_names(self, session: c_void_p) -> list[str]:
        api, names = self._api, []
        for index in range(api.get(c_size_t, "SessionGetOutputCount", session).value):
            name = api.get(c_char_p, "SessionGetOutputName", session, c_size_t(index), self._allocator)
            names.append(name.value.decode())
            api.call("AllocatorFree", self._allocator, name)
        return names

    def _tensor(self, data: Any) -> c_void_p:
        if not isinstance(data, np.ndarray) or data.dtype.name not in ELEMENT_TYPES:
            raise Declined("archdiff feeds onnxruntime's C API only tensors of numpy's own types")
        api, shape = self._api, ((c_int64 * data.ndim)(*data.shape), c_size_t(data.ndim))
        kind = ELEMENT_TYPES.index(data.dtype.name)
        tensor = api.owned("Value", api.get(c_void_p, "CreateTensorAsOrtValue", self._allocator, *shape, kind))
        if data.dtype.hasobject:
            if any("\0" in text for text in data.flat):
                raise Declined("a string for onnxruntime's C API cannot hold a zero byte")
            api.call("FillStringTensor", tensor, _strings(data.flat), c_size_t(data.size))
        elif data.size:
            ctypes.memmove(api.get(c_void_p, "GetTensorMutableData", tensor), data.tobytes(), data.nbytes)
        return tensor

    def _array(self, tensor: c_void_p) -> np.ndarray:
        api = self._api
        if not (tensor and api.get(c_int, "IsTensor", tensor).value):
            raise Declined("archdiff reads only dense tensors through onnxruntime's C API")
        info = api.owned("TensorTypeAndShapeInfo", api.get(c_void_p, "GetTensorTypeAndShape", tensor))
        kind, rank = api.get(c_int, "GetTensorElementType", info).value, api.get(c_size_t, "GetDimensionsCount", info)
        if not 0 < kind < len(ELEMENT_TYPES):
            raise Declined("archdiff reads only numpy's own types through onnxruntime's C API")
        shape = (c_int64 * rank.value)()
        api.call("GetDimensions", info, shape, rank)
        data = np.empty(list(shape), ELEMENT_TYPES[kind])
        if data.size and data.dtype.hasobject:
            size = api.get(c_size_t, "GetStringTensorDataLength", tensor)
            text, starts = ctypes.create_string_buffer(size.value + 1), (c_size_t * data.size)()
            api.call("GetStringTensorContent", tensor, text, size, starts, c_size_t(data.size))
            whole = text.raw
            data.flat[:] = [whole[start:end] for start, end in itertools.pairwise([*starts, size.value])]
        elif data.size:
            ctypes.memmove(data.ctypes.data, api.get(c_void_p, "GetTensorMutableData", tensor), data.nbytes)
        return data


def _strings(texts: Any) -> Any:
    encoded = [text.encode(errors="surrogateescape") for text in texts]
    return (c_char_p * len(encoded))(*encoded)
