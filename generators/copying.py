"""Grows a model by ops that need no arithmetic in their input's type, which is how narrow types and strings travel."""

from __future__ import annotations

from archdiff.generators import schemas
from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.dtypes import NARROW
from archdiff.generators.growth import is_damped, require_expressible, version_of
from archdiff.generators.registry import lookup

COPYING = (
    *("Identity", "Gather", "Concat", "Transpose", "Reshape", "Slice", "Where", "Tile", "Expand", "Split", "Flatten"),
    *("Unsqueeze", "Squeeze", "GatherElements", "GatherND", "Compress", "ReverseSequence", "DepthToSpace"),
)
TYPE_BLIND = ("Cast", "DequantizeLinear", "Equal", "IsNaN", "IsInf", "Shape", *COPYING)
SPECIAL_TYPES = {"onnx": (*NARROW, "string"), "tensorflow": ("string",)}
"""Those that each dialect's writer has."""


def takes(op: str, dtype: str, opset: int) -> bool:
    return bool(schemas.input_dtypes(op, opset, lookup(op).main, (dtype,)))


def usable(b: Builder, op: str, dtype: str) -> bool:
    return takes(op, dtype, b.opset) and b.focus.avoid.isdisjoint({(op, dtype), (op, version_of(lookup(op), b.opset))})


def as_it_is(b: Builder, name: str, x: Tensor) -> Tensor:
    """Applies an op to x with no Cast before it."""
    op, first = lookup(name), len(b.nodes)
    require(op.ranks[0] <= x.rank <= op.ranks[1] and (op.empty or x.size), "the shape does not fit")
    result = b.apply(name, x)
    require(not is_damped(b, first), "a known fault")
    require_expressible(b)
    return result


def copied(b: Builder, x: Tensor, ops: tuple[str, ...] = COPYING) -> Tensor:
    """Applies one of the ops that the consumer has for x's type. Returns x itself if a few tries give nothing."""
    menu = [name for name in ops if usable(b, name, x.dtype)]
    for _ in range(3 if menu else 0):
        if result := b.attempt(as_it_is, b, b.choice(menu), x):
            return result
    return x


def looked_up(b: Builder, table: Tensor) -> Tensor:
    """Rows of a table, picked as the model runs: by fed indices, or by the best of some scores."""
    picks, rows = b.choice((2, 1, 5, 8)), table.shape[0]
    if b.one_in(3):
        indices = b.add("ArgMax", b.input((picks, rows), style="plain"), axis=1, keepdims=0)
    else:
        indices = b.input((picks,), "int32" if b.plain else "int64", (0, rows - 1))
    return b.add("Gather", table, indices)
