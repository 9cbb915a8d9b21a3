"""A graph together with what it must compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from archdiff.generators import schemas
from archdiff.generators.artifact import Bounded, Reading
from archdiff.generators.bounds import error_of, exact, is_float, require
from archdiff.generators.containers import Container, layouts_of, tensors_in
from archdiff.generators.dtypes import NAMES, ORDINARY, STRING, carrier
from archdiff.generators.focus import OLDEST_OPSET
from archdiff.generators.graph import Graph, InvalidGraph, Node
from archdiff.generators.registry import Call, Op, is_onnx, lookup

THREADED_FROM = 1 << 14
"""Runtimes keep tensors with fewer elements on one thread."""
THREADS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    graph: Graph
    values: Mapping[str, Bounded]
    """Every tensor, under the first reading."""
    readings: tuple[Reading, ...]
    """The outputs' tensors. There are several readings only where the spec can be read in several ways."""

    @classmethod
    def of(cls, graph: Graph) -> Model:
        """Evaluates the reference. Raises InvalidGraph if the graph is malformed or its result is undefined."""
        disputes: set[str] = set()
        model = cls.evaluated(graph, _evaluate(graph, frozenset(), disputes), disputes)
        require(model.earlier_values, "the earlier run must be defined too")
        return model

    @cached_property
    def earlier_values(self) -> Mapping[str, Bounded]:
        """Every tensor in the run that comes first."""
        if not self.graph.runs_twice:
            return self.values
        for x in self.graph.inputs:
            changed = {
                axis for axis, pair in enumerate(zip(x.data.shape, x.earlier.shape, strict=False)) if len({*pair}) > 1
            }
            alike = (x.data.dtype, x.data.ndim) == (x.earlier.dtype, x.earlier.ndim)
            require(alike and changed <= {*x.dynamic_axes}, "only dynamic axes may change between runs")
        values = evaluate(self.graph, [exact(x.earlier) for x in self.graph.inputs], frozenset(), set())
        require(all(x.value.ndim == self.values[name].value.ndim for name, x in values.items()), "a rank changes")
        return values

    @property
    def layouts(self) -> list[Any] | None:
        return layouts_of(self.values[name] for name in self.graph.outputs)

    @property
    def threads(self) -> int:
        """How many are worth running it on."""
        is_spread = any((test := lookup(node.op).is_spread) and test(node, self.values) for node in self.graph.nodes)
        return THREADS if is_spread or self.is_large else 1

    @property
    def is_large(self) -> bool:
        return any(x.value.size >= THREADED_FROM for x in self.values.values())

    @classmethod
    def evaluated(cls, graph: Graph, values: Mapping[str, Bounded], disputes: set[str]) -> Model:
        """Completes a model whose first reading is known, and met these disputes."""
        made = {name for node in graph.nodes for name in node.outputs}
        require(graph.outputs and made.issuperset(graph.outputs), "every output must be made by a node")
        require(len(set(graph.outputs)) == len(graph.outputs), "an output is listed twice")
        readings = [tuple(tensors_in(values[name] for name in graph.outputs))]
        for size in range(1, len(disputes) + 1):
            for chosen in combinations(sorted(disputes), size):
                other = _evaluate(graph, frozenset(chosen), set())
                reading = tuple(tensors_in(other[name] for name in graph.outputs))
                if not any(all(map(_same, reading, earlier)) for earlier in readings):
                    readings.append(reading)
        return cls(graph, values, tuple(readings))

    def __repr__(self) -> str:
        def typed(name: str) -> str:
            x = self.values[name]
            return f"{name}: {schemas.type_of(x) if isinstance(x, Container) else NAMES[x.dtype] + str(list(x.shape))}"

        def shown(value: Any) -> str:
            if isinstance(value, Graph):
                return "{" + repr(Model.of(value)).replace("\n", "\n    ") + "}"
            return repr(np.asarray(value).tolist())

        small = {c.name: str(c.data.tolist()) for c in self.graph.constants if c.data.size <= 8 and c.data.ndim <= 1}
        constants = {c.name: small.get(c.name) or typed(c.name) for c in self.graph.constants}
        lines = [f"Model(opset {self.graph.opset}; {', '.join(typed(x.name) for x in self.graph.inputs)})"]
        for node in self.graph.nodes:
            arguments = [constants.get(name, name or "_") for name in node.inputs]
            arguments += [f"{key}={shown(value)}" for key, value in node.attrs.items()]
            lines.append(f"  {', '.join(map(typed, filter(None, node.outputs)))} = {node.op}({', '.join(arguments)})")
        return "\n".join([*lines, f"  return {', '.join(self.graph.outputs)}"])


def _same(a: Bounded, b: Bounded) -> bool:
    equal = np.array_equal(a.value, b.value, equal_nan=is_float(a))
    return equal and bool(np.allclose(error_of(a), error_of(b), atol=0))


def _evaluate(graph: Graph, second_readings: frozenset[str], disputes: set[str]) -> dict[str, Bounded]:
    return evaluate(graph, [exact(x.data) for x in graph.inputs], second_readings, disputes)


def evaluate(
    graph: Graph, inputs: Sequence[Bounded], second_readings: frozenset[str], disputes: set[str]
) -> dict[str, Bounded]:
    """Every tensor of the graph, for these inputs."""
    values: dict[str, Bounded] = {}

    def define(name: str, value: Bounded) -> None:
        require(name not in values, f"{name} is defined twice")
        values[name] = value

    sources = [(x.name, value) for x, value in zip(graph.inputs, inputs, strict=True)]
    for name, value in (*sources, *((each.name, exact(each.data)) for each in graph.constants)):
        require(value.dtype in NAMES, f"{name} has the unknown dtype {value.dtype}")
        define(name, value)
    for node in graph.nodes:
        results = evaluate_node(node, values, graph.opset, disputes, second_readings)
        for name, result in zip(node.outputs, results, strict=True):
            if name:
                define(name, result)
    return values


def evaluate_node(
    node: Node,
    values: Mapping[str, Bounded],
    opset: int,
    disputes: set[str],
    second_readings: frozenset[str] = frozenset(),
) -> list[Bounded]:
    """The node's outputs. The disputes that it meets are added to `disputes`."""
    spec, opset = lookup(node.op), max(opset, OLDEST_OPSET)
    try:
        inputs = [_admitted(values[name], spec.specials) if name else None for name in node.inputs]
        require(_can_compute(spec, inputs), "this type is not modelled")
        if is_onnx(node.op) and not node.bodies:
            types = tuple(x and schemas.type_of(x) for x in inputs)
            problem = schemas.misuse(node.op, opset, types, tuple(node.attrs), len(node.outputs))
            require(not problem, problem)
        with np.errstate(all="ignore"):
            made = spec.reference(
                Call(node.op, inputs, node.attrs, opset, len(node.outputs), second_readings, disputes)
            )
        results = [made] if isinstance(made, Bounded) else made
        require(len(results) >= len(node.outputs), "too many outputs")
        return [_tidy(result) for result in results[: len(node.outputs)]]
    # numpy's own checks are the shape rules of most ops.
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise InvalidGraph(f"{node.op}: {error}") from error


def _can_compute(spec: Op, inputs: Sequence[Bounded | None]) -> bool:
    """Narrow types and strings are only copied, compared and converted, unless an op was written for them."""
    if not is_onnx(spec.name) and any(isinstance(x, Container) for x in inputs):
        return False
    if spec.name.startswith(schemas.CONTRIB):  # which has no schema to say so
        main, floats = inputs[spec.main], {x.dtype for x in inputs if x and is_float(x)}
        return main is not None and NAMES[main.dtype] in (spec.dtypes or ("float32",)) and len(floats) <= 1
    if spec.specials == "all" or spec.name in ("QuantizeLinear", "DequantizeLinear"):
        return True
    return all(x is None or x.dtype in ORDINARY or (x.dtype == STRING and spec.group) for x in inputs)


def _admitted(x: Bounded, specials: str) -> Bounded:
    if specials == "all" or not is_float(x) or np.isfinite(x.value).all():
        return x
    unhandled = np.isnan(x.value) if specials == "infinity" else ~np.isfinite(x.value)
    return Bounded(np.where(unhandled, 0.0, x.value), x.dtype, np.where(unhandled, np.inf, error_of(x)))


def _tidy(x: Bounded) -> Bounded:
    if isinstance(x, Container):
        return replace(x, items=tuple(map(_tidy, x.items)))
    value = np.asarray(x.value, carrier(x.dtype))
    if x.error is None or not x.error.any():
        return Bounded(value, x.dtype)
    error = np.asarray(np.fmin(x.error, np.inf))  # NaN, from infinity times zero, becomes infinity
    return Bounded(value, x.dtype, error if error.shape == value.shape else np.broadcast_to(error, value.shape))
