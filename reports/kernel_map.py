"""The map: how each op does in each dtype, for each runtime and target."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from archdiff.reports.combine import joined_kernels
from archdiff.reports.matrix import place_name
from archdiff.reports.results import WORST_FIRST, Kernel, KernelStatus, Report
from archdiff.reports.wording import counted, one_line, without_folders

WORDS: dict[KernelStatus, str] = {
    "right": "right",
    "wrong-here": "wrong only here",
    "missing-here": "missing only here",
    "wrong-everywhere": "wrong everywhere",
    "unsupported": "unsupported",
    "untested": "never tested",
}
ONLY_HERE = ("wrong-here", "missing-here")
CHANGED = "Kernels that changed since the baseline"
UNEXPLAINED = "Kernels that are broken only here, and have no finding"
_KINDS = ("float", "bfloat", "int", "uint", "bool")
_OPS_NAMED = 6


@dataclass(frozen=True)
class Sheet:
    """The map of one runtime on one target."""

    runtime: str
    target: str
    versions: list[str]
    kernels: list[Kernel]

    @property
    def name(self) -> str:
        return one_line(f"{self.runtime} on {self.target}")

    @property
    def counts(self) -> Counter[KernelStatus]:
        return Counter(kernel.status for kernel in self.kernels)

    @property
    def cases(self) -> int:
        return sum(kernel.cases for kernel in self.kernels)

    @property
    def tally(self) -> str:
        counts = self.counts
        statuses = ", ".join(f"{counts[status]:,} {word}" for status, word in WORDS.items() if counts[status])
        return f"{statuses} ({counted(self.cases, 'case')})"


@dataclass(frozen=True)
class Group:
    """The dtypes in which one op has one status, and had one."""

    sheet: str
    op: str
    dtypes: list[str]
    status: KernelStatus
    was: KernelStatus | None
    detail: str

    @property
    def name(self) -> str:
        return one_line(f"{self.op} in {', '.join(self.dtypes)}", 400)

    @property
    def state(self) -> str:
        was = f", and was {WORDS[self.was]}" if self.was and self.was != self.status else ""
        return f"{WORDS[self.status]}{was}"

    @property
    def line(self) -> str:
        return f"{self.sheet}: {self.name} is {self.state}" + f" ({one_line(self.detail, 160)})" * bool(self.detail)


def sheets_of(report: Report) -> list[Sheet]:
    """A runtime's name has its format only if it was swept in several."""
    formats = Counter(runtime for runtime, _ in {(kernel.runtime, kernel.format) for kernel in report.kernels})
    places: dict[tuple[Any, ...], list[Kernel]] = defaultdict(list)
    for each in report.kernels:
        key = each.runtime, each.pin, each.format, each.arch, each.producer, each.optimized, each.threads, each.device
        places[key].append(each)
    sheets = []
    for rows in places.values():
        first, versions = rows[0], sorted({row.version for row in rows} - {""})
        how = ", ".join([*[first.format] * (formats[first.runtime] > 1), *first.tuning_words])
        runtime = first.pinned_runtime + f" ({how})" * bool(how)
        rows = joined_kernels(_of_any_version(rows))
        sheets.append(Sheet(runtime, place_name(first.arch, first.producer), versions, rows))
    return sorted(sheets, key=lambda sheet: (sheet.runtime, sheet.target))


def changes(sheets: Iterable[Sheet]) -> list[Group]:
    """The worst of what they are now comes first."""
    groups = [
        group
        for sheet in sheets
        for group in _grouped(sheet, (each for each in sheet.kernels if each.was not in (None, each.status)))
    ]
    return sorted(groups, key=lambda group: WORST_FIRST.index(group.status))


def unexplained(sheets: Iterable[Sheet], report: Report) -> list[Group]:
    """What is broken only here, and is listed under no finding."""
    listed = {id for finding in report.findings if finding.is_ports for id in (finding.id, *finding.aliases)}
    return [
        group
        for sheet in sheets
        for group in _grouped(sheet, (k for k in sheet.kernels if k.status in ONLY_HERE and not listed & {*k.findings}))
    ]


def reach_of_findings(report: Report) -> dict[str, str]:
    """By id, such as "3 kernels of Reshape and Cast"."""
    cells: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for kernel in report.kernels:
        for id in kernel.findings:
            cells[id].add((kernel.op, kernel.dtype))
    said = {}
    for id, pairs in cells.items():
        ops = sorted({op for op, _ in pairs})
        named = ", ".join(ops) if len(ops) <= _OPS_NAMED else counted(len(ops), "op")
        said[id] = one_line(f"{counted(len(pairs), 'kernel')} of {named}")
    return said


def page_data(sheets: list[Sheet]) -> dict[str, Any]:
    """For the page's script. A sheet is a number for each op and dtype: 0, or a place in `cells`, counted from 1."""
    kernels = [kernel for sheet in sheets for kernel in sheet.kernels]
    ops = sorted({kernel.op for kernel in kernels}, key=lambda op: ("." in op, op.lower(), op))
    dtypes = sorted({kernel.dtype for kernel in kernels}, key=_dtype_order)
    rows, columns = ({name: index for index, name in enumerate(names)} for names in (ops, dtypes))
    cells: dict[tuple[Any, ...], int] = {}
    details = {"": 0}
    listed = []
    for sheet in sheets:
        grid = [0] * (len(ops) * len(dtypes))
        for each in sheet.kernels:
            detail = details.setdefault(each.detail, len(details))
            cell = each.status, each.cases, each.wrong, detail, each.was or "", tuple(each.findings)
            grid[rows[each.op] * len(dtypes) + columns[each.dtype]] = cells.setdefault(cell, len(cells) + 1)
        names = {"runtime": sheet.runtime, "target": sheet.target, "version": ", ".join(sheet.versions)}
        listed.append({key: one_line(name) for key, name in names.items()} | {"grid": grid})
    return {
        "ops": list(map(one_line, ops)),
        "dtypes": list(map(one_line, dtypes)),
        "words": WORDS,
        "worstFirst": WORST_FIRST,
        "details": [one_line(without_folders(detail), 240) for detail in details],
        "cells": list(cells),
        "sheets": listed,
    }


def _of_any_version(rows: list[Kernel]) -> Iterable[Kernel]:
    """Merged runs may have met two builds under one name."""
    return rows if len({row.version for row in rows}) == 1 else (replace(row, version="") for row in rows)


def _grouped(sheet: Sheet, kernels: Iterable[Kernel]) -> list[Group]:
    alike: dict[tuple[Any, ...], list[Kernel]] = defaultdict(list)
    for kernel in sorted(kernels, key=lambda kernel: (kernel.op, _dtype_order(kernel.dtype))):
        alike[kernel.op, kernel.status, kernel.was].append(kernel)
    return [
        Group(sheet.name, op, [each.dtype for each in same], status, was, same[0].detail)
        for (op, status, was), same in alike.items()
    ]


def _dtype_order(dtype: str) -> tuple[Any, ...]:
    """Floats, then integers, each from the widest down. Those of fewer than 16 or 8 bits come after the rest."""
    kind, bits = re.match(r"(\D*)(\d{0,4})", dtype).groups()  # type: ignore[union-attr]
    is_narrow = 0 < int(bits or 0) < (16 if kind == "float" else 8)
    return is_narrow, _KINDS.index(kind) if kind in _KINDS else len(_KINDS), kind, -int(bits or 0), dtype
