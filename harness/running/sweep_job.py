"""The job behind `archdiff sweep`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from archdiff.generators.sweep.cases import swept_ops
from archdiff.harness.execution.routes import Route
from archdiff.harness.running.jobs import Tell, do
from archdiff.harness.running.plan import Selection
from archdiff.harness.running.run import Run
from archdiff.harness.running.sweep import Sweep
from archdiff.reports.results import Report


@dataclass(frozen=True)
class _Sweeping:
    first: int = 0
    stride: int = 1
    unit = "kernel cases"

    def share(self, number: int, count: int) -> _Sweeping:
        return _Sweeping(self.first + number * self.stride, self.stride * count)

    def prepare(self, run: Run, selection: Selection) -> Callable[[Tell], None]:
        planned, gaps = selection.matrix.plan()
        routes = swept_routes(selection, planned)
        for route in (each for each in dict.fromkeys(planned) if not any(each.runtime is r.runtime for r in routes)):
            gaps.append(route.gap("it takes none of the ops that are swept", required=bool(selection.matrix.runtimes)))
        sweeps = [Sweep(run, route, selection) for route in run.start_all(selection, routes, gaps)]

        def go(tell: Tell) -> None:
            for number, each in enumerate(sweeps):

                def told(cases: int, done: float, number: int = number) -> None:
                    tell(cases, (number + done) / len(sweeps))

                each.go(told, self.first, self.stride)

        return go


def sweep(selection: Selection, folder: Path, jobs: int) -> Report:
    return do("sweep", _Sweeping(), selection, folder, jobs)


def swept_routes(selection: Selection, routes: Sequence[Route]) -> list[Route]:
    """A runtime's kernels are the same in each format, so only its first is swept, unless the user chose them."""
    matrix, first = selection.matrix, dict[object, object]()
    is_chosen = matrix.formats or matrix.all_formats or matrix.producers
    computing = (each for each in routes if each.format.source != "keras-weights")  # such a file has no kernels
    able = (each for each in computing if swept_ops(each.format.dialect, selection.aim.ops))
    return [each for each in able if is_chosen or first.setdefault(each.runtime, each.format) == each.format]
