"""The same computation in another form. A failure that goes with the form is a fault of the form, in whichever op."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from archdiff.generators.graph import Constant, Graph, Input, InvalidGraph, Node
from archdiff.generators.model import Model
from archdiff.generators.respelling import rank_of_axes, stored_axes
from archdiff.generators.simplify import FLOAT32, bypasses, retyped, subgraph

_Step = tuple[str, Mapping[str, Any]]
IMAGE_RANK = 4
ROW, COLUMN = (1, -1), (-1, 1)
FEW_READERS = 3
TO_CHANNELS_LAST, FROM_CHANNELS_LAST = (0, 2, 3, 1), (0, 3, 1, 2)
SAME_RANKS = ("Concat", "ScatterElements", "GatherElements")
WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
ONE_PIXEL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0}


def with_vectors_as_matrices(model: Model) -> Iterator[Graph]:
    """Each result of fewer than two axes is read as a row or as a column. A few readers each get their own choice."""
    vectors = {name for name in _handed_over(model) if len(model.values[name].shape) < 2}
    readers = [node.outputs[0] for node in model.graph.nodes if vectors.intersection(node.inputs)]
    count = len(readers)
    choices = product((ROW, COLUMN), repeat=count) if count <= FEW_READERS else ((ROW,) * count, (COLUMN,) * count)
    for shapes in choices if vectors else ():
        yield from _if_it_computes_the_same(model, _reading_as(model, vectors, dict(zip(readers, shapes, strict=True))))


def _reading_as(model: Model, vectors: set[str], shapes: Mapping[str, tuple[int, int]]) -> Graph:
    graph, nodes, constants = model.graph, list[Node](), {each.name: each for each in model.graph.constants}

    def stored(name: str, data: np.ndarray) -> str:
        constants[name] = Constant(name, data)
        return name

    def operand(node: Node, place: int, name: str) -> str:
        new, shape = f"{node.outputs[0]}_matrix{place}", shapes[node.outputs[0]]
        if name in vectors:
            sizes = shape if graph.runs_twice else np.empty(model.values[name].shape).reshape(shape).shape
            nodes.append(Node("Reshape", (name, stored(f"{new}_shape", np.array(sizes, np.int64))), (new,)))
            return new
        if name in constants and node.op in SAME_RANKS:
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
    return _feeding(graph, first)


def with_constants_fed(model: Model) -> Iterator[Graph]:
    """Vectors of int64 stay, since they are shapes and axes."""
    graph = model.graph
    return _feeding(graph, {c.name for c in graph.constants if (c.data.dtype, c.data.ndim) != (np.int64, 1)})


def _feeding(graph: Graph, names: set[str]) -> Iterator[Graph]:
    if fed := tuple(Input(each.name, each.data) for each in graph.constants if each.name in names):
        kept = tuple(each for each in graph.constants if each.name not in names)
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


def with_arrows(model: Model) -> Iterator[Graph]:
    """Each Einsum spells out its output, which the spec takes to be the letters that occur once, in their order."""

    def spelled(node: Node) -> Node:
        if node.op != "Einsum" or "->" in (equation := node.attrs["equation"]):
            return node
        once = sorted(letter for letter in filter(str.isalpha, equation) if equation.count(letter) == 1)
        return replace(node, attrs={"equation": f"{equation}->{'...' * ('...' in equation)}{''.join(once)}"})

    if (nodes := tuple(map(spelled, model.graph.nodes))) != model.graph.nodes:
        yield from _if_it_computes_the_same(model, replace(model.graph, nodes=nodes))


def with_forward_slices(model: Model) -> Iterator[Graph]:
    """Each Slice that steps backwards takes as many elements from the start. The values change, but no shape does."""
    graph, nodes, constants = model.graph, list[Node](), list(model.graph.constants)
    for node in graph.nodes:
        data, _, _, named, steps = (*node.inputs, *[""] * 5)[:5]
        if node.op == "Slice" and steps and (backwards := model.values[steps].value).min(initial=0) < 0:
            axes = model.values[named].value if named else np.arange(backwards.size)
            lengths = np.take(model.values[node.outputs[0]].shape, axes).astype(model.values[steps].dtype)
            starts, ends = (f"{node.outputs[0]}_{side}" for side in ("starts", "ends"))
            constants += [Constant(starts, 0 * lengths), Constant(ends, lengths)]
            node = replace(node, inputs=(data, starts, ends, *filter(None, [named])))
        nodes.append(node)
    if len(constants) > len(graph.constants):
        yield replace(graph, constants=tuple(constants), nodes=tuple(nodes)).pruned()


def with_sorted_axes(model: Model) -> Iterator[Graph]:
    """Each set of axes is listed from the first to the last."""
    graph, nodes, constants = model.graph, list[Node](), list(model.graph.constants)
    for node in graph.nodes:
        if node.op in ("Squeeze", "Unsqueeze") or node.op.startswith("Reduce"):
            source = stored_axes(graph, node)
            axes = np.ravel(source.data if source else node.attrs.get("axes", ()))
            ordered = axes[np.argsort(axes % max(rank_of_axes(model, node), 1))]
            if source and (ordered != axes).any():
                constants.append(replace(source, name=f"{node.outputs[0]}_sorted", data=ordered))
                node = replace(node, inputs=(node.inputs[0], constants[-1].name))
            elif (ordered != axes).any():
                node = replace(node, attrs={**node.attrs, "axes": tuple(ordered.tolist())})
        nodes.append(node)
    if any(old is not new for old, new in zip(graph.nodes, nodes, strict=True)):
        yield replace(graph, constants=tuple(constants), nodes=tuple(nodes)).pruned()


WORKAROUNDS: dict[str, Callable[[Model], Iterator[Graph]]] = {
    "a computed vector": with_vectors_as_matrices,
    "constant data": with_data_fed,
    "stored constants": with_constants_fed,
    "one spatial axis": with_two_spatial_axes,
    "an equation with no arrow": with_arrows,
    "a negative step": with_forward_slices,
    "axes out of order": with_sorted_axes,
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
            if parameters and dtype == np.int64:  # they may be operands rather than shapes and axes
                yield retyped(tail, dtype, FLOAT32, ())


def with_functions_inlined(model: Model) -> Iterator[Graph]:
    graph, nodes, constants = model.graph, list[Node](), list(model.graph.constants)
    for node in graph.nodes:
        if node.op != "Function":
            nodes.append(node)
            continue
        body: Graph = node.attrs["body"]
        inner = [*(each.name for each in body.constants), *(name for each in body.nodes for name in each.outputs)]
        names = {"": ""} | {name: f"{node.outputs[0]}_{name}" for name in filter(None, inner)}
        names |= dict(zip(body.outputs, node.outputs, strict=True))
        names |= dict(zip((each.name for each in body.inputs), node.inputs, strict=True))
        constants += [replace(each, name=names[each.name]) for each in body.constants]
        for each in body.nodes:
            inputs, outputs = (tuple(names[name] for name in side) for side in (each.inputs, each.outputs))
            nodes.append(replace(each, inputs=inputs, outputs=outputs))
    if any(node.op == "Function" for node in graph.nodes):
        yield from _if_it_computes_the_same(model, replace(graph, constants=tuple(constants), nodes=tuple(nodes)))


def without_idle_nodes(model: Model) -> Iterator[Graph]:
    """Each form lacks one inner node, and gives the same results."""
    for edit in bypasses(model):
        yield from _if_it_computes_the_same(model, edit.graph)


def each_between_pools(model: Model) -> Iterator[Graph]:
    """Each node alone, with a pool of one pixel on every image. That changes no value, but it states the layout.

    The node's channels are taken to come second, and then last.
    """
    images = {name for name, x in model.values.items() if len(x.shape) == IMAGE_RANK and x.dtype == FLOAT32}
    for graph in (subgraph(model, [index]) for index in range(len(model.graph.nodes))):
        if images & {*graph.outputs, *(each.name for each in graph.inputs)}:
            yield from (_between_pools(graph, images, channels_last) for channels_last in (False, True))


def _between_pools(graph: Graph, images: set[str], channels_last: bool) -> Graph:
    pool: _Step = ("MaxPool", {"kernel_shape": (1, 1)})
    before: list[_Step] = [pool, ("Transpose", {"perm": TO_CHANNELS_LAST})] if channels_last else [pool]
    after: list[_Step] = [("Transpose", {"perm": FROM_CHANNELS_LAST}), pool] if channels_last else [pool]

    def chain(source: str, steps: Sequence[_Step], result: str) -> list[Node]:
        names = [source, *[f"{source}_between"] * (len(steps) - 1), result]
        return [Node(op, (names[n],), (names[n + 1],), attrs) for n, (op, attrs) in enumerate(steps)]

    inputs, nodes = list(graph.inputs), list(graph.nodes)
    for place, x in enumerate(graph.inputs):
        if x.name in images:
            inputs[place] = Input(f"{x.name}_in", x.data.transpose(FROM_CHANNELS_LAST) if channels_last else x.data)
            nodes[:0] = chain(f"{x.name}_in", before, x.name)
    nodes += [node for name in graph.outputs if name in images for node in chain(name, after, f"{name}_out")]
    outputs = tuple(f"{name}_out" if name in images else name for name in graph.outputs)
    return replace(graph, inputs=tuple(inputs), nodes=tuple(nodes), outputs=outputs)


def _handed_over(model: Model) -> list[str]:
    """The tensors that one node makes and another reads."""
    nodes = model.graph.nodes
    read = {name for node in nodes for name in node.inputs if name}
    return [name for node in nodes for name in node.outputs if name in read]


def _if_it_computes_the_same(model: Model, graph: Graph) -> Iterator[Graph]:
    """Axes are not rewritten, so a form in which they mean something else is dropped here."""
    with suppress(InvalidGraph):
        old, new = ([x.rounded().ravel() for x in each.readings[0]] for each in (model, Model.of(graph)))
        if len(old) == len(new) and all(map(_are_alike, old, new)):
            yield graph


def _are_alike(old: np.ndarray, new: np.ndarray) -> bool:
    if old.dtype.hasobject or new.dtype.hasobject:
        return np.array_equal(old, new)
    return old.shape == new.shape and np.allclose(old, new, atol=0, equal_nan=True)
