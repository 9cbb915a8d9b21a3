"""Draws the graphs that control flow and functions hold."""

from __future__ import annotations

from dataclasses import replace

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.graph import Graph, Input
from archdiff.generators.growth import grow

_SHAPE_KEEPING = ("Add", "Mul", "Sub", "Tanh", "Relu", "Neg", "Max", "Where", "Sigmoid", "Softmax", "CumSum", "Abs")


class Body:
    """A body's first inputs are the ones that its node defines. The rest are tensors of the graph around it."""

    def __init__(self, outer: Builder) -> None:
        self.b = outer.nested()
        self._outer = outer
        self._sources: dict[str, Tensor | None] = {}

    def own(self, example: Tensor) -> Tensor:
        """An input that the node gives, with the example's type and shape."""
        x = self.b.feed(example.bounded.rounded())
        self._sources[x.name] = None
        return x

    def capture(self, outer: Tensor) -> Tensor:
        x = self.b.feed(outer.bounded.rounded())
        self._sources[x.name] = outer
        return x

    def changed(self, x: Tensor) -> Tensor:
        """A new tensor from x, of any type and shape."""
        y = x
        for _ in range(self.b.choice((0, 1, 1, 2))):
            y = grow(self.b, y, ("If", "Loop", "Function") if self.b.one_in(10) else ())
        return self.b.add("Identity", x) if y is x else y

    def like(self, x: Tensor) -> Tensor:
        """A new tensor from x, of the same type and shape."""

        def step() -> Tensor:
            y = self.changed(x) if self.b.one_in(3) else grow(self.b, x, _SHAPE_KEEPING)
            require(y is not x and (y.shape, y.dtype) == (x.shape, x.dtype), "it has another type or shape")
            return y

        return (self.b.integer(0, 7) and self.b.attempt(step)) or self.b.add("Identity", x)

    def close(self, *outputs: Tensor) -> tuple[Graph, list[Tensor]]:
        """The graph, and what it captures. The inputs that its ops made up become inputs of the outer graph."""
        graph = self.b.body(*outputs)
        used = {name for node in graph.nodes for name in node.inputs}
        inputs = tuple(x for x in graph.inputs if x.name in used or self._sources.get(x.name, x) is None)
        captured = [self._sources[x.name] if x.name in self._sources else self._outer.feed(x.data) for x in inputs]
        return replace(graph, inputs=inputs), [x for x in captured if x]


def sharing_inputs(first: Graph, second: Graph) -> tuple[Graph, Graph]:
    """Two branches of one node: each takes the captures of both, and ignores the other's."""

    def ignored(graph: Graph) -> tuple[Input, ...]:
        return tuple(Input(f"other_{x.name}", x.data) for x in graph.inputs)

    return replace(first, inputs=first.inputs + ignored(second)), replace(second, inputs=ignored(first) + second.inputs)
