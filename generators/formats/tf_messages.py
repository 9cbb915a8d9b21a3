"""The part of TensorFlow's GraphDef that we read and write. Other fields survive as unknown fields."""

from __future__ import annotations

from typing import Any

import numpy as np

from archdiff.generators.formats.protobuf_tables import Table, message_classes

# DataType is an enum upstream, which is an int32 on the wire.
FIELDS: Table = {
    "GraphDef": {
        "node": (1, "repeated NodeDef"),
        "library": (2, "FunctionDefLibrary"),
        "versions": (4, "VersionDef"),
    },
    "VersionDef": {"producer": (1, "int32")},
    "NodeDef": {
        "name": (1, "string"),
        "op": (2, "string"),
        "input": (3, "repeated string"),
        "attr": (5, "map AttrValue"),
    },
    "AttrValue": {
        "list": (1, "oneof ListValue"),
        "s": (2, "oneof bytes"),
        "i": (3, "oneof int64"),
        "f": (4, "oneof float"),
        "b": (5, "oneof bool"),
        "type": (6, "oneof int32"),
        "shape": (7, "oneof TensorShapeProto"),
        "tensor": (8, "oneof TensorProto"),
        "func": (10, "oneof NameAttrList"),
    },
    "ListValue": {"i": (3, "packed int64"), "type": (6, "packed int32"), "shape": (7, "repeated TensorShapeProto")},
    "NameAttrList": {"name": (1, "string")},
    "TensorShapeProto": {"dim": (2, "repeated Dim"), "unknown_rank": (3, "bool")},
    "Dim": {"size": (1, "int64")},
    "TensorProto": {
        "dtype": (1, "int32"),
        "tensor_shape": (2, "TensorShapeProto"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "packed float"),
        "double_val": (6, "packed double"),
        "int_val": (7, "packed int32"),
        "string_val": (8, "repeated bytes"),
        "int64_val": (10, "packed int64"),
        "bool_val": (11, "packed bool"),
        "half_val": (13, "packed int32"),
        "uint32_val": (16, "packed uint32"),
        "uint64_val": (17, "packed uint64"),
    },
    "FunctionDefLibrary": {"function": (1, "repeated FunctionDef")},
    "FunctionDef": {"signature": (1, "OpDef"), "node_def": (3, "repeated NodeDef"), "ret": (4, "map string")},
    "OpDef": {"name": (1, "string"), "input_arg": (2, "repeated ArgDef"), "output_arg": (3, "repeated ArgDef")},
    "ArgDef": {"name": (1, "string"), "type": (3, "int32")},
}

MESSAGES = message_classes("tensorflow", "proto3", FIELDS)
GraphDef: Any = MESSAGES["GraphDef"]
AttrValue: Any = MESSAGES["AttrValue"]

DT_VARIANT = 21
_TYPES = {
    "float32": (1, "float_val"),
    "float64": (2, "double_val"),
    "int32": (3, "int_val"),
    "uint8": (4, "int_val"),
    "int16": (5, "int_val"),
    "int8": (6, "int_val"),
    "object": (7, "string_val"),
    "int64": (9, "int64_val"),
    "bool": (10, "bool_val"),
    "uint16": (17, "int_val"),
    "float16": (19, "half_val"),
    "uint32": (22, "uint32_val"),
    "uint64": (23, "uint64_val"),
}
DATA_TYPES = {np.dtype(name): number for name, (number, _) in _TYPES.items()}
NUMPY_TYPES = {number: dtype for dtype, number in DATA_TYPES.items() if not dtype.hasobject}


def shape_attr(shape: tuple[int, ...]) -> Any:
    return AttrValue(shape={"dim": [{"size": size} for size in shape]})


def tensor_attr(data: np.ndarray, raw: bool) -> Any:
    """A constant, in `tensor_content` as a little-endian machine writes it, or in its type's own field."""
    number, typed_field = _TYPES[data.dtype.name]
    attr = AttrValue(tensor={"dtype": number, "tensor_shape": shape_attr(data.shape).shape})
    if data.dtype.hasobject:
        attr.tensor.string_val.extend(text if isinstance(text, bytes) else text.encode() for text in data.flat)
    elif raw:
        attr.tensor.tensor_content = data.astype(data.dtype.newbyteorder("<")).tobytes()
    else:
        elements = data.ravel().view(np.uint16) if data.dtype == np.float16 else data.ravel()
        getattr(attr.tensor, typed_field).extend(elements.tolist())
    return attr


def to_attr(value: Any) -> Any:
    """An attribute from a Python value. A dtype is a type, and a sequence a list of ints."""
    if isinstance(value, AttrValue):
        return value
    if isinstance(value, np.dtype):
        return AttrValue(type=DATA_TYPES[value])
    if isinstance(value, bool):
        return AttrValue(b=value)
    if isinstance(value, int):
        return AttrValue(i=value)
    if isinstance(value, float):
        return AttrValue(f=value)
    if isinstance(value, str):
        return AttrValue(s=value.encode())
    return AttrValue(list={"i": list(value)})
