"""An Interp layer that zooms n pixels to n + (n-1)(zoom-1), often into a join that fails on any other size."""

from __future__ import annotations

from hypothesis import strategies as st

from archdiff.generators.builder import Builder
from archdiff.generators.families.surroundings import data_input, family, image_shape, join, layers
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model


def zoomed_interp(focus: Focus) -> st.SearchStrategy[Model]:
    return family(_build, focus)


def _build(b: Builder) -> None:
    batch, channels, *lengths = image_shape(b)
    zoom = b.choice((2, 2, 3, 4) if max(lengths) < 6 else (2,))
    if b.one_in(4):
        # ICNet's pyramid: a branch at a lower resolution is zoomed back to meet the full one.
        full = data_input(b, (batch, channels, *(n + (n - 1) * (zoom - 1) for n in lengths)))
        x = b.add("Interp", full, shrink_factor=zoom)
    else:
        x = data_input(b, (batch, channels, *lengths))
    x = b.add("Interp", layers(b, x, (0, 0, 1)), zoom_factor=zoom)
    if b.choice((False, True, True)):
        x = join(b, x)
    layers(b, x, (0, 0, 1, 2))
