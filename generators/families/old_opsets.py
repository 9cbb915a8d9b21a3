"""Random models for opsets 7 to 12, where many ops have other kernels and take attributes in place of inputs."""

from __future__ import annotations

from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.families.random import random_model
from archdiff.generators.families.steps import first_success, with_a_tail
from archdiff.generators.focus import OLDEST_OPSET, OLDEST_WRITTEN, Focus
from archdiff.generators.growth import require_expressible
from archdiff.generators.model import Model


def old_opset_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, focus)


def _build(b: Builder) -> Model:
    require(not b.plain, "only ONNX has opsets")
    b.opset = b.newest_opset = OLDEST_OPSET
    b.old_opset = b.choice(range(OLDEST_OPSET - 1, OLDEST_WRITTEN - 1, -1))
    if not b.focus.ops and b.one_in(25):
        return with_a_tail(b, first_success(b, _upsampled))
    return random_model(b, most_steps=4)


def _upsampled(b: Builder) -> Tensor:
    """The one form of Resize that every old opset has, which a free draw would seldom hit."""
    x, scales = b.input(b.shape(4), style="plain"), b.constant((1, 1, *b.each((2, 1, 3), 2)), "float32")
    y = b.add("Resize", x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    require_expressible(b)
    return y
