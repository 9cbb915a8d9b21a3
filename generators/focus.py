"""What a strategy may draw, and what it should prefer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import onnx.defs

OLDEST_OPSET = 13
"""The oldest whose ops the reference knows. The ONNX writer can spell them for opsets from OLDEST_WRITTEN."""
OLDEST_WRITTEN = 7
NEWEST_OPSET: int = onnx.defs.onnx_opset_version()
DAMPING = 8
DIALECTS = ("onnx", "tensorflow", "caffe", "keras")


@dataclass(frozen=True)
class Focus:
    dialect: str = "onnx"
    """The family of formats that the models are meant for."""
    max_opset: int = NEWEST_OPSET
    avoid: frozenset[tuple[str, str]] = field(default=frozenset(), repr=False)
    """(op, dtype name) pairs that the consumer lacks. The dtype is that of the op's main input."""
    chain: tuple[str, ...] = ()
    """Ops that a random model should start with, each feeding the next."""
    dtype: str = ""
    """The dtype that the first of them should get."""
    attribute: str = ""
    """An attribute that the first of them should have, as "name" or "name=value"."""
    damped: frozenset[frozenset[str]] = frozenset()
    """Sets of ops, or single encodings, that keep showing a known fault. They are put into one model less often."""
    ops: tuple[str, ...] = ()
    """If any are given, a random model starts with one of them."""
    large: bool = False
    """Whether to draw shapes that reach blocked and threaded kernels."""

    def __post_init__(self) -> None:
        if self.dialect not in DIALECTS:
            raise ValueError(f"unknown dialect {self.dialect!r}: choose from {', '.join(DIALECTS)}")
        if self.max_opset < OLDEST_OPSET:
            raise ValueError(f"max_opset is {self.max_opset}, but the oldest opset generated is {OLDEST_OPSET}")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would print all of `avoid` for a rejected draw, and warn of its length."""
        printer.text(repr(self))
