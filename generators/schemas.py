"""What ONNX's op schemas say about dtypes, inputs and attributes."""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np
import onnx.defs
from onnx import TensorProto, helper

from archdiff.generators.artifact import Bounded
from archdiff.generators.containers import Container
from archdiff.generators.dtypes import DTYPES, dtype_of

ML_DOMAIN = "ai.onnx.ml"
CONTRIB_DOMAIN = "com.microsoft"
CONTRIB = f"{CONTRIB_DOMAIN}."
"""Our names of onnxruntime's own ops start with this, since ONNX has taken some of theirs."""
_LAST_WITH_OLD_TREES = 4


def ml_version(op: str, opset: int) -> int:
    """The version of ai.onnx.ml that came out with the opset. Version 5 has only TreeEnsemble for trees."""
    released = max(row[3] for row in helper.VERSION_TABLE if row[2] <= opset)
    return int(released if op == "TreeEnsemble" else min(released, _LAST_WITH_OLD_TREES))


@cache
def schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    for domain, version in (("", opset), (ML_DOMAIN, ml_version(op, max(opset, 1)))):
        if onnx.defs.has(op, version, domain):
            return onnx.defs.get_schema(op, version, domain)
    return None


@cache
def tensor_type(dtype: np.dtype) -> str:
    return f"tensor({TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


def type_of(x: Bounded) -> str:
    """In the schemas' spelling."""
    if not isinstance(x, Container):
        return tensor_type(x.dtype)
    return f"{'seq' if x.kind == 'sequence' else x.kind}({tensor_type(x.dtype)})"


@cache
def input_types(op: str, opset: int, position: int) -> frozenset[str]:
    found = schema(op, opset)
    if found is None:
        return frozenset()
    formal = found.inputs[min(position, len(found.inputs) - 1)].type_str
    constraints = {each.type_param_str: each.allowed_type_strs for each in found.type_constraints}
    return frozenset(constraints.get(formal, [formal]))


@cache
def input_dtypes(op: str, opset: int, position: int, among: tuple[str, ...] = DTYPES) -> tuple[str, ...]:
    return tuple(name for name in among if tensor_type(dtype_of(name)) in input_types(op, opset, position))


@cache
def gives(op: str, opset: int, result: str) -> bool:
    """Whether the op's first output may have this type."""
    found = schema(op, opset)
    return found is not None and result in found.outputs[0].types


@lru_cache(maxsize=1 << 14)
def misuse(op: str, opset: int, types: tuple[str | None, ...], attributes: tuple[str, ...], outputs: int) -> str:
    """Why the schema forbids such a node, or "" if it does not. None stands for an input left out."""
    found = schema(op, opset)
    if found is None:
        return f"not in opset {opset}"
    if not found.min_input <= len(types) <= found.max_input or not found.min_output <= outputs <= found.max_output:
        return "wrong number of inputs or outputs"
    required = {name for name, attribute in found.attributes.items() if attribute.required}
    if wrong := (set(attributes) - set(found.attributes)) | (required - set(attributes)):
        return f"unknown or missing attribute {min(wrong)}"
    bound: dict[str, str] = {}
    for position, given in enumerate(types):
        formal = found.inputs[min(position, len(found.inputs) - 1)]
        if given is None:
            if formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
                return f"input {formal.name} is required"
        elif given not in input_types(op, opset, position) or bound.setdefault(formal.type_str, given) != given:
            return f"input {formal.name} cannot be {given}"
    return ""
