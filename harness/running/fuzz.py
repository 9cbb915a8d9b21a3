"""The job behind `archdiff run`: a campaign of generated models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from archdiff.harness.casefiles.stored import read_case
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.running.campaign import Budget, Campaign
from archdiff.harness.running.jobs import Tell, do
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.probing import distinct_for_probes, settle_probes
from archdiff.harness.running.replay import run_case, stored_route
from archdiff.harness.running.run import Run
from archdiff.reports.results import Report

DEFAULT_EXAMPLES = 200


@dataclass(frozen=True)
class _Fuzzing:
    budget: Budget
    remember: bool
    unit = "models"

    def share(self, number: int, count: int) -> _Fuzzing:
        return replace(self, budget=self.budget.part(number, count))

    def prepare(self, run: Run, selection: Selection) -> Callable[[Tell], None]:
        campaign = _campaign(run, selection, self)

        def go(tell: Tell) -> None:
            campaign.go(lambda models, spent: tell(models, self.budget.done(models, spent)))
            if self.budget.first == 0:
                _replay_baseline(run, selection, campaign.routes)

        return go


def fuzz(
    selection: Selection, folder: Path, examples: int | None, seconds: float | None, jobs: int, remember: bool
) -> Report:
    if selection.aim.guided and not any(target.is_emulated for target in selection.matrix.targets):
        raise UsageError("--guide coverage needs QEMU. Name an emulated target, such as s390x or x86_64:max.")
    budget = Budget(selection.seed, examples or (None if seconds else DEFAULT_EXAMPLES), seconds)
    return do("run", _Fuzzing(budget, remember), selection, folder, jobs)


def _replay_baseline(run: Run, selection: Selection, routes: Sequence[Route]) -> None:
    """Another seed meets other faults, so only its own case can show that a fault is gone."""
    places = {(route.runtime.name, route.target.name): route for route in routes}
    for finding in selection.known.baseline:
        route, folder = places.get((finding.runtime, finding.arch)), selection.baseline.cases.get(finding.id)
        if route and folder and finding.id not in run.recorder.findings and finding.stability == "stable":
            case = read_case(folder)
            stored = stored_route(case, route.target, route.runtime, selection.settings)
            if run.start(stored, case.subject.artifact(stored.format).format, required=False):
                run_case(run, case, stored)


def _campaign(run: Run, selection: Selection, work: _Fuzzing) -> Campaign:
    recorder = run.recorder
    run.guests.coverage, run.guests.coverage_is_exact = True, selection.aim.guided
    routes = run.start_all(selection, *selection.matrix.plan())
    database = DirectoryBasedExampleDatabase(selection.settings.cache / "hypothesis") if work.remember else None
    saving = selection.matrix.saving(routes) if selection.aim.guided else []
    saving = [route for route in saving if run.start(route, route.format.written, required=False)]
    campaign = Campaign(run, routes, selection.aim, work.budget, database, saving)
    for family in (family for family in selection.aim.families if family not in campaign.families):
        for route in routes:
            recorder.add_gap(route.gap(f"{route.format.name} cannot express the family {family}"))
    for route in routes if selection.aim.ops and not campaign.families else ():
        recorder.add_gap(route.gap(f"it takes none of the ops {', '.join(selection.aim.ops)}", required=True))
    for route in distinct_for_probes(campaign.probed) if work.budget.first == 0 else ():
        settle_probes(run, route, selection.aim.ops, selection.baseline.supported)
    return campaign
