"""A model file as a list of nodes, in its format's own words, from which a part can be written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from archdiff.generators.wiring import Wiring
from archdiff.harness.guest.values import Value
from archdiff.reports.results import SketchNode


@dataclass(frozen=True)
class Part:
    kept: Sequence[int]
    inputs: Mapping[str, Value]
    frozen: Mapping[str, Value]
    """What must become a constant."""
    outputs: Mapping[str, Value]
    """The values are None where they are not known yet."""
    varies: bool = False
    """Whether it will also be fed tensors of other shapes."""


class Net(ABC):
    """Tensors keep their names in a part, so that the whole model's values fit every part of it."""

    wiring: Wiring
    ops: Sequence[str]

    @abstractmethod
    def write(self, part: Part) -> Mapping[str, bytes] | None:
        """None if the format cannot hold that part."""

    def label(self, index: int) -> str:
        """The node's own name, where it has one."""
        return ""

    def detail(self, index: int) -> str:
        return ""

    def constants(self) -> list[SketchNode]:
        return []
