"""Tallies a route's kernel cases in the cells of the map, and holds them against the baseline's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from archdiff.generators.sweep.cases import KernelCase
from archdiff.harness.config.targets import NATIVE
from archdiff.harness.execution.routes import Route
from archdiff.harness.running.run import DETAIL_LENGTH, Run
from archdiff.reports.results import Kernel, KernelStatus

WRONG = ("wrong-here", "missing-here", "wrong-everywhere")
Cell = tuple[str, str]
"""An op and a dtype."""


def cell_of(case: KernelCase) -> Cell:
    return case.op, case.dtype


class Cells:
    def __init__(self, run: Run, route: Route, baseline: Iterable[Kernel]) -> None:
        writing = route.writing(route.format.written)
        version, producer = run.executor.version(route), writing.target.name if writing else NATIVE
        self._recorder = run.recorder
        self._blank = Kernel("", "", "untested", version=version, producer=producer, **route.place)
        here = _unversioned(self._blank)
        self._earlier = {(each.op, each.dtype): each for each in baseline if _unversioned(each) == here}
        self._right: Counter[Cell] = Counter()
        self._rows: list[Kernel] = []
        self.passed: Counter[Cell] = Counter()
        self.missed: Counter[Cell] = Counter()

    def right(self, case: KernelCase) -> None:
        self._right[cell_of(case)] += 1
        self.passed[cell_of(case)] += 1

    def other(self, case: KernelCase, status: KernelStatus, detail: str, findings: Sequence[str] = ()) -> None:
        self.missed[cell_of(case)] += 1
        count, said = int(status in WRONG), f"Case {case.number}: {detail}"
        self.note(cell_of(case), status, said, cases=count, wrong=count, findings=[*findings], failing=[case.name])

    def note(self, cell: Cell, status: KernelStatus, detail: str = "", **more: Any) -> None:
        detail = " ".join(detail.split())[:DETAIL_LENGTH]
        was = self._earlier[cell].status if cell in self._earlier else None
        self._rows.append(
            replace(self._blank, op=cell[0], dtype=cell[1], status=status, detail=detail, was=was, **more)
        )

    def was_right(self, case: KernelCase) -> bool:
        earlier = self._earlier.get(cell_of(case))
        return bool(earlier and earlier.cases > earlier.wrong and case.name not in earlier.failing)

    def flush(self) -> None:
        for cell, count in self._right.items():
            self.note(cell, "right", cases=count)
        self._recorder.add_kernels(self._rows)
        self._right, self._rows = Counter(), []


def _unversioned(kernel: Kernel) -> dict[str, object]:
    """A baseline is there to be held against another release."""
    return kernel.place | {"version": "", "pin": ""}
