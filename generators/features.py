"""What can be said of a model without running it, in the words of which a fault's trigger is made.

Known findings store these words, so a feature keeps its wording and its meaning.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from archdiff.generators import schemas, simplify
from archdiff.generators.dtypes import NAMES
from archdiff.generators.focus import OLDEST_OPSET
from archdiff.generators.graph import Graph, Node
from archdiff.generators.model import Model

STAND_IN = "Abs"
"""Minimizing puts it where a fault needs some node, but no particular one."""
LENGTHS = (2, 4, 8, 16, 64, 256, 4096)
MAGNITUDES = (0, 4, 7, 15, 24, 31, 53)
"""As powers of two."""
FEW_NUMBERS = 8


def ops_of(graph: Graph) -> tuple[str, ...]:
    """Its op types in order, with those of its bodies. An Identity there only hands a value on."""
    inner = (node.op for body in list(graph.graphs())[1:] for node in body.nodes if node.op != "Identity")
    return tuple(dict.fromkeys([*(node.op for node in graph.nodes), *inner]))


def features(model: Model) -> dict[str, float]:
    """Each with how readily it is taken for a trigger. An exact length fits a few samples by chance, a rank seldom."""
    found = dict.fromkeys([*(edit.trait for edit in simplify.edits(model) if edit.trait), *_of_the_graph(model)], 1.0)
    kinds = (_form, 1), (_ranks, 1), (_numbers, 0.9), (_units, 0.8), (_sizes, 0.55), (_values, 0.5), (_exactly, 0.4)
    for describe, weight in kinds:
        for node in model.graph.nodes:
            for fact in describe(model, node):
                found.setdefault(f"{node.op} with {fact}", weight)
    return found


def _of_the_graph(model: Model) -> Iterator[str]:
    graph, values = model.graph, model.values
    stored = {each.name for each in graph.constants}
    read = {name for node in graph.nodes for name in node.inputs if name}
    handed_on = [name for node in graph.nodes for name in node.outputs if name in read]
    holds = {
        "stored constants": any((each.data.dtype, each.data.ndim) != (np.int64, 1) for each in graph.constants),
        "constant data": any(node.inputs and stored.issuperset(filter(None, node.inputs)) for node in graph.nodes),
        "a computed vector": any(len(values[name].shape) < 2 for name in handed_on),
        "computed integers": any(values[name].dtype.kind in "iub" for name in handed_on),
        "an inner result that is an output too": bool({*handed_on} & {*graph.outputs}),
        "an inner result that is no output": bool({*handed_on} - {*graph.outputs}),
    }
    yield from (feature for feature, is_there in holds.items() if is_there)
    yield from (f"{each.encoding} constant in a body" for body in list(graph.graphs())[1:] for each in body.constants)


def _operands(node: Node) -> Iterator[tuple[str, str]]:
    return ((f"input {place}", name) for place, name in enumerate(node.inputs) if name)


def _form(model: Model, node: Node) -> Iterator[str]:
    graph, operands = model.graph, list(_operands(node))
    schema = schemas.schema(node.op, max(graph.opset, OLDEST_OPSET))
    for name, value in node.attrs.items():
        yield f"{name}={value}" if isinstance(value, str) and name != "equation" else name
    yield from (f"no {name}" for name in sorted(schema.attributes if schema else ()) if name not in node.attrs)
    if equation := node.attrs.get("equation"):
        yield "an arrow" if "->" in equation else "no arrow"
        yield "an ellipsis" if "..." in equation else "no ellipsis"
    stored = {each.name for each in graph.constants}
    for label, name in operands:
        yield f"{label} {'constant' if name in stored else 'not constant'}"
        yield f"{label} of {NAMES[model.values[name].dtype]}"
    yield from (f"no input {n}" for n in range(len(schema.inputs) if schema else 0) if not any(node.inputs[n : n + 1]))
    yield from (f"output {place}" for place, name in enumerate(node.outputs) if name and place)
    yield from ["one tensor as two inputs"] * (len({name for _, name in operands}) < len(operands))
    if operands and isinstance(axis := node.attrs.get("axis"), int):
        rank = len(model.values[operands[0][1]].shape)
        yield "the last axis" if axis in (-1, rank - 1) else "an axis before the last"
        yield "the first axis" if axis in (0, -rank) else "an axis after the first"


def _lists(model: Model, node: Node) -> Iterator[tuple[str, np.ndarray]]:
    """The whole numbers that set the node up: its attributes, and its constant shapes and axes."""
    stored = {each.name: each.data for each in model.graph.constants if each.data.size <= FEW_NUMBERS}
    named = [(name, np.asarray(value)) for name, value in node.attrs.items() if isinstance(value, int | tuple)]
    named += [(label, stored[name]) for label, name in _operands(node) if name in stored]
    return ((label, numbers.ravel()) for label, numbers in named if numbers.dtype == np.int64 and numbers.size)


def _numbers(model: Model, node: Node) -> Iterator[str]:
    for label, numbers in _lists(model, node):
        yield f"{label} below 0" if numbers.min() < 0 else f"{label} not below 0"
        yield from (f"{label} above {n}" if numbers.max() > n else f"{label} at most {n}" for n in (0, 1, 2))


def _tensors(model: Model, node: Node) -> list[tuple[str, tuple[int, ...]]]:
    named = [*_operands(node), *(("a result", name) for name in node.outputs[:1] if name)]
    return [(label, model.values[name].shape) for label, name in named]


def _axes(model: Model, node: Node) -> Iterator[tuple[str, int]]:
    """Axes are counted from the end, and the first two also from the start, as batch and channels are."""
    for label, shape in _tensors(model, node):
        for axis in (*range(-1, -len(shape) - 1, -1), *range(min(len(shape), 2))):
            yield f"{label} whose axis {axis} is", shape[axis]


def _ranks(model: Model, node: Node) -> Iterator[str]:
    tensors = _tensors(model, node)
    for label, shape in tensors:
        yield from (f"{label} of rank {'above' if len(shape) > n else 'at most'} {n}" for n in range(6))
    for (label, shape), (other, other_shape) in zip(tensors[:1] * len(tensors), tensors[1:], strict=False):
        yield f"{other} {'in' if shape == other_shape else 'not in'} the shape of {label}"
        yield f"{other} {'of' if len(shape) == len(other_shape) else 'not of'} the rank of {label}"
        if len(shape) == len(other_shape) > 1 and shape[:2] != other_shape[:2]:
            yield f"{other} of another batch or other channels than {label}"


def _beside(limits: Sequence[int], model: Model, node: Node) -> Iterator[str]:
    for label, shape in _tensors(model, node):
        yield from (f"{label} of {'more than' if math.prod(shape) > n else 'at most'} {n} elements" for n in limits)
    for axis, length in _axes(model, node):
        yield from (f"{axis} {'longer than' if length > n else 'at most'} {n}" for n in limits if n)


def _units(model: Model, node: Node) -> Iterator[str]:
    return _beside((0, 1), model, node)


def _sizes(model: Model, node: Node) -> Iterator[str]:
    for label, numbers in (each for each in _lists(model, node) if each[1].size > 1):
        yield f"{label} all equal" if (numbers == numbers[0]).all() else f"{label} not all equal"
        yield f"{label} in order" if (numbers[:-1] <= numbers[1:]).all() else f"{label} out of order"
    yield from _beside(LENGTHS, model, node)
    for axis, length in _axes(model, node):
        yield from (f"{axis} {'no' if length % n else 'a'} multiple of {n}" for n in (2, 4, 8, 16))


def _values(model: Model, node: Node) -> Iterator[str]:
    for label, name in _operands(node):
        if (data := np.asarray(model.values[name].value)).dtype.kind not in "fiu":
            continue
        largest = np.abs(data[np.isfinite(data)].astype(np.float64)).max(initial=0)
        holds = {"NaN": np.isnan(data), "infinity": np.isinf(data), "negative number": data < 0, "zero": data == 0}
        yield from (f"{'some' if where.any() else 'no'} {what} in {label}" for what, where in holds.items())
        yield from (f"{'some' if largest > 2**n else 'no'} number beyond 2^{n} in {label}" for n in MAGNITUDES)


def _exactly(model: Model, node: Node) -> Iterator[str]:
    if schema := schemas.schema(node.op, model.graph.opset):
        yield f"version {schema.since_version}"
    yield from (f"{axis} {length} long" for axis, length in _axes(model, node))
    for name, value in node.attrs.items():
        if isinstance(value, int | float | str | tuple) and np.size(value) <= FEW_NUMBERS:
            yield f"{name}={np.asarray(value).tolist()}"
    yield from (f"{label}={numbers.tolist()}" for label, numbers in _lists(model, node) if label not in node.attrs)
