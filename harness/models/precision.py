"""Error bounds for a runtime that computes float32 in a shorter type, or by a rougher algorithm."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from archdiff.generators import bounds, formats
from archdiff.generators.artifact import Artifact, Bounded, Inexpressible, Reading
from archdiff.generators.bounds import FLOAT16, FLOAT32, error_of
from archdiff.generators.graph import Constant, Input, InvalidGraph, Node
from archdiff.generators.model import Model, evaluate_node

USERS_OWN = "any"
"""In place of an artifact's precision: the user has set its bounds, so they hold in every one."""
UNITS_WITHOUT_A_REFERENCE = 16
"""A model that our reference cannot evaluate may be off by this many roundings of an output's largest value."""


@dataclass(frozen=True)
class Precision:
    bits: int
    """Of the significand."""
    tiny: float = bounds.TINY[FLOAT32]
    largest: float = bounds.LARGEST[FLOAT32]
    winograd: int = 0
    """The roundings, of the largest input times a filter's total weight, that a 3x3 convolution loses on top."""

    @property
    def unit(self) -> float:
        return 2.0**-self.bits


# A device may flush float16's subnormal numbers to zero.
SHORTER = {"tf32": Precision(11), "float16": Precision(11, 2.0**-14, 65504.0), "bfloat16": Precision(8)}
WINOGRAD, WINOGRAD_UNITS = "float32 with Winograd", 1024
"""OpenCV's tiles of 6x6 were seen to lose up to 620, where the usual bounds allow for small tiles."""


def computed_in(artifact: Artifact, name: str) -> Artifact:
    """The artifact with the bounds of that precision. Doing it twice changes nothing."""
    precision = Precision(24, winograd=WINOGRAD_UNITS) if name == WINOGRAD else SHORTER.get(name)
    if precision is None or artifact.precision in (name, USERS_OWN):
        return artifact
    if artifact.origin:
        pairs = zip(artifact.readings, _by_the_reference(*artifact.origin, precision), strict=False)
        readings = tuple(tuple(map(_with_bound_of, own, wider)) for own, wider in pairs)
    else:
        readings = tuple(tuple(_by_size(each, precision) for each in reading) for reading in artifact.readings)
    return replace(artifact, readings=readings or _left_out(artifact.readings), precision=name)


def _with_bound_of(x: Bounded, wider: Bounded) -> Bounded:
    """The expected values stay, since they need not be the reference's."""
    if wider.error is None or wider.shape != x.shape:
        return x
    return replace(x, error=np.maximum(error_of(x), wider.error))


def _by_the_reference(model: Model, source: str, precision: Precision) -> tuple[Reading, ...]:
    """Nothing if the spec reads two ways, or if rounding now decides a shape or an index."""
    graph, disputes = model.graph, set[str]()
    sources: tuple[Input | Constant, ...] = (*graph.inputs, *graph.constants)
    values = {each.name: _stored(model.values[each.name], precision) for each in sources}
    try:
        with _float32_as(precision):
            for node in graph.nodes:
                results = evaluate_node(node, values, graph.opset, disputes)
                if precision.winograd and node.op == "Conv":
                    results = [_through_winograd(results[0], node, values, precision)]
                values |= {name: _stored(each, precision) for name, each in zip(node.outputs, results, strict=True)}
        reading = tuple(values[name] for name in graph.outputs)
        return () if len(model.readings) > 1 else formats.write(replace(model, readings=(reading,)), source).readings
    except (InvalidGraph, Inexpressible):
        return ()


def _through_winograd(result: Bounded, node: Node, values: Mapping[str, Bounded], precision: Precision) -> Bounded:
    x, weights = values[node.inputs[0]], values[node.inputs[1]].value
    if weights.shape[2:] != (3, 3) or max(node.attrs.get("strides") or (1,)) > 1:
        return result
    total_weight = np.abs(weights).sum((1, 2, 3)).reshape(-1, 1, 1)
    return bounds.widened(result, precision.winograd * precision.unit * bounds.reach(x).max(initial=0) * total_weight)


@contextmanager
def _float32_as(precision: Precision) -> Iterator[None]:
    """float16 is computed in it too, which matters if that is bfloat16."""
    tables = bounds.UNIT, bounds.TINY, bounds.LARGEST
    usual = [dict(table) for table in tables]
    for table, value in zip(tables, (precision.unit, precision.tiny, precision.largest), strict=True):
        table[FLOAT32] = value
    for table in tables[:2]:
        table[FLOAT16] = max(table[FLOAT16], table[FLOAT32])
    try:
        yield
    finally:
        for table, values in zip(tables, usual, strict=True):
            table.update(values)


def _stored(x: Bounded, precision: Precision) -> Bounded:
    """Keeping a tensor in the shorter type rounds it, unless it fits."""
    if x.dtype not in (FLOAT32, FLOAT16):
        return x
    size, finite = np.abs(x.value), np.isfinite(x.value)
    with np.errstate(all="ignore"):
        fits = (np.ldexp(np.frexp(size)[0], precision.bits) % 1 == 0) & ((size >= precision.tiny) | (size == 0))
        loss = np.where(fits | ~finite, 0.0, precision.unit * size + precision.tiny)
    error = np.where(finite & (size > precision.largest), np.inf, error_of(x) + loss)
    return Bounded(x.value, x.dtype, error if error.any() else None)


def _by_size(x: Bounded, precision: Precision) -> Bounded:
    if x.dtype not in (FLOAT32, FLOAT16):
        return x
    peak = np.abs(x.value[np.isfinite(x.value)]).max(initial=0)
    if precision.winograd:
        return replace(x, error=error_of(x) + 2 * precision.winograd * precision.unit * peak)
    return Bounded(x.value, x.dtype, np.maximum(error_of(x), UNITS_WITHOUT_A_REFERENCE * precision.unit * peak))


def _left_out(readings: tuple[Reading, ...]) -> tuple[Reading, ...]:
    return tuple(tuple(replace(each, error=np.full(each.shape, np.inf)) for each in reading) for reading in readings)
