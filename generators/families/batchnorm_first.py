"""BatchNormalization as the very first layer, where an importer has no earlier layer to ask or to fold it into."""

from __future__ import annotations

from hypothesis import strategies as st

from archdiff.generators.builder import Builder
from archdiff.generators.families.surroundings import batch_norm, data_input, family, image_shape, tail
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model


def batchnorm_first(focus: Focus) -> st.SearchStrategy[Model]:
    return family(_build, focus)


def _build(b: Builder) -> None:
    rank = 2 if b.one_in(8) else 4
    tail(b, batch_norm(b, data_input(b, image_shape(b)[:rank])))
