"""Draws a pattern node by node, and now and then disturbs a node into a near miss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Style, Tensor
from archdiff.generators.dtypes import FLOATS
from archdiff.generators.growth import adapt, grow
from archdiff.generators.ops.reductions import add_reduction
from archdiff.generators.registry import lookup

NUMBERS = (*FLOATS, "int32", "int64", "int32", "int64", "int8", "uint8")
NO_OPS = ("Identity", "Cast", "Cast", "Dropout", "Reshape", "Transpose", "Expand", "Slice", "Add", "Mul", "Div", "Sub")
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Where", "Equal", "Less", "Greater")
_SIBLINGS = (
    ("Add", "Sub", "Sum"),
    ("Mul", "Div"),
    ("Max", "Min"),
    ("Sigmoid", "Tanh", "Erf", "Relu"),
    ("Sqrt", "Abs", "Reciprocal"),
    ("ReduceMean", "ReduceSum", "ReduceMax"),
    ("Softmax", "LogSoftmax"),
)


@dataclass(frozen=True)
class Pattern:
    draw: Callable[[Sketch, Tensor], Tensor]
    ranks: tuple[int, ...]
    dtypes: tuple[str, ...]
    weight: int


PATTERNS: dict[str, Pattern] = {}


def pattern(
    ranks: tuple[int, ...] = (2, 3, 1, 4), dtypes: tuple[str, ...] = FLOATS, weight: int = 1
) -> Callable[[Callable[[Sketch, Tensor], Tensor]], Callable[[Sketch, Tensor], Tensor]]:
    """Registers a function that draws a pattern on an input of one of these ranks and dtypes."""

    def register(draw: Callable[[Sketch, Tensor], Tensor]) -> Callable[[Sketch, Tensor], Tensor]:
        PATTERNS[draw.__name__] = Pattern(draw, ranks, dtypes, weight)
        return draw

    return register


class Sketch:
    """`p("Add", x, 1.0)` adds a node as a builder does; a number becomes a constant of the other input's dtype."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._rate = b.choice((0, 8, 8, 4, 4, 2))

    def __call__(self, op: str, *inputs: Tensor | float | None, **attrs: Any) -> Tensor:
        dtype = next(x.dtype for x in reversed(inputs) if isinstance(x, Tensor))
        tensors = [self._scalar(op, x, dtype) if isinstance(x, int | float) else x for x in inputs]
        if self._disturbed():
            op, attrs = self._disturb(op, tensors, attrs)
        return self._shared(self.b.add(op, *tensors, **attrs))

    def drawn(self, op: str, x: Tensor) -> Tensor:
        """The op with whatever attributes its own strategy draws."""
        if self._disturbed():
            x = self.no_op(x)
        return self._shared(self.b.apply(op, adapt(self.b, lookup(op), x)))

    def reduced(self, op: str, x: Tensor, axes: list[int], keepdims: int | None = None) -> Tensor:
        if self._disturbed():
            kind = self.b.integer(0, 3)
            x = self.no_op(x) if kind == 0 else x
            keepdims = int(keepdims == 0) if kind == 1 else keepdims
            axes = self.b.axes(x.rank) if kind == 2 else axes
            op = self._sibling(op) if kind == 3 else op
        return self._shared(add_reduction(self.b, op, x, axes, keepdims))

    def like(self, x: Tensor, shape: Sequence[int] | None = None, style: Style = "plain") -> Tensor:
        """Weights of x's dtype, by default in some shape that broadcasts with x."""
        return self.b.weights(self.b.broadcastable(x.shape) if shape is None else shape, x.dtype, style)

    def per_channel(self, x: Tensor, style: Style = "plain") -> Tensor:
        shape = (1, *x.shape[1:2], *(1,) * (x.rank - 2))
        return self.like(x, self.b.choice((shape[1:], shape, shape[1:], (), (1,))), style)

    def either_way(self, op: str, x: Tensor, other: Tensor | float) -> Tensor:
        return self(op, other, x) if self.b.one_in(3) else self(op, x, other)

    def no_op(self, x: Tensor) -> Tensor:
        """x behind a node that changes nothing, which one pass removes under the feet of another."""
        b = self.b
        op = b.choice(NO_OPS)
        if not b.supports(op, x.dtype) or x.size == 0 or (x.rank == 0 and op in ("Transpose", "Slice")):
            op = "Identity"
        if op == "Cast":
            return b.cast(x, x.dtype)
        if op in ("Reshape", "Expand"):
            return b.add(op, x, b.ints(x.shape))
        if op == "Transpose":
            return b.add(op, x, perm=list(range(x.rank)))
        if op == "Slice":
            return b.add(op, x, b.ints([0]), b.ints([2**63 - 1]))
        if op in _BROADCASTING:
            return b.add(op, x, b.constant(op in ("Mul", "Div"), x.dtype))
        return b.add(op, x)

    def _scalar(self, op: str, value: float, dtype: str) -> Tensor:
        require(dtype[0] != "u" or value >= 0, "a negative unsigned number")
        shape = (1,) if op in _BROADCASTING and self.b.one_in(6) else ()
        return self.b.constant(np.full(shape, value).astype(dtype))

    def _disturbed(self) -> bool:
        return self._rate > 0 and self.b.one_in(self._rate)

    def _shared(self, x: Tensor) -> Tensor:
        """Now and then gives a result a second consumer, which forbids fusing it away."""
        if self._rate and self.b.one_in(4 * self._rate):
            if self.b.one_in(2):
                self.b.expose(x)
            else:
                grow(self.b, x, ("Identity", "Neg", "Add", "Shape", "Transpose", "Cast"))
        return x

    def _sibling(self, op: str) -> str:
        return self.b.choice(next((group for group in _SIBLINGS if op in group), (op,)))

    def _disturb(self, op: str, inputs: list[Tensor | None], attrs: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Changes the inputs in place, and returns the op and its attributes."""
        b = self.b
        given = [(position, x) for position, x in enumerate(inputs) if x is not None]
        constants = [(position, x) for position, x in given if x not in b.tensors]
        kinds = ["no-op", "no-op", "sibling"]
        if op in (*_BROADCASTING, "MatMul") and len(inputs) == 2:
            kinds += ["swap", "twice"]
        if constants and op in _BROADCASTING:
            kinds += ["broadcast", "broadcast", "broadcast", "value", "input"]
        elif constants and op in ("MatMul", "Gemm", "Conv", "Clip", "QuantizeLinear", "DequantizeLinear"):
            kinds.append("input")
        if "axis" in attrs or "perm" in attrs:
            kinds += ["attribute", "attribute"]
        kind = b.choice(kinds)
        position, x = b.choice(constants if kind in ("broadcast", "value", "input") else given)
        if kind == "no-op":
            inputs[position] = self.no_op(x)
        elif kind == "sibling":
            op = self._sibling(op)
        elif kind == "swap":
            inputs.reverse()
        elif kind == "twice":
            inputs[1 - position] = x
        elif kind == "broadcast":
            inputs[position] = self._reshaped(x, max((x for _, x in given), key=lambda x: x.rank))
        elif kind == "value":
            inputs[position] = b.constant(np.asarray(x.value * b.choice((2, 1.5, 1.001, -1.0, 0))).astype(x.dtype))
        elif kind == "input":
            inputs[position] = b.feed(x.value.astype(x.dtype))
        elif "perm" in attrs:
            attrs = attrs | {"perm": b.maybe(b.shuffled(range(given[0][1].rank)))}
        else:
            attrs = attrs | {"axis": b.axis(given[0][1].rank)}
        return op, attrs

    def _reshaped(self, constant: Tensor, other: Tensor) -> Tensor:
        """The constant's values with a higher rank, along another axis, or broadcast outward."""
        kind = self.b.integer(0, 3)
        if kind == 0:
            shape = (1,) * (other.rank + 1 - constant.rank) + constant.shape
        elif kind == 1:
            shape = self.b.choice(((*constant.shape, 1), constant.shape[:-1], (constant.size,)))
        else:
            shape = self.b.broadcastable(other.shape) if kind == 2 else (2, *(1,) * other.rank)
        return self.b.constant(np.resize(constant.value, shape), constant.dtype)
