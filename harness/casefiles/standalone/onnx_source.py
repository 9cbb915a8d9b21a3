"""An ONNX model as the calls that build it, field for field. onnx's helpers are used where they give the same."""

from __future__ import annotations

import contextlib
import copy
from keyword import iskeyword
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import helper

from archdiff.harness.casefiles.standalone.literals import array, enclosed, listed, number
from archdiff.harness.guest.values import is_narrow

PLAIN_ATTRIBUTES = ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS", "TENSOR", "SPARSE_TENSOR", "GRAPH")


def model_source(model: onnx.ModelProto) -> str:
    """It sets the variable `model`."""
    fields = _fields(model)
    if model.producer_name == "archdiff":
        del fields["producer_name"]
    rest = [f"{name}={'graph' if name == 'graph' else source}" for name, source in fields.items()]
    return f"graph = {_message(model.graph)}\nmodel = {enclosed('onnx.ModelProto(', rest, ')')}"


def _message(message: Any) -> str:
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(message, onnx.NodeProto) and (source := _node(message)):
            return source
        if isinstance(message, onnx.ValueInfoProto) and (source := _value_info(message)):
            return source
    fields = (f"{name}={source}" for name, source in _fields(message).items())
    return enclosed(f"{message.DESCRIPTOR.full_name}(", fields, ")")


def _fields(message: Any) -> dict[str, str]:
    sources = {}
    for field, value in message.ListFields():
        if isinstance(message, onnx.TensorProto) and field.name in ("data_type", "raw_data", "data_location"):
            sources[field.name] = _tensor_field(message, field.name)
        else:
            sources[field.name] = _value(value, single=field.type == field.TYPE_FLOAT)
    return sources


def _value(value: Any, single: bool = False) -> str:
    if isinstance(value, Message):
        return _message(value)
    if isinstance(value, str | bytes | int | float):
        return number(np.float32(value) if single and isinstance(value, float) else value)
    items = [_value(each, single) for each in value]
    return enclosed("[", items, "]") if value and isinstance(value[0], Message) else listed(items)


def _type(element: int) -> str:
    return f"onnx.TensorProto.{onnx.TensorProto.DataType.Name(element)}"


def _tensor_field(tensor: onnx.TensorProto, name: str) -> str:
    if name == "data_type":
        return _type(tensor.data_type)
    if name == "data_location":
        return f"onnx.TensorProto.{onnx.TensorProto.DataLocation.Name(tensor.data_location)}"
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if dtype.kind in "fiub" and not is_narrow(dtype) and not len(tensor.raw_data) % dtype.itemsize:
        stored = dtype.newbyteorder("<")  # as the format has it, whichever machine runs the script
        data = np.frombuffer(tensor.raw_data, stored)
        if dtype.kind != "f" or not np.isnan(data).any():  # a NaN has bits that its name does not give
            return f"{array(data, repr(stored.str))}.tobytes()"
    return ascii(tensor.raw_data)


def _node(node: onnx.NodeProto) -> str:
    named: dict[str, Any] = {name: getattr(node, name) for name in ("name", "domain") if node.HasField(name)}
    for attribute in node.attribute:
        is_plain = onnx.AttributeProto.AttributeType.Name(attribute.type) in PLAIN_ATTRIBUTES
        if not (is_plain and attribute.name.isascii() and attribute.name.isidentifier()) or iskeyword(attribute.name):
            return ""
        value = helper.get_attribute_value(attribute)
        named[attribute.name] = value.decode() if isinstance(value, bytes) else value
    ordered = copy.deepcopy(node)
    ordered.attribute.sort(key=lambda attribute: attribute.name)  # as the helper does; the order means nothing
    if helper.make_node(node.op_type, node.input, node.output, **named) != ordered:
        return ""
    words = [ascii(node.op_type), _value(node.input), _value(node.output)]
    return enclosed("helper.make_node(", [*words, *(f"{k}={_value(v, True)}" for k, v in named.items())], ")")


def _value_info(value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    sizes = [getattr(dim, dim.WhichOneof("value") or "", None) for dim in tensor.shape.dim]
    shape = sizes if tensor.HasField("shape") else None
    if helper.make_tensor_value_info(value.name, tensor.elem_type, shape) != value:
        return ""
    return f"helper.make_tensor_value_info({value.name!a}, {_type(tensor.elem_type)}, {shape!a})"
