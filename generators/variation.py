"""Varies a model a little, so that a run can stay near one that reached new code."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from archdiff.generators import storage
from archdiff.generators.artifact import Inexpressible
from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.copying import copied
from archdiff.generators.dtypes import DTYPES, NAMES
from archdiff.generators.focus import OLDEST_OPSET, Focus
from archdiff.generators.graph import Constant, Graph, Input, InvalidGraph, Node
from archdiff.generators.growth import extend, grow, require_expressible
from archdiff.generators.model import Model
from archdiff.generators.registry import lookup, main_input
from archdiff.generators.reruns import other_lengths, resized, with_earlier_run
from archdiff.generators.schemas import CONTRIB
from archdiff.generators.validity import onnx_accepts

_TRIES = 8
_MOST_NODES = 40
_MOVES = ("redraw", "redraw", "redraw", "append", "insert", "swap", "dtype", "dtype", "shape", "shape", "data", "opset")
Change = Callable[[Input | Constant], np.ndarray]


def vary(model: Model, focus: Focus, seed: str) -> Model | None:
    """A valid model that differs in one way, and is the same for the same arguments. None if a few tries give none.

    One node is drawn again, swapped or added, or the data, a dtype, a shape or the opset changes. The nodes that then
    no longer fit are left out. Constants get their encodings anew.
    """
    rng, focus = random.Random(seed), replace(focus, large=focus.large or model.is_large)
    for _ in range(_TRIES):
        try:
            varied = _varied(Builder(partial(rng.randint, 0), focus), model)
            require(focus.dialect != "onnx" or onnx_accepts(varied), "ONNX's checker refuses it")
        except (InvalidGraph, Inexpressible):
            continue
        if len(varied.graph.nodes) <= _MOST_NODES and storage.dumps(varied.graph) != storage.dumps(model.graph):
            return varied
    return None


def _varied(b: Builder, model: Model) -> Model:
    graph, move = model.graph, b.choice(_MOVES)
    if graph.opset < OLDEST_OPSET:
        b.opset, b.old_opset = OLDEST_OPSET, graph.opset
    elif move != "opset":
        b.opset = graph.opset
    require(b.opset <= b.newest_opset, "the consumer lacks the opset")
    change, chosen = _change_of_leaves(b, graph, move), b.choice(graph.nodes)
    known = {x.name: b.feed(change(x)) for x in graph.inputs} | {c.name: b.constant(change(c)) for c in graph.constants}
    for node in graph.nodes:
        x = known.get(main_input(node))
        if node is chosen and x and move in ("redraw", "swap"):
            made = extend(b, node.op, x) if move == "redraw" else _grown(b, x)
            known |= {node.outputs[0]: made} if made else {}
            continue
        if node is chosen and x and move == "insert":
            known[main_input(node)] = _grown(b, x)
        if all(name in known for name in filter(None, node.inputs)):
            results: list[Tensor] = []
            if b.attempt(_repeated, b, model, node, known, results):
                known.update(zip(node.outputs, results, strict=True))
    require(b.nodes, "no node is left")
    if move == "append" and b.tensors:
        _grown(b, b.choice(b.tensors[::-1]))
    return with_earlier_run(b, b.finish()) if graph.runs_twice else b.finish()


def _grown(b: Builder, x: Tensor) -> Tensor:
    return grow(b, x) if x.dtype in DTYPES else copied(b, x)


def _change_of_leaves(b: Builder, graph: Graph, move: str) -> Change:
    if not graph.inputs or move not in ("dtype", "shape", "data"):
        return lambda leaf: leaf.data
    x = b.choice(graph.inputs)
    if move == "data":
        return lambda leaf: b.data(x.data.shape, x.data.dtype, None) if leaf is x else leaf.data
    if move == "shape":
        require(x.data.ndim and x.data.size, "it has no axis to change")
        lengths = other_lengths(b, x)
        return lambda leaf: resized(leaf.data, lengths) if isinstance(leaf, Input) else leaf.data
    require(NAMES[x.data.dtype] in DTYPES, "only numpy's own types are exchanged")
    dtype = b.choice(DTYPES)

    def retyped(leaf: Input | Constant) -> np.ndarray:
        if leaf.data.dtype != x.data.dtype:
            return leaf.data
        return (
            b.data(leaf.data.shape, dtype)
            if leaf.data.size > 1
            else np.asarray(np.nan_to_num(np.abs(leaf.data)).clip(0, 99), dtype)
        )

    return retyped


def _repeated(b: Builder, model: Model, node: Node, known: dict[str, Tensor], results: list[Tensor]) -> Tensor:
    """Adds the node again. Its strategy must be able to draw it for what its main input has become."""
    op, main = lookup(node.op), main_input(node)
    if main:
        x, was = known[main], model.values[main]
        require(x.dtype == NAMES[was.dtype] or b.supports(op.name, x.dtype), "the op is not drawn for this dtype")
        require(x.rank == was.value.ndim or op.ranks[0] <= x.rank <= op.ranks[1], "the op is not drawn for this rank")
        require(x.size or op.empty or not was.value.size, "the op is not drawn for an empty tensor")
        if node.op.startswith(CONTRIB):  # no schema checks its other inputs
            types = {(NAMES[model.values[name].dtype], known[name].dtype) for name in filter(None, node.inputs)}
            require(all(new == (x.dtype if old == NAMES[was.dtype] else old) for old, new in types), "mixed dtypes")
    results += b.add_many(node.op, len(node.outputs), *map(known.get, node.inputs), **node.attrs)
    require(results[0].size or not model.values[node.outputs[0]].value.size, "nothing is left of the result")
    require_expressible(b)
    return results[0]
