"""The model graph: what strategies draw, the reference evaluates and writers serialize."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

Encoding = Literal["raw", "typed", "external", "sparse", "attribute"]
"""How a constant is stored. A format that lacks an encoding uses its nearest one."""


class InvalidGraph(ValueError):
    """The graph is malformed, or the spec leaves its result undefined."""


@dataclass(frozen=True, eq=False)
class Input:
    """A graph input together with the data that is fed to it."""

    name: str
    data: np.ndarray
    dynamic_batch: bool = False
    dynamic_axes: tuple[int, ...] = ()
    before: np.ndarray | None = None
    """What an earlier run on the same load is fed, if not `data`. Its shape may differ on the dynamic axes."""
    axis_names: tuple[str, ...] = ()
    """Those of the dynamic axes, for a model that has more than two runs. Such a model is never stored."""

    @property
    def earlier(self) -> np.ndarray:
        return self.data if self.before is None else self.before


@dataclass(frozen=True, eq=False)
class Constant:
    name: str
    data: np.ndarray
    encoding: Encoding = "raw"


@dataclass(frozen=True, eq=False)
class Node:
    """One op. Those with an ONNX name follow ONNX at the graph's opset; "" is an optional input left out.

    Attribute values are ints, floats, strings, tuples of those, arrays, or graphs. Such a body sees nothing of the
    graph around it: what it uses from there comes last among its inputs, and among the node's.
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def bodies(self) -> dict[str, Graph]:
        return {name: value for name, value in self.attrs.items() if isinstance(value, Graph)}


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are in topological order, images are NCHW, and every output is made by a node."""

    inputs: tuple[Input, ...]
    constants: tuple[Constant, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    opset: int = 13
    """Below 13, nodes still have that opset's form and meaning, and the writer spells them the old way."""

    @property
    def runs_twice(self) -> bool:
        return any(each.before is not None for each in self.inputs)

    def graphs(self) -> Iterator[Graph]:
        """This one, and the bodies at any depth."""
        yield self
        for node in self.nodes:
            for body in node.bodies.values():
                yield from body.graphs()

    def all_nodes(self) -> list[Node]:
        return [node for graph in self.graphs() for node in graph.nodes]

    def pruned(self, keep_inputs: bool = False) -> Graph:
        """Without what no output needs."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(filter(None, node.inputs))
                nodes.append(node)
        inputs = tuple(each for each in self.inputs if keep_inputs or each.name in needed)
        constants = tuple(each for each in self.constants if each.name in needed)
        return replace(self, inputs=inputs, constants=constants, nodes=tuple(reversed(nodes)))
