"""Steers a campaign by the guest instructions that its models are the first to reach."""

from __future__ import annotations

import contextlib
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from hypothesis.database import ExampleDatabase

from archdiff.generators import storage
from archdiff.generators.aim import op_names
from archdiff.generators.graph import InvalidGraph
from archdiff.generators.model import Model
from archdiff.generators.variation import vary
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.drawing import Drawer

CORPUS, VARIED, SAVED, BY_OP = "corpus", "varied", "saved", "random"
MEMORY = 0.97
"""How much of a source's record is left after one more of its models."""
EXPLORING = 0.15
MAX_KEPT, MAX_KEPT_BYTES = 4000, 1 << 17


@dataclass
class _Record:
    """It starts as a hopeful guess, so that everything is tried."""

    gain: float = 10.0
    seconds: float = 0.02

    def add(self, gain: float, seconds: float) -> None:
        self.gain, self.seconds = MEMORY * self.gain + gain, MEMORY * self.seconds + seconds

    @property
    def rate(self) -> float:
        return self.gain / self.seconds


class Guide:
    def __init__(self, drawer: Drawer, corpus: ExampleDatabase, key: bytes, seed: str, can_save: bool = False) -> None:
        """`key` names the runtimes and targets, since a corpus is about their code.

        With `can_save`, kept models also come back as SAVED, for the formats in which a runtime saves a model itself.
        """
        self._from_kept = (VARIED, SAVED) if can_save else (VARIED,)
        self._drawer, self._corpus, self._key, self._seed = drawer, corpus, key, seed
        self._rng = random.Random(seed)
        self._sources = {family: _Record() for family in drawer.focuses}
        self._ops: dict[str, _Record] = defaultdict(_Record)
        self._kept: list[bytes] = []
        self._replaying: dict[str, bytes] = {}

    def earlier(self) -> Iterator[tuple[GraphSubject, str]]:
        """What earlier runs kept. It gives their coverage back quickly."""
        for number, stored in enumerate(sorted(self._corpus.fetch(self._key), key=len)):
            try:
                subject = GraphSubject(f"{CORPUS}-{number}", Model.of(storage.loads(stored)), generated=True)
            except InvalidGraph:
                self._corpus.delete(self._key, stored)
                continue
            self._replaying[subject.name] = stored
            yield subject, CORPUS

    def next(self, index: int) -> tuple[GraphSubject, str]:
        source = self._choose(self._sources, self._drawer.turns)
        if source == SAVED:
            model = Model.of(storage.loads(self._rng.choice(self._kept)))
            return GraphSubject(f"{SAVED}-{self._seed}-{index}", model, generated=True), SAVED
        if source == VARIED:
            if subject := self._varied(index):
                return subject, VARIED
            self._sources[VARIED].add(0, 0.01)
            source = self._rng.choice(list(self._drawer.focuses))
        is_wished = source == BY_OP and self._ops and not self._drawer.focuses[source][0].ops and index % 2
        return self._drawer.draw(source, index, index // 2, self._choose(self._ops) if is_wished else ""), source

    def _choose(self, records: dict[str, _Record], turns: Mapping[str, int] | None = None) -> str:
        """`turns` are the shares of an unguided run, which hold until the records say otherwise."""
        power = 0 if self._rng.random() < EXPLORING else 2
        weights = [(turns or {}).get(name, 1) * record.rate**power + 1e-9 for name, record in records.items()]
        return self._rng.choices(list(records), weights)[0]

    def _varied(self, index: int) -> GraphSubject | None:
        """Later finds are rarer code, so they are varied more often."""
        parent = self._kept[int(len(self._kept) * math.sqrt(self._rng.random()))]
        focus = self._rng.choice([focus for focuses in self._drawer.focuses.values() for focus in focuses])
        model = vary(Model.of(storage.loads(parent)), focus, f"{self._seed}/{index}")
        return GraphSubject(f"{VARIED}-{self._seed}-{index}", model, generated=True) if model else None

    def observe(self, subject: GraphSubject, source: str, instructions: int, seconds: float, is_sound: bool) -> None:
        """A model that failed is not kept, or the run would circle around its fault."""
        gain = math.sqrt(instructions)  # one large kernel must not outweigh many small finds
        if source in self._sources:
            self._sources[source].add(gain, seconds)
            for op in filter(_can_be_wished, dict.fromkeys(node.op for node in subject.graph.nodes)):
                self._ops[op].add(gain / subject.size, seconds / subject.size)
        if source == SAVED:
            return
        stored = self._replaying.pop(subject.name, None)
        if not (instructions and is_sound and subject.nbytes <= MAX_KEPT_BYTES):
            if stored:
                self._corpus.delete(self._key, stored)
        elif len(self._kept) < MAX_KEPT:
            self._kept.append(stored or storage.dumps(subject.graph))
            self._corpus.save(self._key, self._kept[-1])
            for name in self._from_kept:
                self._sources.setdefault(name, _Record())


@cache
def _can_be_wished(op: str) -> bool:
    with contextlib.suppress(ValueError):
        return op_names([op]) == (op,)
    return False
