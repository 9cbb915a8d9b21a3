"""One report from many, as values. Folders are merge.py's job."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from operator import attrgetter

from archdiff.reports.matrix import cells_of
from archdiff.reports.results import WORST_FIRST, Cell, Finding, Gap, Kernel, Place, Report, Summary

_CELL_OF_MAP = attrgetter("op", "dtype", *(axis.name for axis in fields(Place)))


def merge(reports: Iterable[Report]) -> Report:
    """Changes none of its arguments. `summary.seconds` is the sum of the parts' times."""
    parts = list(reports)
    sightings: dict[str, list[Finding]] = defaultdict(list)
    for part in parts:
        for finding in part.findings:
            sightings[finding.id].append(finding)
    unseen = {entry.id: entry for part in parts for entry in part.no_longer_seen if entry.id not in sightings}
    remembered = [finding for part in parts for finding in part.remembered]
    kinds = dict.fromkeys(kind for part in parts for kind in part.coverage)
    return Report(
        summary=_summary([part.summary for part in parts]),
        answers=[answer for part in parts for answer in part.answers],
        results=[result for part in parts for result in part.results],
        findings=[joined(same) for same in sightings.values()],
        cells=joined_cells(cell for part in parts for cell in cells_of(part)),
        gaps=_gaps(gap for part in parts for gap in part.gaps),
        no_longer_seen=list(unseen.values()),
        coverage={kind: summed(part.coverage.get(kind, {}) for part in parts) for kind in kinds},
        remembered=list({each.id: each for each in remembered if each.id not in (*sightings, *unseen)}.values()),
        reach=dict(
            sorted((each for part in parts for each in part.reach.items()), key=lambda e: sum(e[1].libraries.values()))
        ),
        supported=_united(part.supported for part in parts),
        kernels=joined_kernels(kernel for part in parts for kernel in part.kernels),
        tests=[test for part in parts for test in part.tests],
        damped=_united(part.damped for part in parts),
        environments={name: dict(facts) for part in parts for name, facts in part.environments.items()},
    )


def preference(finding: Finding) -> tuple[int, ...]:
    """The least is kept: the smallest model, but a sighting that fails the run comes first."""
    size = len(finding.ops), len(finding.model), sum(entry.total for entry in finding.differences)
    return finding.known, not finding.regression, *size


def joined(same: Sequence[Finding]) -> Finding:
    """The one rule for findings with one id, within a run and between reports."""
    archs = dict.fromkeys(arch for finding in same for arch in (*finding.archs, finding.arch))
    aliases = sorted({alias for finding in same for alias in finding.aliases})
    count = sum(finding.count for finding in same)
    kept = min(same, key=preference)
    triggers = list(dict.fromkeys(trigger for finding in (kept, *same) for trigger in finding.triggers))
    inherited = kept.known and any(finding.inherited for finding in same)
    return replace(kept, count=count, archs=sorted(archs), aliases=aliases, triggers=triggers, inherited=inherited)


def _united(tables: Iterable[Mapping[str, list[str]]]) -> dict[str, list[str]]:
    united: dict[str, set[str]] = defaultdict(set)
    for key, names in (item for table in tables for item in table.items()):
        united[key].update(names)
    return {key: sorted(names) for key, names in united.items()}


def _summary(parts: Sequence[Summary]) -> Summary:
    return Summary(
        models=sum(part.models for part in parts),
        kernel_cases=sum(part.kernel_cases for part in parts),
        executions=sum(part.executions for part in parts),
        seconds=sum((part.seconds for part in parts), 0.0),
        seeds=list(dict.fromkeys(seed for part in parts for seed in part.seeds)),
        complete=all(part.complete for part in parts),
        error="; ".join(dict.fromkeys(part.error for part in parts if part.error)),
        fail_on="port" if parts and all(part.fail_on == "port" for part in parts) else "any",
        # The parts reach much of the same code, so all that is known of their union is that it is no smaller.
        instructions=dict(sorted((each for part in parts for each in part.instructions.items()), key=lambda e: e[1])),
        parts=list({run.id: run for part in parts for run in part.parts}.values()),
    )


def joined_cells(cells: Iterable[Cell]) -> list[Cell]:
    groups: dict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[cell.key].append(cell)
    return [
        replace(
            same[0],
            verdicts=summed(cell.verdicts for cell in same),
            findings=summed(cell.findings for cell in same),
            nodes=summed(cell.nodes for cell in same),
            seconds=sum(cell.seconds for cell in same),
        )
        for same in groups.values()
    ]


def joined_kernels(rows: Iterable[Kernel]) -> list[Kernel]:
    """One row for each place, op and dtype. It has the worst status, and the first detail that came with that."""
    groups: dict[object, list[Kernel]] = defaultdict(list)
    for row in rows:
        groups[_CELL_OF_MAP(row)].append(row)
    return [same[0] if len(same) == 1 else _joined_kernel(same) for same in groups.values()]


def _joined_kernel(same: Sequence[Kernel]) -> Kernel:
    return replace(
        min(same, key=lambda row: (WORST_FIRST.index(row.status), not row.detail)),
        cases=sum(row.cases for row in same),
        wrong=sum(row.wrong for row in same),
        findings=list(dict.fromkeys(finding for row in same for finding in row.findings)),
        failing=list(dict.fromkeys(case for row in same for case in row.failing)),
        was=min((row.was for row in same if row.was), key=WORST_FIRST.index, default=None),
    )


def _gaps(gaps: Iterable[Gap]) -> list[Gap]:
    kept: dict[Gap, Gap] = {}
    for gap in gaps:
        key = replace(gap, required=False)
        if gap.required or key not in kept:
            kept[key] = gap
    return list(kept.values())


def summed(tallies: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update(tally)
    return dict(total)
