"""Generates models and runs each on every route that can take it. The host draws the next while the guests work."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hypothesis.database import DirectoryBasedExampleDatabase, ExampleDatabase

from archdiff.generators import storage
from archdiff.generators.graph import Graph, InvalidGraph
from archdiff.generators.model import Model
from archdiff.harness.execution.executor import Pending
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.session import MAX_BACKLOG
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.drawing import Aim, Drawer
from archdiff.harness.running.guide import SAVED, Guide
from archdiff.harness.running.run import Run
from archdiff.reports.results import Finding, Reach

REMEMBERED = "remembered"
MIN_AHEAD, MAX_BYTES_AHEAD = 8, 8 << 20
RECURRING = 3
GRACE, GRACE_SECONDS = 0.25, 30
"""For this share of --time after it, and at least so long, the last failures are still minimized."""
GROWTH_STEP = 1.25
"""The instructions reached are noted each time that the number of models has grown by this factor."""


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


def _culprits(finding: Finding, graph: Graph) -> list[str]:
    """A fault in reading constants shrinks to some op, such as Add, which is not to blame."""
    encodings: set[str] = {constant.encoding for constant in graph.constants if constant.encoding != "raw"}
    if encodings and len(graph.nodes) == 1:
        return sorted(encodings)
    return [] if finding.cause == "byte-order" else [node.op for node in graph.nodes]


@dataclass(frozen=True)
class _Flight:
    subject: GraphSubject
    family: str
    pending: list[Pending | Callable[[], Pending]]
    """A model that waits for a slow converter is sent to its runtime when its turn comes."""
    host_seconds: float
    nbytes: int


class Campaign:
    def __init__(
        self,
        run: Run,
        routes: Sequence[Route],
        aim: Aim,
        budget: Budget,
        database: ExampleDatabase | None = None,
        saving: Sequence[Route] = (),
    ) -> None:
        """The routes have been started. With a database, faults that earlier runs met are tried first.

        A guide sends some of its models along `saving`, the routes through the runtimes' own saved formats.
        """
        self._run, self.routes, self._aim, self._budget, self._database = run, routes, aim, budget, database
        self._drawer = Drawer(run.supports, routes, aim, budget.seed)
        self._steering, self._takers = self._drawer.steering, {**self._drawer.takers, SAVED: list(saving)}
        self._guide: Guide | None = None
        if aim.guided:
            corpus = DirectoryBasedExampleDatabase(run.settings.cache / "corpus")
            key = repr([sorted({route.label for route in routes}), aim, budget.first, budget.stride]).encode()
            self._guide = Guide(self._drawer, corpus, key, f"{budget.seed}-{budget.first}", bool(saving))
        self._in_flight: deque[_Flight] = deque()
        self._recurring: Counter[tuple[Route, frozenset[str]]] = Counter()
        self._settled = 0

    @property
    def families(self) -> list[str]:
        """Those that some route can take."""
        return list(self._drawer.focuses)

    @property
    def probed(self) -> list[Route]:
        return self._drawer.probed

    def go(
        self,
        progress: Callable[[int, float], None] = lambda models, seconds: None,
        each_model: Callable[[GraphSubject], None] = lambda subject: None,
    ) -> None:
        """`progress` is told the models done and the seconds spent."""
        recorder = self._run.recorder
        started = asked = time.monotonic()
        if seconds := self._budget.seconds:
            self._run.triage.reruns.deadline = started + seconds + max(seconds * GRACE, GRACE_SECONDS)
        try:
            for subject, family in itertools.chain(self._remembered(), self._generated()):
                each_model(subject)
                pending = self._submit(subject, family)
                self._in_flight.append(_Flight(subject, family, pending, time.monotonic() - asked, subject.nbytes))
                while self._is_far_ahead() and not self._run.triage.reruns.is_late:
                    self._settle_oldest()
                spent = time.monotonic() - started
                progress(recorder.summary.models, spent)
                recorder.checkpoint(self._steering.coverage)
                to_finish = spent * max(len(self._in_flight) - MIN_AHEAD, 0) / max(self._settled, 1)
                if self._budget.seconds and spent + to_finish > self._budget.seconds:
                    break
                asked = time.monotonic()
            while self._in_flight and not self._run.triage.reruns.is_late:
                self._settle_oldest()
            self._settle_what_has_come()
        finally:
            self._run.triage.reruns.deadline = math.inf
            recorder.report.coverage = self._steering.coverage()

    def _settle_what_has_come(self) -> None:
        """Once the time is up, a model that has no outcome yet is not waited for, and does not count."""
        arrived = [
            (flight, [each.result() for each in flight.pending if not callable(each) and each.ticket.outcome])
            for flight in self._in_flight
        ]
        if arrived:  # its guests may be busy with the others for a long time
            self._run.guests.close()
        for flight, trials in arrived:
            self._settle(flight, trials)

    def _is_far_ahead(self) -> bool:
        """A long lead keeps the guests busy during triage, but delays the steering. So it grows with the run."""
        count = len(self._in_flight)
        if count <= MIN_AHEAD:
            return False
        most = min(self._settled // (16 if self._guide else 4), MAX_BACKLOG)
        return count > most or sum(flight.nbytes for flight in self._in_flight) > MAX_BYTES_AHEAD

    def _generated(self) -> Iterator[tuple[GraphSubject, str]]:
        if self._guide:
            yield from self._guide.earlier()
        if self._drawer.focuses:
            yield from map(self._guide.next if self._guide else self._drawer.scheduled, self._budget.indices())

    def _remembered(self) -> Iterator[tuple[GraphSubject, str]]:
        if self._database is None:
            return
        for key in sorted({self._key(route) for route in self.routes}):
            for number, stored in enumerate(sorted(self._database.fetch(key))):
                self._database.delete(key, stored)  # it is saved again if it still fails
                with contextlib.suppress(InvalidGraph):
                    name = f"{REMEMBERED}-{key.decode()}-{number}"
                    yield GraphSubject(name, Model.of(storage.loads(stored)), generated=True), REMEMBERED

    @staticmethod
    def _key(route: Route) -> bytes:
        return f"{route.runtime.name}-{route.target.name}".encode()

    def _submit(self, subject: GraphSubject, family: str) -> list[Pending | Callable[[], Pending]]:
        pending: list[Pending | Callable[[], Pending]] = []
        for route in self._takers.get(family, self.routes):
            if self._drawer.can_take(route, subject):
                artifact = subject.artifact(route.format)
                if (
                    self._aim.spreads_large
                    and "threads" in route.runtime.axes
                    and not route.runtime.fixed_at_first_load
                ):
                    route = replace(route, threads=artifact.threads)
                send = partial(self._run.executor.submit, route, artifact)
                pending.append(send if self._run.executor.convert_ahead(route, artifact) else send(can_wait=True))
        self._steering.observe(subject.model)
        return pending

    def _settle_oldest(self) -> None:
        flight = self._in_flight.popleft()
        pending = [each() if callable(each) else each for each in flight.pending]
        trials = [each.result() for each in pending]
        if self._guide:
            instructions = sum(each.ticket.instructions for each in pending)
            seconds = flight.host_seconds + sum(trial.outcome.seconds for trial in trials)
            is_sound = not any(trial.failed for trial in trials)
            self._guide.observe(flight.subject, flight.family, instructions, seconds, is_sound)
        self._settle(flight, trials)

    def _settle(self, flight: _Flight, trials: Sequence[Trial]) -> None:
        run = self._run
        self._settled += 1
        run.recorder.summary.models += bool(trials)
        for trial in trials:
            sighting = run.settle(flight.subject, flight.family, trial)
            self._count_reached(trial.route)
            if sighting is None or sighting.subject.graph is None:
                continue
            finding, graph = run.recorder.findings[sighting.finding.id], sighting.subject.graph
            self._damp(trial.route, finding, graph)
            if self._database is not None and finding.count == 1 and not finding.known:
                self._database.save(self._key(sighting.trial.route), storage.dumps(graph))

    def _damp(self, route: Route, finding: Finding, graph: Graph) -> None:
        """All routes get the same models, so ops are drawn less only once they keep failing on each of them."""
        culprits = frozenset(_culprits(finding, graph))
        self._recurring[replace(route, threads=1), culprits] += 1
        if culprits and all(self._recurring[replace(each, threads=1), culprits] >= RECURRING for each in self.routes):
            self._steering.found(sorted(culprits))
            for each in self.routes:
                damped = self._run.recorder.report.damped
                damped[each.label] = sorted({*damped.get(each.label, ()), " with ".join(sorted(culprits))})

    def _count_reached(self, route: Route) -> None:
        """Adds the instructions that are new since the last call to the report."""
        if not (new := self._run.guests.reached(route.guest, route.runtime)):
            return
        report, key = self._run.recorder.report, route.target.key_of(route.runtime)
        reach, models = report.reach.setdefault(key, Reach()), report.summary.models
        for library, addresses in new.items():
            reach.libraries[library] = reach.libraries.get(library, 0) + len(addresses)
        report.summary.instructions[key] = sum(reach.libraries.values())
        if len(reach.growth) > 1 and reach.growth[-1][0] < GROWTH_STEP * reach.growth[-2][0]:
            reach.growth.pop()
        reach.growth.append((models, report.summary.instructions[key]))
