"""Writes a model as ONNX."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from archdiff.generators import schemas
from archdiff.generators.artifact import Artifact, Bounded, Inexpressible
from archdiff.generators.graph import Constant, Encoding, Node
from archdiff.generators.model import Model
from archdiff.generators.registry import is_onnx, lookup

MODEL_FILE = "model.onnx"
DATA_FILE = "model.data"
_ALIGNMENT = 64

# Shape inference reads these inputs' values, which it can do only if they are dense and in the model file.
_READ_BY_SHAPE_INFERENCE = {"Resize": (1, 2, 3), "Range": (0, 1, 2), "OneHot": (0, 1), "DFT": (1, 2)}


def write(model: Model, encoding: Encoding | None = None) -> Artifact:
    """None keeps each constant's own encoding; another is forced on all constants for which it is valid."""
    graph = model.graph
    parts = list(_lowered(model))
    nodes = [part for part in parts if isinstance(part, Node)]
    proto = onnx.ModelProto(ir_version=_ir_version(graph.opset), producer_name="archdiff")
    proto.opset_import.add(domain="", version=graph.opset)
    proto.graph.name = "model"

    external = bytearray()
    steering = _steering_inputs(nodes)
    for constant in (*graph.constants, *(part for part in parts if isinstance(part, Constant))):
        _add_constant(proto.graph, constant, _valid_encoding(constant, encoding, steering), external)
    for index, node in enumerate(nodes):
        written = proto.graph.node.add(op_type=node.op, name=f"n{index}", input=node.inputs, output=node.outputs)
        for name, value in node.attrs.items():
            written.attribute.append(_attribute(node.op, graph.opset, name, value))

    for x in graph.inputs:
        batch = x.dynamic_batch and x.data.ndim > 0
        shape = (f"batch{x.data.shape[0]}", *x.data.shape[1:]) if batch else x.data.shape
        _declare(proto.graph.input.add(name=x.name), model.values[x.name], shape)
    dynamic = any(x.dynamic_batch for x in graph.inputs)
    for name in graph.outputs:
        result = model.values[name]
        _declare(proto.graph.output.add(name=name), result, (None,) * len(result.shape) if dynamic else result.shape)

    files = {MODEL_FILE: proto.SerializeToString()} | ({DATA_FILE: bytes(external)} if external else {})
    inputs = {x.name: x.data for x in graph.inputs}
    return Artifact("onnx", files, inputs, graph.outputs, model.readings, tuple(node.op for node in nodes))


def _lowered(model: Model) -> Iterator[Node | Constant]:
    for node in model.graph.nodes:
        lower = lookup(node.op).lower
        if lower is not None:
            yield from lower(node, model.values, model.graph.opset)
        elif is_onnx(node.op):
            yield node
        else:
            raise Inexpressible(f"ONNX has no {node.op}")


@cache
def _ir_version(opset: int) -> int:
    return min(row[1] for row in helper.VERSION_TABLE if row[2] >= opset)


def _steering_inputs(nodes: list[Node]) -> set[str]:
    return {
        name
        for node in nodes
        for position, name in enumerate(node.inputs)
        if position in _READ_BY_SHAPE_INFERENCE.get(node.op, ())
    }


def _valid_encoding(constant: Constant, forced: Encoding | None, steering: set[str]) -> Encoding:
    encoding, data = forced or constant.encoding, constant.data
    if encoding not in ("external", "sparse"):
        return encoding
    may_be_shape = data.dtype.kind == "i" and data.dtype.itemsize >= 4 and data.ndim <= 1
    if may_be_shape or constant.name in steering or data.size == 0 or (encoding == "sparse" and data.ndim == 0):
        return "raw"
    return encoding


def _add_constant(graph: onnx.GraphProto, constant: Constant, encoding: Encoding, external: bytearray) -> None:
    data = constant.data
    if encoding in ("attribute", "sparse"):
        # A sparse initializer has a sparse type, which no op takes; a Constant node makes it dense.
        attribute = _sparse_attribute(constant) if encoding == "sparse" else _value_attribute(data)
        graph.node.add(op_type="Constant", name=f"n_{constant.name}", output=[constant.name], attribute=[attribute])
        return
    tensor = graph.initializer.add(name=constant.name, dims=data.shape, data_type=_element_type(data.dtype))
    if encoding == "typed":
        stored = data.view(np.uint16) if data.dtype == np.float16 else data.astype(int) if data.dtype == bool else data
        getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)).extend(stored.ravel().tolist())
    elif encoding == "external":
        external += bytes(-len(external) % _ALIGNMENT)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", DATA_FILE), ("offset", len(external)), ("length", data.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        external += _little_endian(data)
    else:
        tensor.raw_data = _little_endian(data)


def _value_attribute(data: np.ndarray) -> AttributeProto:
    if data.ndim <= 1 and data.size and data.dtype in (np.float32, np.int64):
        name = ("value_float" if data.dtype == np.float32 else "value_int") + "s" * data.ndim
        return helper.make_attribute(name, data.tolist())
    return helper.make_attribute("value", _raw_tensor(data))


def _sparse_attribute(constant: Constant) -> AttributeProto:
    data = constant.data
    kept = (data != 0) | np.signbit(data)
    kept.flat[0] = True
    # The spec has two layouts of indices. The data picks one, so that both occur and a model is always written alike.
    indices = np.argwhere(kept) if data.ndim > 1 and data.size % 2 else np.flatnonzero(kept)
    values = _raw_tensor(data[kept])
    values.name = constant.name
    sparse = helper.make_sparse_tensor(values, _raw_tensor(indices.astype(np.int64)), data.shape)
    return helper.make_attribute("sparse_value", sparse)


def _attribute(op: str, opset: int, name: str, value: Any) -> AttributeProto:
    if isinstance(value, np.ndarray):
        return helper.make_attribute(name, _raw_tensor(value))
    kind = _attribute_type(op, opset, name)
    if kind == "INT":
        return AttributeProto(name=name, type=AttributeProto.INT, i=int(value))
    if kind == "INTS":
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    return helper.make_attribute(name, float(value) if kind == "FLOAT" else value)


@cache
def _attribute_type(op: str, opset: int, name: str) -> str:
    schema = schemas.schema(op, opset)
    if schema is None or name not in schema.attributes:
        raise Inexpressible(f"opset {opset} has no {op} with {name}")
    return str(schema.attributes[name].type).rpartition(".")[2]


def _declare(info: onnx.ValueInfoProto, value: Bounded, shape: tuple[int | str | None, ...]) -> None:
    tensor_type = info.type.tensor_type
    tensor_type.elem_type = _element_type(value.dtype)
    tensor_type.shape.SetInParent()
    for length in shape:
        dim = tensor_type.shape.dim.add()
        if isinstance(length, str):
            dim.dim_param = length
        elif length is not None:
            dim.dim_value = length


def _raw_tensor(data: np.ndarray) -> TensorProto:
    return TensorProto(dims=data.shape, data_type=_element_type(data.dtype), raw_data=_little_endian(data))


def _little_endian(data: np.ndarray) -> bytes:
    return data.astype(data.dtype.newbyteorder("<"), copy=False).tobytes()


@cache
def _element_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)
