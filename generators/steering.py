"""Steers a campaign towards what it has not tried, and away from faults that it has found."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from archdiff.generators import schemas
from archdiff.generators.dtypes import NAMES
from archdiff.generators.focus import NEWEST_OPSET, Focus
from archdiff.generators.graph import Node
from archdiff.generators.growth import drawable_ops, usable_dtypes
from archdiff.generators.model import Model
from archdiff.generators.registry import Op, lookup, main_input

_CANDIDATES = 8
_MAX_DAMPED = 64
_FREE_TEXT = ("equation", "pattern", "default_string", "delimiter")
_NUMBERED_CHOICES = ("to", "p")


def attribute_keys(node: Node) -> list[str]:
    """A node's attributes, with their values where those come from a small set."""
    keys = list(node.attrs)
    for name, value in node.attrs.items():
        if (isinstance(value, str) and name not in _FREE_TEXT) or name in _NUMBERED_CHOICES:
            keys.append(f"{name}={value}")
        elif name == "axis" and value < 0:
            keys.append("axis=negative")
    return keys


class Steering:
    """Its counters are keyed by ops, attributes and dtypes, so they do not grow with the number of models."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._seen: dict[str, Counter[str]] = {kind: Counter() for kind in ("ops", "attributes", "dtypes", "pairs")}
        self._asked: Counter[str] = Counter()
        self._attributes: dict[str, list[str]] = {}
        self._faults: dict[frozenset[str], None] = {}
        self._menus: dict[Focus, list[tuple[Op, tuple[str, ...]]]] = {}

    def focus(self, index: int, base: Focus) -> Focus:
        """The focus for model number `index`: in turn a rare dtype, a rare attribute, a rare pair, and a free draw."""
        rng = random.Random(f"{self._seed}/{index}")
        base = replace(base, chain=(), dtype="", attribute="")
        menu = self._menu(base)
        base = replace(base, damped=base.damped.union(self._faults))
        kind = rng.choice(("dtypes", "attributes", "pairs", ""))
        if not kind or not menu:
            return base
        goals = [self._goal(kind, rng, menu, base) for _ in range(_CANDIDATES)]
        # Asking counts too, or a goal that cannot be reached would win for ever.
        key, chain, dtype, attribute = min(goals, key=lambda goal: self._seen[kind][goal[0]] + self._asked[goal[0]])
        self._asked[key] += 1
        return replace(base, chain=chain, dtype=dtype, attribute=attribute)

    def observe(self, model: Model) -> None:
        makers = {name: node.op for node in model.graph.nodes for name in node.outputs}
        for node in model.graph.nodes:
            self._seen["ops"][node.op] += 1
            if main := main_input(node):
                self._seen["dtypes"][f"{node.op}:{NAMES[model.values[main].dtype]}"] += 1
            for key in attribute_keys(node):
                if not self._seen["attributes"][f"{node.op}.{key}"]:
                    self._attributes.setdefault(node.op, []).append(key)
                self._seen["attributes"][f"{node.op}.{key}"] += 1
            self._seen["pairs"].update(f"{makers[name]}>{node.op}" for name in node.inputs if name in makers)

    def found(self, culprits: Sequence[str]) -> None:
        """Notes that a fault in these ops, or this encoding, keeps recurring. It will be drawn less, but not never."""
        if culprits:
            self._faults[frozenset(culprits)] = None
        if len(self._faults) > _MAX_DAMPED:
            del self._faults[next(iter(self._faults))]

    def coverage(self) -> dict[str, dict[str, int]]:
        """How many nodes had each op, "op.attribute", "op:dtype" and "producer>consumer"."""
        return {kind: dict(sorted(counts.items())) for kind, counts in self._seen.items()}

    def _menu(self, base: Focus) -> list[tuple[Op, tuple[str, ...]]]:
        if base not in self._menus:
            opset = min(base.max_opset, NEWEST_OPSET)
            ops = map(lookup, base.ops) if base.ops else drawable_ops(base.dialect)
            usable = [(op, usable_dtypes(op, base, opset)) for op in ops]
            self._menus[base] = [(op, dtypes) for op, dtypes in usable if dtypes]
        return self._menus[base]

    def _goal(
        self, kind: str, rng: random.Random, menu: list[tuple[Op, tuple[str, ...]]], base: Focus
    ) -> tuple[str, tuple[str, ...], str, str]:
        """A coverage key, and the chain, dtype and attribute that would reach it."""
        op, dtypes = rng.choice(menu)
        if kind == "dtypes":
            dtype = rng.choice(dtypes)
            return f"{op.name}:{dtype}", (op.name,), dtype, ""
        if kind == "pairs":
            consumer = rng.choice(self._menu(replace(base, ops=(), damped=frozenset())) if base.ops else menu)[0].name
            return f"{op.name}>{consumer}", (op.name, consumer), "", ""
        schema = schemas.schema(op.name, min(base.max_opset, NEWEST_OPSET))
        known = sorted({*(schema.attributes if schema else ()), *self._attributes.get(op.name, ())})
        attribute = rng.choice(known or [""])
        return f"{op.name}.{attribute}", (op.name,), "", attribute
