"""Our NCHW graphs in frameworks that keep channels last, with a transpose only where one is needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from archdiff.generators.artifact import Bounded, Reading
from archdiff.generators.formats.translation import Translation, optional_input, require
from archdiff.generators.graph import Node

if TYPE_CHECKING:
    from archdiff.generators.model import Model

Layout = tuple[int, ...]
"""The format stores our tensor `x` as `x.transpose(layout)`."""


def plain(rank: int) -> Layout:
    return tuple(range(rank))


def channels_last(rank: int) -> Layout:
    return (0, *range(2, rank), 1) if rank > 2 else plain(rank)


def arranged(values: Sequence[int], layout: Layout) -> tuple[int, ...]:
    return tuple(values[axis] for axis in layout)


def _same_memory(shape: tuple[int, ...], first: Layout, second: Layout) -> bool:
    return [axis for axis in first if shape[axis] != 1] == [axis for axis in second if shape[axis] != 1]


class LayoutTranslation(Translation):
    """Tracks the layouts that each tensor exists in. An input takes the one that its first reader wants."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.placed: dict[str, dict[Layout, str]] = {}
        self.feeds: dict[str, np.ndarray] = {}

    def declare_input(self, name: str, data: np.ndarray) -> str:
        raise NotImplementedError

    def declare_constant(self, name: str, data: np.ndarray) -> str:
        raise NotImplementedError

    def transposed(self, tensor: str, order: Layout) -> str:
        raise NotImplementedError

    def reshaped(self, tensor: str, shape: tuple[int, ...], source: str = "") -> str:
        """`source` is our constant that gave the shape, if one did."""
        raise NotImplementedError

    def put(self, name: str, tensor: str, layout: Layout | None = None) -> None:
        self.placed.setdefault(name, {})[layout or plain(self.rank(name))] = tensor

    def get(self, name: str, layout: Layout | None = None) -> str:
        """The format's name of our tensor in a layout, by default in our own."""
        layout = layout or plain(self.rank(name))
        copies = self.placed.get(name, {})
        if layout in copies:
            return copies[layout]
        if name in self.constants:
            tensor = self.declare_constant(name, self.constants[name].data.transpose(layout))
        elif not copies:
            data = self.inputs[name].data.transpose(layout).copy()
            tensor = self.declare_input(name, data)
            self.feeds[tensor] = data
        else:
            stored, source = next(iter(copies.items()))
            if _same_memory(self.shape(name), stored, layout):
                tensor = self.reshaped(source, arranged(self.shape(name), layout))
            else:
                tensor = self.transposed(source, tuple(stored.index(axis) for axis in layout))
        self.put(name, tensor, layout)
        return tensor

    def layout(self, *names: str) -> Layout:
        """The cheapest layout for an op that works in any, and broadcasts these operands."""
        rank = max(map(self.rank, names))
        computed = [name for name in names if name not in self.constants and self.rank(name)]
        if not computed or any(self.rank(name) != rank for name in computed):
            return plain(rank)
        for name in computed:
            if name in self.placed:
                return next(iter(self.placed[name]))
        return channels_last(rank) if rank == 4 else plain(rank)

    def lower_reshape(self, node: Node) -> None:
        """Any op that only changes the shape."""
        source, result = node.inputs[0], node.outputs[0]
        before, after = self.shape(source), self.shape(result)
        layout, result_layout = self.layout(source), plain(len(after))
        keeps_channels = min(len(before), len(after)) > 2 and before[:2] == after[:2]
        if keeps_channels and (layout == channels_last(len(before)) or source not in self.placed):
            layout, result_layout = channels_last(len(before)), channels_last(len(after))
        else:
            if not _same_memory(before, layout, plain(len(before))):
                layout = plain(len(before))
            if len(after) == 4 and _same_memory(after, result_layout, channels_last(4)):
                result_layout = channels_last(4)
        tensor = self.reshaped(self.get(source, layout), arranged(after, result_layout), optional_input(node, 1))
        self.put(result, tensor, result_layout)

    def lower_transpose(self, node: Node) -> None:
        source, result = node.inputs[0], node.outputs[0]
        order = tuple(node.attrs.get("perm", plain(self.rank(source))[::-1]))
        layout = self.layout(source)
        relabelled = tuple(order.index(axis) for axis in layout)
        if source in self.placed and {layout, relabelled} == {plain(4), channels_last(4)}:
            self.put(result, self.get(source, layout), relabelled)  # it only undoes the difference in layouts
        else:
            self.put(result, self.transposed(self.get(source, layout), tuple(layout.index(axis) for axis in order)))

    def results(self) -> tuple[list[str], tuple[Reading, ...]]:
        """The format's names of the outputs, and the readings in the layouts that those have."""
        outputs = self.model.graph.outputs
        layouts = [self.layout(name) for name in outputs]
        readings = tuple(tuple(map(_in_layout, reading, layouts)) for reading in self.model.readings)
        return list(map(self.get, outputs, layouts)), readings


def _in_layout(expected: Bounded, layout: Layout) -> Bounded:
    require(expected.value.ndim == len(layout), "readings of different ranks")
    error = None if expected.error is None else expected.error.transpose(layout)
    return Bounded(expected.value.transpose(layout), expected.dtype, error)
