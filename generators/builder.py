"""Builds valid models node by node, evaluating the reference as it goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st
from onnx.helper import np_dtype_to_tensor_dtype

from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import exact, is_float, require
from archdiff.generators.choices import Choices, Source, hypothesis_source
from archdiff.generators.containers import Container
from archdiff.generators.dtypes import NAMES, dtype_of
from archdiff.generators.focus import DAMPING, NEWEST_OPSET, OLDEST_OPSET, Focus
from archdiff.generators.graph import Constant, Encoding, Graph, Input, InvalidGraph, Node
from archdiff.generators.model import Model, evaluate_node
from archdiff.generators.registry import lookup, main_input
from archdiff.generators.values import STYLES, Shape, tensor_data

Style = str | tuple[float, float] | None

MAX_ELEMENTS = 4096
MAX_LARGE_ELEMENTS = 1 << 19
MAX_RANK = 6
_SEEDS = 1 << 16
_ENCODINGS: tuple[Encoding, ...] = ("raw", "raw", "raw", "typed", "attribute", "external", "sparse")


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor of the model being built. Its value is already known, so a strategy can look at it."""

    name: str
    bounded: Bounded

    @property
    def value(self) -> np.ndarray:
        return self.bounded.value

    @property
    def shape(self) -> Shape:
        return self.bounded.value.shape

    @property
    def rank(self) -> int:
        return self.bounded.value.ndim

    @property
    def size(self) -> int:
        return self.bounded.value.size

    @property
    def dtype(self) -> str:
        return NAMES[self.bounded.dtype]

    @property
    def is_float(self) -> bool:
        return is_float(self.bounded)


class Builder(Choices):
    most_elements = MAX_ELEMENTS

    def __init__(self, source: Source, focus: Focus, opset: int | None = None) -> None:
        super().__init__(source, focus.large)
        self.focus = focus
        self.newest_opset = min(focus.max_opset, NEWEST_OPSET)
        self.opset = opset or self.integer(OLDEST_OPSET, self.newest_opset)
        """May be changed until the first node is added."""
        self.old_opset = 0
        """The opset below 13 that the model is to be written in, if any."""
        self.plain = focus.dialect != "onnx"
        """Whether to keep to what formats other than ONNX can say."""
        self.layered = focus.dialect in ("caffe", "keras")
        """Whether the format knows only layers over float32 batches, with constant weights."""
        self.nodes: list[Node] = []
        self.tensors: list[Tensor] = []
        """The inputs and the nodes' results."""
        self._inputs: list[Input] = []
        self._constants: list[Constant] = []
        self._exposed: list[str] = []
        self._values: dict[str, Bounded] = {}
        self._disputes: set[str] = set()
        self._encoding = self.choice(_ENCODINGS)
        if {self._encoding} in focus.damped and self.integer(0, DAMPING - 1):
            self._encoding = "raw"
        self._dynamic_batch = not self.plain and self.one_in(6)

    def data(self, shape: Sequence[int], dtype: Any = "float32", style: Style = "plain") -> np.ndarray:
        """Random data. The style None draws a style too."""
        if style is None:
            # 64-bit integers mostly go wrong by a detour through something narrower.
            more = ("wide",) * 6 if dtype in ("int64", "uint64") else ()
            style = self.choice(STYLES[:-1] if self.plain else STYLES + more)
        return tensor_data(tuple(shape), dtype_of(dtype), style, self.data_seed(shape))

    def data_seed(self, shape: Sequence[int]) -> int:
        return self.integer(0, _SEEDS - 1)

    def input(self, shape: Sequence[int], dtype: Any = "float32", style: Style = None) -> Tensor:
        return self.feed(self.data(shape, dtype, style))

    def feed(self, data: np.ndarray) -> Tensor:
        """A graph input with this data."""
        name = f"x{len(self._inputs)}"
        self._inputs.append(Input(name, data, self._dynamic_batch and data.ndim > 1))
        self.tensors.append(self._define(name, exact(data)))
        return self.tensors[-1]

    def constant(self, data: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(data, None if dtype is None else dtype_of(dtype))
        name = f"c{len(self._constants)}"
        # A model has one special encoding, so that a fault in it shows apart from the others.
        special = self._encoding != "raw" and not self.one_in(4)
        self._constants.append(Constant(name, array, self._encoding if special else "raw"))
        return self._define(name, exact(array))

    def ints(self, values: Any) -> Tensor:
        """An int64 constant, such as a shape or axes."""
        return self.constant(values, np.int64)

    def weights(self, shape: Sequence[int], dtype: Any = "float32", style: Style = "plain") -> Tensor:
        return self.constant(self.data(shape, dtype, style))

    def parameter(self, shape: Sequence[int], dtype: Any = "float32", style: Style = "plain") -> Tensor:
        """Weights, which now and then arrive as an input: runtimes pack only the constant ones."""
        data = self.data(shape, dtype, style)
        return self.feed(data) if not self.plain and self.one_in(5) else self.constant(data)

    def operand(self, shape: Sequence[int], dtype: str, style: Style = None) -> Tensor:
        """A constant, a new input or, if any style will do, a tensor that the model already has."""
        kind = self.integer(0, 3)
        if style is None and (kind > 1 or self.layered):
            fitting = [x for x in reversed(self.tensors) if x.shape == tuple(shape) and x.dtype == dtype]
            if fitting:
                return self.choice(fitting[1:] + fitting[:1])
        return self.input(shape, dtype, style) if kind == 1 else self.weights(shape, dtype, style)

    def add(self, op: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
        """Adds a node. None leaves an input or an attribute out. Raises InvalidGraph if the result is undefined."""
        return self.add_many(op, 1, *inputs, **attrs)[0]

    def add_many(self, op: str, outputs: int, *inputs: Tensor | None, **attrs: Any) -> list[Tensor]:
        names = [x.name if x else "" for x in inputs]
        while names and not names[-1]:
            names.pop()
        made = tuple(f"t{len(self.nodes)}" + (f"_{i}" if i else "") for i in range(outputs))
        given = {key: tuple(v) if isinstance(v, list) else v for key, v in attrs.items() if v is not None}
        node = Node(op, tuple(names), made, given)
        results = evaluate_node(node, self._values, self.opset, self._disputes)
        self.nodes.append(node)
        defined = list(map(self._define, made, results))
        self.tensors += [x for x in defined if not isinstance(x.bounded, Container)]
        return defined

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return self.add("Cast", x, to=np_dtype_to_tensor_dtype(dtype_of(dtype)))

    def apply(self, op: str, x: Tensor) -> Tensor:
        """Adds an op to x as its own strategy draws it."""
        return lookup(op).draw(self, op, x)

    def supports(self, op: str, dtype: str) -> bool:
        return dtype in lookup(op).dtypes_at(self.opset) and (op, dtype) not in self.focus.avoid

    def attempt(self, step: Callable[..., Tensor], *arguments: Any) -> Tensor | None:
        """Takes a step, or takes it back if it is undefined, too large, avoided or leaves little to check."""
        lists: tuple[list[Any], ...] = (self.nodes, self.tensors, self._inputs, self._constants, self._exposed)
        lengths, disputes = [len(items) for items in lists], set(self._disputes)
        try:
            result = step(*arguments)
            self._vet(self.nodes[lengths[0] :])
        except InvalidGraph:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self._disputes = disputes
            return None
        return result

    def expose(self, x: Tensor) -> None:
        """Makes a node's result an output even if it is used further."""
        self._exposed.append(x.name)

    def finish(self, *outputs: Tensor) -> Model:
        """The model. Its outputs are the given tensors, the exposed ones and all results that nothing uses."""
        used = {name for node in self.nodes for name in node.inputs}
        made = [name for node in self.nodes for name in node.outputs]
        wanted = [x.name for x in outputs] + [name for name in made if name not in used or name in self._exposed]
        graph = Graph(
            tuple(x for x in self._inputs if x.name in used),
            tuple(x for x in self._constants if x.name in used),
            tuple(self.nodes),
            tuple(dict.fromkeys(wanted)),
            self.old_opset or self.opset,
        )
        alive = used.union(made)
        return Model.evaluated(graph, {k: v for k, v in self._values.items() if k in alive}, self._disputes)

    def nested(self) -> Builder:
        """A builder for the body of a node."""
        inner = Builder(self._source, self.focus, self.opset)
        inner.large, inner._dynamic_batch = self.large, False
        return inner

    def body(self, *outputs: Tensor) -> Graph:
        """The graph with all inputs, used or not, and just these outputs."""
        names = tuple(x.name for x in outputs)
        graph = Graph(tuple(self._inputs), tuple(self._constants), tuple(self.nodes), names, self.opset)
        return graph.pruned(keep_inputs=True)

    def _define(self, name: str, value: Bounded) -> Tensor:
        self._values[name] = value
        return Tensor(name, value)

    def _vet(self, nodes: Sequence[Node]) -> None:
        if self._disputes:
            self.finish()  # the step must be defined under the other readings too
        limit = MAX_LARGE_ELEMENTS if self.large else self.most_elements
        for node in nodes:
            if self.focus.avoid and (main := main_input(node)):
                require((node.op, NAMES[self._values[main].dtype]) not in self.focus.avoid, "avoided")
            for name in node.outputs:
                result = self._values[name]
                require(result.value.size <= limit and result.value.ndim <= MAX_RANK, "too large")
                require(not _mostly_unchecked(result), "rounding decides the result")


def _mostly_unchecked(x: Bounded) -> bool:
    if x.error is None or x.error.max() < 0.01:
        return False
    loose = x.error > 0.1 * np.abs(x.value, dtype=np.float64) + 0.01
    return 3 * int(np.count_nonzero(loose)) > loose.size


def built(build: Callable[[Builder], Model], focus: Focus) -> st.SearchStrategy[Model]:
    """The strategy of the models that a function makes with a builder."""
    return _built(build, focus)


@st.composite
def _built(draw: st.DrawFn, build: Callable[[Builder], Model], focus: Focus) -> Model:
    try:
        return build(Builder(hypothesis_source(draw), focus))
    except InvalidGraph:
        reject()
