"""Random DAGs over all registered ops."""

from __future__ import annotations

from collections.abc import Sequence

from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.focus import OLDEST_OPSET, Focus
from archdiff.generators.graph import InvalidGraph
from archdiff.generators.growth import draw_op, extend, grow, usable_dtypes
from archdiff.generators.model import Model
from archdiff.generators.registry import lookup
from archdiff.generators.steering import attribute_keys

_MAX_STEPS = 7


def random_models(focus: Focus | None = None) -> SearchStrategy[Model]:
    return built(random_model, focus or Focus())


def random_model(b: Builder, most_steps: int = _MAX_STEPS) -> Model:
    chain = b.focus.chain or ((b.choice(b.focus.ops),) if b.focus.ops else ())
    x = start_with(b, chain, b.focus.dtype, b.focus.attribute) if chain else None
    require(x or not b.focus.ops, "none of the ops that the focus aims at")
    for _ in range(8):
        x = x or extend(b, draw_op(b))
    x = x or b.add("Identity", b.input((2,)))
    for step in range(most_steps):
        # Asking before each step lets the shrinker delete one from the middle.
        if b.integer(0, 7 if step == 0 else 2) == 0:
            break
        if b.one_in(4):
            x = b.choice(b.tensors)
        elif not b.plain and b.one_in(12):
            b.expose(x)
        x = grow(b, x)
    return b.finish()


def start_with(b: Builder, chain: Sequence[str], dtype: str = "", attribute: str = "") -> Tensor | None:
    """A model's first nodes, each feeding the next, in an opset that has them."""
    first, *rest = chain

    def has_all(opset: int) -> bool:
        dtypes = [usable_dtypes(lookup(name), b.focus, opset) for name in chain]
        return all(dtypes) and (not dtype or dtype in dtypes[0])

    opsets = [opset for opset in range(b.opset, b.newest_opset + 1) if has_all(opset)]
    if lookup(first).group and not b.old_opset:  # the consumer may have only an older version
        opsets = opsets or [opset for opset in range(OLDEST_OPSET, b.opset) if has_all(opset)]
    if not opsets:
        return None
    b.opset = b.choice(opsets) if opsets[0] != b.opset or attribute else b.opset
    x = None
    for tries_left in range(3, -1, -1):
        x = b.attempt(_first_node, b, first, dtype, attribute if tries_left else "")
        if x is not None:
            break
    for name in rest:
        x = x and (extend(b, name, x) or x)
    return x


def _first_node(b: Builder, name: str, dtype: str, attribute: str) -> Tensor:
    x = extend(b, name, dtype=dtype)
    if x is None or (attribute and attribute not in attribute_keys(b.nodes[-1])):
        raise InvalidGraph("not what the focus asks for")
    return x
