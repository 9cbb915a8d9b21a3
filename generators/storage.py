"""A graph as JSON, data included: graph.json in a case folder."""

from __future__ import annotations

import base64
import json
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from archdiff.generators.dtypes import ORDINARY, STRING, dtype_of
from archdiff.generators.focus import OLDEST_OPSET
from archdiff.generators.graph import Constant, Graph, Input, InvalidGraph, Node
from archdiff.generators.registry import all_ops

VERSION = 2
"""Version 2 adds bodies, earlier runs, narrow types, strings, old opsets and the ops that belong to a group."""


def dumps(graph: Graph, indent: int | None = 1) -> bytes:
    separators = (",", ": " if indent else ":")
    document = {"version": VERSION, **_table(graph)}
    return json.dumps(document, indent=indent, separators=separators, default=_encode).encode() + b"\n"


def is_basic(graph: Graph) -> bool:
    """Whether it has only ordinary ops on ordinary tensors, in one run and a current opset."""
    ops = all_ops()
    return (
        graph.opset >= OLDEST_OPSET
        and not any(x.dynamic_axes or x.before is not None for x in graph.inputs)
        and ORDINARY.issuperset(
            [
                *(x.data.dtype for x in graph.inputs),
                *(each.data.dtype for each in graph.constants),
                *_named_types(graph),
            ]
        )
        and not any(node.op in ops and ops[node.op].group for node in graph.nodes)
    )


def _named_types(graph: Graph) -> list[np.dtype]:
    numbers = (node.attrs.get(name) for node in graph.nodes for name in ("to", "output_dtype"))
    return [tensor_dtype_to_np_dtype(number) for number in numbers if number]


def _table(graph: Graph) -> dict[str, Any]:
    def fields(x: Input) -> dict[str, Any]:
        unused = not x.dynamic_axes and x.before is None
        left_out = ("axis_names", *(("dynamic_axes", "before") if unused else ()))
        return {name: value for name, value in vars(x).items() if name not in left_out}

    return {
        "opset": graph.opset,
        "nodes": [vars(node) | {"attrs": dict(node.attrs)} for node in graph.nodes],
        "outputs": graph.outputs,
        "inputs": [fields(each) for each in graph.inputs],
        "constants": [vars(each) for each in graph.constants],
    }


def loads(data: bytes) -> Graph:
    try:
        document = json.loads(data, object_hook=_decode)
        if document["version"] > VERSION:
            raise InvalidGraph(f"it has version {document['version']}; upgrade archdiff")
        return _graph(document)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidGraph(f"it is no graph of archdiff's: {error}") from error


def _graph(table: dict[str, Any]) -> Graph:
    return Graph(
        tuple(Input(**each | {"dynamic_axes": tuple(each.get("dynamic_axes", ()))}) for each in table["inputs"]),
        tuple(Constant(**each) for each in table["constants"]),
        tuple(_node(**each) for each in table["nodes"]),
        tuple(table["outputs"]),
        table["opset"],
    )


def _node(op: str, inputs: list[str], outputs: list[str], attrs: dict[str, Any]) -> Node:
    attrs = {name: tuple(value) if isinstance(value, list) else value for name, value in attrs.items()}
    return Node(op, tuple(inputs), tuple(outputs), attrs)


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Graph):
        return {"body_graph": _table(value)}
    if value.dtype == STRING:
        return {"shape": value.shape, "string_elements": value.ravel().tolist()}
    data = value.view(f"u{value.itemsize}").astype(f"<u{value.itemsize}").tobytes()
    return {"dtype": value.dtype.name, "shape": value.shape, "little_endian": base64.b64encode(data).decode()}


def _decode(table: dict[str, Any]) -> Any:
    if "body_graph" in table:
        return _graph(table["body_graph"])
    if "string_elements" in table:
        return np.array(table["string_elements"], STRING).reshape(table["shape"])
    if "little_endian" not in table:
        return table
    dtype = dtype_of(table["dtype"])
    data = np.frombuffer(base64.b64decode(table["little_endian"]), f"<u{dtype.itemsize}")
    return data.astype(f"u{dtype.itemsize}").view(dtype).reshape(table["shape"])
