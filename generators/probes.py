"""One small model for each op and dtype, to ask a runtime what it supports."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.copying import as_it_is, takes
from archdiff.generators.focus import NEWEST_OPSET, OLDEST_OPSET, Focus
from archdiff.generators.growth import drawable_ops, extend, grouped_ops, usable_dtypes, version_of
from archdiff.generators.model import Model
from archdiff.generators.registry import Op, lookup

_TRIES = 60


def probe_models(dialect: str, max_opset: int, all_dtypes: bool) -> Iterator[tuple[str, str, Model]]:
    """Yields (op, dtype name, model), always the same. Without `all_dtypes`, only for each op's commonest dtype."""
    focus = Focus(dialect, min(max_opset, NEWEST_OPSET))
    for op in drawable_ops(dialect) + (grouped_ops() if dialect == "onnx" else []):
        for dtype in usable_dtypes(op, focus, focus.max_opset)[: None if all_dtypes else 1]:
            # Runtimes add the kernels of an op's newer versions late, and that says nothing about the older ones.
            oldest = next(n for n in range(OLDEST_OPSET, focus.max_opset + 1) if dtype in op.dtypes_at(n))
            model = single_op_model(op.name, dtype, Focus(dialect, oldest))
            if model is not None:
                yield op.name, dtype, model
        if all_dtypes and dialect == "onnx" and (op.group or op.name in ("QuantizeLinear", "DequantizeLinear")):
            yield from _newer_versions(op, focus.max_opset)


def _newer_versions(op: Op, max_opset: int) -> Iterator[tuple[str, str, Model]]:
    opsets = {version_of(op, n): n for n in range(OLDEST_OPSET, max_opset + 1) if op.dtypes_at(n)}
    for version, opset in list(opsets.items())[1:]:
        if model := single_op_model(op.name, op.dtypes_at(opset)[0], Focus(max_opset=opset)):
            yield op.name, version, model


def special_probes(dialect: str, max_opset: int, dtype: str, ops: Sequence[str]) -> Iterator[tuple[str, Model]]:
    """Yields (op, model) for a narrow type or strings. A Cast gets a constant, which any adapter can pass on."""

    def step(b: Builder, op: str) -> Tensor:
        if op != "Cast":
            return as_it_is(b, op, b.input((2,) * max(lookup(op).ranks[0], 1), dtype, "plain"))
        numbers = b.constant(["1", "2"], dtype) if dtype == "string" else b.weights((2,), dtype)
        return b.add("Add", b.input((2,)), b.cast(numbers, "float32"))

    def attempted(b: Builder, op: str) -> Tensor | None:
        return b.attempt(step, b, op)

    for op in ops:
        opset = next((n for n in range(OLDEST_OPSET, max_opset + 1) if takes(op, dtype, n)), None)
        if opset and (model := _simplest(Focus(dialect, opset), partial(attempted, op=op))):
            yield op, model


def single_op_model(op: str, dtype: str, focus: Focus) -> Model | None:
    """The simplest model found that has just this op, in the focus's newest opset.

    An op of a group may bring others along, such as the one that makes its sequence.
    """
    return _simplest(focus, lambda b: extend(b, op, dtype=dtype) and (len(b.nodes) == 1 or lookup(op).group))


def _simplest(focus: Focus, build: Callable[[Builder], object]) -> Model | None:
    """Each try strays further from the simplest choices, until `build` says that it has what it wants."""
    for attempt in range(_TRIES):
        rng = random.Random(attempt)

        def source(high: int, rng: random.Random = rng, stray: float = attempt / _TRIES) -> int:
            return rng.randint(0, high) if rng.random() < stray else 0

        b = Builder(source, focus, focus.max_opset)
        if build(b):
            model = b.finish()
            if model.graph.inputs and all(c.encoding == "raw" for c in model.graph.constants):
                return model
    return None
