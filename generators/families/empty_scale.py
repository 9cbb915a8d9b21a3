"""A Scale layer that has no weights, as ICNet starts with. It changes nothing, but fusers expect factors."""

from __future__ import annotations

from hypothesis import strategies as st

from archdiff.generators.builder import Builder
from archdiff.generators.families.surroundings import data_input, family, image_shape, layers, tail
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model


def empty_scale(focus: Focus) -> st.SearchStrategy[Model]:
    return family(_build, focus)


def _build(b: Builder) -> None:
    x = b.add("Scale", layers(b, data_input(b, image_shape(b)), (0, 0, 0, 1, 2)))
    if b.one_in(4):
        x = b.apply("Scale", x)
    tail(b, x)
