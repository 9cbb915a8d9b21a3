"""Generates models and runs each on every route that can take it. The host draws the next while the guests work."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from hypothesis.database import ExampleDatabase

from archdiff.generators import storage
from archdiff.generators.artifact import Inexpressible
from archdiff.generators.draw import Draw
from archdiff.generators.families import FAMILIES, ONLY_DIALECT, OPEN_FAMILIES
from archdiff.generators.focus import NEWEST_OPSET, Focus
from archdiff.generators.graph import Graph, InvalidGraph
from archdiff.generators.model import Model
from archdiff.generators.steering import Steering
from archdiff.harness.errors import HarnessError
from archdiff.harness.execution import support
from archdiff.harness.execution.executor import Pending
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import Format
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.run import Run
from archdiff.reports.results import Finding

NAMED_FOCUS_OPSET = min(21, NEWEST_OPSET)
REMEMBERED = "remembered"
MODELS_IN_FLIGHT = 8
ATTEMPTS = 50
RECURRING = 3


@dataclass(frozen=True)
class Budget:
    """Models are numbered from 0 within a seed. A shard takes every `stride`th, from `first`."""

    seed: int = 0
    examples: int | None = None
    seconds: float | None = None
    first: int = 0
    stride: int = 1

    def indices(self) -> Iterator[int]:
        if self.examples is None:
            return itertools.count(self.first, self.stride)
        return iter(range(self.first, self.examples, self.stride))

    def part(self, number: int, parts: int) -> Budget:
        return Budget(self.seed, self.examples, self.seconds, self.first + number * self.stride, self.stride * parts)

    def done(self, models: int, seconds: float) -> float:
        """The fraction of the budget that has been used."""
        planned = len(range(self.first, self.examples or 0, self.stride))
        return min(1.0, max(models / planned if planned else 0, seconds / self.seconds if self.seconds else 0))


@cache
def can_express(family: str, format: Format) -> bool:
    if ONLY_DIALECT.get(family, format.dialect) != format.dialect:
        return False
    draws = (Draw(family, Focus(format.dialect, NAMED_FOCUS_OPSET), f"trial/{n}") for n in range(12))
    return any(subject and _takes(format, subject) for subject in (_subject(family, draw) for draw in draws))


def _takes(format: Format, subject: GraphSubject) -> bool:
    try:
        return bool(subject.artifact(format))
    except Inexpressible:
        return False


@lru_cache(256)
def _subject(name: str, draw: Draw) -> GraphSubject | None:
    """Cached, so that the cells of a pytest run share a model's reference and files."""
    model = draw.model()
    return GraphSubject(name, model, draw) if model else None


def _culprits(finding: Finding, graph: Graph) -> list[str]:
    """A fault in reading constants shrinks to some op, such as Add, which is not to blame."""
    encodings: set[str] = {constant.encoding for constant in graph.constants if constant.encoding != "raw"}
    if encodings and len(graph.nodes) == 1:
        return sorted(encodings)
    return [] if finding.cause == "byte-order" else [node.op for node in graph.nodes]


class Campaign:
    def __init__(
        self,
        run: Run,
        routes: Sequence[Route],
        families: Sequence[str],
        budget: Budget,
        database: ExampleDatabase | None = None,
    ) -> None:
        """The routes have been started. With a database, faults that earlier runs met are tried first."""
        self._run, self.routes, self._budget, self._database = run, routes, budget, database
        self._steering = Steering(budget.seed)
        self._takers = {family: [r for r in routes if can_express(family, r.format)] for family in families or FAMILIES}
        usable = [family for family, takers in self._takers.items() if takers]
        turns = {family: 1 if families else OPEN_FAMILIES.get(family, 1) for family in usable}
        self._schedule = [
            family for turn in range(max(turns.values(), default=0)) for family in usable if turn < turns[family]
        ]
        self._probed: dict[Route, Focus] = {}
        self._focuses = {family: self._focuses_of(family) for family in usable}
        self._in_flight: deque[tuple[GraphSubject, str, list[Pending]]] = deque()

    @property
    def families(self) -> list[str]:
        """Those that some route can take."""
        return list(self._focuses)

    def _focuses_of(self, family: str) -> list[Focus]:
        if family not in OPEN_FAMILIES:
            return [Focus(self._takers[family][0].format.dialect, NAMED_FOCUS_OPSET)]
        asked: dict[tuple[object, ...], Focus] = {}
        for route in self._takers[family]:
            key = (route.runtime, route.target, route.format.dialect)
            if key not in asked:
                asked[key] = self._probed.get(route) or support.focus_for(self._run.executor, route)
            self._probed[route] = asked[key]
        return list(dict.fromkeys(asked.values()))

    def go(
        self,
        progress: Callable[[int, float], None] = lambda models, seconds: None,
        each_model: Callable[[GraphSubject], None] = lambda subject: None,
    ) -> None:
        """`progress` is told the models done and the seconds spent."""
        recorder, started = self._run.recorder, time.monotonic()
        try:
            for subject, family in itertools.chain(self._remembered(), self._generated()):
                each_model(subject)
                self._submit(subject, family)
                while len(self._in_flight) > MODELS_IN_FLIGHT:
                    self._settle_oldest()
                spent = time.monotonic() - started
                progress(recorder.summary.models, spent)
                recorder.checkpoint(self._steering.coverage)
                if self._budget.seconds and spent > self._budget.seconds:
                    break
            while self._in_flight:
                self._settle_oldest()
        finally:
            recorder.report.coverage = self._steering.coverage()

    def _generated(self) -> Iterator[tuple[GraphSubject, str]]:
        for index in self._budget.indices() if self._schedule else ():
            turn, place = divmod(index, len(self._schedule))
            family = self._schedule[place]
            focus = self._focuses[family][(turn + place) % len(self._focuses[family])]
            yield self._draw(family, focus, index), family

    def _draw(self, family: str, base: Focus, index: int) -> GraphSubject:
        seed, formats = self._budget.seed, {route.format for route in self._takers[family]}
        for attempt in range(ATTEMPTS):
            focus = self._steering.focus(index, base) if family in OPEN_FAMILIES and attempt < 3 else base
            subject = _subject(f"{family}-{seed}-{index}", Draw(family, focus, f"{family}/{seed}/{index}/{attempt}"))
            if subject and any(_takes(format, subject) for format in formats if format.dialect == base.dialect):
                return subject
        raise HarnessError(f"The family {family} gave no model that {base.dialect} can hold in {ATTEMPTS} tries.")

    def _remembered(self) -> Iterator[tuple[GraphSubject, str]]:
        if self._database is None:
            return
        self._takers[REMEMBERED] = list(self.routes)
        for key in sorted({self._key(route) for route in self.routes}):
            for number, stored in enumerate(sorted(self._database.fetch(key))):
                self._database.delete(key, stored)  # it is saved again if it still fails
                with contextlib.suppress(InvalidGraph):
                    name = f"{REMEMBERED}-{key.decode()}-{number}"
                    yield GraphSubject(name, Model.of(storage.loads(stored))), REMEMBERED

    @staticmethod
    def _key(route: Route) -> bytes:
        return f"{route.runtime.name}-{route.target.name}".encode()

    def _submit(self, subject: GraphSubject, family: str) -> None:
        pending = []
        for route in self._takers[family]:
            focus = self._probed.get(route)
            too_new = focus and route.format.has_opsets and subject.graph.opset > focus.max_opset
            if not too_new and _takes(route.format, subject):
                pending.append(self._run.executor.submit(route, subject.artifact(route.format)))
        self._steering.observe(subject.model)
        self._in_flight.append((subject, family, pending))

    def _settle_oldest(self) -> None:
        subject, family, pending = self._in_flight.popleft()
        self._run.recorder.summary.models += bool(pending)
        for each in pending:
            sighting = self._run.settle(subject, family, each.result())
            if sighting is None or sighting.subject.graph is None:
                continue
            finding, graph = self._run.recorder.findings[sighting.finding.id], sighting.subject.graph
            if finding.count == RECURRING:
                self._steering.found(_culprits(finding, graph))
            if self._database is not None and finding.count == 1 and not finding.known:
                self._database.save(self._key(sighting.trial.route), storage.dumps(graph))
