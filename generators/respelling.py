"""Plainer ways to write what a node means. If one of them ends a failure, the fault is in the other spelling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from archdiff.generators.containers import Container
from archdiff.generators.graph import Constant, Graph, Node
from archdiff.generators.model import Model
from archdiff.generators.ops.windows import sweeps
from archdiff.generators.registry import Call

AXES_INPUT = {"Squeeze": 1, "Unsqueeze": 1, "CumSum": 1, "Slice": 3, "Pad": 3}
"""Where ops take their axes as a tensor. Every reduction takes them second."""
AXES_OF_THE_OUTPUT = ("Unsqueeze", "OneHot")


def respellings(model: Model) -> Iterator[tuple[Graph, str]]:
    """Each graph comes with the trait that it lacks."""
    for node in model.graph.nodes:
        for respell, trait in (
            (_with_positive_axes, "a negative axis"),
            (_with_explicit_pads, "auto_pad"),
            (_with_first_output_only, "an optional output"),
        ):
            if node.inputs and node.inputs[0] and (graph := respell(model, node)):
                yield graph, trait


def with_node(graph: Graph, old: Node, new: Node) -> Graph:
    return replace(graph, nodes=tuple(new if node is old else node for node in graph.nodes))


def rank_of_axes(model: Model, node: Node) -> int:
    """The rank of the tensor whose axes the node names."""
    return len(model.values[node.outputs[0] if node.op in AXES_OF_THE_OUTPUT else node.inputs[0]].shape)


def stored_axes(graph: Graph, node: Node) -> Constant | None:
    place = 1 if node.op.startswith("Reduce") else AXES_INPUT.get(node.op, len(node.inputs))
    return next((each for each in graph.constants if (each.name,) == node.inputs[place : place + 1]), None)


def _with_positive_axes(model: Model, node: Node) -> Graph | None:
    graph, rank = model.graph, rank_of_axes(model, node)
    if not rank or isinstance(model.values[node.inputs[0]], Container):
        return None
    for name in ("axis", "axes"):
        if ((axes := np.array(node.attrs.get(name, 0))) < 0).any():
            positive = tuple((axes % rank).tolist()) if axes.ndim else int(axes % rank)
            return with_node(graph, node, replace(node, attrs={**node.attrs, name: positive}))
    if (constant := stored_axes(graph, node)) and (constant.data < 0).any():
        changed = replace(constant, data=np.asarray(constant.data % rank))
        return replace(graph, constants=tuple(changed if each is constant else each for each in graph.constants))
    return None


def _with_explicit_pads(model: Model, node: Node) -> Graph | None:
    if not str(node.attrs.get("auto_pad")).startswith("SAME") or node.op == "ConvTranspose":
        return None
    weights = 3 if node.op == "QLinearConv" else 1
    kernel = node.attrs.get("kernel_shape") or model.values[node.inputs[weights]].shape[2:]
    call = Call(node.op, [], node.attrs, model.graph.opset, len(node.outputs), frozenset(), set())
    axes = sweeps(call, model.values[node.inputs[0]].shape[2:], kernel)
    attrs = {name: value for name, value in node.attrs.items() if name != "auto_pad"}
    pads = (*(axis.before for axis in axes), *(axis.after for axis in axes))
    return with_node(model.graph, node, replace(node, attrs={**attrs, "pads": pads}))


def _with_first_output_only(model: Model, node: Node) -> Graph | None:
    first, *further = node.outputs
    if not (first and further) or node.op == "Split":  # the number of its outputs is a parameter
        return None
    graph = with_node(model.graph, node, replace(node, outputs=(first,)))
    return replace(graph, outputs=tuple(dict.fromkeys(first if name in further else name for name in graph.outputs)))
