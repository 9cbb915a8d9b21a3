"""The families of models, by the names that `--family` takes."""

from __future__ import annotations

from collections.abc import Callable

from hypothesis.strategies import SearchStrategy

from archdiff.generators.families.batchnorm_first import batchnorm_first
from archdiff.generators.families.empty_scale import empty_scale
from archdiff.generators.families.fusion import fusion_models
from archdiff.generators.families.random import random_models
from archdiff.generators.families.reshape_pad import reshape_pad
from archdiff.generators.families.tensor_list import tensor_list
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
}
OPEN_FAMILIES = {"random": 7, "fusion": 5}
"""Those that use any op, and how many turns each gets for one turn of a named family."""
ONLY_DIALECT = {"fusion": "onnx"}
"""Fusion's patterns are those of ONNX optimizers."""
