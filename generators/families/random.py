"""Random DAGs over all registered ops."""

from __future__ import annotations

from hypothesis.strategies import SearchStrategy

from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.focus import Focus
from archdiff.generators.graph import InvalidGraph
from archdiff.generators.growth import draw_op, extend, grow, usable_dtypes
from archdiff.generators.model import Model
from archdiff.generators.registry import lookup
from archdiff.generators.steering import attribute_keys

_MAX_STEPS = 7


def random_models(focus: Focus | None = None) -> SearchStrategy[Model]:
    return built(_build, focus or Focus())


def _build(b: Builder) -> Model:
    x = _steered_start(b) if b.focus.chain else None
    for _ in range(8):
        x = x or extend(b, draw_op(b))
    x = x or b.add("Identity", b.input((2,)))
    for step in range(_MAX_STEPS):
        # Asking before each step lets the shrinker delete one from the middle.
        if b.integer(0, 7 if step == 0 else 2) == 0:
            break
        if b.one_in(4):
            x = b.choice(b.tensors)
        elif not b.plain and b.one_in(12):
            b.expose(x)
        x = grow(b, x)
    return b.finish()


def _steered_start(b: Builder) -> Tensor | None:
    first, *rest = b.focus.chain
    dtype = b.focus.dtype

    def has_all(opset: int) -> bool:
        dtypes = [usable_dtypes(lookup(name), b.focus, opset) for name in b.focus.chain]
        return all(dtypes) and (not dtype or dtype in dtypes[0])

    opsets = [opset for opset in range(b.opset, b.newest_opset + 1) if has_all(opset)]
    if not opsets:
        return None
    b.opset = b.choice(opsets) if opsets[0] != b.opset or b.focus.attribute else b.opset
    x = None
    for tries_left in range(3, -1, -1):
        x = b.attempt(_first_node, b, first, tries_left > 0)
        if x is not None:
            break
    for name in rest:
        x = x and (extend(b, name, x) or x)
    return x


def _first_node(b: Builder, name: str, insist: bool) -> Tensor:
    x = extend(b, name, dtype=b.focus.dtype)
    wanted = b.focus.attribute
    if x is None or (insist and wanted and wanted not in attribute_keys(b.nodes[-1])):
        raise InvalidGraph("not what the focus asks for")
    return x
