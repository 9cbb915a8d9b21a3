"""The lines that write a model's files into the working folder, in the most readable form that is exact."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

import onnx
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from archdiff.generators.formats.tf_messages import NUMPY_TYPES, GraphDef
from archdiff.harness.casefiles.standalone import literals
from archdiff.harness.casefiles.standalone.onnx_source import model_source

TENSORFLOWS_NAMES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}
MAX_BYTES = 1 << 17
"""HDF5 and SavedModel files are mostly padding."""


def building(format: str, files: Mapping[str, bytes], has_tensorflow: bool) -> str:
    """Raises TooLarge. Without TensorFlow, nothing on the target could read a GraphDef's text."""
    if sum(map(len, files.values())) > MAX_BYTES:
        raise literals.TooLarge
    folders = sorted({str(PurePosixPath(name).parent) for name in files} - {"."})
    lines = [f"os.makedirs({folder!a}, exist_ok=True)" for folder in folders]
    for index, (name, data) in enumerate(files.items()):
        source = ""
        with contextlib.suppress(DecodeError, KeyError, ValueError):  # a faulty writer's file has only its bytes
            if index == 0 and format.startswith("onnx"):
                source = _onnx(name, data)
            elif index == 0 and format == "graphdef" and has_tensorflow:
                source = _graphdef(name, data)
            elif name.endswith(".prototxt") and data.isascii():
                source = f"Path({name!a}).write_text({literals.text(data.decode())})"
        lines.append(source or f"Path({name!a}).write_bytes({literals.blob(data)})")
    return "\n".join(lines)


def _onnx(name: str, data: bytes) -> str:
    model, known = onnx.ModelProto.FromString(data), onnx.ModelProto.FromString(data)
    known.DiscardUnknownFields()
    if known.ByteSize() != model.ByteSize():
        return ""
    return f"{model_source(model)}\nPath({name!a}).write_bytes(model.SerializeToString())"


def _graphdef(name: str, data: bytes) -> str:
    graph = GraphDef.FromString(data)
    if text_format.Parse(text_format.MessageToString(graph), GraphDef()).ByteSize() != graph.ByteSize():
        return ""  # it has fields that archdiff does not know
    lines = []
    for field, value in graph.ListFields():
        for each in value if field.name == "node" else [value]:
            line = text_format.MessageToString(each, as_one_line=True)
            lines.append(f"{field.name} {{ {_with_type_names(line)} }}\n")
    source = literals.text("\n" + "".join(lines))
    return f"graph = text_format.Parse({source}, tf.compat.v1.GraphDef())\n" + (
        f"Path({name!a}).write_bytes(graph.SerializeToString())"
    )


def _with_type_names(line: str) -> str:
    def named(found: re.Match[str]) -> str:
        if not found[1] or (dtype := NUMPY_TYPES.get(int(found[2]))) is None:
            return found[0]
        return f"{found[1]}: DT_{TENSORFLOWS_NAMES.get(dtype.name, dtype.name.upper())}"

    return re.sub(r'"(?:[^"\\]|\\.)*"|\b(d?type): (\d+)', named, line)
