"""What the control or the published build gets wrong too goes on the map, and the rest to triage."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from archdiff.generators.sweep.cases import KernelCase
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import CPU
from archdiff.harness.models.subject import Subject
from archdiff.harness.running.run import Run
from archdiff.harness.running.sweep_batches import Batch, Batches, Ending, subject_of, whole_of
from archdiff.harness.running.sweep_cells import Cell, Cells, cell_of
from archdiff.reports.results import Finding, Kernel, KernelStatus

SWEEP = "sweep"
"""Its family in a report."""
MISSES_IF_DEAR = 4
"""Where each model is compiled, a cell is given up once so many more of its cases have failed than passed."""
NEWS_AN_OP, OPS_WITH_NEWS = 2, 25
"""Once so many cases of an op have shown a new finding, or so many ops have, further failures only go on the map."""
NOT_EXAMINED = "Not examined, since the run has new findings enough."


class Judge:
    def __init__(self, run: Run, route: Route, baseline: Iterable[Kernel]) -> None:
        """The route has been started."""
        self._run, self._route, self.cells = run, route, Cells(run, route, baseline)
        self.is_dear = route.runtime.slow or any(step.converter.slow for step in route.steps(route.format.written))
        control = _control(run, route)
        is_quick = bool(control and not (self.is_dear or control.target.is_emulated))
        self.target = Batches(run.triage.reruns, route, self.is_wanted, is_hasty=False)
        self.control = control and Batches(run.triage.reruns, control, lambda case: True, is_hasty=is_quick)
        self.pilot = self.control if is_quick else None
        """The control, if it is so quick that it can take each case first."""
        self.crashing: set[str] = set()
        """The ops of which a case has crashed the pilot."""
        self._news: Counter[str] = Counter()

    def settle(self, batch: Batch, is_piloted: bool) -> bool:
        """Whether each of its cases failed as it does elsewhere."""
        statuses, in_company = set[KernelStatus](), list[Ending]()
        for ending, there in self._with_controls(self.target.endings(batch), is_piloted):
            case = ending.case
            if ending.trial and (status := self._without_finding(ending, ending.trial, there)):
                self.cells.other(case, status, ending.trial.detail)
            elif ending.trial and not (trial := self._by_itself(ending, ending.trial)).passed:
                status = self._triage(subject_of(case), trial, case)
            elif ending.company:
                in_company.append(ending)
                status = "right"
            else:
                self.cells.right(case)
                status = "right"
            statuses.add(status)
        self._settle_in_company(in_company, is_piloted, has_culprit=statuses != {"right"})
        self.cells.flush()
        return statuses.isdisjoint({"right", "wrong-here", "missing-here"})

    def _with_controls(self, endings: Iterable[Ending], is_piloted: bool) -> Iterator[tuple[Ending, Trial | None]]:
        """Each with the control's trial, if it did not pass there either. Wrong results go there together."""
        wrong: dict[KernelCase, Ending] = {}
        for ending in endings:
            if not ending.trial or is_piloted or not self.control:
                yield ending, None
            elif ending.company:
                wrong[ending.case] = ending
            else:
                there = self.control.alone(subject_of(ending.case))
                self._run.triage.reruns.retire_workers(*[there] * there.missed)
                yield ending, None if there.passed else there
        for other in self.control.run((), wrong) if self.control else ():
            yield wrong[other.case], other.trial

    def _without_finding(self, ending: Ending, trial: Trial, there: Trial | None) -> KernelStatus | None:
        if trial.outcome.declined or trial.fell_back:
            return "unsupported" if trial.fell_back else "untested"
        if self._route.has_own_build:
            published = self._run.triage.published.failing_too(self._by_itself(ending, trial))
            return status_of(published, here=bool(self.control and not there)) if published else None
        if not self.control:
            if not self.is_dear and self._by_itself(ending, trial).passed:
                return None
            return None if self.cells.was_right(ending.case) and not trial.limit else status_of(trial, here=False)
        if trial.limit or (there and (there.failed or there.missed or not trial.failed)):
            return status_of(there if there and there.limit else trial, here=False)
        return None

    def _by_itself(self, ending: Ending, trial: Trial) -> Trial:
        if ending.company:
            trial = self._run.triage.reruns.run(self._route, trial.artifact)
        is_lost = not self.control and trial.verdict == "unsupported" and self.cells.was_right(ending.case)
        return replace(trial, contradicted=True) if is_lost else trial

    def _settle_in_company(self, endings: Sequence[Ending], is_piloted: bool, has_culprit: bool) -> None:
        """These are right by themselves, but not with free axes or beside others. The first of each op is examined.

        Beside a case that fails by itself, the whole batch proves nothing about the others.
        """
        examined, can_tell = set[str](), self.control and (is_piloted or not self.pilot)
        for case, company in ((each.case, each.company) for each in endings):
            failure = None
            if company and can_tell and case.op not in examined:
                failure = self.target.with_free_axes(company) or (
                    None if has_culprit or examined else whole_of(company)
                )
                examined.add(case.op)
            if failure and self._differs(*failure):
                self._triage(*failure, case)
            else:
                self.cells.right(case)

    def _differs(self, subject: Subject, trial: Trial) -> bool:
        is_right_there = bool(self.control and self.control.alone(subject).passed)
        return is_right_there and not (trial.limit or self._run.triage.published.failing_too(trial))

    def _triage(self, subject: Subject, trial: Trial, case: KernelCase) -> KernelStatus:
        status, findings, detail = status_of(trial, here=True), [], f"{NOT_EXAMINED} {trial.detail}"
        if not self._has_news_enough(case):
            trial, sighting = self._run.triage.examine(subject, trial)
            if trial.passed:
                self.cells.right(case)
                return "right"
            status, detail = status if sighting else "unsupported", trial.detail
            if sighting and self._is_upstreams_chance(sighting.finding, case):
                status = "wrong-everywhere"
            elif sighting:
                self._run.record(subject.name, SWEEP, trial, sighting)
                self._news[case.op] += not sighting.finding.known
                findings = [each.finding.id for each in (sighting, *sighting.beside)]
        self.cells.other(case, status, detail, findings)
        return status

    def _is_upstreams_chance(self, finding: Finding, case: KernelCase) -> bool:
        """A kernel that reads garbage can pass on the control by luck, and fail on the target now and then."""
        is_unsteady = finding.stability != "stable" and not finding.regression
        return bool(self.control) and is_unsteady and (finding.is_shared or case.op in self.crashing)

    def _has_news_enough(self, case: KernelCase) -> bool:
        return self._news[case.op] >= NEWS_AN_OP or len(+self._news) >= OPS_WITH_NEWS

    def is_wanted(self, case: KernelCase) -> bool:
        """Splitting a model costs a load for each failing case, which is wasted on a cell whose answer is in."""
        cell: Cell = cell_of(case)
        excess = self.cells.missed[cell] - self.cells.passed[cell]
        if self._has_news_enough(case):
            return not self.cells.missed[cell]
        return not self.is_dear or excess < MISSES_IF_DEAR


def _control(run: Run, route: Route) -> Route | None:
    """A device's is the same build on the CPU."""
    control = replace(route.on_control, producer=route.producer and route.producer.control)
    control = control if route.device == CPU else route.without_device
    with contextlib.suppress(Unavailable):
        if control != route and not control.why_missing(route.format.written):
            run.executor.start(control, route.format.written)
            return control
    return None


def status_of(trial: Trial, here: bool) -> KernelStatus:
    is_refused = trial.verdict == "unsupported" or trial.outcome.status == "unsupported"
    if here and not trial.limit:
        return "missing-here" if is_refused else "wrong-here"
    return "unsupported" if is_refused else "wrong-everywhere"
