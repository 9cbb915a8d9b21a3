"""The same computation in another form. A failure that goes with the form is a fault of the form, in whichever op."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from archdiff.generators.graph import Constant, Graph, Input, InvalidGraph, Node
from archdiff.generators.model import Model
from archdiff.generators.simplify import FLOAT32, real_value, retyped, subgraph

IMAGE_RANK = 4
WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
ONE_PIXEL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0}


def with_vectors_as_matrices(model: Model) -> Iterator[Graph]:
    """Each result of fewer than two axes is read as a row, or else as a column."""
    vectors = {name for name in _handed_over(model) if len(model.values[name].shape) < 2}
    for shape in ((1, -1), (-1, 1)) if vectors and not model.graph.runs_twice else ():
        yield from _if_it_computes_the_same(model, _reading_as(model, vectors, shape))


def _reading_as(model: Model, vectors: set[str], shape: tuple[int, int]) -> Graph:
    graph, nodes, constants = model.graph, list[Node](), {each.name: each for each in model.graph.constants}

    def stored(name: str, data: np.ndarray) -> str:
        constants[name] = Constant(name, data)
        return name

    def operand(node: Node, place: int, name: str) -> str:
        new = f"{node.outputs[0]}_matrix{place}"
        if name in vectors:
            sizes = np.empty(model.values[name].shape).reshape(shape).shape
            nodes.append(Node("Reshape", (name, stored(f"{new}_shape", np.array(sizes, np.int64))), (new,)))
            return new
        if name in constants and node.op == "Concat":
            return stored(new, constants[name].data.reshape(shape))
        if name in constants and node.op == "Tile":
            return stored(new, np.where(np.array(shape) < 0, constants[name].data.prod(), 1))
        return name

    for node in graph.nodes:
        if vectors.intersection(node.inputs):
            node = replace(node, inputs=tuple(operand(node, *each) for each in enumerate(node.inputs)))
        nodes.append(node)
    return replace(graph, constants=tuple(constants.values()), nodes=tuple(nodes)).pruned()


def with_data_fed(model: Model) -> Iterator[Graph]:
    """Each node that reads only constants gets its first operand as an input."""
    graph, stored = model.graph, {each.name for each in model.graph.constants}
    first = {node.inputs[0] for node in graph.nodes if node.inputs and stored.issuperset(filter(None, node.inputs))}
    if fed := tuple(Input(each.name, each.data) for each in graph.constants if each.name in first):
        kept = tuple(each for each in graph.constants if each.name not in first)
        yield replace(graph, inputs=graph.inputs + fed, constants=kept)


def with_two_spatial_axes(model: Model) -> Iterator[Graph]:
    """Each window over one axis goes over an image of one row."""
    graph, nodes, constants = model.graph, list[Node](), list(model.graph.constants)
    stored = {each.name: each for each in graph.constants}
    chosen = [node for node in graph.nodes if node.op in WINDOWS and len(model.values[node.inputs[0]].shape) == 3]

    def reshaped(source: str, result: str, shape: tuple[int, ...]) -> str:
        if source in stored:
            constants.append(replace(stored[source], name=result, data=stored[source].data.reshape(shape)))
        else:
            constants.append(Constant(f"{result}_shape", np.array(shape, np.int64)))
            nodes.append(Node("Reshape", (source, f"{result}_shape"), (result,)))
        return result

    for node in graph.nodes:
        if node not in chosen:
            nodes.append(node)
            continue
        inputs, attrs = list(node.inputs), dict(node.attrs)
        for place, name in enumerate(inputs[:2]):
            *first, length = model.values[name].shape
            inputs[place] = reshaped(name, f"{node.outputs[0]}_row{place}", (*first, 1, length))
        attrs |= {name: (unit, *attrs[name]) for name, unit in ONE_PIXEL.items() if name in attrs}
        attrs |= {"pads": (0, attrs["pads"][0], 0, attrs["pads"][1])} if "pads" in attrs else {}
        nodes.append(Node(node.op, tuple(inputs), tuple(f"{name}_row" for name in node.outputs), attrs))
        for name in node.outputs:
            reshaped(f"{name}_row", name, model.values[name].shape)
    if chosen:
        once = tuple(Input(each.name, each.data) for each in graph.inputs)
        rewritten = replace(graph, inputs=once, constants=tuple(constants), nodes=tuple(nodes))
        yield from _if_it_computes_the_same(model, rewritten.pruned())


WORKAROUNDS: dict[str, Callable[[Model], Iterator[Graph]]] = {
    "a computed vector": with_vectors_as_matrices,
    "constant data": with_data_fed,
    "one spatial axis": with_two_spatial_axes,
}
"""By the trait that they take away."""


def tails_in_float32(model: Model) -> Iterator[Graph]:
    """The nodes after a result of integers or booleans, fed the same numbers as float32."""
    nodes, read = model.graph.nodes, _handed_over(model)
    for index, node in enumerate(nodes):
        dtypes = {model.values[name].dtype for name in node.outputs if name in read}
        for dtype in sorted((each for each in dtypes if each.kind in "iub"), key=str):
            tail = subgraph(model, range(index + 1, len(nodes)))
            parameters = [each.name for each in tail.constants if each.data.dtype == np.int64 and each.name not in read]
            yield retyped(tail, dtype, FLOAT32, parameters)


def each_between_pools(model: Model) -> Iterator[Graph]:
    """Each node alone, with a pool of one pixel on every image. That changes no value, but it states the layout."""

    def is_image(name: str) -> bool:
        return len(model.values[name].shape) == IMAGE_RANK and model.values[name].dtype == FLOAT32

    def pool(source: str, result: str) -> Node:
        return Node("MaxPool", (source,), (result,), {"kernel_shape": (1, 1)})

    for graph in (subgraph(model, [index]) for index in range(len(model.graph.nodes))):
        inputs = [Input(f"{x.name}_in", x.data) if is_image(x.name) else x for x in graph.inputs]
        before = [pool(f"{x.name}_in", x.name) for x in graph.inputs if is_image(x.name)]
        after = [pool(name, f"{name}_out") for name in graph.outputs if is_image(name)]
        outputs = tuple(f"{name}_out" if is_image(name) else name for name in graph.outputs)
        if before or after:
            yield replace(graph, inputs=tuple(inputs), nodes=(*before, *graph.nodes, *after), outputs=outputs)


def _handed_over(model: Model) -> list[str]:
    """The tensors that one node makes and another reads."""
    nodes = model.graph.nodes
    read = {name for node in nodes for name in node.inputs if name}
    return [name for node in nodes for name in node.outputs if name in read]


def _if_it_computes_the_same(model: Model, graph: Graph) -> Iterator[Graph]:
    """Axes are not rewritten, so a form in which they mean something else is dropped here."""
    with suppress(InvalidGraph):
        other = Model.of(graph)
        pairs = ((real_value(model, name).ravel(), real_value(other, name).ravel()) for name in graph.outputs)
        if all(old.shape == new.shape and np.allclose(old, new, atol=0, equal_nan=True) for old, new in pairs):
            yield graph
