"""TensorFlow Lite: LiteRT's Python package where it is installed, and otherwise Debian's library through its C API."""

from __future__ import annotations

import ctypes
import glob
import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Declined, Job, Needs, Placement, Runtime, Unsupported

_LACKS = re.compile(
    r"Didn't find op for builtin opcode|Op builtin_code out of range|unresolved custom op|Select TensorFlow op"
    r"|[Uu]nsupported|not (currently |yet )?(supported|implemented)|currently not supported|does(n't| not) support"
    r"|[Oo]nly supports?|[Oo]nly .{1,80} supported"
)
_DTYPES = {
    1: "float32",
    2: "int32",
    3: "uint8",
    4: "int64",
    5: "object",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float16",
    11: "float64",
    12: "complex128",
    13: "uint64",
    16: "uint32",
    17: "uint16",
}
# On every architecture of ours a va_list argument travels as one pointer, so it can be handed on to vsnprintf.
_Reporter = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "Version": (c_char_p,),
    "ModelCreateFromFileWithErrorReporter": (c_void_p, c_char_p, _Reporter, c_void_p),
    "ModelDelete": (None, c_void_p),
    "InterpreterOptionsCreate": (c_void_p,),
    "InterpreterOptionsSetNumThreads": (None, c_void_p, c_int),
    "InterpreterOptionsSetErrorReporter": (None, c_void_p, _Reporter, c_void_p),
    "InterpreterCreate": (c_void_p, c_void_p, c_void_p),
    "InterpreterDelete": (None, c_void_p),
    "InterpreterGetInputTensorCount": (c_int, c_void_p),
    "InterpreterGetOutputTensorCount": (c_int, c_void_p),
    "InterpreterGetInputTensor": (c_void_p, c_void_p, c_int),
    "InterpreterGetOutputTensor": (c_void_p, c_void_p, c_int),
    "InterpreterResizeInputTensor": (c_int, c_void_p, c_int, POINTER(c_int), c_int),
    "InterpreterAllocateTensors": (c_int, c_void_p),
    "InterpreterInvoke": (c_int, c_void_p),
    "TensorName": (c_char_p, c_void_p),
    "TensorType": (c_int, c_void_p),
    "TensorNumDims": (c_int, c_void_p),
    "TensorDim": (c_int, c_void_p, c_int),
    "TensorByteSize": (c_size_t, c_void_p),
    "TensorRealloc": (c_int, c_size_t, c_void_p),
    "TensorCopyFromBuffer": (c_int, c_void_p, c_void_p, c_size_t),
    "TensorCopyToBuffer": (c_int, c_void_p, c_void_p, c_size_t),
}
"""The result's type and the arguments' types of each function TfLite<name>."""


def _debians_library() -> str:
    """Its name changes with each release, and an image has no ldconfig to ask."""
    searched = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    for folder in (*searched, f"{sys.base_prefix}/lib/*", "/usr/local/lib", "/usr/lib/*"):
        if found := glob.glob(f"{folder}/libtensorflow-lite.so.*"):  # noqa: PTH207
            return max(found)
    return "libtensorflow-lite.so"


class _Library:
    """The C API, and the messages that it has reported since the last check."""

    def __init__(self, path: str = "") -> None:
        self.c = ctypes.CDLL(path or _debians_library())
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self.c, f"TfLite{name}")
            function.restype, function.argtypes = result, arguments
        self._format = ctypes.CDLL(None).vsnprintf
        self._format.argtypes = (c_char_p, c_size_t, c_char_p, c_void_p)
        self._messages: list[str] = []
        self.reporter = _Reporter(self._report)
        self.options = self.c.TfLiteInterpreterOptionsCreate()
        self.c.TfLiteInterpreterOptionsSetErrorReporter(self.options, self.reporter, None)

    def _report(self, _: int | None, template: bytes, arguments: int) -> None:
        text = ctypes.create_string_buffer(2048)
        self._format(text, len(text), template, arguments)
        self._messages.append(text.value.decode(errors="replace").strip())

    def check(self, succeeded: object, step: str) -> None:
        messages, self._messages = self._messages, []
        if not succeeded:
            raise RuntimeError(" ".join(messages) or f"TensorFlow Lite could not {step}")


class _CInterpreter:
    """The part of LiteRT's Interpreter that we use, on the C API. An index counts the inputs or the outputs."""

    def __init__(self, library: _Library, path: Path, threads: int) -> None:
        self._library, self._c = library, library.c
        self._model = self._handle = None
        # On a big-endian machine the library swaps the constants of a file, but takes a buffer's as they are.
        self._model = self._c.TfLiteModelCreateFromFileWithErrorReporter(bytes(path), library.reporter, None)
        library.check(self._model, "read the model")
        self._c.TfLiteInterpreterOptionsSetNumThreads(library.options, threads)
        self._handle = self._c.TfLiteInterpreterCreate(self._model, library.options)
        library.check(self._handle, "build an interpreter")

    def __del__(self) -> None:
        if self._handle:
            self._c.TfLiteInterpreterDelete(self._handle)
        if self._model:
            self._c.TfLiteModelDelete(self._model)

    def _details(self, tensor: int, index: int) -> dict[str, Any]:
        name, kind = (self._c.TfLiteTensorName(tensor) or b"").decode(), self._c.TfLiteTensorType(tensor)
        if kind not in _DTYPES:
            raise Declined(f"the tensor {name!r} has the TfLiteType {kind}, which is no array of numbers")
        shape = [self._c.TfLiteTensorDim(tensor, axis) for axis in range(self._c.TfLiteTensorNumDims(tensor))]
        return {"name": name, "index": index, "dtype": _DTYPES[kind], "shape": shape, "shape_signature": shape}

    def get_input_details(self) -> list[dict[str, Any]]:
        count = self._c.TfLiteInterpreterGetInputTensorCount(self._handle)
        return [self._details(self._c.TfLiteInterpreterGetInputTensor(self._handle, i), i) for i in range(count)]

    def get_output_details(self) -> list[dict[str, Any]]:
        count = self._c.TfLiteInterpreterGetOutputTensorCount(self._handle)
        return [self._details(self._c.TfLiteInterpreterGetOutputTensor(self._handle, i), i) for i in range(count)]

    def resize_tensor_input(self, index: int, shape: Sequence[int]) -> None:
        status = self._c.TfLiteInterpreterResizeInputTensor(
            self._handle, index, (c_int * len(shape))(*shape), len(shape)
        )
        self._library.check(status == 0, "resize an input")

    def allocate_tensors(self) -> None:
        self._library.check(self._c.TfLiteInterpreterAllocateTensors(self._handle) == 0, "allocate its tensors")

    def set_tensor(self, index: int, data: np.ndarray) -> None:
        tensor = self._c.TfLiteInterpreterGetInputTensor(self._handle, index)
        wanted = self._details(tensor, index)
        if data.dtype != wanted["dtype"]:
            raise ValueError(f"the input {wanted['name']!r} is {wanted['dtype']}, but its data is {data.dtype}")
        if data.dtype.hasobject:
            data = _string_table(data)
            self._c.TfLiteTensorRealloc(data.nbytes, tensor)
        if data.size:
            self._library.check(self._c.TfLiteTensorCopyFromBuffer(tensor, data.ctypes.data, data.nbytes) == 0, "copy")

    def invoke(self) -> None:
        self._library.check(self._c.TfLiteInterpreterInvoke(self._handle) == 0, "run the model")

    def get_tensor(self, index: int) -> np.ndarray:
        tensor = self._c.TfLiteInterpreterGetOutputTensor(self._handle, index)
        details = self._details(tensor, index)
        is_text = details["dtype"] == "object"
        data = (
            np.empty(self._c.TfLiteTensorByteSize(tensor), "u1")
            if is_text
            else np.empty(details["shape"], details["dtype"])
        )
        self._library.check(self._c.TfLiteTensorCopyToBuffer(tensor, data.ctypes.data, data.nbytes) == 0, "copy")
        return _strings_in(data).reshape(details["shape"]) if is_text else data


def _string_table(texts: np.ndarray) -> np.ndarray:
    """As the library makes one in memory: a count, each string's offset and the end, then the bytes."""
    encoded = [text.encode(errors="surrogateescape") for text in texts.flat]
    offsets = np.cumsum([4 * (len(encoded) + 2), *map(len, encoded)])
    return np.frombuffer(np.array([len(encoded), *offsets], np.int32).tobytes() + b"".join(encoded), np.uint8)


def _strings_in(table: np.ndarray) -> np.ndarray:
    count = int(table[:4].view(np.int32)[0])
    offsets = table[4 : 4 * (count + 2)].view(np.int32)
    return np.array([table[start:end].tobytes() for start, end in itertools.pairwise(offsets)], object)


@contextmanager
def _honest_gaps() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if _LACKS.search(str(error)):
            raise Unsupported(str(error)) from error
        raise


class TFLite(Runtime):
    """`Job.optimize` is the XNNPACK delegate, which Debian's build does not have."""

    name = "tflite"
    formats = ("tflite",)
    modules = ("ai_edge_litert",)
    extra = "tflite"
    fork_safe = True
    has_optimizer = reusable = True
    axes = ("threads", "device")
    optimizer_device = "xnnpack"

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("libtensorflow-lite[0-9]*",))

    def start(self) -> str:
        self._library = None if find_spec("ai_edge_litert") else _Library()
        if self._library:
            return str(self._library.c.TfLiteVersion().decode())
        import ai_edge_litert.interpreter

        self._litert = ai_edge_litert.interpreter
        return str(ai_edge_litert.__version__)

    def _interpreter(self, job: Job) -> Any:
        if self._library:
            return _CInterpreter(self._library, job.path(), job.threads)
        resolvers, (device, options) = self._litert.OpResolverType, job.device
        xnnpack = device == "xnnpack" or (job.optimize and device != "delegate")
        return self._litert.Interpreter(
            model_content=job.data,
            num_threads=job.threads,
            experimental_op_resolver_type=resolvers.AUTO if xnnpack else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_delegates=[self._delegate(options)] if device == "delegate" else None,
        )

    def _delegate(self, options: dict[str, str]) -> Any:
        if "path" not in options:
            raise Declined("a delegate needs its library, as in --device delegate:path=/opt/libdelegate.so")
        options.pop("precision", None)
        try:
            return self._litert.load_delegate(options.pop("path"), options)
        except (OSError, ValueError, AttributeError) as error:
            raise Declined(f"the delegate cannot be loaded: {error}") from error

    @classmethod
    def device_named(cls, spelling: str) -> str:
        return spelling.lower() if spelling.lower() in ("xnnpack", "delegate") else ""

    def devices(self) -> Sequence[str]:
        return () if self._library else ("xnnpack", "delegate")

    def placement(self, loaded: Any, job: Job) -> Placement:
        """A delegate's node stands for those between its inputs and its outputs, which stay in the list."""
        nodes = loaded._get_ops_details()
        makers = {int(tensor): node for node in nodes if node["op_name"] != "DELEGATE" for tensor in node["outputs"]}
        taken = set()
        for delegate in (node for node in nodes if node["op_name"] == "DELEGATE"):
            pending = list(delegate["outputs"])
            while pending:
                tensor = int(pending.pop())
                if tensor in makers and tensor not in delegate["inputs"] and makers[tensor]["index"] not in taken:
                    taken.add(makers[tensor]["index"])
                    pending += list(makers[tensor]["inputs"])
        total = len({node["index"] for node in makers.values()})
        return Placement(len(taken), total, "float16" if job.device[1].get("precision") == "float16" else "float32")

    @classmethod
    def code_for(cls, format: str, optimize: bool, options: Mapping[str, Any]) -> str:
        more = f", num_threads={options['threads']}" if "threads" in options else ""
        more += "" if optimize else ", experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        return f"interpreter = Interpreter(path{more})"

    @classmethod
    def usage(cls, job: Job) -> str:
        return (
            f"from ai_edge_litert.interpreter import Interpreter{'' if job.optimize else ', OpResolverType'}\n\n"
            f"path = {next(iter(job.files))!a}\n{cls.code_for(job.format, job.optimize, job.options)}\n"
            "interpreter.allocate_tensors()\n"
            "for tensor in interpreter.get_input_details():\n"
            '    interpreter.set_tensor(tensor["index"], inputs[tensor["name"]])\n'
            "interpreter.invoke()\n"
            'outputs = [interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()]'
        )

    def load(self, job: Job) -> Any:
        with _honest_gaps():
            interpreter = self._interpreter(job)
            _resize(interpreter, job)
            interpreter.allocate_tensors()
        return interpreter

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        with _honest_gaps():
            if _resize(loaded, job):
                loaded.allocate_tensors()
            for tensor, data in _fed(loaded, job):
                if data.dtype.kind in "OSU":
                    data = np.asarray(data, object) if data.ndim or self._library else _scalar_text(data.item())
                else:
                    data = np.asarray(data, data.dtype.newbyteorder("="), order="C")
                loaded.set_tensor(tensor["index"], data)
            loaded.invoke()
            tensors = loaded.get_output_details()
            # LiteRT's Python binding has no array to give for a tensor without elements.
            outputs = [
                loaded.get_tensor(t["index"]) if all(t["shape"]) else np.empty(t["shape"], t["dtype"]) for t in tensors
            ]
        names = [tensor["name"] for tensor in tensors]
        # The converter keeps the outputs' order, but has only one name for two outputs that it found to be the same.
        if not job.outputs or (len(job.outputs) == len(names) and not set(job.outputs) <= set(names)):
            return outputs
        return [outputs[names.index(name)] for name in job.outputs]

    def describe(self, job: Job) -> dict[str, Any]:
        """The model's inputs and outputs, by the names that `run` takes."""
        with _honest_gaps():
            interpreter = self._interpreter(job)
        inputs = [
            {
                "name": tensor["name"],
                "dtype": "string" if np.dtype(tensor["dtype"]).kind in "OSU" else np.dtype(tensor["dtype"]).name,
                "shape": [int(size) if size >= 0 else None for size in tensor["shape_signature"]],
            }
            for tensor in interpreter.get_input_details()
        ]
        return {"inputs": inputs, "outputs": [tensor["name"] for tensor in interpreter.get_output_details()]}


def _scalar_text(text: str | bytes) -> np.ndarray:
    """LiteRT's binding takes the address in a 0-d array of objects for its text, and numpy pads an empty one."""
    if not text:
        raise Declined("LiteRT's Python binding cannot be given an empty text as a scalar")
    return np.array(text.encode(errors="surrogateescape") if isinstance(text, str) else text)


def _fed(interpreter: Any, job: Job) -> list[tuple[dict[str, Any], np.ndarray]]:
    """By name, or in order where the tensors have no names of their own."""
    tensors = interpreter.get_input_details()
    if {tensor["name"] for tensor in tensors} <= job.inputs.keys() or len(tensors) != len(job.inputs):
        return [(tensor, job.inputs[tensor["name"]]) for tensor in tensors]
    return list(zip(tensors, job.inputs.values(), strict=True))


def _resize(interpreter: Any, job: Job) -> bool:
    changed = [(tensor, data) for tensor, data in _fed(interpreter, job) if data.shape != tuple(tensor["shape"])]
    for tensor, data in changed:
        interpreter.resize_tensor_input(tensor["index"], data.shape)
    return bool(changed)
