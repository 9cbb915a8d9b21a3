"""Reports what the support probes showed: a kernel that is lost, a crash, and any fault of the user's own build."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from archdiff.generators.artifact import Inexpressible
from archdiff.harness.execution.routes import Route
from archdiff.harness.running.run import Run

PROBES = "probes"
"""Their family in a report."""


def settle_probes(run: Run, route: Route, ops: Collection[str], earlier: Mapping[str, list[str]]) -> None:
    """`ops` are those that the user asked for, if any. `earlier` is what the baseline's runtimes supported."""
    route = replace(route.without_device, producer=None, threads=1)
    key, support = f"{route.target.key_of(route.runtime)}/{route.format.dialect}", run.supports.of(route)
    run.recorder.report.supported[key], had = sorted({*support.passed}), {*earlier.get(key, ())}
    for name, (verdict, _) in support.others.items():
        is_lost = verdict == "unsupported" and name in had
        is_suspect = is_lost or verdict in ("crash", "timeout") or route.target.is_own
        if not is_suspect or (ops and name.partition(":")[0] not in ops):
            continue
        subject = support.subject(name)
        try:
            trial = run.executor.run(route, subject.artifact(route.format))
        except Inexpressible:
            continue
        if is_lost and trial.verdict == "unsupported" and not (trial.limit or trial.outcome.declined):
            trial = replace(trial, contradicted=True)
        elif trial.passed or (trial.verdict not in ("crash", "timeout") and run.triage.published.failing_too(trial)):
            continue
        trial, sighting = run.triage.examine(subject, trial)
        if sighting:
            run.record(subject.name, PROBES, trial, sighting)


def distinct_for_probes(routes: Collection[Route]) -> list[Route]:
    """The first route to each runtime in each family of formats."""
    first: dict[object, Route] = {}
    for route in routes:
        first.setdefault((route.runtime, route.target, route.format.dialect), route)
    return list(first.values())
