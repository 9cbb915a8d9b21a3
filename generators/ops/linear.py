"""Matrix products."""

from __future__ import annotations

import math

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import moved, require
from archdiff.generators.builder import MAX_LARGE_ELEMENTS, Builder, Tensor
from archdiff.generators.dtypes import FLOATS
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB
from archdiff.generators.values import Shape

_COLUMNS = (2, 3, 1, 4, 5, 8, 17, 33)


def draw_columns(b: Builder, shape: Shape) -> int:
    """How many a matrix has that a tensor of this shape is multiplied with."""
    return b.width(_COLUMNS, MAX_LARGE_ELEMENTS // max(math.prod(shape[:-1]), shape[-1], 1))


def right_factor(b: Builder, shape: Shape) -> Shape:
    """The shape of something to multiply a tensor of this shape with."""
    kind = 0 if b.layered else b.integer(0, 4 if b.plain else 5)
    if kind == 5:
        return shape[-1:]
    batch = b.broadcastable(shape[:-2]) if kind > 2 else ()
    return (*batch, shape[-1], shape[-1] if kind == 2 and not b.large else draw_columns(b, shape))


def _sometimes_empty(b: Builder, x: Tensor) -> Tensor:
    """An empty sum must still write its zeros, and an empty batch nothing."""
    if b.plain or b.nodes or not b.one_in(5):
        return x
    axis = b.choice((x.rank - 1, *range(x.rank)))
    return b.input([0 if i == axis else n for i, n in enumerate(x.shape)], x.dtype)


def draw_matmul(b: Builder, op: str, x: Tensor) -> Tensor:
    x = _sometimes_empty(b, x)
    if x.rank > 1 and not b.layered and b.one_in(4):
        shape = right_factor(b, (*x.shape[:-2], x.shape[-1], x.shape[-2]))
        return b.add(op, b.operand((*shape[:-2], *shape[-2:][::-1]), x.dtype), x)
    shape = right_factor(b, x.shape)
    return b.add(op, x, b.operand(shape, x.dtype) if not b.layered and b.one_in(2) else b.weights(shape, x.dtype))


@op("MatMul", draw=draw_matmul, ranks=(1, 5), weight=3)
def matmul(call: Call) -> Bounded:
    return bounds.bilinear(np.matmul, call[0], call[1], call[0].shape[-1])


def draw_gemm(b: Builder, op: str, x: Tensor) -> Tensor:
    x = _sometimes_empty(b, x)
    flip_a, flip_b = None if b.layered else b.maybe(1), b.maybe(1)
    rows, inner = x.shape[::-1] if flip_a else x.shape
    columns = inner if b.one_in(4) and not b.large else draw_columns(b, (rows, inner))
    weights = b.parameter((columns, inner) if flip_b else (inner, columns), x.dtype)
    bias_shape = (columns,) if b.layered else b.broadcastable((rows, columns), outward=False)
    bias = b.parameter(bias_shape, x.dtype) if b.integer(0, 2) else None
    scaled = x.is_float and not b.layered and b.one_in(2)
    alpha, beta = (b.maybe(0.5, -1.3, 2.0), b.maybe(0.5, 0.0, -2.0)) if scaled else (None, None)
    return b.add(op, x, weights, bias, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)


@op("Gemm", draw=draw_gemm, ranks=(2, 2), weight=3)
def gemm(call: Call) -> Bounded:
    a, b = (
        moved(np.transpose, call[i]) if call.attr(flag, 0) else call[i] for i, flag in enumerate(("transA", "transB"))
    )
    require(len(a.shape) == len(b.shape) == 2, "the factors must be matrices")
    result = bounds.bilinear(np.matmul, a, b, a.shape[1])
    if "alpha" in call.attrs:
        result = bounds.times(result, bounds.number(call.attr("alpha"), a.dtype))
    bias = call.optional(2)
    if bias is None:
        return result
    require(np.broadcast_shapes(bias.shape, result.shape) == result.shape, "C must broadcast to the product")
    bias = bounds.times(bias, bounds.number(call.attr("beta", 1.0), a.dtype))
    if bounds.is_float(bias):
        # The sum may start from C, and then rounds it with every term.
        bias = bounds.widened(bias, a.shape[1] * bounds.UNIT[a.dtype] * np.abs(bias.value))
    return bounds.plus(result, bias)


def draw_einsum(b: Builder, op: str, x: Tensor) -> Tensor:
    letters = b.shuffled("ijklm"[: x.rank])
    lengths = dict(zip(letters, x.shape, strict=True))
    if x.rank > 1 and x.shape[-1] == x.shape[-2] and b.one_in(3):
        letters[-1] = letters[-2]
    terms, operands = ["".join(letters)], [x]
    for fresh in "pq"[: b.choice((1, 0, 1, 1, 2))]:
        lengths[fresh] = b.choice((2, 3, 1))
        known = sorted(set("".join(terms)))
        term = b.shuffled([*b.shuffled(known)[: b.integer(0, 3)], fresh])[: b.integer(1, 4)]
        terms.append("".join(term))
        operands.append(b.operand([lengths[letter] for letter in term], x.dtype))
    used = sorted(set("".join(terms)))
    result = "".join(b.shuffled(used)[: b.integer(0, len(used))])
    equation = ",".join(terms) + ("" if b.one_in(5) else f"->{result}")
    lead = letters[0]
    if all(term.startswith(lead) and term.count(lead) == 1 for term in terms) and lead in result and b.one_in(2):
        equation = equation.replace(lead, "...")
    return b.add(op, *operands, equation=equation)


@op("Einsum", draw=draw_einsum, ranks=(1, 4), empty=False, dtypes=("float32", "float16", "float64", "int32", "int64"))
def einsum(call: Call) -> Bounded:
    equation, tensors = call.attr("equation").replace(" ", ""), call.tensors
    dtype = tensors[0].dtype
    value = np.einsum(equation, *(x.value for x in tensors))
    scale = np.einsum(equation, *(np.abs(x.value, dtype=np.float64) for x in tensors))
    carried = 0.0
    if any(x.error is not None for x in tensors):
        carried = np.einsum(equation, *map(bounds.reach, tensors)) - scale
    if dtype.kind != "f":
        return bounds.whole(value, scale, dtype, carried)
    terms = np.max(np.einsum(equation, *(np.ones(x.shape) for x in tensors)), initial=0)
    carried = np.abs(carried) + terms * bounds.TINY[dtype]
    return bounds.rounded(value, dtype, carried, steps=terms + len(tensors), slack=2, scale=scale)


def draw_det(b: Builder, op: str, x: Tensor) -> Tensor:
    if x.shape[-1] != x.shape[-2] or x.shape[-1] > 4:
        x = b.input((*x.shape[:-2], *(b.integer(1, 4),) * 2), x.dtype)
    return b.add(op, x)


@op("Det", draw=draw_det, ranks=(2, 4), empty=False)
def det(call: Call) -> Bounded:
    x = call[0]
    n = x.shape[-1]
    # Elimination with pivoting gives the determinant of a matrix that is off by this much in every element.
    drift = n * 2**n * bounds.UNIT[x.dtype] * np.abs(x.value).max((-1, -2), keepdims=True) + bounds.error_of(x)
    rows = np.linalg.norm(x.value, axis=-1)
    carried = (rows + np.linalg.norm(drift, axis=-1)).prod(-1) - rows.prod(-1)
    return bounds.rounded(np.linalg.det(x.value), x.dtype, carried, steps=math.factorial(min(n, 4)) + n)


def draw_inverse(b: Builder, op: str, x: Tensor) -> Tensor:
    """Far from singular, with its rows in any order so that elimination must pivot."""
    n = b.choice((3, 1, 2, 5, 9, 20, 40))
    data = b.data((*x.shape[:-2][:1], n, n), "float64", (-1, 1)) / n + 2 * np.eye(n)
    return b.add(op, b.feed(data[..., np.argsort(b.data((n,))), :].astype(x.dtype)))


@op(f"{CONTRIB}Inverse", draw=draw_inverse, dtypes=FLOATS, ranks=(2, 3), empty=False, group="rare")
def inverse(call: Call) -> Bounded:
    x, n = call[0], call[0].shape[-1]
    require(x.shape[-2] == n and np.all(np.linalg.cond(x.value) < 10), "only a well-conditioned matrix is modelled")
    value = np.linalg.inv(x.value)
    # It is the inverse of a matrix that is off by this much. Elements hardly grow in one so far from singular.
    drift = 4 * n * bounds.UNIT[x.dtype] * np.abs(x.value).max() + bounds.error_of(x)
    return bounds.rounded(value, x.dtype, 2 * np.abs(value) @ drift @ np.abs(value))
