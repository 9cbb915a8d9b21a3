"""The formats that the host writes directly. Each writer is imported when it is first needed."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from archdiff.generators.artifact import BAD_CALL, Artifact, Inexpressible

if TYPE_CHECKING:
    from archdiff.generators.model import Model

ONNX_ENCODINGS = {
    "onnx": None,
    "onnx-raw": "raw",
    "onnx-typed": "typed",
    "onnx-external": "external",
    "onnx-sparse": "sparse",
}
_MODULE_OF_FORMAT = {"graphdef": "graphdef", "caffe": "caffe", "keras-config": "keras_config"}
_FORMAT_OF_DIALECT = {"tensorflow": "graphdef", "caffe": "caffe", "keras": "keras-config"}

FORMATS = (*ONNX_ENCODINGS, *_MODULE_OF_FORMAT)
DIALECTS = ("onnx", *_FORMAT_OF_DIALECT)


def write(model: Model, format: str) -> Artifact:
    """Serializes a model. Raises Inexpressible if the format has no way to say it."""
    if format not in FORMATS:
        raise ValueError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if any(node.op == BAD_CALL for node in model.graph.nodes):
        return replace(write(_called_rightly(model), format), origin=(model, format))
    if format in ONNX_ENCODINGS:
        return import_module(f"{__name__}.onnx").write(model, encoding=ONNX_ENCODINGS[format])
    if model.graph.runs_twice or model.layouts:
        raise Inexpressible(f"{format} is written only for one run that gives tensors")
    return replace(import_module(f"{__name__}.{_MODULE_OF_FORMAT[format]}").write(model), threads=model.threads)


def _called_rightly(model: Model) -> Model:
    graph = model.graph
    if [node.inputs for node in graph.nodes if node.op == BAD_CALL] != [tuple(x.name for x in graph.inputs[:1])]:
        raise Inexpressible("a mistake is made only once, and on the first input")
    nodes = tuple(replace(node, op="Identity", attrs={}) if node.op == BAD_CALL else node for node in graph.nodes)
    return replace(model, graph=replace(graph, nodes=nodes))


def dialect_ops(dialect: str) -> frozenset[str]:
    """Our names of the ops that a dialect can write, at least with some of their attributes."""
    if dialect not in DIALECTS:
        raise ValueError(f"unknown dialect {dialect!r}; choose from {', '.join(DIALECTS)}")
    if dialect == "onnx":
        return frozenset(import_module("archdiff.generators.ops").all_ops())
    return frozenset(import_module(f"{__name__}.{_MODULE_OF_FORMAT[_FORMAT_OF_DIALECT[dialect]]}").LOWERINGS)
