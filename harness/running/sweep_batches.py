"""Runs many kernel cases on one load, and splits a model that fails until each case has an ending of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby

from archdiff.generators.artifact import Artifact, Inexpressible
from archdiff.generators.sweep.batch import feeds_of, side_by_side, with_free_axes
from archdiff.generators.sweep.cases import KernelCase
from archdiff.harness.compare import compare
from archdiff.harness.execution.executor import Pending
from archdiff.harness.execution.messages import Outputs
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import is_narrow
from archdiff.harness.models.subject import GraphSubject, Subject, checked
from archdiff.harness.triage.localize import Failure
from archdiff.harness.triage.reruns import Reruns

MOST_NODES, MOST_BYTES = 48, 1 << 20
PARTS = 4
Series = Sequence[KernelCase]
"""Cases of one form. They take turns in the same nodes."""


@dataclass(frozen=True, eq=False)
class Batch:
    series: Sequence[Series]
    sent: Pending | Callable[[], Pending] | None
    """A model that waits for a slow converter is sent when its turn comes. None if the format cannot hold it."""

    @property
    def has_come(self) -> bool:
        return isinstance(self.sent, Pending) and self.sent.ticket.outcome is not None

    @cached_property
    def cases(self) -> list[KernelCase]:
        return [case for each in self.series for case in each]


@dataclass(frozen=True)
class Company:
    """A batch in which a case went wrong, and the case's place in it."""

    batch: Batch
    trial: Trial
    series: Series
    turn: int


@dataclass(frozen=True)
class Ending:
    case: KernelCase
    trial: Trial | None = None
    """How it fails with fixed axes, if it does. With a `company`, that is its share of a batch's outputs."""
    company: Company | None = None


def subject_of(case: KernelCase) -> GraphSubject:
    return GraphSubject(f"sweep-{case.name}", case.model, generated=True)


class Batches:
    def __init__(self, reruns: Reruns, route: Route, is_wanted: Callable[[KernelCase], bool], is_hasty: bool) -> None:
        """A failing model's parts leave out the cases that are no longer wanted."""
        self._reruns, self.route, self._is_wanted, self._is_hasty = reruns, route, is_wanted, is_hasty
        self._has_series = route.runtime.reusable and route.format.dialect == "onnx"

    def send(self, cases: Iterable[KernelCase], fixed: Iterable[KernelCase] = ()) -> list[Batch]:
        """The `fixed` cases get nodes of their own, with no free axes."""
        forms: dict[Hashable, list[KernelCase]] = {case.name: [case] for case in fixed}
        for case in cases:
            forms.setdefault(case.form if self._has_series else case.name, []).append(case)
        alike: dict[object, list[Series]] = defaultdict(list)
        for series in forms.values():  # a shorter one repeats its last case
            model = series[0].model
            # onnxruntime's binding gives narrow types only in a model that has no strings or sequences.
            has_narrow = any(is_narrow(each.dtype) for each in model.readings[0])
            alike[model.graph.opset, has_narrow, (len(series) ** 2 - 1).bit_length()].append(series)
        return [self._sent(batch, can_wait=True) for each in alike.values() for batch in _filled(each)]

    def run(self, cases: Iterable[KernelCase], fixed: Iterable[KernelCase] = ()) -> Iterator[Ending]:
        return (ending for batch in self.send(cases, fixed) for ending in self.endings(batch))

    def alone(self, subject: Subject) -> Trial:
        with self._reruns.hasty(self._is_hasty):
            return self._reruns.executor.run(self.route, subject.artifact(self.route.format))

    def endings(self, batch: Batch) -> Iterator[Ending]:
        trial = (batch.sent() if callable(batch.sent) else batch.sent).result() if batch.sent else None
        if len(batch.cases) == 1:
            yield from [Ending(batch.cases[0], None if trial.passed else trial)] if trial else ()
        elif trial and _has_each_output(trial):
            yield from self._taken_apart(batch, trial)
        else:
            yield from self._split(batch, trial)

    def with_free_axes(self, company: Company) -> Failure | None:
        """The case's own nodes after the case before it, if that fails."""
        series, turn = company.series, company.turn
        if len(series) == 1:
            return None
        runs = [feeds_of([case.model]) for case in (*series[turn + 1 :], *series[: turn + 1])]
        graph = with_free_axes(side_by_side([series[turn].model]), runs).graph
        inputs = tuple(replace(x, axis_names=()) for x in graph.inputs)
        small = checked(f"sweep-{series[turn].name}", replace(graph, inputs=inputs))
        return (small, trial) if small and not (trial := self.alone(small)).passed else None

    def _split(self, batch: Batch, trial: Trial | None) -> Iterator[Ending]:
        """A failure that none of the parts has is laid on the last case, so that it is not lost."""
        hangs, last = bool(trial and trial.verdict == "timeout"), batch.series[-1]
        is_explained, held = not trial or trial.outcome.declined or trial.outcome.status == "ok", None
        for part in _parts(batch.series):
            wanted = [each for each in ([*filter(self._is_wanted, series)] for series in part) if each]
            is_explained |= sum(map(len, wanted)) < sum(map(len, part))
            for ending in self.endings(self._sent(wanted, is_hasty=hangs)) if wanted else ():
                is_explained |= bool(ending.trial or ending.company)
                if ending.case is last[-1]:
                    held = ending
                else:
                    yield ending
        if held:
            yield (
                held if is_explained or not trial else replace(held, company=Company(batch, trial, last, len(last) - 1))
            )

    def _sent(self, series: Sequence[Series], can_wait: bool = False, is_hasty: bool = False) -> Batch:
        executor = self._reruns.executor
        try:
            artifact = self._artifact(series)
        except Inexpressible:
            return Batch(series, None)
        room = 8 * sum(x.value.nbytes for each in series for case in each for x in case.model.readings[0])
        send = partial(executor.submit, self.route, artifact, room=room)
        if can_wait and executor.convert_ahead(self.route, artifact):
            return Batch(series, send)
        with self._reruns.hasty(is_hasty or self._is_hasty):
            return Batch(series, send(can_wait=can_wait))

    def _artifact(self, series: Sequence[Series]) -> Artifact:
        *earlier, last = ([case.model for case in turn] for turn in _turns(series))
        if not earlier:
            return GraphSubject("", side_by_side(last) if last[1:] else last[0]).artifact(self.route.format)
        runs = [feeds_of(turn) for turn in (*earlier, last)]
        artifact = GraphSubject("", with_free_axes(side_by_side(last), runs)).artifact(self.route.format)
        return replace(artifact, before=tuple(runs[:-1]))

    def _taken_apart(self, batch: Batch, trial: Trial) -> Iterator[Ending]:
        """What is wrong with free axes runs again with fixed ones, since that makes a plainer finding."""
        turns, wrong = _turns(batch.series), dict[KernelCase, Ending]()
        for run in trial.outcome.runs if len(turns) > 1 or not trial.passed else ():
            end = 0
            for case, series in zip(turns[run.set], batch.series, strict=True):
                start, end = end, end + len(case.model.readings[0])
                readings = case.model.readings if len(turns) > 1 else [trial.artifact.expected[start:end]]
                if run.set < len(series) and compare(readings, run.tensors[start:end]).verdict == "mismatch":
                    outcome = replace(trial.outcome, runs=[Outputs(run.tensors[start:end], case.model.layouts)])
                    own = replace(trial, artifact=subject_of(case).artifact(self.route.format), outcome=outcome)
                    wrong |= {} if own.passed else {case: Ending(case, own, Company(batch, trial, series, run.set))}
        yield from (Ending(case) for case in batch.cases if case not in wrong)
        if len(turns) == 1:
            yield from wrong.values()
            return
        for fixed in self.send((), filter(self._is_wanted, wrong)):
            for each in self.endings(fixed):
                yield each if each.trial else replace(each, company=wrong[each.case].company)


def whole_of(company: Company) -> Failure:
    """The batch up to the case's turn. Only one of a single run has a graph that says all, and can be minimized."""
    trial, turn, turns = company.trial, company.turn, _turns(company.batch.series)
    name, models = f"sweep-{company.series[turn].name}-and-others", [case.model for case in turns[turn]]
    if len(turns) == 1:
        return GraphSubject(name, side_by_side(models), generated=True), trial
    if trial.outcome.status == "ok":
        before, readings = trial.artifact.before[:turn], side_by_side(models).readings
        artifact = replace(trial.artifact, inputs=feeds_of(models), before=before, readings=readings, origin=None)
        outcome = replace(trial.outcome, runs=[run for run in trial.outcome.runs if run.set <= turn])
        trial = replace(trial, artifact=artifact, outcome=outcome)
    return Subject(name, trial.artifact), trial


def _has_each_output(trial: Trial) -> bool:
    """On a device, only a case by itself tells whether it fell back to the CPU."""
    where, runs, artifact = trial.outcome.placement, trial.outcome.runs, trial.artifact
    is_whole = all(
        len(run.tensors) == len(artifact.expected) and artifact.layouts in (None, run.layouts) for run in runs
    )
    return trial.outcome.status == "ok" and is_whole and (not where or where.on_device == where.nodes)


def _turns(series: Sequence[Series]) -> list[list[KernelCase]]:
    return [[each[min(turn, len(each) - 1)] for each in series] for turn in range(max(map(len, series)))]


def _filled(series: Sequence[Series]) -> Iterator[Sequence[Series]]:
    """Batches of about one size."""
    size = sum(subject_of(case).nbytes for each in series for case in each)
    count = min(max(-(-len(series) // MOST_NODES), -(-size // MOST_BYTES)), len(series))
    return (series[len(series) * number // count : len(series) * (number + 1) // count] for number in range(count))


def _parts(series: Sequence[Series]) -> list[Sequence[Series]]:
    """What stops a load is most often one op or one dtype. A series that fails by itself has its axes fixed."""
    for key in (lambda each: each[0].op, lambda each: each[0].dtype):
        if len(groups := [list(group) for _, group in groupby(series, key)]) > 1:
            return [*groups]
    if len(series) == 1:
        first, *rest = ([case] for case in series[0])
        return [[first], rest]
    step = -(-len(series) // PARTS)
    return [series[start : start + step] for start in range(0, len(series), step)]
