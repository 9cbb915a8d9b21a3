"""Sweeps one route: which cases go to the target, and in which order."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, filterfalse, islice

from archdiff.generators.graph import Encoding
from archdiff.generators.registry import Op
from archdiff.generators.sweep.cases import (
    KernelCase,
    Manner,
    folded_model,
    kernel_cases,
    swept_dtypes,
    swept_ops,
    unswept_dtypes,
)
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import Miss
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.jobs import Tell
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.run import Run
from archdiff.harness.running.sweep_batches import Batch
from archdiff.harness.running.sweep_cells import cell_of
from archdiff.harness.running.sweep_judge import SWEEP, Judge, status_of
from archdiff.harness.triage.byteswap import plain_model

CASES_AT_ONCE, BATCHES_AHEAD = 1000, 60
SCOUTS = 3
"""So many cases must be refused before a cell that the probes found lacking is left at that."""


class Sweep:
    """The control is quick, so it goes first as a pilot. The target then gets few models that must be split."""

    def __init__(self, run: Run, route: Route, selection: Selection) -> None:
        """The route has been started."""
        self._run, self._route, self._seed, self._only = run, route, selection.seed, selection.aim.ops
        self._judge = judge = Judge(run, route, selection.baseline.kernels)
        self._cells, self._target, self._pilot = judge.cells, judge.target, judge.pilot
        self._support, self._version = run.supports.of(route), run.executor.version(route)
        self._manner = self._found_manner()
        self._doubtful: list[Iterable[KernelCase]] = []
        """Runs of cases that the pilot refused or failed in one way."""

    def go(self, tell: Tell, first: int = 0, stride: int = 1) -> None:
        """A shard takes every `stride`th op, from `first`."""
        ops, waiting = swept_ops(self._manner.dialect, self._only)[first::stride], deque[Batch]()
        cases: list[KernelCase] = []
        for number, op in enumerate(ops, start=1):
            for place, (dtype, opsets) in enumerate(swept_dtypes(op, self._manner.dialect).items()):
                cases += self._cases(op, dtype, opsets[0], is_usual=place == 0)
                self._run.guests.keep_busy()
            for dtype in unswept_dtypes(op, self._manner.dialect):
                self._cells.note((op.name, dtype), "untested", "archdiff has no case of it.")
            if self._judge.is_dear or len(cases) >= CASES_AT_ONCE or number == len(ops):
                waiting += self._send_sound(cases)
                cases = []
            while len(waiting) > BATCHES_AHEAD * (number < len(ops)) or (waiting and waiting[0].has_come):
                self._judge.settle(waiting.popleft(), is_piloted=bool(self._pilot))
            tell(self._run.recorder.summary.kernel_cases, number / len(ops))
        self._settle_doubtful()
        self._cells.flush()

    def _found_manner(self) -> Manner:
        """An encoding that the target cannot read at all is one finding, and is then left out."""
        run, route, manner = self._run, self._route, Manner(self._route.format.dialect, self._support.max_opset)
        subjects = {each: GraphSubject(f"sweep-{each}", plain_model(each), generated=True) for each in manner.encodings}
        trials = {encoding: run.triage.reruns.attempt(route, subject) for encoding, subject in subjects.items()}
        readable: list[Encoding] = [each for each in manner.encodings if (trial := trials[each]) and trial.passed]
        for encoding, trial in trials.items() if readable and self._judge.control else ():
            if trial and trial.failed:
                run.settle(subjects[encoding], SWEEP, trial)
        folded = run.triage.reruns.attempt(
            (self._judge.control or self._target).route, GraphSubject(SWEEP, folded_model())
        )
        return replace(manner, encodings=tuple(readable) or manner.encodings, folds=bool(folded and folded.passed))

    def _send_sound(self, cases: list[KernelCase]) -> list[Batch]:
        """Sends the cases that the pilot gets right. The others may damage a worker's memory, so they come last."""
        if not self._pilot:
            return self._target.send(cases)
        others, fixed, failures = defaultdict[object, list[KernelCase]](list), set[KernelCase](), list[Trial]()
        sound: list[KernelCase] = []
        for ending in self._pilot.run(cases):
            if (trial := ending.trial) and trial.outcome.status in ("crash", "timeout"):
                # Nothing that the target does with it could be a finding, and emulating it would take long.
                self._judge.crashing.add(ending.case.op)
                said = f"Case {ending.case.number}, on the control: {trial.detail}"
                self._cells.note(cell_of(ending.case), status_of(trial, here=False), said)
            elif trial:
                others[cell_of(ending.case), trial.verdict].append(ending.case)
                failures += [trial] * trial.missed
            else:
                sound.append(ending.case)
                fixed.update(ending.company.series if ending.company else ())
        self._run.triage.reruns.retire_workers(*failures[:1])
        self._doubtful += others.values()
        return self._target.send((each for each in sound if each not in fixed), filter(fixed.__contains__, sound))

    def _cases(self, op: Op, dtype: str, since: int, is_usual: bool) -> Iterable[KernelCase]:
        if since > self._manner.max_opset:
            self._cells.note((op.name, dtype), "unsupported", f"It needs opset {since}.")
            return ()
        drawn = kernel_cases(op, dtype, self._manner, self._seed)
        firsts = list(islice(drawn, SCOUTS))
        if firsts and all(map(self._excuse, firsts)):
            self._cells.note((op.name, dtype), "unsupported", self._excuse(firsts[0]))
            return ()
        cases = filterfalse(self._excuse, chain(firsts, drawn))
        if not (scouts := list(islice(cases, SCOUTS if is_usual else 1))):
            self._cells.note((op.name, dtype), "untested", f"No case can be written in {self._route.format.name}.")
        elif (op.name, dtype) in self._support.avoid:
            trials = [ending.trial for each in scouts for ending in (self._pilot or self._target).run([each])]
            if trials and (first := trials[0]) and all(each and each.verdict == "unsupported" for each in trials):
                if self._route.has_own_build or (self._judge.control and (is_usual or not self._pilot)):
                    self._doubtful.append(chain(scouts, cases))
                elif self._cells.was_right(scouts[0]):
                    return chain(scouts, cases)
                else:
                    said = f"On the control: {first.detail}" if self._pilot else first.detail
                    self._cells.note((op.name, dtype), "untested" if first.outcome.declined else "unsupported", said)
                return ()
        return chain(scouts, cases)

    def _excuse(self, case: KernelCase) -> str:
        """What the runtime's manual says that would excuse any result of the case."""
        graph = case.model.graph
        inputs, constants = [each.data for each in graph.inputs], [each.data for each in graph.constants]
        miss = Miss(self._version, "values", inputs, [each.value for each in case.model.readings[0]], constants)
        return self._route.runtime.declared_limit(miss)

    def _settle_doubtful(self) -> None:
        """The first of each run goes to the target by itself. If it fares as on the pilot, it stands for the rest."""
        runs = [iter(each) for each in self._doubtful]
        firsts = [self._target.send([next(each)]) for each in runs]
        for rest, (first,) in zip(runs, firsts, strict=True):
            if not self._judge.settle(first, is_piloted=False):
                for batch in self._target.send(filter(self._judge.is_wanted, rest)):
                    self._judge.settle(batch, is_piloted=False)
        if self._pilot and self._route.runtime.fork_safe:
            self._run.guests.session(self._route.guest, self._route.runtime).retire_worker()
