"""What an op is, and the table of all ops."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from archdiff.generators import schemas
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import is_exact, require
from archdiff.generators.graph import Constant, InvalidGraph, Node


@dataclass(eq=False)
class Call:
    """One node, as its reference sees it. `call[0]` is the first input."""

    op: str
    inputs: Sequence[Bounded | None]
    attrs: Mapping[str, Any]
    opset: int
    outputs: int = 1
    second_readings: frozenset[str] = frozenset()
    disputes: set[str] = field(default_factory=set)

    def __getitem__(self, position: int) -> Bounded:
        found = self.optional(position)
        if found is None:
            raise InvalidGraph(f"input {position} is missing")
        return found

    @property
    def tensors(self) -> list[Bounded]:
        return [x for x in self.inputs if x is not None]

    def optional(self, position: int) -> Bounded | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def attr(self, name: str, default: Any = None) -> Any:
        """Files hold float attributes as float32, so they come rounded to that."""
        value = self.attrs.get(name, default)
        return float(np.float32(value)) if isinstance(value, float) else value

    def floats(self, name: str, default: Any = None) -> np.ndarray:
        """A list of floats, rounded likewise."""
        return np.array(self.attrs[name] if default is None else self.attrs.get(name, default), np.float32)

    def using(self, op: str, *inputs: Bounded | None, **attrs: Any) -> Bounded:
        """The first output of another op, for one that is defined by it."""
        given = {name: value for name, value in attrs.items() if value is not None}
        made = lookup(op).reference(replace(self, op=op, inputs=inputs, attrs=given, outputs=1))
        return made if isinstance(made, Bounded) else made[0]

    def known(self, position: int) -> np.ndarray:
        """An input that steers the op, such as indices, and so must not depend on rounding."""
        require(is_exact(self[position]), f"input {position} depends on rounding")
        return self[position].value

    def ints(self, position: int, default: Any = None) -> Any:
        """An optional 1-D input as a list."""
        if self.optional(position) is None:
            return default
        require(self[position].value.ndim == 1, f"input {position} is not 1-D")
        return self.known(position).tolist()

    def axis(self, default: int, rank: int | None = None) -> int:
        return normal_axes([self.attr("axis", default)], self[0].value.ndim if rank is None else rank)[0]

    def second_reading(self, dispute: str) -> bool:
        """Says that the spec reads two ways here, and tells which one to follow this time."""
        self.disputes.add(dispute)
        return dispute in self.second_readings


def normal_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    require(all(-rank <= axis < rank for axis in axes), "axis out of range")
    normal = tuple(axis % rank for axis in axes)
    require(len(set(normal)) == len(normal), "repeated axis")
    return normal


Reference = Callable[[Call], Bounded | Sequence[Bounded]]
Draw = Callable[[Any, str, Any], Any]
"""Takes a Builder, the op's name and a Tensor, and gives a Tensor. The builder itself depends on this module."""
Lowering = Callable[[Node, Mapping[str, Bounded], int], Sequence[Node | Constant]]
AnyReference = TypeVar("AnyReference", bound=Reference)


def draw_alone(b: Any, op: str, x: Any) -> Any:
    return b.add(op, x)


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    reference: Reference
    """Computes the outputs, and so their shapes. Raises InvalidGraph where the spec gives no answer."""
    draw: Draw = draw_alone
    """Adds a node of this op, with drawn attributes and further inputs, to a main input that fits the fields below."""
    ranks: tuple[int, int] = (0, 6)
    dtypes: tuple[str, ...] | None = None
    """The commonest first. None takes all that the ONNX schema allows."""
    domain: tuple[float, float] | None = None
    edges: tuple[str, ...] = ()
    """Styles of data that show this op's faults. It often gets a new input in one of them."""
    empty: bool = True
    """Whether the main input may have no elements."""
    main: int = 0
    """The position of the main input."""
    since: int = 0
    """The first opset to draw it in, if that is later than the schema's."""
    specials: Literal["none", "infinity", "all"] = "none"
    """The non-finite inputs that the reference handles. It gets the others as elements that are left out."""
    random: bool = True
    """Whether random models draw it."""
    weight: int = 1
    """How often they do: ops with many attributes need more draws."""
    lower: Lowering | None = None
    """For an op that ONNX lacks: (node, all values, opset) to ONNX nodes and constants with the same outputs."""
    is_spread: Callable[[Node, Mapping[str, Bounded]], bool] | None = None
    """Whether runtimes put this node on several threads even though its tensors are small."""
    group: str = ""
    """Only the families that ask for this group draw it. Then `dtypes` are what `draw` takes, whatever the schema."""

    def dtypes_at(self, opset: int) -> tuple[str, ...]:
        if opset < self.since:
            return ()
        if self.group and is_onnx(self.name) and not schemas.schema(self.name, opset):
            return ()
        if self.group or not is_onnx(self.name):
            return self.dtypes or ("float32",)
        allowed = schemas.input_dtypes(self.name, opset, self.main)
        return allowed if self.dtypes is None else tuple(name for name in self.dtypes if name in allowed)


_OPS: dict[str, Op] = {}


@cache
def is_onnx(name: str) -> bool:
    return schemas.schema(name, 1 << 20) is not None


def op(*names: str, **fields: Any) -> Callable[[AnyReference], AnyReference]:
    """Registers the decorated reference under each name. The keywords are the fields of `Op`."""

    def register(reference: AnyReference) -> AnyReference:
        for name in names:
            if name in _OPS:
                raise ValueError(f"the op {name} is already registered")
            _OPS[name] = Op(name, reference, **fields)
        return reference

    return register


@cache
def _load_built_in() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("ops"))]):
        importlib.import_module(f"{__package__}.ops.{module.name}")


def all_ops() -> Mapping[str, Op]:
    _load_built_in()
    return _OPS


def main_input(node: Node) -> str:
    """The input whose dtype counts as the node's, or "" if it has none."""
    return next(filter(None, node.inputs[lookup(node.op).main :]), "")


def lookup(name: str) -> Op:
    try:
        return all_ops()[name]
    except KeyError:
        raise InvalidGraph(f"unknown op {name}") from None
