"""A graph together with what it must compute."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from archdiff.generators import schemas
from archdiff.generators.artifact import Bounded, Reading
from archdiff.generators.bounds import error_of, exact, require
from archdiff.generators.graph import Constant, Graph, Input, InvalidGraph, Node
from archdiff.generators.registry import Call, is_onnx, lookup


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    graph: Graph
    values: Mapping[str, Bounded]
    """Every tensor, under the first reading."""
    readings: tuple[Reading, ...]
    """The outputs. There are several readings only where the spec can be read in several ways."""

    @classmethod
    def of(cls, graph: Graph) -> Model:
        """Evaluates the reference. Raises InvalidGraph if the graph is malformed or its result is undefined."""
        disputes: set[str] = set()
        return cls.evaluated(graph, _evaluate(graph, frozenset(), disputes), disputes)

    @classmethod
    def evaluated(cls, graph: Graph, values: Mapping[str, Bounded], disputes: set[str]) -> Model:
        """Completes a model whose first reading is known, and met these disputes."""
        made = {name for node in graph.nodes for name in node.outputs}
        require(graph.outputs and made.issuperset(graph.outputs), "every output must be made by a node")
        require(len(set(graph.outputs)) == len(graph.outputs), "an output is listed twice")
        readings = [tuple(values[name] for name in graph.outputs)]
        for size in range(1, len(disputes) + 1):
            for chosen in combinations(sorted(disputes), size):
                other = _evaluate(graph, frozenset(chosen), set())
                reading = tuple(other[name] for name in graph.outputs)
                if not any(all(map(_same, reading, earlier)) for earlier in readings):
                    readings.append(reading)
        return cls(graph, values, tuple(readings))

    def __repr__(self) -> str:
        def typed(name: str) -> str:
            return f"{name}: {self.values[name].dtype}{list(self.values[name].shape)}"

        small = {c.name: str(c.data.tolist()) for c in self.graph.constants if c.data.size <= 8 and c.data.ndim <= 1}
        constants = {c.name: small.get(c.name) or typed(c.name) for c in self.graph.constants}
        lines = [f"Model(opset {self.graph.opset}; {', '.join(typed(x.name) for x in self.graph.inputs)})"]
        for node in self.graph.nodes:
            arguments = [constants.get(name, name or "_") for name in node.inputs]
            arguments += [f"{key}={np.asarray(value).tolist()!r}" for key, value in node.attrs.items()]
            lines.append(f"  {', '.join(map(typed, filter(None, node.outputs)))} = {node.op}({', '.join(arguments)})")
        return "\n".join([*lines, f"  return {', '.join(self.graph.outputs)}"])


def _same(a: Bounded, b: Bounded) -> bool:
    return np.array_equal(a.value, b.value, equal_nan=True) and bool(np.allclose(error_of(a), error_of(b), atol=0))


def _evaluate(graph: Graph, second_readings: frozenset[str], disputes: set[str]) -> dict[str, Bounded]:
    values: dict[str, Bounded] = {}

    def define(name: str, value: Bounded) -> None:
        require(name not in values, f"{name} is defined twice")
        values[name] = value

    sources: tuple[Input | Constant, ...] = (*graph.inputs, *graph.constants)
    for source in sources:
        require(source.data.dtype in schemas.NAMES, f"{source.name} has the unknown dtype {source.data.dtype}")
        define(source.name, exact(source.data))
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
    spec = lookup(node.op)
    try:
        inputs = [_admitted(values[name], spec.specials) if name else None for name in node.inputs]
        if is_onnx(node.op):
            dtypes = tuple(x and x.dtype for x in inputs)
            problem = schemas.misuse(node.op, opset, dtypes, tuple(node.attrs), len(node.outputs))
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


def _admitted(x: Bounded, specials: str) -> Bounded:
    if specials == "all" or x.dtype.kind != "f" or np.isfinite(x.value).all():
        return x
    unhandled = np.isnan(x.value) if specials == "infinity" else ~np.isfinite(x.value)
    return Bounded(np.where(unhandled, 0.0, x.value), x.dtype, np.where(unhandled, np.inf, error_of(x)))


def _tidy(x: Bounded) -> Bounded:
    value = np.asarray(x.value, np.float64 if x.dtype.kind == "f" else x.dtype)
    if x.error is None or not x.error.any():
        return Bounded(value, x.dtype)
    error = np.asarray(np.fmin(x.error, np.inf))  # NaN, from infinity times zero, becomes infinity
    return Bounded(value, x.dtype, error if error.shape == value.shape else np.broadcast_to(error, value.shape))
