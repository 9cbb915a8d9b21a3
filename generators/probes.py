"""One small model for each op and dtype, to ask a runtime what it supports."""

from __future__ import annotations

import random
from collections.abc import Iterator

from archdiff.generators.builder import Builder
from archdiff.generators.focus import NEWEST_OPSET, OLDEST_OPSET, Focus
from archdiff.generators.growth import drawable_ops, extend, usable_dtypes
from archdiff.generators.model import Model

_TRIES = 60


def probe_models(dialect: str, max_opset: int, all_dtypes: bool) -> Iterator[tuple[str, str, Model]]:
    """Yields (op, dtype name, model), always the same. Without `all_dtypes`, only for each op's commonest dtype."""
    focus = Focus(dialect, min(max_opset, NEWEST_OPSET))
    for op in drawable_ops(dialect):
        for dtype in usable_dtypes(op, focus, focus.max_opset)[: None if all_dtypes else 1]:
            # Runtimes add the kernels of an op's newer versions late, and that says nothing about the older ones.
            oldest = next(n for n in range(OLDEST_OPSET, focus.max_opset + 1) if dtype in op.dtypes_at(n))
            model = single_op_model(op.name, dtype, Focus(dialect, oldest))
            if model is not None:
                yield op.name, dtype, model


def single_op_model(op: str, dtype: str, focus: Focus) -> Model | None:
    """The simplest model found that has just this op, in the focus's newest opset.

    Each try strays further from the simplest choices.
    """
    for attempt in range(_TRIES):
        rng = random.Random(attempt)

        def source(high: int, rng: random.Random = rng, stray: float = attempt / _TRIES) -> int:
            return rng.randint(0, high) if rng.random() < stray else 0

        b = Builder(source, focus, focus.max_opset)
        if extend(b, op, dtype=dtype) is not None and len(b.nodes) == 1:
            model = b.finish()
            if model.graph.inputs and all(c.encoding == "raw" for c in model.graph.constants):
                return model
    return None
