"""Finds the part of a small model in which its failure starts, so that one fault is not reported for each neighbour."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from archdiff.generators import workarounds
from archdiff.generators.focus import OLDEST_OPSET
from archdiff.generators.graph import Graph, Input
from archdiff.generators.ops.control import turns_of
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import GraphSubject, Subject, checked
from archdiff.harness.triage.reduce import TRY_EACH_NODE_UP_TO
from archdiff.harness.triage.reruns import Reruns
from archdiff.harness.triage.signature import STAND_IN
from archdiff.reports.results import FAILURES

Origin = tuple[Subject, Trial]
LESSER = ("error", "mismatch")
DIVISIONS = frozenset(("Div", "Mod"))


def origin_of(reruns: Reruns, small: Subject, trial: Trial, bench: Route) -> Origin | None:
    return next(_Search(reruns, trial, bench).origins(small), None)


def on_the_control(reruns: Reruns, small: Subject, trial: Trial) -> Origin | None:
    """What is garbage on both machines ends in its own way on each: a size may be refused, or be allocated."""
    route, version = trial.route, reruns.executor.version
    other = reruns.attempt(route.on_control, small) if route.on_control != route else None
    if not (other and other.failed) or other.ran_out_of_memory or version(route) != version(other.route):
        return None
    return (small, other) if trial.ran_out_of_memory or gives_way(trial, other) else None


def on_the_cpu(reruns: Reruns, small: Subject, trial: Trial) -> Origin | None:
    """What an optimizer breaks for every device ends in its own way on each."""
    other = reruns.attempt(trial.route.without_device, small)
    if not (other and other.failed and gives_way(trial, other) and (plain := trial.route.unoptimized)):
        return None
    return (small, other) if (mended := reruns.attempt(plain, small)) and mended.passed else None


def at_home(reruns: Reruns, small: Subject, trial: Trial) -> Origin | None:
    """A writer that fails does so for every runtime that would read its file."""
    route, home = trial.route, trial.route.at_home
    in_writer = trial.outcome.stage == "convert" and trial.written is None and route.writing(trial.artifact.format)
    if not in_writer or home.runtime is route.runtime or why_missing(home.target, home.runtime):
        return None
    other = reruns.attempt(home, small)
    return (small, other) if other and other.fails_like(trial) else None


def gives_way(trial: Trial, failure: Trial) -> bool:
    """Only a wrong shape may stand for a crash, since reading by wrong sizes ends in one."""
    return _can_give_way(trial) and (trial.verdict in LESSER or failure.symptom == "shape")


def _can_give_way(trial: Trial) -> bool:
    return trial.verdict in LESSER or (trial.verdict == "crash" and not trial.broke_heap)


def _bodies(small: Subject) -> list[Graph]:
    """A fault that depends on the values may show in only one turn."""
    if not small.graph or not (bodies := list(small.graph.graphs())[1:]):
        return []
    return [body.pruned() for body in (*bodies, *turns_of(small.graph))]


def _is_computed_in_the_run(head: Subject) -> bool:
    """A runtime may refuse a result that is known at load as an output, and yet hand it on rightly."""
    graph = head.graph
    return bool(graph and graph.inputs and not any(node.op in ("Shape", "Size") for node in graph.nodes))


@dataclass(frozen=True)
class _Search:
    reruns: Reruns
    trial: Trial
    bench: Route

    def origins(self, small: Subject) -> Iterator[Origin]:
        if isinstance(small, GraphSubject) and small.graph.runs_twice:
            yield from self._earlier_run(small)
        has_few_nodes = 1 < small.size <= TRY_EACH_NODE_UP_TO
        if self.trial.verdict == "crash":
            yield from self._parts_that_crash(small, has_few_nodes)
        if has_few_nodes and _can_give_way(self.trial):
            # A wrong divisor may be zero.
            divides = self.trial.symptom == "SIGFPE" and DIVISIONS.intersection(self.trial.artifact.ops[1:])
            yield from (each for each in self._wrong_heads(small) if divides or gives_way(self.trial, each[1]))
        if self.trial.verdict not in LESSER:
            return
        yield from self._failing_bodies(small)
        if has_few_nodes and isinstance(small, GraphSubject):
            yield from self._nodes_among_stand_ins(small)
            yield from self._plainer_forms(small)
            yield from self._opsets_with_kernels(small)
            if self.trial.route.format.read_as == "graphdef":
                yield from self._nodes_that_lose_the_layout(small)

    def _earlier_run(self, small: GraphSubject) -> Iterator[Origin]:
        """If the first set of inputs fails by itself, the rerun is not to blame."""
        alone = replace(small.graph, inputs=tuple(Input(each.name, each.earlier) for each in small.graph.inputs))
        return (each for each in self._that_fail(small, [alone]) if each[1].verdict == self.trial.verdict)

    def _wrong_heads(self, small: Subject) -> Iterator[Origin]:
        """A wrong result upsets whichever op comes next, and so does a node that raises by itself."""
        for head in filter(None, (small.cut(range(count), keep_uses=True) for count in range(1, small.size))):
            may_raise = self.trial.verdict == "error" and _is_computed_in_the_run(head)
            if other := self._failing(head, ["mismatch"]) or (self._failing(head, ["error"]) if may_raise else None):
                yield head, other

    def _failing_bodies(self, small: Subject) -> Iterator[Origin]:
        """An If or a Loop shows a fault of its body in words of its own."""
        return self._that_fail(small, _bodies(small))

    def _parts_that_crash(self, small: Subject, has_few_nodes: bool) -> Iterator[Origin]:
        """Whatever runs after a node that damages the heap can crash in any way. A folded node crashes in loading."""
        nodes = (small.cut([index]) for index in range(small.size if has_few_nodes else 0))
        parts = [*(each.graph for each in nodes if each and each.graph), *_bodies(small)]
        for part, other in self._that_fail(small, parts):
            if other.broke_heap or other.symptom == self.trial.symptom:
                yield part, other

    def _nodes_among_stand_ins(self, small: GraphSubject) -> Iterator[Origin]:
        """If the nodes fail without their stand-ins too, those only change how the fault shows."""
        kept = [index for index, node in enumerate(small.graph.nodes) if node.op != STAND_IN]
        part = small.cut(kept) if 0 < len(kept) < small.size else None
        if part and (other := self._failing(part, [self.trial.verdict, "mismatch"])):
            yield part, other

    def _opsets_with_kernels(self, small: GraphSubject) -> Iterator[Origin]:
        """An optimizer cannot be shown to be at fault in an opset whose ops run only once they are fused."""

        def lacks_kernels(subject: Subject) -> bool:
            other = (plain := self.bench.unoptimized) and self.reruns.attempt(plain, subject)
            return bool(other and other.verdict == "unsupported")

        opsets = range(small.graph.opset - 1, OLDEST_OPSET - 1, -1) if lacks_kernels(small) else ()
        for subject, other in self._that_fail(small, (replace(small.graph, opset=opset) for opset in opsets)):
            if other.fails_like(self.trial) and not lacks_kernels(subject):
                yield subject, other

    def _plainer_forms(self, small: GraphSubject) -> Iterator[Origin]:
        # A runtime that cannot be fed integers seems to need the node that computes them.
        for tail, other in self._that_fail(small, workarounds.tails_in_float32(small.model)):
            # Wrong numbers that are not whole show as a wrong dtype only among integers.
            if other.fails_like(self.trial) or (self.trial.symptom, other.symptom) == ("dtype", "values"):
                yield tail, other
        forms = chain(
            # A node that reads only constants keeps a needless one beside it.
            workarounds.with_data_fed(small.model),
            # A fusion reaches into functions.
            workarounds.with_functions_inlined(small.model),
            # An optimizer that removes an idle node only brings its neighbours together.
            workarounds.without_idle_nodes(small.model),
        )
        yield from (each for each in self._that_fail(small, forms) if each[1].fails_like(self.trial))

    def _nodes_that_lose_the_layout(self, small: GraphSubject) -> Iterator[Origin]:
        """A node that takes an image in the wrong layout is right alone, and wrong beside any node that fixes one."""
        for framed, other in self._that_fail(small, workarounds.each_between_pools(small.model)):
            # An op that the writer has added, or a pool that is wrong by itself, would bring a fault of its own.
            added = Counter(other.artifact.ops) - Counter(self.trial.artifact.ops)
            pools = (framed.cut([n]) for n, node in enumerate(framed.graph.nodes) if node.op == "MaxPool")
            trials = (pool and self.reruns.attempt(self.trial.route, pool) for pool in pools)
            if other.verdict in LESSER and {*added} <= {"MaxPool"} and all(each and each.passed for each in trials):
                yield framed, other

    def _that_fail(self, small: Subject, graphs: Iterable[Graph]) -> Iterator[tuple[GraphSubject, Trial]]:
        for subject in filter(None, (checked(small.name, graph) for graph in graphs)):
            if other := self._failing(subject):
                yield subject, other

    def _failing(self, subject: Subject, verdicts: Collection[str] = FAILURES) -> Trial | None:
        """The bench goes first, since a part may meet a second and slower fault on the target.

        If that fault makes it end otherwise there, the bench's trial is the one that shows the origin.
        """
        if not (on_bench := self.reruns.attempt(self.bench, subject)) or on_bench.verdict not in verdicts:
            return None
        if not (on_target := self.reruns.attempt(self.trial.route, subject)) or not on_target.failed:
            return None
        return on_target if on_target.verdict in verdicts else on_bench
