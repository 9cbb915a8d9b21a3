"""Joins the findings of one regression, which shows in further ops and dtypes wherever it is hard to see."""

from __future__ import annotations

from dataclasses import replace

from archdiff.reports.combine import joined, preference, summed
from archdiff.reports.results import Finding, Report


def without_duplicates(report: Report) -> Report:
    """A finding of the user's own build goes to the plainest one whose ops and traits it has too."""
    groups: dict[str, list[Finding]] = {}
    renamed: dict[str | None, str] = {}
    regressions = (each for each in report.findings if each.regression and each.triggers and not each.root_cause)
    for finding in sorted(regressions, key=lambda each: (len(each.ops), len(each.traits), preference(each), each.id)):
        first = next((group[0] for group in groups.values() if _takes(group[0], finding)), finding)
        groups.setdefault(first.id, []).append(finding)
        renamed[finding.id] = first.id
    kept = (each for each in report.findings if renamed.get(each.id, each.id) == each.id)
    return replace(
        report,
        findings=[_as_one(groups[each.id]) if groups.get(each.id, [])[1:] else each for each in kept],
        results=[replace(each, finding=renamed.get(each.finding, each.finding)) for each in report.results],
        answers=[replace(each, finding=renamed.get(each.finding, each.finding)) for each in report.answers],
        kernels=[
            replace(each, findings=list(dict.fromkeys(renamed.get(id, id) for id in each.findings)))
            for each in report.kernels
        ],
        cells=[
            replace(cell, findings=summed({renamed.get(id, id): count} for id, count in cell.findings.items()))
            for cell in report.cells
        ],
    )


def _takes(one: Finding, other: Finding) -> bool:
    manners = {(each.runtime, each.format, each.verdict, each.cause, each.known) for each in (one, other)}
    ours, theirs = ({trait.partition("=")[0] for trait in each.traits} for each in (one, other))
    return len(manners) == 1 and {*one.ops} <= {*other.ops} and ours <= theirs


def _as_one(group: list[Finding]) -> Finding:
    first, whole = group[0], joined(group)
    aliases = sorted({*whole.aliases, *(each.id for each in group[1:])})
    triggers = list(dict.fromkeys([*first.triggers, *whole.triggers]))
    return replace(first, count=whole.count, archs=whole.archs, aliases=aliases, triggers=triggers)
