"""The Keras layers that decoders and sequence models have: transposed convolutions and recurrent layers."""

from __future__ import annotations

from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.families.steps import first_success, with_a_tail
from archdiff.generators.focus import Focus
from archdiff.generators.growth import require_expressible
from archdiff.generators.model import Model


def keras_layer_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, focus)


def _build(b: Builder) -> Model:
    require(b.focus.dialect == "keras", "only Keras is written with these layers")
    return with_a_tail(b, first_success(b, _layer))


def _layer(b: Builder) -> Tensor:
    if b.one_in(2):
        y = b.apply("Recurrent", b.input((b.integer(1, 3), b.integer(1, 4), b.choice((2, 1, 5, 17))), style=(-1, 1)))
    elif b.one_in(2):
        y = b.apply("ConvTranspose", b.input(b.shape(b.choice((4, 4, 3, 5)))))
    else:
        x, stride = b.input(b.shape(4)), b.choice((2, 1, 3))
        weights = b.weights((x.shape[1], b.integer(1, 3), *(stride + more for more in b.each((0, 1, 2), 2))))
        y = b.add("ConvTranspose", x, weights, strides=(stride, stride), auto_pad="SAME_UPPER")
    require_expressible(b)
    return y
