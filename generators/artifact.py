"""A model in one file format, with its inputs and what a runtime must answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

BAD_CALL = "BadCall"


class Inexpressible(Exception):
    """The format has no way to say this graph. The message names the op or attribute."""


@dataclass(frozen=True, eq=False)
class Bounded:
    """A tensor's true value, and how far from it a correct runtime may be.

    `value` is float64 for a float `dtype`, int8 for 4-bit integers, and `dtype` itself otherwise. `error` is an
    absolute bound for each element, in `value`'s shape: 0 demands equality and infinity leaves the element out. None
    means 0 everywhere.
    """

    value: np.ndarray
    dtype: np.dtype
    error: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def rounded(self) -> np.ndarray:
        """The value in its own dtype."""
        with np.errstate(all="ignore"):
            return np.asarray(self.value).astype(self.dtype)


Reading = tuple[Bounded, ...]
"""The expected outputs, in order, under one reading of the spec."""


@dataclass(frozen=True, eq=False)
class Artifact:
    """Names and tensors are the format's own: a TensorFlow artifact holds NHWC images."""

    format: str
    files: Mapping[str, bytes]
    """By relative path. The first is the one that a runtime is asked to open."""
    inputs: Mapping[str, Any]
    """Arrays. A user's model may also take lists, dicts and None."""
    outputs: tuple[str, ...]
    readings: tuple[Reading, ...]
    """One reading, or several where the spec can be read in several ways."""
    ops: tuple[str, ...] = ()
    """The computing nodes, by their names in this format."""
    layouts: list[Any] | None = None
    """How the readings' tensors make up the outputs, if some are sequences, maps or optionals."""
    before: tuple[Mapping[str, Any], ...] = ()
    """Sets of inputs that run first, on the same load."""
    seconds: float = 0.0
    """How long it takes without emulation, if that is known."""
    threads: int = 1
    """More than one if the model is large enough for a runtime to share its work among that many."""
    inner: tuple[Bounded, ...] = ()
    """The tensors that are computed with on the way, where a reference knows them."""
    origin: tuple[Any, str] | None = None
    """The model that it was written from and the writer's name, to work out bounds for another precision."""
    precision: str = "float32"
    """What the readings' bounds allow float32 to be computed in."""

    @property
    def expected(self) -> Reading:
        """The first reading. It is empty if nothing is known of the outputs."""
        return self.readings[0] if self.readings else ()

    @property
    def mistake(self) -> str:
        """How its first input is to be passed wrongly, if at all. `inputs` are always the right ones."""
        nodes = self.origin[0].graph.nodes if self.origin and self.inputs else ()
        return next((node.attrs["mistake"] for node in nodes if node.op == BAD_CALL), "")

    @property
    def options(self) -> dict[str, Any]:
        """What it adds to `Job.options`."""
        return {"mistake": mistake} if (mistake := self.mistake) else {}

    @property
    def main_file(self) -> bytes:
        return next(iter(self.files.values()))

    def with_main_file(self, data: bytes) -> dict[str, bytes]:
        """The files, with other bytes in the first."""
        return {**self.files, next(iter(self.files)): data}

    @property
    def nbytes(self) -> int:
        """The size of the files and the inputs."""
        return sum(map(len, self.files.values())) + sum(getattr(data, "nbytes", 0) for data in self.inputs.values())
