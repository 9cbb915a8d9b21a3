"""The families of models, by the names that `--family` takes."""

from __future__ import annotations

from collections.abc import Callable

from hypothesis.strategies import SearchStrategy

from archdiff.generators.families.bad_call import bad_call
from archdiff.generators.families.batchnorm_first import batchnorm_first
from archdiff.generators.families.blocks import block_models
from archdiff.generators.families.dynamic import dynamic_models
from archdiff.generators.families.empty_scale import empty_scale
from archdiff.generators.families.fast_paths import fast_path_models
from archdiff.generators.families.fusion import fusion_models
from archdiff.generators.families.int8 import int8_models
from archdiff.generators.families.keras_layers import keras_layer_models
from archdiff.generators.families.kernels import kernel_models
from archdiff.generators.families.large import large_models
from archdiff.generators.families.narrow import narrow_models
from archdiff.generators.families.old_opsets import old_opset_models
from archdiff.generators.families.random import random_models
from archdiff.generators.families.reshape_pad import reshape_pad
from archdiff.generators.families.steps import group_models
from archdiff.generators.families.tensor_list import tensor_list
from archdiff.generators.families.text import text_models
from archdiff.generators.families.zoomed_interp import zoomed_interp
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model

FAMILIES: dict[str, Callable[[Focus], SearchStrategy[Model]]] = {
    "batchnorm-first": batchnorm_first,
    "empty-scale": empty_scale,
    "zoomed-interp": zoomed_interp,
    "reshape-pad": reshape_pad,
    "tensor-list": tensor_list,
    "random": random_models,
    "fusion": fusion_models,
    "kernels": kernel_models,
    "fast-paths": fast_path_models,
    "large": large_models,
    "dynamic": dynamic_models,
    "narrow": narrow_models,
    "text": text_models,
    "old-opsets": old_opset_models,
    "ml": group_models("ml"),
    "containers": group_models("containers"),
    "control-flow": group_models("control-flow"),
    "rare": group_models("rare"),
    "transformer": group_models("transformer"),
    "quantized": group_models("quantized"),
    "blocks": block_models,
    "int8-layers": int8_models,
    "keras-layers": keras_layer_models,
    "bad-call": bad_call,
}
USUAL_FAMILIES = tuple(name for name in FAMILIES if name != "bad-call")
"""Those of a run that names none: the ones that ask what a runtime computes."""
CORE_FAMILIES = ("batchnorm-first", "empty-scale", "zoomed-interp", "reshape-pad", "tensor-list", "random", "fusion")
"""Those of the quick main job, and of the benchmarks that compare releases."""
OPEN_FAMILIES = {
    "random": 7,
    "fusion": 5,
    "kernels": 3,
    "fast-paths": 2,
    "large": 1,
    "dynamic": 2,
    "narrow": 2,
    "text": 1,
    "old-opsets": 2,
    "ml": 3,
    "containers": 1,
    "control-flow": 2,
    "rare": 2,
    "transformer": 3,
    "quantized": 1,
    "blocks": 1,
}
"""Those that follow what the consumer supports, and how many turns each gets for one turn of a named family."""
ONLY_DIALECT = dict.fromkeys(OPEN_FAMILIES.keys() - {"random", "large", "text", "blocks"}, "onnx") | {
    "int8-layers": "tensorflow",
    "keras-layers": "keras",
}
"""Fusion's patterns are those of ONNX optimizers, and the other writers lack what these families draw."""
STEERED = ("random", "fusion", "large", "kernels", "dynamic", "old-opsets")
"""Those whose focus `Steering` should choose."""
AIMED = ("random", "large", "dynamic")
"""Those that follow `Focus.ops`."""
