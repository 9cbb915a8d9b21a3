"""Error bounds for a device that computes float32 in a shorter type."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from archdiff.generators import bounds, formats
from archdiff.generators.artifact import Artifact, Bounded, Inexpressible, Reading
from archdiff.generators.bounds import FLOAT32, error_of
from archdiff.generators.graph import Constant, Input, InvalidGraph
from archdiff.generators.model import Model, evaluate_node

UNITS_WITHOUT_A_REFERENCE = 16
"""A model that our reference cannot evaluate may be off by this many roundings of an output's largest value."""


@dataclass(frozen=True)
class Precision:
    bits: int
    """Of the significand."""
    tiny: float = bounds.TINY[FLOAT32]
    largest: float = bounds.LARGEST[FLOAT32]

    @property
    def unit(self) -> float:
        return 2.0**-self.bits


# A device may flush float16's subnormal numbers to zero.
SHORTER = {"tf32": Precision(11), "float16": Precision(11, 2.0**-14, 65504.0), "bfloat16": Precision(8)}


def computed_in(artifact: Artifact, name: str) -> Artifact:
    """The artifact with the bounds of that precision. Doing it twice changes nothing."""
    if name not in SHORTER or artifact.precision == name:
        return artifact
    precision = SHORTER[name]
    if artifact.origin:
        readings = _by_the_reference(*artifact.origin, precision)
    else:
        readings = tuple(tuple(_by_size(each, precision) for each in reading) for reading in artifact.readings)
    return replace(artifact, readings=readings or _left_out(artifact.readings), precision=name)


def _by_the_reference(model: Model, source: str, precision: Precision) -> tuple[Reading, ...]:
    """Nothing if the spec reads two ways, or if rounding now decides a shape or an index."""
    graph, disputes = model.graph, set[str]()
    sources: tuple[Input | Constant, ...] = (*graph.inputs, *graph.constants)
    values = {each.name: _stored(model.values[each.name], precision) for each in sources}
    try:
        with _float32_as(precision):
            for node in graph.nodes:
                results = evaluate_node(node, values, graph.opset, disputes)
                values |= {name: _stored(each, precision) for name, each in zip(node.outputs, results, strict=True)}
        reading = tuple(values[name] for name in graph.outputs)
        return () if len(model.readings) > 1 else formats.write(replace(model, readings=(reading,)), source).readings
    except (InvalidGraph, Inexpressible):
        return ()


@contextmanager
def _float32_as(precision: Precision) -> Iterator[None]:
    tables = bounds.UNIT, bounds.TINY, bounds.LARGEST
    usual = [table[FLOAT32] for table in tables]
    for table, value in zip(tables, (precision.unit, precision.tiny, precision.largest), strict=True):
        table[FLOAT32] = value
    try:
        yield
    finally:
        for table, value in zip(tables, usual, strict=True):
            table[FLOAT32] = value


def _stored(x: Bounded, precision: Precision) -> Bounded:
    """Keeping a tensor in the shorter type rounds it, unless it fits."""
    if x.dtype != FLOAT32:
        return x
    size, finite = np.abs(x.value), np.isfinite(x.value)
    with np.errstate(all="ignore"):
        fits = (np.ldexp(np.frexp(size)[0], precision.bits) % 1 == 0) & ((size >= precision.tiny) | (size == 0))
        loss = np.where(fits | ~finite, 0.0, precision.unit * size + precision.tiny)
    error = np.where(finite & (size > precision.largest), np.inf, error_of(x) + loss)
    return Bounded(x.value, x.dtype, error if error.any() else None)


def _by_size(x: Bounded, precision: Precision) -> Bounded:
    if x.dtype != FLOAT32:
        return x
    peak = np.abs(x.value[np.isfinite(x.value)]).max(initial=0)
    return replace(x, error=np.maximum(error_of(x), UNITS_WITHOUT_A_REFERENCE * precision.unit * peak))


def _left_out(readings: tuple[Reading, ...]) -> tuple[Reading, ...]:
    return tuple(tuple(replace(each, error=np.full(each.shape, np.inf)) for each in reading) for reading in readings)
