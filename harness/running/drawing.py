"""Draws each family's models so that the routes of a campaign can take them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from archdiff.generators.artifact import Inexpressible
from archdiff.generators.draw import Draw, can_draw
from archdiff.generators.families import AIMED, ONLY_DIALECT, OPEN_FAMILIES, STEERED, USUAL_FAMILIES
from archdiff.generators.focus import NEWEST_OPSET, Focus
from archdiff.generators.steering import Steering
from archdiff.harness.errors import HarnessError
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.support import Supports
from archdiff.harness.models.formats import Format
from archdiff.harness.models.subject import GraphSubject

NAMED_FOCUS_OPSET = min(21, NEWEST_OPSET)
ATTEMPTS, STEERED_ATTEMPTS = 50, 3


@dataclass(frozen=True)
class Aim:
    """What the user asks of the models."""

    families: tuple[str, ...] = ()
    """Empty for the usual ones."""
    ops: tuple[str, ...] = ()
    large: bool = False
    guided: bool = False
    spreads_large: bool = True
    """Whether a large model goes on several threads. It does unless the user names the counts."""

    usual: tuple[str, ...] = USUAL_FAMILIES

    @property
    def chosen(self) -> tuple[str, ...]:
        return self.families or (AIMED if self.ops or self.large else self.usual)


@cache
def can_express(family: str, format: Format) -> bool:
    if ONLY_DIALECT.get(family, format.dialect) != format.dialect:
        return False
    draws = (Draw(family, Focus(format.dialect, NAMED_FOCUS_OPSET), f"trial/{n}") for n in range(12))
    return any(subject and takes(format, subject) for subject in (_subject(family, draw) for draw in draws))


def takes(format: Format, subject: GraphSubject) -> bool:
    try:
        return bool(subject.artifact(format))
    except Inexpressible:
        return False


@lru_cache(256)
def _subject(name: str, draw: Draw) -> GraphSubject | None:
    """Cached, so that the cells of a pytest run share a model's reference and files."""
    model = draw.model()
    return GraphSubject(name, model, draw) if model else None


class Drawer:
    def __init__(self, supports: Supports, routes: Sequence[Route], aim: Aim, seed: int) -> None:
        """The routes have been started."""
        self._supports, self._aim, self._seed = supports, aim, seed
        self.steering = Steering(seed)
        self._probed: dict[Route, Focus] = {}
        self.takers = {family: [r for r in routes if can_express(family, r.format)] for family in aim.chosen}
        focuses = {family: self._focuses_of(family) for family in aim.chosen if self.takers[family]}
        self.focuses = {family: found for family, found in focuses.items() if found}
        self.turns = {family: 1 if aim.families else OPEN_FAMILIES.get(family, 1) for family in self.focuses}
        rounds = range(max(self.turns.values(), default=0))
        self._schedule = [family for turn in rounds for family, turns in self.turns.items() if turn < turns]

    def _focuses_of(self, family: str) -> list[Focus]:
        if family not in OPEN_FAMILIES:
            return [Focus(self.takers[family][0].format.dialect, NAMED_FOCUS_OPSET)]
        self.takers[family] = [route for route in self.takers[family] if can_draw(family, self._focus_for(route))]
        return list(dict.fromkeys(self._probed[route] for route in self.takers[family]))

    def _focus_for(self, route: Route) -> Focus:
        if route not in self._probed:
            focus = self._supports.of(route).focus(route.format.dialect)
            self._probed[route] = replace(focus, ops=self._aim.ops, large=self._aim.large)
        return self._probed[route]

    @property
    def probed(self) -> list[Route]:
        """The routes whose runtimes were asked what they support."""
        return list(self._probed)

    def can_take(self, route: Route, subject: GraphSubject) -> bool:
        focus = self._probed.get(route)
        too_new = focus and route.format.has_opsets and subject.graph.opset > focus.max_opset
        return not too_new and takes(route.format, subject)

    def scheduled(self, index: int) -> tuple[GraphSubject, str]:
        """Model number `index` of the seed, and its family."""
        turn, place = divmod(index, len(self._schedule))
        family = self._schedule[place]
        return self.draw(family, index, turn + place), family

    def draw(self, family: str, index: int, turn: int, op: str = "") -> GraphSubject:
        """`turn` chooses among the routes' focuses. `op` is a wish, which only the aimed families follow."""
        base = self.focuses[family][turn % len(self.focuses[family])]
        formats = {route.format for route in self.takers[family] if route.format.dialect == base.dialect}
        wished = replace(base, ops=(op,)) if op else base
        for attempt in range(ATTEMPTS):
            focus = self.steering.focus(index, wished) if family in STEERED and attempt < STEERED_ATTEMPTS else base
            draw = Draw(family, focus, f"{family}/{self._seed}/{index}/{attempt}")
            subject = _subject(f"{family}-{self._seed}-{index}", draw)
            if subject and any(takes(format, subject) for format in formats):
                return subject
        raise HarnessError(f"The family {family} gave no model that {base.dialect} can hold in {ATTEMPTS} tries.")
