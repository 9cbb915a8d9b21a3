"""The patterns that optimizers rewrite, and their near misses."""

from __future__ import annotations

from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.focus import Focus
from archdiff.generators.graph import InvalidGraph
from archdiff.generators.growth import draw_dtype, grow, is_damped, require_expressible
from archdiff.generators.model import Model
from archdiff.generators.patterns import PATTERNS, Pattern, Sketch

_TRIES = 12
# Many rewrites skip a pattern that starts at a graph input or ends in a graph output.
_NEIGHBOURS = ("Neg", "Abs", "Identity", "Relu")


def fusion_models(focus: Focus | None = None) -> SearchStrategy[Model]:
    return built(_build, focus or Focus())


def _build(b: Builder) -> Model:
    menu = [pattern for pattern in PATTERNS.values() for _ in range(pattern.weight)]
    for _ in range(_TRIES):
        y = b.attempt(_draw, b, b.choice(menu))
        if y is not None:
            if b.one_in(2):
                grow(b, y, _NEIGHBOURS if b.integer(0, 2) else ())
            return b.finish()
    return b.finish(b.add("Relu", b.input((1, 2, 2, 2))))


def _draw(b: Builder, pattern: Pattern) -> Tensor:
    dtype = "float32" if b.plain else draw_dtype(b, pattern.dtypes)
    ranks = [rank for rank in pattern.ranks if not b.layered or rank in (2, 4)]
    require(ranks, "layers take batches of vectors or images")
    x = b.input(b.shape(b.choice(ranks)), dtype, None if b.one_in(3) else "plain")
    if b.one_in(4):
        x = grow(b, x, _NEIGHBOURS)
    try:
        y = pattern.draw(Sketch(b), x)
    except IndexError as error:
        raise InvalidGraph("a disturbance took away an axis that the pattern needs") from error
    require(b.nodes and not is_damped(b, 0), "a known fault")
    require_expressible(b)
    return y
