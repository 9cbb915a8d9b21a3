"""The kinds of model file, by format and by path."""

from __future__ import annotations

from pathlib import Path

from archdiff.harness.errors import UsageError
from archdiff.harness.models.caffe import CaffeKind
from archdiff.harness.models.foreign import foreign_model
from archdiff.harness.models.graphdef import GraphDefKind
from archdiff.harness.models.keras import KerasKind
from archdiff.harness.models.kind import Kind
from archdiff.harness.models.onnx.kind import OnnxKind
from archdiff.harness.models.savedmodel import SAVED_MODEL, SavedModelKind
from archdiff.harness.models.tflite import TFLiteKind

KINDS = (
    ".onnx, .ort, .tflite, a frozen .pb, a SavedModel folder, .h5, .keras, a .prototxt and .caffemodel pair, "
    "or a case folder"
)
_SAVED_MODEL = SavedModelKind("savedmodel")
_KINDS = (
    OnnxKind("onnx", (".onnx",)),
    OnnxKind("onnx-optimized"),
    Kind("ort", (".ort",), b"ORTM", 4),
    TFLiteKind("tflite", (".tflite",), b"TFL3", 4),
    KerasKind("keras-h5", (".h5", ".hdf5"), b"\x89HDF"),
    KerasKind("keras", (".keras",), b"PK"),
    GraphDefKind("graphdef", (".pb",)),
    CaffeKind("caffe", (".prototxt", ".caffemodel")),
    _SAVED_MODEL,
)
BY_SUFFIX = {suffix: kind for kind in _KINDS for suffix in kind.suffixes}


def kind_of(format: str) -> Kind:
    return next((kind for kind in _KINDS if kind.format == format), Kind(format))


def kind_at(path: Path) -> Kind:
    if path.is_dir() or path.name == SAVED_MODEL:
        return _SAVED_MODEL
    if not path.exists():
        raise UsageError(f"{path} does not exist.")
    if path.suffix.lower() not in BY_SUFFIX:
        raise UsageError(foreign_model(path) or f"archdiff cannot tell what {path} is. It checks {KINDS}.")
    return BY_SUFFIX[path.suffix.lower()]
