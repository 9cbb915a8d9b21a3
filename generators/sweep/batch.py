"""Puts many cases into one model, since a load costs more than a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model


def side_by_side(models: Sequence[Model]) -> Model:
    """They have one opset. Its outputs are theirs, in order, under the first reading of each."""
    inputs, constants, nodes, outputs = list[Input](), list[Constant](), list[Node](), list[str]()
    values: dict[str, Bounded] = {}
    for number, model in enumerate(models):
        graph, names = model.graph, {name: _named(number, name) for name in model.values} | {"": ""}
        inputs += [replace(each, name=names[each.name]) for each in graph.inputs]
        constants += [Constant(names[each.name], each.data, each.encoding) for each in graph.constants]
        for node in graph.nodes:
            sides = (tuple(map(names.__getitem__, side)) for side in (node.inputs, node.outputs))
            nodes.append(Node(node.op, next(sides), next(sides), node.attrs))
        outputs += [names[name] for name in graph.outputs]
        values |= {names[name]: value for name, value in model.values.items()}
    whole = Graph(tuple(inputs), tuple(constants), tuple(nodes), tuple(outputs), models[0].graph.opset)
    return Model(whole, values, (tuple(each for model in models for each in model.readings[0]),))


def feeds_of(models: Sequence[Model]) -> dict[str, np.ndarray]:
    """The inputs that they have side by side."""
    return {_named(number, x.name): x.data for number, model in enumerate(models) for x in model.graph.inputs}


def with_free_axes(model: Model, runs: Sequence[dict[str, np.ndarray]]) -> Model:
    """Frees the axes that differ between the runs, of which the model's own is the last.

    Two axes share a name only if they are equally long in every run.
    """
    names: dict[tuple[int, ...], str] = {}

    def freed(x: Input) -> Input:
        lengths = dict(enumerate(zip(*(run[x.name].shape for run in runs), strict=True)))
        free = {
            axis: names.setdefault(each, f"length{len(names)}") for axis, each in lengths.items() if len({*each}) > 1
        }
        before = runs[max(len(runs) - 2, 0)][x.name]
        return Input(x.name, x.data, dynamic_axes=tuple(free), before=before, axis_names=tuple(free.values()))

    return replace(model, graph=replace(model.graph, inputs=tuple(map(freed, model.graph.inputs))))


def _named(number: int, name: str) -> str:
    return f"k{number}_{name}"
