"""Reads a small ONNX model as one of our graphs, so that it gets the reference's error bounds and finding ids."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from archdiff.generators import schemas
from archdiff.generators.artifact import Artifact
from archdiff.generators.focus import NEWEST_OPSET, OLDEST_OPSET
from archdiff.generators.graph import Constant, Graph, Input, InvalidGraph, Node
from archdiff.generators.model import Model
from archdiff.generators.registry import all_ops
from archdiff.harness.models.onnx.files import bodies_of, external_place

# Worst-case bounds grow with depth until they would excuse anything.
MAX_NODES = 16
MAX_BYTES = 1 << 20


def as_model(artifact: Artifact) -> Model | None:
    """None if the model is too large, or has anything that the reference does not know."""
    size = sum(map(len, artifact.files.values())) + sum(data.nbytes for data in artifact.inputs.values())
    size += sum(each.value.nbytes for reading in artifact.readings for each in reading)
    if artifact.format != "onnx" or size > MAX_BYTES or len(artifact.ops) > MAX_NODES:
        return None
    model = onnx.ModelProto.FromString(next(iter(artifact.files.values())))
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET or model.graph.sparse_initializer:
        return None
    try:
        return Model.of(_graph(model.graph, opset, artifact))
    except (InvalidGraph, ValueError, KeyError, TypeError, IndexError, MemoryError):
        return None


def _graph(graph: onnx.GraphProto, opset: int, artifact: Artifact) -> Graph:
    constants = [_initializer(each, artifact.files) for each in graph.initializer if each.name not in artifact.inputs]
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant":
            constants.append(_constant_node(node))
        elif (
            node.domain
            or node.op_type not in all_ops()
            or not schemas.schema(node.op_type, opset)
            or any(bodies_of(node))
        ):
            raise InvalidGraph(node.op_type)
        else:
            attrs = {each.name: _attribute(helper.get_attribute_value(each)) for each in node.attribute}
            nodes.append(Node(node.op_type, tuple(node.input), tuple(node.output), attrs))
    inputs = tuple(Input(name, data) for name, data in artifact.inputs.items())
    return Graph(inputs, tuple(constants), tuple(nodes), artifact.outputs, opset)


def external_bytes(tensor: onnx.TensorProto, files: Mapping[str, bytes]) -> bytes | None:
    if (place := external_place(tensor)) is None:
        return None
    data, offset = files[place["location"].removeprefix("./")], int(place.get("offset", 0))
    size = int(np.prod(tensor.dims)) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return data[offset : offset + int(place.get("length", size))]


def _initializer(tensor: onnx.TensorProto, files: Mapping[str, bytes]) -> Constant:
    if (data := external_bytes(tensor, files)) is not None:
        inline = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        return Constant(tensor.name, _array(inline), "external")
    return Constant(tensor.name, _array(tensor), "raw" if tensor.HasField("raw_data") else "typed")


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    if external_place(tensor) is not None:  # numpy_helper would look for the file in the working folder
        raise InvalidGraph("external data in an attribute")
    return numpy_helper.to_array(tensor)


def _constant_node(node: onnx.NodeProto) -> Constant:
    attribute, name = node.attribute[0], node.output[0]
    value = helper.get_attribute_value(attribute)
    if attribute.name == "sparse_value":
        values, indices = _array(value.values), _array(value.indices)
        dense = np.zeros(tuple(value.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return Constant(name, dense, "sparse")
    if attribute.name == "value":
        return Constant(name, _array(value), "attribute")
    return Constant(name, np.array(value, np.float32 if "float" in attribute.name else np.int64), "attribute")


def _attribute(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    if isinstance(value, list):
        return tuple(map(_attribute, value))
    return value.decode() if isinstance(value, bytes) else value
