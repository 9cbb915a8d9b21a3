"""Tells a model's format from its path, and reads its files. Nothing in them is run."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from archdiff.harness.errors import UsageError
from archdiff.harness.given import limits, onnx_files
from archdiff.harness.given.inputs import InputSpec
from archdiff.harness.given.reading import damaged, read_file
from archdiff.harness.userfiles import read_text

KINDS = (
    ".onnx, .ort, .tflite, a frozen .pb, a SavedModel folder, .h5, .keras, a .prototxt and .caffemodel pair, "
    "or a case folder"
)
HAS_WEIGHTS = ("Convolution", "Deconvolution", "InnerProduct", "BatchNorm", "PReLU")


@dataclass(frozen=True)
class ModelFiles:
    format: str
    files: dict[str, bytes]
    inputs: list[InputSpec] | None = None
    """None if only a runtime can list them."""
    outputs: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()


def read_model(path: Path) -> ModelFiles:
    if path.is_dir() or path.name == "saved_model.pb":
        return _saved_model(path if path.is_dir() else path.parent)
    if not path.exists():
        raise UsageError(f"{path} does not exist.")
    if path.suffix.lower() not in READERS:
        raise UsageError(f"archdiff cannot tell what {path} is. It checks {KINDS}.")
    return READERS[path.suffix.lower()](path)


def _onnx(path: Path) -> ModelFiles:
    model, files = onnx_files.read_onnx(path)
    ops = tuple(node.op_type for node in model.graph.node if node.op_type != "Constant")
    outputs = tuple(value.name for value in model.graph.output)
    return ModelFiles("onnx", files, onnx_files.input_specs(model, path), outputs, ops)


def _marked(format: str, suffix: str, mark: bytes, offset: int) -> Callable[[Path], ModelFiles]:
    def read(path: Path) -> ModelFiles:
        data = read_file(path)
        if not data.startswith(mark, offset):
            raise damaged(path, f"{suffix} file", "it does not start like one")
        if format == "keras" and not zipfile.is_zipfile(io.BytesIO(data)):
            raise damaged(path, f"{suffix} file", "the end of the archive is missing")
        return ModelFiles(format, {f"model{suffix}": data})

    return read


def _graphdef(path: Path) -> ModelFiles:
    from archdiff.generators.formats.tf_messages import NUMPY_TYPES, GraphDef

    data = read_file(path, limits.PROTOBUF_BYTES)
    try:
        nodes = GraphDef.FromString(data).node
    except DecodeError as error:
        raise damaged(path, "frozen GraphDef", error) from error
    if not nodes or not all(node.op for node in nodes):
        raise damaged(path, "frozen GraphDef", "it has no nodes")
    limits.within(len(nodes), limits.NODES, str(path), "nodes")
    if any(node.op in ("VariableV2", "Variable", "VarHandleOp") for node in nodes):
        raise UsageError(f"{path} has variables, so its weights are missing. Freeze it, or check its SavedModel.")
    specs = []
    for node in (node for node in nodes if node.op == "Placeholder"):
        shape = node.attr["shape"].shape if "shape" in node.attr else None
        dims = None if shape is None or shape.unknown_rank else tuple(dim.size for dim in shape.dim)
        specs.append(InputSpec(node.name, NUMPY_TYPES.get(node.attr["dtype"].type, np.dtype(object)), dims))
    used = {name.lstrip("^").partition(":")[0] for node in nodes for name in node.input}
    computing = [node for node in nodes if node.op not in ("Const", "Placeholder", "NoOp", "Assert")]
    outputs = tuple(node.name for node in computing if node.name not in used)
    return ModelFiles("graphdef", {"model.pb": data}, specs, outputs, tuple(node.op for node in computing))


def _saved_model(folder: Path) -> ModelFiles:
    main = folder / "saved_model.pb"
    paths = [path for part in ("variables", "assets") for path in sorted((folder / part).rglob("*")) if path.is_file()]
    limits.within(sum(path.stat().st_size for path in paths), limits.MODEL_BYTES, str(folder))
    files = {path.relative_to(folder).as_posix(): read_file(path) for path in [main, *paths]}
    has_data = any(name.startswith("variables/variables.data") for name in files)
    if b"VarHandleOp" in files[main.name] and not (has_data and "variables/variables.index" in files):
        raise UsageError(f"The weights of {folder} are missing. Copy its variables folder too.")
    return ModelFiles("savedmodel", files)


def _caffe(path: Path) -> ModelFiles:
    from archdiff.generators.formats.caffe_messages import NetParameter

    prototxt, caffemodel = _partner(path, ".prototxt"), _partner(path, ".caffemodel")
    if prototxt is None:
        raise UsageError(f"{path} needs its .prototxt. Put it beside the weights, with the same name.")
    read_file(prototxt)
    text = read_text(prototxt)
    weights = read_file(caffemodel, limits.PROTOBUF_BYTES) if caffemodel else b""
    try:
        net = text_format.Parse(text, NetParameter(), allow_unknown_field=True)
    except text_format.ParseError as error:
        raise damaged(prototxt, "Caffe prototxt", error) from error
    try:
        NetParameter.FromString(weights)
    except DecodeError as error:
        raise damaged(caffemodel or path, "caffemodel", error) from error
    layers = [layer for layer in net.layer if layer.type != "Input"]
    if not layers:
        raise UsageError(f"{prototxt} has no `layer` entries. Upgrade an old one with Caffe's upgrade_net_proto_text.")
    if not weights and any(layer.type in HAS_WEIGHTS for layer in layers):
        raise UsageError(f"The weights of {prototxt} are missing. Put its .caffemodel beside it, with the same name.")
    shapes = [tuple(shape.dim) for shape in net.input_shape] or [
        tuple(net.input_dim[start : start + 4]) for start in range(0, len(net.input_dim), 4)
    ]
    inputs = dict(zip(net.input, shapes, strict=False))
    for layer in (layer for layer in net.layer if layer.type == "Input"):
        inputs |= zip(layer.top, (tuple(shape.dim) for shape in layer.input_param.shape), strict=False)
    outputs: dict[str, None] = {}
    for layer in layers:
        outputs = {name: None for name in outputs if name not in layer.bottom} | dict.fromkeys(layer.top)
    # Model Optimizer refuses a caffemodel with no layer in it.
    weights = weights or NetParameter(layer=[{"name": layers[0].name, "type": layers[0].type}]).SerializeToString()
    specs = [InputSpec(name, np.dtype("float32"), shape) for name, shape in inputs.items()]
    files = {"model.prototxt": text.encode(), "model.caffemodel": weights}
    return ModelFiles("caffe", files, specs, tuple(outputs), tuple(layer.type for layer in layers))


def _partner(path: Path, suffix: str) -> Path | None:
    """The file of the same name, or else the folder's only pair, as in deploy.prototxt and net.caffemodel."""
    if path.with_suffix(suffix).exists():
        return path.with_suffix(suffix)
    others, alike = (list(path.parent.glob(f"*{each}")) for each in (suffix, path.suffix))
    return path if path.suffix.lower() == suffix else others[0] if len(others) == len(alike) == 1 else None


READERS: dict[str, Callable[[Path], ModelFiles]] = {
    ".onnx": _onnx,
    ".ort": _marked("ort", ".ort", b"ORTM", 4),
    ".tflite": _marked("tflite", ".tflite", b"TFL3", 4),
    ".h5": _marked("keras-h5", ".h5", b"\x89HDF", 0),
    ".hdf5": _marked("keras-h5", ".h5", b"\x89HDF", 0),
    ".keras": _marked("keras", ".keras", b"PK", 0),
    ".pb": _graphdef,
    ".prototxt": _caffe,
    ".caffemodel": _caffe,
}
