"""Many unconnected nodes in one model. Each op has a kernel for each dtype, and a load costs more than a node."""

from __future__ import annotations

from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, built
from archdiff.generators.families.steps import menu_of
from archdiff.generators.focus import Focus
from archdiff.generators.growth import drawable_ops, extend, grouped_ops, usable_dtypes
from archdiff.generators.model import Model

_MOST_NODES = 12


def kernel_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, focus)


def _build(b: Builder) -> Model:
    has_estimators = bool(menu_of(b, ("ml",)))
    ops = grouped_ops("ml") if has_estimators and b.one_in(4) else drawable_ops(b.focus.dialect)
    kernels = [(op.name, dtype) for op in ops for dtype in usable_dtypes(op, b.focus, b.opset)]
    require(kernels, "every op is avoided")
    for _ in range(b.integer(_MOST_NODES // 2, _MOST_NODES)):
        op, dtype = b.choice(kernels)
        extend(b, op, dtype=dtype)
    require(b.nodes, "no try gave a node")
    return b.finish()
