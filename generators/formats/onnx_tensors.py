"""Constants and types in ONNX's messages."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from archdiff.generators.artifact import Bounded
from archdiff.generators.containers import Container
from archdiff.generators.dtypes import NAMES, NIBBLES, ORDINARY, STRING
from archdiff.generators.graph import Constant, Encoding

DATA_FILE = "model.data"
_ALIGNMENT = 64


def add_constant(graph: onnx.GraphProto, constant: Constant, encoding: Encoding, external: bytearray) -> None:
    data = constant.data
    if encoding in ("attribute", "sparse"):
        # A sparse initializer has a sparse type, which no op takes; a Constant node makes it dense.
        attribute = _sparse_attribute(constant) if encoding == "sparse" else _value_attribute(data)
        graph.node.add(op_type="Constant", name=f"n_{constant.name}", output=[constant.name], attribute=[attribute])
        return
    tensor = graph.initializer.add(name=constant.name, dims=data.shape, data_type=element_type(data.dtype))
    if data.dtype == STRING or encoding == "typed":
        getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)).extend(_typed_elements(data))
    elif encoding == "external":
        external += bytes(-len(external) % _ALIGNMENT)
        stored = _little_endian(data)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", DATA_FILE), ("offset", len(external)), ("length", len(stored))):
            tensor.external_data.add(key=key, value=str(value))
        external += stored
    else:
        tensor.raw_data = _little_endian(data)


def _typed_elements(data: np.ndarray) -> list[object]:
    if data.dtype == STRING:
        return [text.encode() for text in data.flat]
    if data.dtype == np.float16 or data.dtype not in ORDINARY:
        return np.frombuffer(_little_endian(data), f"<u{data.itemsize}").tolist()
    return (data.astype(int) if data.dtype == bool else data).ravel().tolist()


def _value_attribute(data: np.ndarray) -> AttributeProto:
    short_form = {"float32": "value_float", "int64": "value_int", "string": "value_string"}.get(NAMES[data.dtype])
    if short_form and data.ndim <= 1 and data.size:
        return helper.make_attribute(short_form + "s" * data.ndim, data.tolist())
    return helper.make_attribute("value", raw_tensor(data))


def _sparse_attribute(constant: Constant) -> AttributeProto:
    data = constant.data
    kept = (data != 0) | np.signbit(data)
    kept.flat[0] = True
    # The spec has two layouts of indices. The data picks one, so that both occur and a model is always written alike.
    indices = np.argwhere(kept) if data.ndim > 1 and data.size % 2 else np.flatnonzero(kept)
    values = raw_tensor(data[kept])
    values.name = constant.name
    sparse = helper.make_sparse_tensor(values, raw_tensor(indices.astype(np.int64)), data.shape)
    return helper.make_attribute("sparse_value", sparse)


def declare(info: onnx.ValueInfoProto, value: Bounded, shape: Sequence[int | str | None]) -> None:
    declared = info.type
    if isinstance(value, Container):
        declared = (declared.optional_type if value.kind == "optional" else declared.sequence_type).elem_type
        if value.kind == "maps":
            declared.map_type.key_type = TensorProto.STRING if isinstance(value.keys[0], str) else TensorProto.INT64
            declared = declared.map_type.value_type
        declared.tensor_type.elem_type = element_type(value.dtype)
        return
    declared.tensor_type.elem_type = element_type(value.dtype)
    declared.tensor_type.shape.SetInParent()
    for length in shape:
        dim = declared.tensor_type.shape.dim.add()
        if isinstance(length, str):
            dim.dim_param = length
        elif length is not None:
            dim.dim_value = length


def raw_tensor(data: np.ndarray) -> TensorProto:
    if data.dtype == STRING:
        return TensorProto(dims=data.shape, data_type=TensorProto.STRING, string_data=[x.encode() for x in data.flat])
    return TensorProto(dims=data.shape, data_type=element_type(data.dtype), raw_data=_little_endian(data))


def _little_endian(data: np.ndarray) -> bytes:
    bits = data.view(f"u{data.itemsize}")
    if NAMES.get(data.dtype) in NIBBLES:  # two to a byte, the first in the low half
        pairs = np.pad(bits.ravel() & 15, (0, data.size % 2))
        return (pairs[::2] | pairs[1::2] << 4).tobytes()
    return bits.astype(bits.dtype.newbyteorder("<"), copy=False).tobytes()


@cache
def element_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)
