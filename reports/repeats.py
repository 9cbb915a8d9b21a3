"""Joins the findings of one fault that processes have met apart, under different ids."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from archdiff.reports.combine import joined, preference, summed
from archdiff.reports.matching import covers
from archdiff.reports.results import Finding, Report


def without_repeats(report: Report) -> Report:
    """Known findings stay as they are, since their entries have given them their ids."""
    groups = _by_fault(finding for finding in report.findings if not finding.known)
    kept = {group[0].id: _as_one(group) for group in groups}
    renamed = {other.id: first.id for first, *others in groups for other in others}
    return replace(
        report,
        findings=[kept.get(each.id, each) for each in report.findings if each.id not in renamed],
        results=[replace(each, finding=renamed.get(each.finding or "", each.finding)) for each in report.results],
        answers=[replace(each, finding=renamed.get(each.finding or "", each.finding)) for each in report.answers],
        cells=[replace(cell, findings=_recounted(cell.findings, renamed)) for cell in report.cells],
    )


def _by_fault(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The first of each group has the signature that takes the others, and so can stand for them in a baseline."""
    groups: list[list[Finding]] = []
    for finding in sorted(findings, key=lambda each: (preference(each), each.id)):
        if wider := next((group for group in groups if _takes(group[0], finding)), None):
            wider.append(finding)
        else:
            narrower = [group for group in groups if _takes(finding, group[0])]
            groups = [group for group in groups if group not in narrower]
            groups.append([finding, *(each for group in narrower for each in group)])
    return groups


def _takes(one: Finding, other: Finding) -> bool:
    if (one.runtime, one.is_ports) != (other.runtime, other.is_ports):
        return False
    return other.id in one.aliases or bool(one.signature and covers(one.signature, other))


def _as_one(group: list[Finding]) -> Finding:
    first, whole = group[0], joined(group)
    aliases = sorted({*whole.aliases, *(each.id for each in group)} - {first.id})
    return replace(first, count=whole.count, archs=whole.archs, aliases=aliases)


def _recounted(tally: Mapping[str, int], renamed: Mapping[str, str]) -> dict[str, int]:
    return summed({renamed.get(id, id): count} for id, count in tally.items())
