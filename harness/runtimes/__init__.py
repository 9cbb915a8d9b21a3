"""The runtimes and converters, by name. Others register a class under the entry-point group `archdiff.runtimes`."""

from __future__ import annotations

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from archdiff.harness.config.userfiles import choose
from archdiff.harness.errors import HarnessError
from archdiff.harness.guest.adapter import Converter, Runtime, Tool

RUNTIMES = {
    "onnxruntime": "onnxruntime:OnnxRuntime",
    "tensorflow": "tensorflow:TensorFlow",
    "tflite": "tflite:TFLite",
    "tvm": "tvm:TVM",
    "openvino": "openvino:OpenVINO",
    "opencv": "opencv:OpenCV",
    "h5py": "hdf5:H5py",
    "dl4j": "dl4j:Dl4j",
    "dl4j-graphrunner": "dl4j:Dl4jGraphRunner",
}
CONVERTERS = {
    "onnx-writer": "onnx_package:OnnxWriter",
    "onnxruntime-saver": "onnxruntime:OnnxRuntimeSaver",
    "tflite-converter": "tensorflow:TFLiteConverter",
    "savedmodel-writer": "tensorflow:SavedModelWriter",
    "keras-writer": "keras_writers:KerasWriter",
    "h5py-writer": "keras_writers:H5Writer",
    "keras2-writer": "keras2_writer:Keras2Writer",
    "tvm-compiler": "tvm_compiler:TVMCompiler",
    "model-optimizer": "openvino:ModelOptimizer",
}
ToolT = TypeVar("ToolT", bound=Tool)


@cache
def _entries(kind: str) -> dict[str, EntryPoint]:
    group = f"archdiff.{kind}s"
    own = RUNTIMES if kind == "runtime" else CONVERTERS
    entries = {name: EntryPoint(name, f"{__name__}.{place}", group) for name, place in own.items()}
    return entries | {entry.name: entry for entry in entry_points(group=group) if entry.name not in own}


@cache
def _load(kind: str, name: str, base: type[ToolT]) -> type[ToolT]:
    entry = _entries(kind)[choose(kind, name, _entries(kind))]
    try:
        tool = entry.load()
    except Exception as error:
        raise HarnessError(f"The {kind} {entry.name} ({entry.value}) cannot be imported: {error!r}") from error
    if not (isinstance(tool, type) and issubclass(tool, base) and getattr(tool, "name", None) == entry.name):
        raise HarnessError(f"{entry.value} must be a subclass of {base.__name__} with name = {entry.name!r}.")
    return tool


def runtime_names() -> list[str]:
    return list(_entries("runtime"))


def converter_names() -> list[str]:
    return list(_entries("converter"))


def runtime(name: str) -> type[Runtime]:
    return _load("runtime", name, Runtime)


def every_runtime() -> list[type[Runtime]]:
    return [runtime(name) for name in runtime_names()]


def all_runtimes() -> list[type[Runtime]]:
    """Those that `--runtime all` means, and that may be asked without being named."""
    return [each for each in every_runtime() if not each.only_when_named]


def converter(name: str) -> type[Converter]:
    return _load("converter", name, Converter)
