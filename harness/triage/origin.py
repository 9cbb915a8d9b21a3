"""Finds the part of a small model in which its failure starts, so that one fault is not reported for each neighbour."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from archdiff.generators import workarounds
from archdiff.generators.graph import Graph, Input
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import GraphSubject, Subject, checked
from archdiff.harness.triage.reduce import TRY_EACH_NODE_UP_TO
from archdiff.harness.triage.reruns import Reruns

Origin = tuple[Subject, Trial]
LESSER = ("error", "mismatch")


def origin_of(reruns: Reruns, small: Subject, trial: Trial, bench: Route) -> Origin | None:
    return next(_Search(reruns, trial, bench).origins(small), None)


@dataclass(frozen=True)
class _Search:
    reruns: Reruns
    trial: Trial
    bench: Route

    def origins(self, small: Subject) -> Iterator[Origin]:
        if isinstance(small, GraphSubject) and small.graph.runs_twice:
            yield from self._earlier_run(small)
        if self.trial.verdict not in LESSER:  # a crash stays a finding of its own
            return
        has_few_nodes = 1 < small.size <= TRY_EACH_NODE_UP_TO
        if has_few_nodes:
            yield from self._wrong_heads(small)
        if small.graph:
            yield from self._failing_bodies(small, small.graph)
        if has_few_nodes and isinstance(small, GraphSubject):
            yield from self._failing_tails(small)
            if self.trial.route.format.read_as == "graphdef":
                yield from self._nodes_that_lose_the_layout(small)

    def _earlier_run(self, small: GraphSubject) -> Iterator[Origin]:
        """If the first set of inputs fails by itself, the rerun is not to blame."""
        alone = replace(small.graph, inputs=tuple(Input(each.name, each.earlier) for each in small.graph.inputs))
        return (each for each in self._tried(small, [alone]) if each[1].fails_like(self.trial))

    def _wrong_heads(self, small: Subject) -> Iterator[Origin]:
        """A wrong result upsets whichever op comes next."""
        for head in filter(None, (small.cut(range(count), keep_uses=True) for count in range(1, small.size))):
            # The bench first, since a head may meet a second and slower fault on the target.
            others = (self.reruns.attempt(route, head) for route in (self.bench, self.trial.route))
            if all((other := each) and each.verdict == "mismatch" for each in others) and other:
                yield head, other

    def _failing_bodies(self, small: Subject, graph: Graph) -> Iterator[Origin]:
        """An If or a Loop shows a fault of its body in words of its own."""
        bodies = (body.pruned() for body in list(graph.graphs())[1:])
        return (each for each in self._tried(small, bodies) if each[1].failed)

    def _failing_tails(self, small: GraphSubject) -> Iterator[Origin]:
        """A runtime that cannot be fed integers seems to need the node that computes them."""
        tails = self._tried(small, workarounds.tails_in_float32(small.model))
        return (each for each in tails if each[1].fails_like(self.trial))

    def _nodes_that_lose_the_layout(self, small: GraphSubject) -> Iterator[Origin]:
        """A node that takes an image in the wrong layout is right alone, and wrong beside any node that fixes one."""
        for framed, other in self._tried(small, workarounds.each_between_pools(small.model)):
            alone = (framed.cut([index]) for index in range(framed.size))
            trials = (each and self.reruns.attempt(self.trial.route, each) for each in alone)
            if other.verdict in LESSER and not any(each and each.failed for each in trials):
                yield framed, other

    def _tried(self, small: Subject, graphs: Iterable[Graph]) -> Iterator[Origin]:
        for subject in filter(None, (checked(small.name, graph) for graph in graphs)):
            if other := self.reruns.attempt(self.trial.route, subject):
                yield subject, other
