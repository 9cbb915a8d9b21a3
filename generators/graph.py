"""The model graph: what strategies draw, the reference evaluates and writers serialize."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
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


@dataclass(frozen=True, eq=False)
class Constant:
    name: str
    data: np.ndarray
    encoding: Encoding = "raw"


@dataclass(frozen=True, eq=False)
class Node:
    """One op. Those with an ONNX name follow ONNX at the graph's opset; "" is an optional input left out.

    Attribute values are ints, floats, strings, tuples of those, or arrays.
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are in topological order, images are NCHW, and every output is made by a node."""

    inputs: tuple[Input, ...]
    constants: tuple[Constant, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    opset: int = 13
