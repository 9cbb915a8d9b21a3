"""Few nodes over tensors that are large enough for blocked and threaded kernels."""

from __future__ import annotations

from dataclasses import replace

from hypothesis.strategies import SearchStrategy

from archdiff.generators.builder import Builder, built
from archdiff.generators.families.random import random_model, start_with
from archdiff.generators.families.steps import menu_of, with_a_tail
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model

_SHARED_WORK = (
    # Blocked kernels, whose edges and packing a small model never reaches.
    *("MatMul", "Conv", "Gemm", "Conv", "ConvTranspose", "MatMulInteger", "QLinearMatMul", "QLinearConv", "Transpose"),
    *("MaxPool", "AveragePool", "Resize", "Softmax", "LayerNormalization", "LSTM", "GRU", "Gather"),
    # Kernels in which many elements go into one, so that threads must agree on who writes it.
    *("ReduceSum", "ReduceMax", "ReduceMean", "ArgMax", "TopK", "CumSum"),
    *("ScatterND", "ScatterElements") * 2,
)


_GROUPS = ("transformer", "ml", "quantized")


def large_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, replace(focus, large=True))


def _build(b: Builder) -> Model:
    menu = () if b.focus.ops else b.choice((_SHARED_WORK, _SHARED_WORK, (), _SHARED_WORK, menu_of(b, _GROUPS, True)))
    if menu and (x := start_with(b, (b.choice(menu),))):
        return with_a_tail(b, x)
    return random_model(b, most_steps=1)
