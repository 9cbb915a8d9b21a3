"""Sweeps one route. What the control or the published build gets wrong too goes on the map, and the rest to triage."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, filterfalse, islice

from archdiff.generators.graph import Encoding
from archdiff.generators.registry import Op
from archdiff.generators.sweep.cases import KernelCase, Manner, folded_model, kernel_cases, swept_dtypes, swept_ops
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import CPU, Miss
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.running.jobs import Tell
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.run import Run
from archdiff.harness.running.sweep_batches import Batch, Batches, Ending, subject_of
from archdiff.harness.running.sweep_cells import Cell, Cells, cell_of
from archdiff.harness.triage.byteswap import plain_model
from archdiff.reports.results import KernelStatus

SWEEP = "sweep"
"""Its family in a report."""
CASES_AT_ONCE, BATCHES_AHEAD = 1000, 60
SCOUTS = 3
"""So many cases must be refused before a cell that the probes found lacking is left at that."""
MISSES_IF_DEAR = 4
"""Where each model is compiled, a cell is given up once so many more of its cases have failed than passed."""
NEWS_AN_OP, OPS_WITH_NEWS = 2, 25
"""Once so many cases of an op have shown a new finding, or so many ops have, further failures only go on the map."""
NOT_EXAMINED = "Not examined, since the run has new findings enough."


class Sweep:
    """The control is quick, so it goes first as a pilot. The target then gets few models that must be split."""

    def __init__(self, run: Run, route: Route, selection: Selection) -> None:
        """The route has been started."""
        self._run, self._route, self._seed, self._only = run, route, selection.seed, selection.aim.ops
        self._cells = Cells(run, route, selection.baseline.kernels)
        self._is_dear = route.runtime.slow or any(step.converter.slow for step in route.steps(route.format.written))
        control = _control(run, route)
        can_pilot = bool(control and not (self._is_dear or control.target.is_emulated))
        self._target = Batches(run.triage.reruns, route, self._is_wanted, is_hasty=False)
        self._control = control and Batches(run.triage.reruns, control, lambda case: True, is_hasty=can_pilot)
        self._pilot = self._control if can_pilot else None
        self._support, self._version = run.supports.of(route), run.executor.version(route)
        self._manner = self._found_manner()
        self._doubtful: list[Iterable[KernelCase]] = []
        """Runs of cases that the pilot refused or failed in one way."""
        self._news: Counter[str] = Counter()

    def go(self, tell: Tell, first: int = 0, stride: int = 1) -> None:
        """A shard takes every `stride`th op, from `first`."""
        ops, waiting = swept_ops(self._manner.dialect, self._only)[first::stride], deque[Batch]()
        cases: list[KernelCase] = []
        for number, op in enumerate(ops, start=1):
            for place, (dtype, opsets) in enumerate(swept_dtypes(op, self._manner.dialect).items()):
                cases += self._cases(op, dtype, opsets[0], is_usual=place == 0)
                self._run.guests.keep_busy()
            if self._is_dear or len(cases) >= CASES_AT_ONCE or number == len(ops):
                waiting += self._send_sound(cases)
                cases = []
            while len(waiting) > BATCHES_AHEAD * (number < len(ops)) or (waiting and waiting[0].has_come):
                self._settle(waiting.popleft(), is_piloted=bool(self._pilot))
            tell(self._run.recorder.summary.kernel_cases, number / len(ops))
        self._settle_doubtful()
        self._cells.flush()

    def _found_manner(self) -> Manner:
        """An encoding that the target cannot read at all is one finding, and is then left out."""
        run, route, manner = self._run, self._route, Manner(self._route.format.dialect, self._support.max_opset)
        subjects = {each: GraphSubject(f"sweep-{each}", plain_model(each), generated=True) for each in manner.encodings}
        trials = {encoding: run.triage.reruns.attempt(route, subject) for encoding, subject in subjects.items()}
        readable: list[Encoding] = [each for each in manner.encodings if (trial := trials[each]) and trial.passed]
        for encoding, trial in trials.items() if readable and self._control else ():
            if trial and trial.failed:
                run.settle(subjects[encoding], SWEEP, trial)
        folded = run.triage.reruns.attempt((self._control or self._target).route, GraphSubject(SWEEP, folded_model()))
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
                status = _status(trial, here=False)
                self._cells.note(
                    cell_of(ending.case), status, f"Case {ending.case.number}, on the control: {trial.detail}"
                )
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
                if self._pilot and (is_usual or self._route.has_own_build):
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
            if not self._settle(first, is_piloted=False):
                for batch in self._target.send(filter(self._is_wanted, rest)):
                    self._settle(batch, is_piloted=False)
        if self._pilot and self._route.runtime.fork_safe:
            self._run.guests.session(self._route.guest, self._route.runtime).retire_worker()

    def _settle(self, batch: Batch, is_piloted: bool) -> bool:
        """Whether each of its cases failed as it does elsewhere."""
        statuses, in_company = set[KernelStatus](), list[Ending]()
        for ending, there in self._with_controls(self._target.endings(batch), is_piloted):
            case = ending.case
            if ending.trial and (status := self._without_finding(ending, ending.trial, there)):
                self._cells.other(case, status, ending.trial.detail)
            elif ending.trial and not (trial := self._by_itself(ending, ending.trial)).passed:
                status = self._triage(subject_of(case), trial, case)
            elif ending.company:
                in_company.append(ending)
                status = "right"
            else:
                self._cells.right(case)
                status = "right"
            statuses.add(status)
        # Beside a case that fails by itself, others may be wrong through no fault of their own.
        if not (in_company and statuses == {"right"} and self._settle_in_company(in_company[0], is_piloted)):
            for ending in in_company[:1]:
                self._cells.right(ending.case)
        for ending in in_company[1:]:
            self._cells.right(ending.case)
        self._cells.flush()
        return statuses.isdisjoint({"right", "wrong-here", "missing-here"})

    def _with_controls(self, endings: Iterable[Ending], is_piloted: bool) -> Iterator[tuple[Ending, Trial | None]]:
        """Each with the control's trial, if it did not pass there either. Wrong results go there together."""
        wrong: dict[KernelCase, Ending] = {}
        for ending in endings:
            if not ending.trial or is_piloted or not self._control:
                yield ending, None
            elif ending.company:
                wrong[ending.case] = ending
            else:
                there = self._control.alone(subject_of(ending.case))
                self._run.triage.reruns.retire_workers(*[there] * there.missed)
                yield ending, None if there.passed else there
        for other in self._control.run((), wrong) if self._control else ():
            yield wrong[other.case], other.trial

    def _without_finding(self, ending: Ending, trial: Trial, there: Trial | None) -> KernelStatus | None:
        if trial.outcome.declined or trial.fell_back:
            return "unsupported" if trial.fell_back else "untested"
        if self._route.has_own_build:
            published = self._run.triage.published.failing_too(self._by_itself(ending, trial))
            return _status(published, here=bool(self._control and not there)) if published else None
        if not self._control:
            if not self._is_dear and self._by_itself(ending, trial).passed:
                return None
            return None if self._cells.was_right(ending.case) and not trial.limit else _status(trial, here=False)
        if trial.limit or (there and (there.failed or there.missed or not trial.failed)):
            return _status(there if there and there.limit else trial, here=False)
        return None

    def _by_itself(self, ending: Ending, trial: Trial) -> Trial:
        if ending.company:
            trial = self._run.triage.reruns.run(self._route, trial.artifact)
        is_lost = not self._control and trial.verdict == "unsupported" and self._cells.was_right(ending.case)
        return replace(trial, contradicted=True) if is_lost else trial

    def _settle_in_company(self, ending: Ending, is_piloted: bool) -> bool:
        """The case is right by itself, but not with free axes or beside others. Returns whether that counts."""
        assert ending.company
        if not self._control or (self._pilot and not is_piloted):
            return False
        subject, trial = self._target.failure_in(ending.company)
        if trial.limit or not self._control.alone(subject).passed or self._run.triage.published.failing_too(trial):
            return False
        self._triage(subject, trial, ending.case)
        return True

    def _triage(self, subject: Subject, trial: Trial, case: KernelCase) -> KernelStatus:
        status, findings, detail = _status(trial, here=True), [], f"{NOT_EXAMINED} {trial.detail}"
        if not self._has_news_enough(case):
            trial, sighting = self._run.triage.examine(subject, trial)
            if trial.passed:
                self._cells.right(case)
                return "right"
            status, detail = status if sighting else "unsupported", trial.detail
            if sighting:
                self._run.record(subject.name, SWEEP, trial, sighting)
                self._news[case.op] += not sighting.finding.known
                findings = [each.finding.id for each in (sighting, *sighting.beside)]
        self._cells.other(case, status, detail, findings)
        return status

    def _has_news_enough(self, case: KernelCase) -> bool:
        return self._news[case.op] >= NEWS_AN_OP or len(+self._news) >= OPS_WITH_NEWS

    def _is_wanted(self, case: KernelCase) -> bool:
        """Splitting a model costs a load for each failing case, which is wasted on a cell whose answer is in."""
        cell: Cell = cell_of(case)
        excess = self._cells.missed[cell] - self._cells.passed[cell]
        if self._has_news_enough(case):
            return not self._cells.missed[cell]
        return not self._is_dear or excess < MISSES_IF_DEAR


def _control(run: Run, route: Route) -> Route | None:
    """A device's is the same build on the CPU."""
    control = replace(route.on_control, producer=route.producer and route.producer.control)
    control = control if route.device == CPU else route.without_device
    with contextlib.suppress(Unavailable):
        if control != route and not control.why_missing(route.format.written):
            run.executor.start(control, route.format.written)
            return control
    return None


def _status(trial: Trial, here: bool) -> KernelStatus:
    is_refused = trial.verdict == "unsupported" or trial.outcome.status == "unsupported"
    if here and not trial.limit:
        return "missing-here" if is_refused else "wrong-here"
    return "unsupported" if is_refused else "wrong-everywhere"
