"""Algebraic simplifications, which hold for real numbers more often than for a dtype."""

from __future__ import annotations

import numpy as np

from archdiff.generators.builder import Tensor
from archdiff.generators.dtypes import DTYPES
from archdiff.generators.growth import draw_op, grow
from archdiff.generators.patterns.sketch import NUMBERS, Sketch, pattern

ANY_RANK = (1, 2, 3, 0, 4)


@pattern(ANY_RANK, NUMBERS, weight=3)
def reciprocal_product(p: Sketch, x: Tensor) -> Tensor:
    b = p.b
    divisor = (
        b.parameter(b.broadcastable(x.shape), x.dtype, "positive")
        if b.one_in(2)
        else b.input(x.shape, x.dtype, "positive")
    )
    inverse = p("Pow", divisor, -1) if x.is_float and b.one_in(6) else p("Div", 1, divisor)
    return p.either_way("Mul", inverse, p.like(x) if b.one_in(4) else x)


@pattern(ANY_RANK, NUMBERS, weight=2)
def neutral_element(p: Sketch, x: Tensor) -> Tensor:
    b = p.b
    op, value = b.choice((("Add", 0), ("Mul", 1), ("Sub", 0), ("Div", 1), ("Mul", 0), ("Pow", 1), ("Max", 0)))
    shape = b.choice(((), (1,), (1,) * (x.rank + 1), b.broadcastable(x.shape), (*(1,) * x.rank, 0)[-max(x.rank, 1) :]))
    x = grow(b, x, ("Neg", "Abs", "Add"))
    return grow(b, p.either_way(op, x, b.constant(np.full(shape, value), x.dtype)), ("Neg", "Abs", "Add"))


@pattern(ANY_RANK, NUMBERS, weight=2)
def constant_chain(p: Sketch, x: Tensor) -> Tensor:
    for _ in range(p.b.integer(2, 3)):
        op = p.b.choice(("Add", "Mul", "Sub", "Div", "Max", "Min"))
        x = p.either_way(op, x, p.like(x, style="positive" if op == "Div" else "plain"))
    return x


@pattern(ANY_RANK, NUMBERS, weight=2)
def clamps(p: Sketch, x: Tensor) -> Tensor:
    for op in p.b.choice((("Relu", "Clip"), ("Clip", "Relu"), ("Clip", "Clip"), ("Relu", "Min"), ("Max", "Min"))):
        x = p(op, x, p.b.choice((6, 0, -1, 2))) if op in ("Min", "Max") else p.drawn(op, x)
    return x


@pattern(ANY_RANK, DTYPES, weight=3)
def cast_chain(p: Sketch, x: Tensor) -> Tensor:
    b, first = p.b, x.dtype
    if b.one_in(2):
        x = b.input(x.shape, first, b.choice(("wide", "positive", "full")))
    for _ in range(b.integer(1, 2)):
        x = p.drawn("Cast", x)
    x = b.cast(x, first) if b.one_in(2) else p.drawn("Cast", x)
    return grow(b, x, ("Add", "Shape", "Relu", "Identity", "Equal")) if b.one_in(2) else x


@pattern(ANY_RANK, NUMBERS, weight=2)
def negated_condition(p: Sketch, x: Tensor) -> Tensor:
    b = p.b
    condition = (
        b.input(b.broadcastable(x.shape), "bool") if b.one_in(2) else p.drawn(b.choice(("Less", "Equal", "Greater")), x)
    )
    for _ in range(b.choice((1, 1, 2))):
        condition = p("Not", condition)
    y = p("Where", condition, x, p.like(x))
    return p("Where", condition, p.like(x), b.choice((x, y))) if b.one_in(2) else y


@pattern(ANY_RANK, NUMBERS)
def inverse_pair(p: Sketch, x: Tensor) -> Tensor:
    pairs = (("Neg", "Neg"), ("Abs", "Neg"), ("Relu", "Relu"), ("Exp", "Log"), ("Log", "Exp"), ("Sqrt", "Pow"))
    more = (("Pow", "Sqrt"), ("Pow", "Pow"), ("Reciprocal", "Reciprocal"), ("Sqrt", "Reciprocal"), ("Softmax", "Log"))
    for op in p.b.choice(pairs + more):
        x = p.drawn(op, x)
    return x


@pattern(ANY_RANK, NUMBERS, weight=2)
def removable_node(p: Sketch, x: Tensor) -> Tensor:
    x = p.no_op(grow(p.b, x) if p.b.one_in(2) else x)
    return grow(p.b, p.no_op(x) if p.b.one_in(3) else x)


@pattern(dtypes=NUMBERS, weight=3)
def near_twins(p: Sketch, x: Tensor) -> Tensor:
    """Two nodes that only attributes or constants tell apart, for common subexpression elimination."""
    b, op = p.b, draw_op(p.b, x.dtype)
    twins = [p.drawn(op, x) for _ in range(2)]
    alike = twins[0].dtype == twins[1].dtype and twins[0].shape == twins[1].shape and twins[0].is_float
    if alike and b.one_in(2):
        return p("Sub", *twins)
    # Graph outputs are never merged.
    b.add("Identity", twins[0])
    return b.add("Identity", twins[1])


@pattern(dtypes=NUMBERS, weight=2)
def foldable_branch(p: Sketch, x: Tensor) -> Tensor:
    folded = grow(p.b, p.like(x, x.shape, None))
    if p.b.one_in(2):
        folded = grow(p.b, folded)
    return p("Equal" if folded.dtype == "bool" else "Add", p.b.input(folded.shape, folded.dtype, "plain"), folded)
