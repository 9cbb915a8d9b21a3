"""Models with dynamic axes, which run at another shape first on the same load."""

from __future__ import annotations

from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, built
from archdiff.generators.families.random import random_model, start_with
from archdiff.generators.families.steps import with_a_tail
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model
from archdiff.generators.reruns import with_earlier_run

_PLANNED_BY_SHAPE = (
    *("Conv", "MaxPool", "AveragePool", "Conv", "ConvTranspose", "Resize", "MatMul", "Gemm", "Pad", "Slice", "Softmax"),
    *("GlobalAveragePool", "InstanceNormalization", "LSTM", "ReduceMean", "QLinearConv", "Add", "Flatten"),
)
"""Ops whose kernels work out padding, tables or buffers from the input's shape, and may keep them."""


def dynamic_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, focus)


def _build(b: Builder) -> Model:
    require(not b.plain, "only ONNX is written with dynamic axes")
    x = start_with(b, (b.choice(_PLANNED_BY_SHAPE),)) if not b.focus.ops and b.integer(0, 2) else None
    return with_earlier_run(b, with_a_tail(b, x) if x else random_model(b, most_steps=3))
