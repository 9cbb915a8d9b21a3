"""Smaller and plainer versions of a graph. They may be invalid: the caller checks that, and whether they still fail."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import starmap

import numpy as np
from onnx import TensorProto, helper

from archdiff.generators.builder import MAX_ELEMENTS
from archdiff.generators.dtypes import NAMES, NARROW, ORDINARY, STRING, carrier
from archdiff.generators.focus import OLDEST_OPSET
from archdiff.generators.graph import Constant, Encoding, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.generators.respelling import respellings, with_node
from archdiff.generators.wiring import Wires, Wiring

FLOAT32, INT32 = np.dtype("float32"), np.dtype("int32")
# Their values say nothing about which code runs, so they would tell two sightings of one fault apart.
POSITIONAL = frozenset(
    ("axis", "axes", "perm", "kernel_shape", "strides", "pads", "keepdims", "alpha", "beta", "gamma", "epsilon")
) | {"batch_dims", "start", "end", "k", "bias", "lambd", "output_shape", "num_outputs", "zoom_factor", "value", "to"}
LEARNED = frozenset(
    ("default_string", "default_int64", "default_float", "intercepts", "base_values", "threshold", "offset", "scale")
) | {"delimiter", "pattern", "seed", "stopwords", "maxsplit", "weights", "spatial_scale", "activation_params"}
"""The same holds for these, which are a model's data rather than its form."""
REDUCTIONS = tuple(
    f"Reduce{name}" for name in ("Sum", "Max", "Min", "Mean", "Prod", "SumSquare", "L1", "L2", "LogSum", "LogSumExp")
)
ARITHMETIC = ("Add", "Sub", "Mul", "Div")
AXES_AS_INPUT_OPSET = 18
SHORT = 8
_SPECIAL_TARGETS = tuple(helper.np_dtype_to_tensor_dtype(dtype) for dtype in NAMES if dtype not in ORDINARY)


@dataclass(frozen=True)
class Edit:
    graph: Graph
    trait: str = ""
    """What the failure needs, if this edit is valid and makes it go away."""


def real_value(model: Model, name: str) -> np.ndarray:
    return _without_subnormals(model.values[name].rounded())


def _without_subnormals(data: np.ndarray) -> np.ndarray:
    """An input counts as exact, but a runtime may flush these to zero."""
    if data.dtype not in (np.float32, np.float64):
        return data
    return np.where(np.abs(data) < np.finfo(data.dtype).smallest_normal, np.copysign(0, data), data)


def _fed(model: Model, name: str, tensor: str) -> Input:
    """An input that holds what the tensor held, in each run."""
    data = real_value(model, tensor)
    if not model.graph.runs_twice:
        return Input(name, data)
    before = _without_subnormals(model.earlier_values[tensor].rounded())
    axes = tuple(axis for axis in range(data.ndim) if data.shape[axis] != before.shape[axis])
    return Input(name, data, False, axes, before)


def subgraph(model: Model, kept: Collection[int], keep_uses: bool = False) -> Graph:
    """The nodes at those positions, fed with the values that the others computed."""
    graph = model.graph
    # An optimizer may quantize float weights among quantized ops by design, so those must not appear by a cut.
    wires = [Wires(node.inputs, node.outputs, folds=node.op != "DequantizeLinear") for node in graph.nodes]
    cut = Wiring(wires, [constant.name for constant in graph.constants], graph.outputs).cut(kept, keep_uses)
    inputs = graph.inputs + tuple(_fed(model, name, name) for name in cut.fed)
    constants = graph.constants + tuple(Constant(name, real_value(model, name)) for name in cut.frozen)
    nodes = tuple(graph.nodes[index] for index in sorted(kept))
    return Graph(inputs, constants, nodes, tuple(cut.outputs), graph.opset).pruned()


def complexity(graph: Graph) -> tuple[int, ...]:
    """Orders graphs, the plainest first. An edit counts only if it lowers this, so that reducing must end."""
    nodes, leaves = graph.nodes, _leaves(graph)
    dtypes = [each.data.dtype for each in leaves]
    numbers = [value for node in nodes for name, value in node.attrs.items() if name in ("axis", "axes")]
    numbers += [each.data for each in graph.constants if each.data.dtype.kind == "i"]
    return (
        len(graph.all_nodes()),
        sum(node.op != "Identity" for body in list(graph.graphs())[1:] for node in body.nodes),
        not _only_reads_a_constant(graph),
        sum(node.op != "Abs" for node in nodes),
        sum(kind.index(node.op) for node in nodes for kind in (REDUCTIONS, ARITHMETIC) if node.op in kind),
        len(graph.outputs) + sum(len(node.outputs) for node in nodes),
        sum(len(node.inputs) for node in nodes),
        sum("auto_pad" in node.attrs for node in nodes),
        sum(len(node.attrs) for node in nodes),
        sum({"raw": 0, "typed": 1}.get(each.encoding, 2) for each in graph.constants),
        sum(each.dynamic_batch for each in graph.inputs),
        sum((dtype != FLOAT32) + (dtype not in (FLOAT32, INT32)) for dtype in dtypes),
        sum(each.data.size == 0 for each in leaves),
        sum(each.data.ndim == 0 for each in graph.inputs),
        sum(bool((np.asarray(each) < 0).any()) for each in numbers),
        sum(node.attrs.get("to") in _SPECIAL_TARGETS for node in nodes),
        graph.runs_twice + sum(len(each.dynamic_axes) for each in graph.inputs),
        graph.opset < OLDEST_OPSET,
        len(_long_lengths(graph)),
    )


def _only_reads_a_constant(graph: Graph) -> bool:
    ops = [node.op for node in graph.nodes]
    if ops == ["Cast"]:
        return not graph.inputs and NAMES[graph.constants[0].data.dtype] in NARROW
    return ops == ["Add"] and not any(each.data.any() for each in graph.inputs)


def edits(model: Model) -> Iterator[Edit]:
    """One step each, the most promising first."""
    yield from _shortenings(model)
    yield from _plain_bodies(model)
    for kind in (bypasses, _lone_constants, _fewer_outputs, _stand_ins, plain_leaves, _retypings, _plain_nodes):
        yield from kind(model)
    yield from starmap(Edit, respellings(model))
    yield from _resizings(model)
    yield from _siblings(model)


def _leaves(graph: Graph) -> tuple[Input | Constant, ...]:
    return (*graph.inputs, *graph.constants)


def bypasses(model: Model, keep_inputs: bool = False) -> Iterator[Edit]:
    graph = model.graph
    used = {name for node in graph.nodes for name in node.inputs if name}
    for node in graph.nodes:
        result = node.outputs[0]
        if result in graph.outputs or result not in used:
            continue
        for source in dict.fromkeys(filter(None, node.inputs[:2])):
            rewired = tuple(
                replace(each, inputs=tuple(source if name == result else name for name in each.inputs))
                for each in graph.nodes
            )
            yield Edit(replace(graph, nodes=rewired).pruned(keep_inputs))


def _plain_bodies(model: Model) -> Iterator[Edit]:
    """A fault in a body needs no node around it, and one in the node needs nothing in its body."""
    graph = model.graph
    for node in graph.nodes:
        for name, body in node.bodies.items():
            yield Edit(body.pruned())
            plainer = [edit.graph for edit in bypasses(Model.of(body), keep_inputs=True)]
            for inner in (each for each in body.nodes if each.op != "Identity"):
                copies = (Node("Identity", (source,), inner.outputs[:1]) for source in inner.inputs[:2] if source)
                plainer += [with_node(body, inner, copy).pruned(keep_inputs=True) for copy in copies]
            yield from (Edit(with_node(graph, node, replace(node, attrs={**node.attrs, name: b}))) for b in plainer)


def _long_lengths(graph: Graph) -> list[int]:
    """The lengths that make a large graph large."""
    if all(each.data.size <= MAX_ELEMENTS for each in _leaves(graph)):
        return []
    return sorted({n for each in _leaves(graph) for n in each.data.shape if n > SHORT}, reverse=True)


def _shortenings(model: Model) -> Iterator[Edit]:
    """All long axes at once, or those of one length. No halving: at the edge of its size a race seldom shows."""
    lengths = _long_lengths(model.graph)
    for chosen in (lengths, *([n] for n in lengths)) if lengths else ():

        def shortened(data: np.ndarray, chosen: list[int] = chosen) -> np.ndarray:
            return np.array(data[tuple(slice(SHORT if n in chosen else n) for n in data.shape)], data.dtype)

        yield Edit(_map_leaves(model.graph, shortened))


def _stand_ins(model: Model) -> Iterator[Edit]:
    """A fault may need some node before or after it, but no particular one. Then that is always an Abs."""
    graph = model.graph
    made = {name for node in graph.nodes for name in node.outputs}
    for node in graph.nodes if len(graph.nodes) > 1 else ():
        result, computed = node.outputs[0], [name for name in node.inputs if name in made]
        if node.op == "Abs" or not result or len(computed) > 1:
            continue
        fed = [] if computed else [_fed(model, f"{result}_in", result)]
        stand_in = Node("Abs", (computed[0] if computed else fed[0].name,), (result,))
        yield Edit(replace(with_node(graph, node, stand_in), inputs=(*graph.inputs, *fed)).pruned())


def _siblings(model: Model) -> Iterator[Edit]:
    """Ops that share their code share its faults, so each gives way to the first of its kind that fails too."""
    graph = _with_axes_as_input(model.graph)
    for node in graph.nodes:
        # With nothing to compute, the operation itself cannot be at fault.
        idle = node.op in ARITHMETIC and 0 in model.values[node.outputs[0]].shape
        kind = REDUCTIONS if node.op in REDUCTIONS else ARITHMETIC if idle else (node.op,)
        for op in kind[: kind.index(node.op)]:
            yield Edit(with_node(graph, node, replace(node, op=op)))


def _with_axes_as_input(graph: Graph) -> Graph:
    """A lone reduction in the form that all of them have."""
    if len(graph.nodes) != 1 or (node := graph.nodes[0]).op not in REDUCTIONS or graph.opset >= AXES_AS_INPUT_OPSET:
        return graph
    attrs = dict(node.attrs)
    axes = [Constant(f"{node.outputs[0]}_axes", np.array(attrs.pop("axes"), np.int64))] if "axes" in attrs else []
    node = replace(node, inputs=(*node.inputs, *(each.name for each in axes)), attrs=attrs)
    return replace(graph, constants=(*graph.constants, *axes), nodes=(node,), opset=AXES_AS_INPUT_OPSET)


def _lone_constants(model: Model) -> Iterator[Edit]:
    """A fault in reading a constant needs no particular op, so all its sightings should end as the same model."""
    graph = model.graph
    if _only_reads_a_constant(graph):
        return
    for constant in graph.constants:
        if NAMES[constant.data.dtype] in NARROW:
            cast = Node("Cast", (constant.name,), ("y",), {"to": TensorProto.FLOAT})
            yield Edit(Graph((), (constant,), (cast,), ("y",), graph.opset))
        elif constant.encoding != "raw":
            data = constant.data.astype(FLOAT32) if constant.data.dtype.kind == "b" else constant.data
            for values in (np.arange(1, 5, dtype=FLOAT32), data):
                inputs, constants = (Input("x", np.zeros_like(values)),), (Constant("c", values, constant.encoding),)
                yield Edit(Graph(inputs, constants, (Node("Add", ("x", "c"), ("y",)),), ("y",), max(graph.opset, 14)))


def _fewer_outputs(model: Model) -> Iterator[Edit]:
    graph = model.graph
    for name in graph.outputs if len(graph.outputs) > 1 else ():
        yield Edit(replace(graph, outputs=tuple(other for other in graph.outputs if other != name)).pruned())


def plain_leaves(model: Model) -> Iterator[Edit]:
    graph = model.graph
    for encoding in sorted({constant.encoding for constant in graph.constants} - {"raw"}):
        yield Edit(_encoded(graph, encoding, "raw"), f"{encoding} constant")
        if encoding != "typed":  # which is what a format with only two encodings makes of the others
            yield Edit(_encoded(graph, encoding, "typed"))
    if any(each.dynamic_batch for each in graph.inputs):
        fixed = tuple(replace(each, dynamic_batch=False) for each in graph.inputs)
        yield Edit(replace(graph, inputs=fixed), "dynamic batch")
    if graph.runs_twice:
        yield Edit(replace(graph, inputs=tuple(replace(x, before=None) for x in graph.inputs)), "an earlier run")
    elif any(each.dynamic_axes for each in graph.inputs):
        yield Edit(replace(graph, inputs=tuple(replace(x, dynamic_axes=()) for x in graph.inputs)), "dynamic axes")
    if graph.opset < OLDEST_OPSET:
        yield Edit(replace(graph, opset=OLDEST_OPSET), "an old opset")


def _encoded(graph: Graph, old: Encoding, new: Encoding) -> Graph:
    constants = tuple(replace(each, encoding=new) if each.encoding == old else each for each in graph.constants)
    return replace(graph, constants=constants)


def _map_leaves(graph: Graph, change: Callable[[np.ndarray], np.ndarray], spared: Collection[str] = ()) -> Graph:
    def changed(name: str, data: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return data if name in spared else change(data)

    def changed_input(x: Input) -> Input:
        return replace(x, data=changed(x.name, x.data), before=None if x.before is None else changed(x.name, x.before))

    return replace(
        graph,
        inputs=tuple(map(changed_input, graph.inputs)),
        constants=tuple(replace(each, data=changed(each.name, each.data)) for each in graph.constants),
    )


def _retypings(model: Model) -> Iterator[Edit]:
    graph = model.graph
    for dtype in sorted({x.dtype for x in model.values.values()} - ORDINARY, key=str):
        yield Edit(retyped(graph, dtype, FLOAT32, ()), "strings" if dtype == STRING else dtype.name)
    for dtype in sorted({each.data.dtype for each in graph.inputs or graph.constants} & ORDINARY - {FLOAT32}, key=str):
        # Shapes, axes and indices are int64 whatever the data is, and never a node's first input.
        first = {node.inputs[0] for node in graph.nodes if node.inputs} | {each.name for each in graph.inputs}
        parameters = {each.name for each in graph.constants if each.name not in first}
        goals: list[tuple[np.dtype, str]] = [(FLOAT32, "integers" if dtype.kind in "iu" else dtype.name)]
        goals += [(INT32, dtype.name)] if dtype.kind in "iu" and dtype != INT32 else []
        for goal, trait in goals:
            for spared in ((), parameters) if dtype == np.int64 and parameters else ((),):
                if any(each.data.dtype == dtype and each.name not in spared for each in _leaves(graph)):
                    yield Edit(retyped(graph, dtype, goal, spared), trait)


def retyped(graph: Graph, old: np.dtype, new: np.dtype, spared: Collection[str]) -> Graph:
    old_number, new_number = map(helper.np_dtype_to_tensor_dtype, (old, new))
    nodes = tuple(
        replace(node, attrs={**node.attrs, "to": new_number}) if node.attrs.get("to") == old_number else node
        for node in graph.nodes
    )

    def converted(data: np.ndarray) -> np.ndarray:
        if data.dtype != old:
            return data
        # ml_dtypes has no cast between int4 and uint4.
        return np.vectorize(len, otypes=[new])(data) if old == STRING else data.astype(carrier(old)).astype(new)

    return _map_leaves(replace(graph, nodes=nodes), converted, spared)


def _plain_nodes(model: Model) -> Iterator[Edit]:
    graph = model.graph
    for node in graph.nodes:
        variants = [
            (replace(node, attrs={key: kept for key, kept in node.attrs.items() if key != name}), trait_of(name, value))
            for name, value in sorted(node.attrs.items())
            if not node.bodies
        ]
        if len(node.inputs) > 1 and not node.bodies:
            variants.append((replace(node, inputs=node.inputs[:-1]), ""))
        for variant, trait in variants:
            yield Edit(with_node(graph, node, variant).pruned(), trait)


def trait_of(name: str, value: object) -> str:
    if name in POSITIONAL or name in LEARNED:
        return ""
    if isinstance(value, str):
        return "auto_pad" if name == "auto_pad" else f"{name}={value}"
    return name


def _resizings(model: Model) -> Iterator[Edit]:
    graph = model.graph
    parameters = {each.name for each in graph.constants if each.data.dtype == np.int64 and each.data.ndim == 1}

    def filled(data: np.ndarray) -> np.ndarray:
        shape = [size or 2 for size in data.shape]
        return (
            data
            if data.size
            else np.resize(np.arange(1, 4).astype(str if data.dtype == STRING else int).astype(data.dtype), shape)
        )

    if any(each.data.size == 0 for each in _leaves(graph) if each.name not in parameters):
        yield Edit(_map_leaves(graph, filled, parameters), "an empty tensor")
    if any(each.data.ndim == 0 for each in graph.inputs):
        yield Edit(_map_leaves(graph, np.atleast_1d, [each.name for each in graph.constants]), "rank 0")
