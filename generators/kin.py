"""Ops that a runtime usually builds from the same code, so that a fault of one shows in the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnx import helper

from archdiff.generators.graph import Graph, Node
from archdiff.generators.model import Model
from archdiff.generators.simplify import REDUCTIONS

BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Sum", "Mean", "Max", "Min"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    *("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
)
KINDS = (
    BROADCASTING,
    REDUCTIONS,
    ("MaxPool", "AveragePool", "LpPool"),
    ("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"),
    ("ArgMax", "ArgMin"),
    ("Softmax", "LogSoftmax", "Hardmax"),
    ("CumSum", "CumProd"),
    ("MatMul", "Gemm"),
    ("RandomUniform", "RandomNormal"),
    ("RandomUniformLike", "RandomNormalLike"),
    ("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"),
)


def kindred_forms(model: Model, op: str) -> Iterator[tuple[str, Graph]]:
    """The graph with each other op of its kind in the place of this one. Some of these graphs are not valid."""
    graph = model.graph

    def renamed(node: Node, other: str) -> Node:
        if node.op == "CastLike":
            to = helper.np_dtype_to_tensor_dtype(model.values[node.outputs[0]].dtype)
            node = replace(node, inputs=node.inputs[:1], attrs={**node.attrs, "to": to})
        return replace(node, op=other)

    kin = ["Cast"] if op == "CastLike" else [each for kind in KINDS if op in kind for each in kind if each != op]
    for other in kin if any(node.op == op for node in graph.nodes) else ():
        nodes = tuple(renamed(node, other) if node.op == op else node for node in graph.nodes)
        yield other, replace(graph, nodes=nodes).pruned()
