"""A graph as JSON, data included: graph.json in a case folder."""

from __future__ import annotations

import base64
import json
from typing import Any

import numpy as np

from archdiff.generators.graph import Constant, Graph, Input, InvalidGraph, Node

VERSION = 1


def dumps(graph: Graph) -> bytes:
    document = {
        "version": VERSION,
        "opset": graph.opset,
        "nodes": [vars(node) | {"attrs": dict(node.attrs)} for node in graph.nodes],
        "outputs": graph.outputs,
        "inputs": [vars(each) for each in graph.inputs],
        "constants": [vars(each) for each in graph.constants],
    }
    return json.dumps(document, indent=1, default=_encode).encode() + b"\n"


def loads(data: bytes) -> Graph:
    try:
        document = json.loads(data, object_hook=_decode)
        if document["version"] > VERSION:
            raise InvalidGraph(f"it has version {document['version']}; upgrade archdiff")
        return Graph(
            tuple(Input(**each) for each in document["inputs"]),
            tuple(Constant(**each) for each in document["constants"]),
            tuple(_node(**each) for each in document["nodes"]),
            tuple(document["outputs"]),
            document["opset"],
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidGraph(f"it is no graph of archdiff's: {error}") from error


def _node(op: str, inputs: list[str], outputs: list[str], attrs: dict[str, Any]) -> Node:
    attrs = {name: tuple(value) if isinstance(value, list) else value for name, value in attrs.items()}
    return Node(op, tuple(inputs), tuple(outputs), attrs)


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    data = value.astype(value.dtype.newbyteorder("<")).tobytes()
    return {"dtype": value.dtype.name, "shape": value.shape, "little_endian": base64.b64encode(data).decode()}


def _decode(table: dict[str, Any]) -> Any:
    if "little_endian" not in table:
        return table
    dtype = np.dtype(table["dtype"])
    data = np.frombuffer(base64.b64decode(table["little_endian"]), dtype.newbyteorder("<"))
    return data.astype(dtype).reshape(table["shape"])
