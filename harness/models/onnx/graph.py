"""Reads a small ONNX model as one of our graphs, so that it gets the reference's error bounds and finding ids."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import onnx
from cachetools import LRUCache, cached
from onnx import helper

from archdiff.generators import schemas, storage
from archdiff.generators.artifact import Artifact
from archdiff.generators.bounds import exact
from archdiff.generators.focus import NEWEST_OPSET, OLDEST_OPSET
from archdiff.generators.graph import Constant, Encoding, Graph, Input, InvalidGraph, Node
from archdiff.generators.model import Model, evaluate_node
from archdiff.generators.registry import all_ops
from archdiff.harness.models.confinement import ends_within
from archdiff.harness.models.onnx.files import array_of, bodies_of, dense_array, external_place

# Worst-case bounds grow with depth until they would excuse anything.
MAX_NODES = 16
MAX_BYTES = 1 << 20
MAX_WORKING_BYTES, MAX_SECONDS = 256 << 20, 10


def as_model(artifact: Artifact) -> Model | None:
    """None if the model is too large, or has anything that the reference does not know."""
    size = artifact.nbytes + sum(each.value.nbytes for reading in artifact.readings for each in reading)
    if artifact.layouts or size > MAX_BYTES or len(artifact.ops) > MAX_NODES:
        return None
    model = onnx.ModelProto.FromString(artifact.main_file)
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET or model.graph.sparse_initializer:
        return None
    try:
        graph = _graph(model.graph, opset, artifact)
        # The other ops and types are modelled only in the forms that are generated, and a user's file may have any.
        is_small = storage.is_basic(graph) and _is_affordable(graph, artifact) and _stays_small(graph)
        return Model.of(graph) if is_small else None
    except (AttributeError, ValueError, KeyError, TypeError, IndexError, MemoryError):
        return None


def _graph(graph: onnx.GraphProto, opset: int, artifact: Artifact) -> Graph:
    constants = [_initializer(each, artifact.files) for each in graph.initializer if each.name not in artifact.inputs]
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant":
            constants.append(_constant_node(node, artifact.files))
        elif (
            node.domain
            or node.op_type not in all_ops()
            or not schemas.schema(node.op_type, opset)
            or any(bodies_of(node))
        ):
            raise InvalidGraph(node.op_type)
        else:
            attrs = {each.name: _attribute(helper.get_attribute_value(each), artifact.files) for each in node.attribute}
            nodes.append(Node(node.op_type, tuple(node.input), tuple(node.output), attrs))
    inputs = tuple(Input(name, data) for name, data in artifact.inputs.items())
    return Graph(inputs, tuple(constants), tuple(nodes), artifact.outputs, opset)


def _initializer(tensor: onnx.TensorProto, files: Mapping[str, bytes]) -> Constant:
    inline: Encoding = "raw" if tensor.HasField("raw_data") else "typed"
    return Constant(tensor.name, array_of(tensor, files), inline if external_place(tensor) is None else "external")


def _constant_node(node: onnx.NodeProto, files: Mapping[str, bytes]) -> Constant:
    attribute, name = node.attribute[0], node.output[0]
    value = helper.get_attribute_value(attribute)
    if attribute.name == "sparse_value":
        return Constant(name, dense_array(value, files), "sparse")
    if attribute.name == "value":
        return Constant(name, array_of(value, files), "attribute")
    return Constant(name, np.array(value, np.float32 if "float" in attribute.name else np.int64), "attribute")


def _attribute(value: Any, files: Mapping[str, bytes]) -> Any:
    if isinstance(value, onnx.TensorProto):
        return array_of(value, files)
    if isinstance(value, list):
        return tuple(_attribute(each, files) for each in value)
    return value.decode() if isinstance(value, bytes) else value


def _sizes_key(graph: Graph, artifact: Artifact) -> Hashable:
    """All that decides how large the tensors get. Shapes and scales are short vectors."""
    inputs = [(x.data.shape, x.data.tobytes() if x.data.ndim < 2 and x.data.size <= 8 else None) for x in graph.inputs]
    return hashlib.sha256(b"".join(artifact.files.values())).digest(), *inputs


@cached(LRUCache(256), _sizes_key)
def _is_affordable(graph: Graph, artifact: Artifact) -> bool:
    return ends_within(lambda: Model.of(graph), MAX_WORKING_BYTES, MAX_SECONDS)


def _stays_small(graph: Graph) -> bool:
    """A small file can make large tensors, on which the reference would be slow."""
    values = {each.name: exact(each.data) for each in graph.inputs} | {c.name: exact(c.data) for c in graph.constants}
    for node in graph.nodes[:-1]:
        values.update(zip(node.outputs, evaluate_node(node, values, graph.opset, set()), strict=True))
        if any(values[name].value.size > MAX_BYTES // 4 for name in node.outputs):
            return False
    return True
