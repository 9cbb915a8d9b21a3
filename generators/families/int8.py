"""One quantized layer, of the kinds that TFLite's int8 models are made of."""

from __future__ import annotations

from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.families.steps import first_success
from archdiff.generators.focus import Focus
from archdiff.generators.growth import require_expressible
from archdiff.generators.int8_grids import WEIGHT_SCALE, WEIGHTED
from archdiff.generators.model import Model
from archdiff.generators.ops.convolution import draw_filter
from archdiff.generators.ops.linear import draw_columns
from archdiff.generators.ops.windows import draw_window
from archdiff.generators.registry import Call

_LAYERS = ("Conv", "Gemm", "Conv", "Conv", "Add", "Mul", "Sub", "MaxPool", "AveragePool", "Sigmoid", "Tanh", "Softmax")
_INPUT_GRIDS = ((0.025, 128), (0.0213, 117), (0.03125, 100), (0.0235, 0))
_FIXED_GRIDS = {"Sigmoid": (1 / 256, 0), "Softmax": (1 / 256, 0), "Tanh": (1 / 128, 128)}
"""TFLite's kernels have these built in. Its pools keep their input's."""


def int8_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, focus)


def _build(b: Builder) -> Model:
    require(b.focus.dialect == "tensorflow", "only TensorFlow is written with such layers")
    return b.finish(first_success(b, _layer))


def _layer(b: Builder) -> Tensor:
    layer, grid = b.choice(_LAYERS), b.choice(_INPUT_GRIDS)
    x = b.input(b.shape(2 if layer in ("Gemm", "Softmax") else 4), style="plain")
    further, attrs = _parameters(b, layer, x)
    if layer in _FIXED_GRIDS or "Pool" in layer:
        result = _FIXED_GRIDS.get(layer, grid)
    else:
        ideal = Call(layer, (), {}, b.opset).using(layer, *(each.bounded for each in (x, *further)), **attrs)
        result = (float(np.abs(ideal.value).max() + 0.5) / 127, b.choice((128, 120, 0)))  # 0 makes a Relu
    given = {name: value for name, value in attrs.items() if value is not None}
    y = b.add("Int8Layer", x, *further, layer=layer, input_grid=grid, output_grid=result, **given)
    require_expressible(b)
    return y


def _parameters(b: Builder, layer: str, x: Tensor) -> tuple[list[Tensor], dict[str, Any]]:
    if layer in WEIGHTED:
        shape, attrs = draw_filter(b, x) if layer == "Conv" else ((draw_columns(b, x.shape), x.shape[1]), {"transB": 1})
        weights = b.constant(b.data(shape, "int32", (-127, 127)) * WEIGHT_SCALE, "float32")
        return [weights, *([b.weights(shape[:1])] if b.one_in(2) else [])], attrs
    if "Pool" in layer:
        return [], draw_window(b, x.shape[2:], dilated=False, pool=True) | {"pads": None}  # they would be float ops
    return ([] if layer in _FIXED_GRIDS else [b.input(x.shape, style="plain")]), {}
