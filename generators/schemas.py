"""What ONNX's op schemas say about dtypes, inputs and attributes."""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np
import onnx.defs

FLOATS = ("float32", "float16", "float64")
INTEGERS = ("int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")

NAMES: dict[np.dtype, str] = {np.dtype(name): name for name in DTYPES}
"""`dtype.name` is computed anew on each use, which shows in a profile."""

_BY_ONNX_NAME = {f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })": name for name in DTYPES}


@cache
def schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None


@cache
def input_dtypes(op: str, opset: int, position: int) -> tuple[str, ...]:
    found = schema(op, opset)
    if found is None:
        return ()
    formal = found.inputs[min(position, len(found.inputs) - 1)].type_str
    constraints = {each.type_param_str: each.allowed_type_strs for each in found.type_constraints}
    allowed = {_BY_ONNX_NAME.get(name) for name in constraints.get(formal, [formal])}
    return tuple(name for name in DTYPES if name in allowed)


@lru_cache(maxsize=1 << 14)
def misuse(op: str, opset: int, dtypes: tuple[np.dtype | None, ...], attributes: tuple[str, ...], outputs: int) -> str:
    """Why the schema forbids such a node, or "" if it does not. None stands for an input left out."""
    found = schema(op, opset)
    if found is None:
        return f"not in opset {opset}"
    if not found.min_input <= len(dtypes) <= found.max_input or not found.min_output <= outputs <= found.max_output:
        return "wrong number of inputs or outputs"
    required = {name for name, attribute in found.attributes.items() if attribute.required}
    if wrong := (set(attributes) - set(found.attributes)) | (required - set(attributes)):
        return f"unknown or missing attribute {min(wrong)}"
    bound: dict[str, np.dtype] = {}
    for position, dtype in enumerate(dtypes):
        formal = found.inputs[min(position, len(found.inputs) - 1)]
        if dtype is None:
            if formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
                return f"input {formal.name} is required"
        elif dtype.name not in input_dtypes(op, opset, position) or bound.setdefault(formal.type_str, dtype) != dtype:
            return f"input {formal.name} cannot be {dtype}"
    return ""
