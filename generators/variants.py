"""Other graphs with the ops of a model. Those that a runtime gets right show what triggers its fault."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from archdiff.generators import simplify
from archdiff.generators.builder import Builder
from archdiff.generators.dtypes import NAMES, ORDINARY
from archdiff.generators.features import ops_of
from archdiff.generators.focus import OLDEST_OPSET, Focus
from archdiff.generators.graph import Constant, Graph, Input, InvalidGraph
from archdiff.generators.growth import extend
from archdiff.generators.model import Model
from archdiff.generators.registry import lookup, main_input
from archdiff.generators.respelling import with_node

DRAWS = 40
OPSETS = (OLDEST_OPSET, 18, 21)


def variants(model: Model, dialect: str) -> Iterator[Graph]:
    """Each kind of change takes its turn, so that the first few are of many kinds. Some graphs are not valid."""
    graph, ops = model.graph, {*ops_of(model.graph)}
    edits = (edit.graph for edit in simplify.edits(model))
    kinds = edits, _rewired(graph), _resized(graph), _other_numbers(graph), _other_ranks(graph), _tamed(graph)
    opsets = (replace(graph, opset=opset) for opset in OPSETS if opset != graph.opset and dialect == "onnx")
    turns = zip_longest(*kinds, opsets, _drawn(model, dialect))
    return (each for each in chain.from_iterable(turns) if each and {*ops_of(each)} == ops)


def _data(graph: Graph) -> dict[str, np.ndarray]:
    """The inputs and constants, without those that are shapes and axes."""
    constants = (each for each in graph.constants if each.data.dtype != np.int64 or each.data.ndim > 1)
    return {each.name: each.data for each in chain[Input | Constant](graph.inputs, constants)}


def _with_data(graph: Graph, new: dict[str, np.ndarray]) -> Graph:
    constants = tuple(replace(each, data=new.get(each.name, each.data)) for each in graph.constants)
    inputs = tuple(replace(x, data=new[x.name], before=None) if x.name in new else x for x in graph.inputs)
    return replace(graph, inputs=inputs, constants=constants)


def _rewired(graph: Graph) -> Iterator[Graph]:
    """These change how a runtime gets its operands, and what it may fold or fuse."""
    read = {name for node in graph.nodes for name in node.inputs}
    inner = [name for node in graph.nodes for name in node.outputs if name and name in read - {*graph.outputs}]
    yield from [replace(graph, outputs=(*graph.outputs, *inner))] * bool(inner)
    yield replace(graph, constants=tuple(replace(each, encoding="typed") for each in graph.constants))
    for fed in graph.constants:
        kept = tuple(each for each in graph.constants if each is not fed)
        yield replace(graph, inputs=(*graph.inputs, Input(fed.name, fed.data)), constants=kept)
    for x in graph.inputs[1:]:
        others = tuple(each for each in graph.inputs if each is not x)
        yield replace(graph, inputs=others, constants=(*graph.constants, Constant(x.name, x.data)))


def _resized(graph: Graph) -> Iterator[Graph]:
    """Axes of one length are mostly tied to each other, so they change together too."""
    data = {name: each for name, each in _data(graph).items() if each.size}
    axes = [(name, axis - each.ndim, n) for name, each in data.items() for axis, n in enumerate(each.shape)][::-1]
    groups = [[each for each in axes if each[2] == n] for n in dict.fromkeys(n for _, _, n in axes)]
    groups += [[each for each in axes if each[1:] == key] for key in dict.fromkeys(each[1:] for each in axes)]
    groups += [[each for each in axes if each[::2] == key] for key in dict.fromkeys(each[::2] for each in axes)]
    distinct = dict.fromkeys(map(tuple, [*groups, *([each] for each in axes)]))
    for scale, step in ((1, 1), (1, -1), (1, 2), (0, 1), (4, 0)):
        for group in distinct:
            new, old = dict(data), group[0][2]
            if (length := scale * old + step) in (0, old):
                continue
            for name, axis, _ in group:
                new[name] = new[name].take(np.arange(length) % old, axis)
            yield _with_kernel_shapes(_with_data(graph, {name: new[name] for name, _, _ in group}), new)


def _with_kernel_shapes(graph: Graph, data: dict[str, np.ndarray]) -> Graph:
    for node in graph.nodes:
        if "kernel_shape" in node.attrs and node.inputs[1:] and node.inputs[1] in data and "Conv" in node.op:
            attrs = {**node.attrs, "kernel_shape": data[node.inputs[1]].shape[2:] or node.attrs["kernel_shape"]}
            graph = with_node(graph, node, replace(node, attrs=attrs))
    return graph


def _other_numbers(graph: Graph) -> Iterator[Graph]:
    for step in (1, -1):
        for node in (each for each in graph.nodes if not lookup(each.op).group):  # those are trees and tables
            for name, value in node.attrs.items():
                if isinstance(value, int | tuple) and name != "to" and np.asarray(value).dtype.kind == "i":
                    moved = value + step if isinstance(value, int) else tuple(each + step for each in value)
                    if name in ("axis", "axes") or np.min(moved) >= 0:
                        yield with_node(graph, node, replace(node, attrs={**node.attrs, name: moved}))


def _other_ranks(graph: Graph) -> Iterator[Graph]:
    data = {x.name: x.data for x in graph.inputs if not (x.dynamic_axes or x.dynamic_batch)}
    for names in dict.fromkeys([(*data,), *((name,) for name in data)]):
        yield _with_data(graph, {name: data[name][None] for name in names})
        yield _with_data(graph, {name: data[name][0] for name in names if data[name].ndim > 1 and data[name].size})


def _tamed(graph: Graph) -> Iterator[Graph]:
    data = {name: each for name, each in _data(graph).items() if each.dtype in ORDINARY}
    for names in dict.fromkeys([(*data,), *((name,) for name in data)]):
        yield _with_data(
            graph, {name: np.resize([1, 3, 2], data[name].shape).astype(data[name].dtype) for name in names}
        )


def _drawn(model: Model, dialect: str) -> Iterator[Graph]:
    """The same ops drawn anew, each feeding the next, half of the time in the model's own dtype."""
    first, opset = model.graph.nodes[0], max(model.graph.opset, OLDEST_OPSET)
    dtype = NAMES[model.values[main].dtype] if (main := main_input(first)) else ""
    is_drawn = all(lookup(node.op).random for node in model.graph.nodes)
    for number in range(DRAWS if is_drawn else 0):
        b, x = Builder(partial(random.Random(number).randint, 0), Focus(dialect, opset), opset), None
        keeps_dtype = number % 2 == 0 and dtype in lookup(first.op).dtypes_at(opset)
        try:
            if all(x := extend(b, node.op, x, dtype * keeps_dtype) for node in model.graph.nodes):
                yield b.finish().graph
        except InvalidGraph:
            continue
