"""Valid models that are called wrongly. A runtime must answer with an error, and neither crash nor hang."""

from __future__ import annotations

from hypothesis import strategies as st

from archdiff.generators.artifact import BAD_CALL
from archdiff.generators.builder import Builder
from archdiff.generators.families.surroundings import data_input, family, image_shape, tail
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model


def bad_call(focus: Focus) -> st.SearchStrategy[Model]:
    return family(_build, focus)


def _build(b: Builder) -> None:
    rank = 2 if b.one_in(4) else 4
    tail(b, b.apply(BAD_CALL, data_input(b, image_shape(b)[:rank])))
