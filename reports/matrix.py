"""The runtime by architecture matrix that every report shows."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from archdiff.reports.results import FAILURES, SUITE, Cell, Gap, Report, Result

COUNTS = ("pass", "fail", "known", "unsupported", "inconclusive")


@dataclass
class Square:
    """All that one runtime, or one pinned release of it, did on one architecture."""

    counts: Counter[str] = field(default_factory=Counter)
    versions: set[str] = field(default_factory=set)
    gaps: list[Gap] = field(default_factory=list)

    @property
    def shown(self) -> list[tuple[str, int]]:
        return [(name, self.counts[name]) for name in COUNTS if self.counts[name] > 0]

    @property
    def missing(self) -> bool:
        return any(gap.required for gap in self.gaps)

    @property
    def state(self) -> str:
        """The worst that can be said of it."""
        if self.missing:
            return "missing"
        return next((name for name in ("fail", "known", "pass") if self.counts[name] > 0), "empty")


@dataclass(frozen=True)
class Matrix:
    runtimes: list[str]
    places: list[str]
    squares: dict[tuple[str, str], Square]

    def at(self, runtime: str, place: str) -> Square:
        return self.squares.get((runtime, place)) or Square()


def place_name(arch: str, producer: str) -> str:
    return arch if producer == "native" else f"{arch} from {producer}"


def matrix_of(report: Report) -> Matrix:
    known = known_ids(report)
    squares: dict[tuple[str, str], Square] = defaultdict(Square)
    for cell in cells_of(report):
        square = squares[cell.pinned_runtime, place_name(cell.arch, cell.producer)]
        square.counts.update(counts_of(cell, known))
        if cell.version:
            square.versions.add(cell.version)
    for gap in (gap for gap in report.gaps if gap.runtime != SUITE):
        squares[gap.pinned_runtime, gap.arch].gaps.append(gap)
    places = sorted({place for _, place in squares}, key=lambda place: (" from " in place, place != "native", place))
    return Matrix(sorted({runtime for runtime, _ in squares}, key=_by_release), places, dict(squares))


def _by_release(name: str) -> tuple[str, list[int], str]:
    """1.9 comes before 1.10."""
    runtime, _, pin = name.partition("==")
    return runtime, [int(number) for number in re.findall("[0-9]{1,9}", pin)], pin


def known_ids(report: Report) -> set[str]:
    return {finding.id for finding in report.findings if finding.known}


def compared(cell: Cell) -> bool:
    """Whether any model passed or failed."""
    return any(cell.verdicts.get(verdict) for verdict in ("pass", *FAILURES))


def anything_compared(report: Report) -> bool:
    """Whether any model, kernel case or test passed or failed."""
    ran = any(kernel.cases for kernel in report.kernels) or any(test.ran for test in report.tests)
    return ran or any(map(compared, cells_of(report)))


def counts_of(cell: Cell, known: set[str]) -> Counter[str]:
    """A cell's verdicts under the names in COUNTS: failures that no known finding explains are "fail"."""
    failures = sum(cell.verdicts.get(verdict, 0) for verdict in FAILURES)
    explained = min(failures, sum(count for finding, count in cell.findings.items() if finding in known))
    counts = Counter({name: cell.verdicts.get(name, 0) for name in ("pass", "unsupported", "inconclusive")})
    counts.update(fail=failures - explained, known=explained)
    return counts


def cells_of(report: Report) -> list[Cell]:
    """The report's cells, raised to cover the rows of `results` that they have not counted yet."""
    cells = [replace(cell, verdicts=dict(cell.verdicts), findings=dict(cell.findings)) for cell in report.cells]
    tallied: dict[object, list[Cell]] = defaultdict(list)
    rows: dict[object, list[Result]] = defaultdict(list)
    for cell in cells:
        tallied[_group(cell)].append(cell)
    for result in report.results:
        rows[_group(result)].append(result)
    for group, results in rows.items():
        if group not in tallied:
            cells.append(Cell(results[0].family or "cases", **results[0].place))
        same = tallied[group] or cells[-1:]
        _raise([cell.verdicts for cell in same], Counter(result.verdict for result in results))
        _raise([cell.findings for cell in same], Counter(result.finding for result in results if result.finding))
    return cells


def _group(row: Cell | Result) -> tuple[str, ...]:
    """Only the keys on which both kinds of row have agreed in every release."""
    return row.arch, row.pinned_runtime, row.format, row.family or "cases", row.producer


def _raise(tallies: list[dict[str, int]], least: Counter[str]) -> None:
    for name, count in (least - sum(map(Counter, tallies), Counter[str]())).items():
        tallies[0][name] = tallies[0].get(name, 0) + count
