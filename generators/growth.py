"""Grows a model by ops drawn from the registry, each fitted to a tensor that the model already has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from archdiff.generators import formats, schemas
from archdiff.generators.artifact import Inexpressible
from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.containers import Container
from archdiff.generators.focus import DAMPING, Focus
from archdiff.generators.graph import InvalidGraph
from archdiff.generators.registry import Op, all_ops, is_onnx, lookup

_SIMPLEST = ("Relu", "Add", "Identity")
_RANKS = (2, 4, 3, 1, 4, 2, 3, 4, 0, 5)
_LEFT_TO_FAMILIES = {"keras": {"ConvTranspose"}}
"""One more op on a dialect's menu would change the random model that each seed gives."""
_FORMATS = {"onnx": "onnx", "tensorflow": "graphdef", "caffe": "caffe", "keras": "keras-config"}


def drawable_ops(dialect: str) -> list[Op]:
    """The ops of random models, simplest first."""
    allowed = None if dialect == "onnx" else formats.dialect_ops(dialect) - _LEFT_TO_FAMILIES.get(dialect, set())
    ops = [op for op in all_ops().values() if op.random and not op.group and (allowed is None or op.name in allowed)]
    if allowed is None:  # the installed onnx may be older than an op
        ops = [op for op in ops if op.lower or is_onnx(op.name)]
    return sorted(ops, key=lambda op: ((*_SIMPLEST, op.name).index(op.name), op.name))


def grouped_ops(*groups: str) -> list[Op]:
    """The ops of these groups, or of all. Only ONNX can hold them."""
    ops = [op for op in all_ops().values() if op.group and op.random and (op.group in groups or not groups)]
    return sorted(ops, key=lambda op: op.name)


def usable_dtypes(op: Op, focus: Focus, opset: int) -> tuple[str, ...]:
    return _usable_dtypes(op, focus.dialect, focus.avoid, opset)


def version_of(op: Op, opset: int) -> str:
    """What stands in `Focus.avoid` in place of a dtype, if the consumer lacks a newer version of an op."""
    schema = schemas.schema(op.name, opset)
    return f"version {schema.since_version if schema else 1}"


@lru_cache(maxsize=1 << 14)
def _usable_dtypes(op: Op, dialect: str, avoid: frozenset[tuple[str, str]], opset: int) -> tuple[str, ...]:
    if op.group and (op.name, version_of(op, opset)) in avoid:
        return ()
    spoken = {"onnx": None, "tensorflow": ("float32", "int32", "bool")}.get(dialect, ("float32",))
    return tuple(d for d in op.dtypes_at(opset) if (op.name, d) not in avoid and (spoken is None or d in spoken))


@lru_cache(maxsize=1024)
def _menu(dialect: str, avoid: frozenset[tuple[str, str]], opset: int, dtype: str, registered: int) -> tuple[str, ...]:
    """Op names, repeated by weight. `registered` keeps the cache fresh when a user adds an op."""
    names: list[str] = []
    for op in drawable_ops(dialect):
        dtypes = _usable_dtypes(op, dialect, avoid, opset)
        if dtype in dtypes or (dtypes and not dtype):
            names += [op.name] * op.weight
    return tuple(names)


def draw_op(b: Builder, dtype: str = "") -> str:
    """An op that takes this dtype, or any op."""
    menu = _menu(b.focus.dialect, b.focus.avoid, b.opset, dtype, len(all_ops()))
    menu = menu or _menu(b.focus.dialect, b.focus.avoid, b.opset, "", len(all_ops()))
    require(menu, "every op is avoided")
    return b.choice(menu)


def draw_dtype(b: Builder, dtypes: Sequence[str]) -> str:
    """The first dtype gets half of the draws: most kernels and fusions exist only for float32."""
    require(dtypes, "no dtype is left")
    return b.choice(dtypes) if b.one_in(4 if b.plain else 2) else dtypes[0]


def ranks_of(b: Builder, op: Op) -> tuple[int, int]:
    """Formats other than ONNX have windows only over 2-D images."""
    return (4, 4) if b.plain and (op.ranks[0] == 3 or op.name == "Resize") else op.ranks


def fresh_input(b: Builder, op: Op, dtype: str = "") -> Tensor:
    """A new graph input that the op can take."""
    dtype = dtype or draw_dtype(b, usable_dtypes(op, b.focus, b.opset))
    low, high = ranks_of(b, op)
    preferred = (4, 4, 4, 4, 2) if b.layered else (4, 2, 4, 3, 1, 4) if b.plain else _RANKS
    ranks = [rank for rank in preferred if max(low, b.large) <= rank <= high]
    shape = b.shape(b.choice(ranks or [low]), empty=op.empty and not b.plain)
    if op.domain is None:
        return b.input(shape, dtype, b.choice(op.edges) if op.edges and not b.plain and b.integer(0, 2) else None)
    low_end, high_end = op.domain
    return b.input(shape, dtype, op.domain if b.one_in(4) else (max(low_end, -4), min(high_end, 4)))


def fits(b: Builder, op: Op, x: Tensor) -> bool:
    return (
        op.ranks[0] <= x.rank <= op.ranks[1]
        and x.dtype in usable_dtypes(op, b.focus, b.opset)
        and (op.empty or x.size > 0)
        and _in_domain(op, x)
    )


def _in_domain(op: Op, x: Tensor) -> bool:
    return op.domain is None or x.size == 0 or bool(op.domain[0] <= x.value.min() and x.value.max() <= op.domain[1])


def adapt(b: Builder, op: Op, x: Tensor) -> Tensor:
    """x, behind the Cast, Reshape and Clip that the op needs."""
    require(op.empty or x.size, "an empty tensor")
    require(not isinstance(x.bounded, Container), "no tensor")
    dtypes = usable_dtypes(op, b.focus, b.opset)
    if x.dtype not in dtypes:
        require(not b.layered, "layers have one dtype")
        dtypes = tuple(name for name in dtypes if name != "string")
        x = b.cast(x, draw_dtype(b, dtypes))
    low, high = ranks_of(b, op)
    if not low <= x.rank <= high:
        require(x.size, "an empty tensor")
        rank = 4 if low <= 4 <= high and x.rank < low else min(max(x.rank, low), high)
        batch = x.shape[:1] if b.layered else ()
        x = b.add("Reshape", x, b.ints([*batch, *b.factors(x.size // math.prod(batch), rank - len(batch))]))
    if op.domain is not None and not _in_domain(op, x):
        if op.domain[0] >= 0 and b.one_in(2):
            x = b.add("Abs", x)
        x = b.add("Clip", x, *(b.constant(limit, x.dtype) for limit in op.domain))
    return x


def extend(b: Builder, name: str, x: Tensor | None = None, dtype: str = "") -> Tensor | None:
    """Applies an op to x, or to a new input. None means that this came to nothing, and the model is unchanged."""
    op = lookup(name)

    def step() -> Tensor:
        first = len(b.nodes)
        fresh = x is None or (op.edges and not b.plain and b.one_in(4))
        result = op.draw(b, name, adapt(b, op, x) if x and not fresh else fresh_input(b, op, dtype))
        require(not is_damped(b, first), "a known fault")
        require_expressible(b)
        return result

    return b.attempt(step)


def require_expressible(b: Builder) -> None:
    """Asks the dialect's writer about the model so far, so that its limits need not be repeated in the strategies."""
    if b.plain or b.old_opset:
        try:
            formats.write(b.finish(), _FORMATS[b.focus.dialect])
        except Inexpressible as refusal:
            raise InvalidGraph(str(refusal)) from refusal


def is_damped(b: Builder, first: int) -> bool:
    """Whether to give up the nodes from `first` on, since they complete the ops of a fault that is known."""
    if not b.focus.damped:
        return False
    before, now = {node.op for node in b.nodes[:first]}, {node.op for node in b.nodes}
    return any(ops <= now and not ops <= before for ops in b.focus.damped) and b.integer(0, DAMPING - 1) > 0


def grow(b: Builder, x: Tensor, ops: Sequence[str] = ()) -> Tensor:
    """Applies a random op, or one of `ops`, to x. Returns x itself if a few tries give nothing."""
    for _ in range(3):
        name = b.choice(ops) if ops else draw_op(b, "" if b.one_in(8) else x.dtype)
        if not ops and not fits(b, lookup(name), x) and not b.one_in(2):
            name = draw_op(b, x.dtype)
        result = extend(b, name, x)
        if result is not None:
            return result
    return x
