"""A loop over a list of tensors: in a frozen graph, a While with TensorListFromTensor and its kin."""

from __future__ import annotations

from hypothesis import strategies as st

from archdiff.generators.builder import Builder
from archdiff.generators.families.surroundings import activation, data_input, family, join, layers
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model


def tensor_list(focus: Focus) -> st.SearchStrategy[Model]:
    return family(_build, focus)


def _build(b: Builder) -> None:
    steps = b.choice((2, 3, 1, 4, 6))
    x = layers(b, data_input(b, (steps, *b.each((2, 1, 3, 5), b.choice((1, 2))))), (0, 0, 1), (activation,))
    x = layers(b, b.apply("TensorListLoop", x), (0, 1, 2), (activation, join))
    if b.one_in(6):
        b.apply("TensorListLoop", x)
