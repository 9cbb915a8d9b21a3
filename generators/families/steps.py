"""What the families that keep to a theme share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.dtypes import DTYPES
from archdiff.generators.families.random import start_with
from archdiff.generators.focus import OLDEST_OPSET, Focus
from archdiff.generators.graph import InvalidGraph
from archdiff.generators.growth import grouped_ops, grow, usable_dtypes
from archdiff.generators.model import Model

_TRIES = 8


def first_success(b: Builder, step: Callable[[Builder], Tensor]) -> Tensor:
    for _ in range(_TRIES):
        if result := b.attempt(step, b):
            return result
    raise InvalidGraph("no try gave a model")


def menu_of(b: Builder, groups: Sequence[str], any_opset: bool = False) -> list[str]:
    """The groups' ops that the consumer has, repeated by weight."""
    ops, opsets = (
        [] if b.plain else grouped_ops(*groups),
        range(OLDEST_OPSET, b.newest_opset + 1) if any_opset else [b.opset],
    )
    return [op.name for op in ops if any(usable_dtypes(op, b.focus, n) for n in opsets) for _ in range(op.weight)]


def with_a_tail(b: Builder, x: Tensor) -> Model:
    """Finishes the model, now and then with an ordinary op on x."""
    if x.dtype in DTYPES and b.one_in(4):
        grow(b, x)
    return b.finish()


def group_models(*groups: str) -> Callable[[Focus], SearchStrategy[Model]]:
    """The family whose models start with an op of these groups, and may go on with more."""
    return partial(built, partial(_of_groups, groups))


def _of_groups(groups: Sequence[str], b: Builder) -> Model:
    menu = menu_of(b, groups, any_opset=True)
    require(menu, "the consumer has none of these ops")
    x = next(filter(None, (start_with(b, (b.choice(menu),)) for _ in range(_TRIES))), None)
    if x is None:
        raise InvalidGraph("no try gave a model")
    for _ in range(2):
        if b.tensors and b.one_in(3):
            x = grow(b, b.tensors[-1], menu_of(b, groups))
    return with_a_tail(b, x)
