"""Gives a model an earlier run on the same load, with other data and, if the graph allows it, other shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from archdiff.generators.builder import MAX_LARGE_ELEMENTS
from archdiff.generators.choices import Choices
from archdiff.generators.graph import Input, InvalidGraph
from archdiff.generators.model import Model

_TRIES = 6
_CHANGES = (1, -1, 2, 3, -2, 5, 8)
Lengths = Mapping[tuple[int, int], int]
"""The new length of each axis, by its place from the end and its old length, so that operands change together."""


def with_earlier_run(b: Choices, model: Model) -> Model:
    """The reference decides which axes are free: both runs must be defined. Returns the model itself if none is."""
    graph = model.graph
    shaped = [x for x in graph.inputs if x.data.ndim and x.data.size]
    for tries_left in range(_TRIES if shaped else 0, -1, -1):
        lengths = other_lengths(b, shaped[0] if b.integer(0, 2) else b.choice(shaped)) if tries_left else {}
        inputs = tuple(_run_before(x, resized(x.data, lengths)) for x in graph.inputs)
        with contextlib.suppress(InvalidGraph):
            twice = Model.of(replace(graph, inputs=inputs))
            sizes = [(x.value.size, twice.values[name].value.size) for name, x in twice.earlier_values.items()]
            if all(min(later, 1) <= earlier <= MAX_LARGE_ELEMENTS for earlier, later in sizes):
                return twice
    return model


def other_lengths(b: Choices, x: Input) -> Lengths:
    """For the axes of an image, for the batch, or for any."""
    rank = x.data.ndim
    axes = b.choice((range(2, rank), range(2, rank), [0], [b.integer(0, rank - 1)], range(rank))) or [0]
    changes = zip(axes, b.each(_CHANGES, len(axes)), strict=True)
    return {(axis - rank, x.data.shape[axis]): max(x.data.shape[axis] + change, 1) for axis, change in changes}


def resized(data: np.ndarray, lengths: Lengths) -> np.ndarray:
    """The same elements in another order, so that they stay in their op's domain."""
    for axis in range(-data.ndim, 0):
        if length := lengths.get((axis, data.shape[axis])):
            data = data.take(np.arange(1, length + 1), axis, mode="wrap")
    return data if lengths or data.dtype.kind != "f" else np.flip(data).copy()


def _run_before(x: Input, before: np.ndarray) -> Input:
    axes = tuple(axis for axis in range(before.ndim) if before.shape[axis] != x.data.shape[axis])
    return Input(x.name, x.data, False, axes, np.asarray(before))
