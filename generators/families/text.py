"""Strings: stored, fed or looked up, then moved about, compared and processed."""

from __future__ import annotations

from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.copying import COPYING, SPECIAL_TYPES, as_it_is, copied, looked_up, usable
from archdiff.generators.families.steps import first_success, menu_of, with_a_tail
from archdiff.generators.focus import Focus
from archdiff.generators.growth import grow, is_damped, require_expressible
from archdiff.generators.model import Model

_EQUAL_SINCE = 19
_NUMERALS = ("1", "-2.5", "0", "3.14159", "1e-3", "100", "-INF", "NaN", "7E2", "inf")


def text_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, focus)


def _build(b: Builder) -> Model:
    require("string" in SPECIAL_TYPES.get(b.focus.dialect, ()), "the format has no strings")
    if b.plain or b.one_in(2):
        b.opset = max(b.opset, min(_EQUAL_SINCE + 1, b.newest_opset))
    return with_a_tail(b, first_success(b, _journey))


def _journey(b: Builder) -> Tensor:
    if not b.plain and b.one_in(10):
        return _parsed(b)
    if b.one_in(10) and (over_numbers := menu_of(b, ("text",))):  # hashes and n-grams take integers too
        return grow(b, b.input(b.shape(2), b.choice(("int32", "int64"))), over_numbers)
    x, own = _source(b), menu_of(b, ("text",))
    for _ in range(b.choice((1, 0, 2, 3))):
        if x.dtype == "string":
            x = (b.attempt(as_it_is, b, b.choice(own), x) or x) if own and b.integer(0, 2) else copied(b, x)
    if x.dtype == "string" and b.one_in(3):
        x = copied(b, x, ("Equal",))
    require(b.nodes and not is_damped(b, 0), "nothing new")
    require_expressible(b)
    return x


def _source(b: Builder) -> Tensor:
    shape, way = b.shape(b.choice((1, 2, 1, 1, 3))), b.choice(("fed", "fed", "looked up", "stored", "printed"))
    if way == "looked up":
        return looked_up(b, b.weights(shape, "string"))
    if way == "printed" and not b.plain:
        require(usable(b, "Cast", "string"), "the consumer does not cast strings")
        return b.cast(b.input(shape, b.choice(("int64", "int32", "uint8"))), "string")
    if way == "stored" and not b.plain:
        return b.weights(shape, "string")
    require(any(usable(b, name, "string") for name in COPYING), "the consumer takes no strings")
    return b.input(shape, "string")


def _parsed(b: Builder) -> Tensor:
    dtype, count = b.choice(("float32", "int64", "float64", "int32", "float16")), b.integer(1, 5)
    numerals = b.each(_NUMERALS, count) if dtype[0] == "f" else b.data((count,), dtype, "wide").astype(str).tolist()
    texts = b.constant(numerals, "string")
    return b.cast(b.feed(texts.value) if usable(b, "Concat", "string") and b.one_in(2) else texts, dtype)
