"""The runtime by architecture matrix that every report shows."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from archdiff.reports.results import FAILURES, Cell, Gap, Report

COUNTS = ("pass", "fail", "known", "unsupported", "inconclusive")


@dataclass
class Square:
    """All that one runtime did on one architecture."""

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
        square = squares[cell.runtime, place_name(cell.arch, cell.producer)]
        square.counts.update(counts_of(cell, known))
        if cell.version:
            square.versions.add(cell.version)
    for gap in report.gaps:
        squares[gap.runtime, gap.arch].gaps.append(gap)
    places = sorted({place for _, place in squares}, key=lambda place: (" from " in place, place != "native", place))
    return Matrix(sorted({runtime for runtime, _ in squares}), places, dict(squares))


def known_ids(report: Report) -> set[str]:
    return {finding.id for finding in report.findings if finding.known}


def compared(cell: Cell) -> bool:
    """Whether any model passed or failed."""
    return any(cell.verdicts.get(verdict) for verdict in ("pass", *FAILURES))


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
    verdicts: dict[tuple[str, str, str, str, str], Counter[str]] = defaultdict(Counter)
    findings: dict[tuple[str, str, str, str, str], Counter[str]] = defaultdict(Counter)
    for result in report.results:
        key = (result.arch, result.runtime, result.format, result.family or "cases", result.producer)
        verdicts[key][result.verdict] += 1
        if result.finding:
            findings[key][result.finding] += 1
    by_key = {}
    for cell in cells:
        key = (cell.arch, cell.runtime, cell.format, cell.family or "cases", cell.producer)
        by_key[key] = cell
        verdicts[key].subtract(cell.verdicts)
        findings[key].subtract(cell.findings)
    for key, uncounted in verdicts.items():
        if key not in by_key:
            by_key[key] = Cell(*key)
            cells.append(by_key[key])
        for tally, extra in ((by_key[key].verdicts, +uncounted), (by_key[key].findings, +findings[key])):
            for name, count in extra.items():
                tally[name] = tally.get(name, 0) + count
    return cells
