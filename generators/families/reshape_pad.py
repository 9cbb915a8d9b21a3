"""A Reshape, mostly to another rank, that feeds a Pad. The Pad has two numbers for each axis that it expects."""

from __future__ import annotations

from hypothesis import strategies as st

from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.families.surroundings import convolution, data_input, family, image_shape, layers
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model


def reshape_pad(focus: Focus) -> st.SearchStrategy[Model]:
    return family(_build, focus)


def _build(b: Builder) -> None:
    x = b.choice((_to_row, _new_sides, _from_features, _from_channels_last))(b) if b.one_in(3) else _to_pixel(b)
    if b.one_in(3):
        top, left, bottom, right = b.each((1, 0, 2), 4)
    else:
        top, left = bottom, right = b.choice(((1, 1), (1, 1), (2, 2), (1, 2), (0, 1)))
    x = b.add("Pad", x, b.ints((0, 0, top, left, 0, 0, bottom, right)))
    if b.one_in(2):
        x = b.attempt(convolution, b, x, False) or x
    layers(b, x, (0, 0, 0, 1, 2))


def _reshaped(b: Builder, x: Tensor, *shape: int) -> Tensor:
    """The batch axis is written in each of the ways that exporters use."""
    return b.add("Reshape", x, b.ints((b.choice((x.shape[0], -1, 0)), *shape)))


def _to_pixel(b: Builder) -> Tensor:
    """MobileNet's head."""
    shape = image_shape(b)
    if b.choice((False, True, True, True)):
        x = _reshaped(b, b.add("AveragePool", data_input(b, shape), kernel_shape=shape[2:]), shape[1])
    else:
        x = data_input(b, shape[:2])
    return _reshaped(b, x, x.shape[1], 1, 1)


def _to_row(b: Builder) -> Tensor:
    x = data_input(b, image_shape(b)[:3])
    return _reshaped(b, x, x.shape[1], 1, x.shape[2])


def _new_sides(b: Builder) -> Tensor:
    x = layers(b, data_input(b, image_shape(b)), (0, 0, 1))
    _, channels, height, width = x.shape
    return _reshaped(b, x, channels, *b.choice(((width, height), (1, height * width), (height * width, 1))))


def _from_features(b: Builder) -> Tensor:
    batch, channels, height, width = image_shape(b)
    x = data_input(b, (batch, channels * height * width))
    return _reshaped(b, x, channels, height, width)


def _from_channels_last(b: Builder) -> Tensor:
    """As a Keras model is exported. In the formats that keep channels last, the Transpose disappears again."""
    batch, channels, height, width = image_shape(b)
    x = data_input(b, (batch, channels * height * width))
    return b.add("Transpose", _reshaped(b, x, height, width, channels), perm=(0, 3, 1, 2))
