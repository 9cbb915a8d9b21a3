"""Keeps a run's results: in memory, and for a report folder also on disk as they come."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from archdiff.harness.errors import HarnessError
from archdiff.harness.triage.known import KnownFindings
from archdiff.reports.combine import joined, joined_cells, joined_kernels, merge, preference
from archdiff.reports.duplicates import without_duplicates
from archdiff.reports.folder import claim, locked, write_case
from archdiff.reports.journal import Entry, Journal
from archdiff.reports.matrix import anything_compared
from archdiff.reports.merge import replay_command
from archdiff.reports.results import Answer, Cell, Finding, Gap, Kernel, Part, Report, Result
from archdiff.reports.write import write_reports

CHECKPOINT_SECONDS = 2
Files = Mapping[str, bytes]


class Recorder:
    def __init__(self) -> None:
        self._report = Report()
        self.summary = self._report.summary
        self.findings: dict[str, Finding] = {}
        self.cases: dict[str, Files] = {}
        self.replayed: set[str] = set()
        """Findings whose stored case passed."""
        self._cells: dict[object, Cell] = {}
        self._kernels: dict[object, Kernel] = {}

    @property
    def report(self) -> Report:
        self._report.findings, self._report.cells = list(self.findings.values()), list(self._cells.values())
        self._report.kernels = list(self._kernels.values())
        return self._report

    def add_result(self, result: Result, seconds: float, listed: bool, nodes: dict[str, int] | None = None) -> None:
        explained = {result.finding: 1} if result.finding else {}
        self._add_cell(Cell(result.family, {result.verdict: 1}, explained, seconds, nodes or {}, **result.place))
        self.summary.executions += 1
        if listed:
            self._report.results.append(result)
            self._write(result)

    def add_finding(self, finding: Finding, files: Callable[[], Files]) -> None:
        """`files` gives its case, and is called only if this sighting is the best so far."""
        earlier = self.findings.get(finding.id)
        better = earlier is None or preference(finding) < preference(earlier)
        if better:
            finding = replace(finding, repeat=self._keep(finding.id, files()))
        self.findings[finding.id] = joined([earlier, finding] if earlier else [finding])
        if better:
            self._write(self.findings[finding.id])

    def add_gap(self, gap: Gap) -> None:
        if gap not in self._report.gaps:
            self._report.gaps.append(gap)
            self._write(gap)

    def add_answer(self, answer: Answer) -> None:
        self._report.answers.append(answer)
        self._write(answer)

    def add_kernels(self, rows: Iterable[Kernel]) -> None:
        """The rows of one cell add up."""
        for row in joined_kernels(rows):
            key = row.op, row.dtype, *row.place.values()
            (self._kernels[key],) = joined_kernels([self._kernels[key], row] if key in self._kernels else [row])
            self.summary.kernel_cases += row.cases
            self._write(row)

    def absorb(self, part: Report, cases: Mapping[str, Files]) -> None:
        """Takes in what another recorder holds, such as that of one test on an xdist worker."""
        for finding in part.findings:
            self.add_finding(finding, partial(cases.__getitem__, finding.id))
        for cell in part.cells:
            self._add_cell(cell)
        for result in part.results:
            self._write(result)
        for gap in part.gaps:
            self._write(gap)
        self.add_kernels(part.kernels)
        part.summary.fail_on, part.summary.kernel_cases = self.summary.fail_on, 0
        # These are joined already, and doing so again for each test would take quadratic time.
        self._report = merge(replace(each, findings=[], kernels=[]) for each in (self.report, part))
        self.summary = self._report.summary

    def checkpoint(self, coverage: Callable[[], dict[str, dict[str, int]]] | None = None) -> None:
        """Saves the tallies. With `coverage` it is a routine one, which is left out if the last was a moment ago."""

    def _add_cell(self, cell: Cell) -> None:
        (self._cells[cell.key],) = joined_cells([self._cells[cell.key], cell] if cell.key in self._cells else [cell])

    def _keep(self, finding: str, files: Files) -> str:
        self.cases[finding] = files
        return ""

    def _write(self, entry: Entry) -> None:
        pass


class FolderRecorder(Recorder):
    def __init__(self, folder: Path, part: Part, only_port: bool = False, baseline: Sequence[Finding] = ()) -> None:
        super().__init__()
        self.summary.fail_on = "port" if only_port else "any"
        self.folder, self.summary.parts = folder, [part]
        self._started = self._checkpointed = time.monotonic()
        with self._disk(), contextlib.ExitStack() as held:
            claim(folder)
            held.enter_context(locked(folder))
            self._journal = held.enter_context(contextlib.closing(Journal(folder, baseline)))
            self._held = held.pop_all()

    def checkpoint(self, coverage: Callable[[], dict[str, dict[str, int]]] | None = None) -> None:
        if coverage:
            if time.monotonic() - self._checkpointed < CHECKPOINT_SECONDS:
                return
            self._report.coverage = coverage()
        self._checkpointed = time.monotonic()
        self.summary.seconds = round(self._checkpointed - self._started, 2)
        with self._disk():
            self._journal.checkpoint(self.report)

    def finish(self, known: KnownFindings) -> Report:
        # The next run's baseline must still take what this one's did.
        for earlier in (each for each in known.baseline if each.id in self.findings):
            finding = self.findings[earlier.id]
            triggers = list(dict.fromkeys([*finding.triggers, *earlier.triggers]))
            self.findings[earlier.id] = replace(finding, triggers=triggers) if finding.known else finding
        report = self._report = without_duplicates(self.report)
        self.findings = {finding.id: finding for finding in report.findings}
        self._cells = {cell.key: cell for cell in report.cells}
        self._kernels = dict(enumerate(report.kernels))
        seen = {id for finding in report.findings for id in (finding.id, finding.known_as, *finding.aliases)}
        if self.summary.complete:
            report.no_longer_seen = known.unseen(report.cells, seen, self.replayed)
        report.remembered = [each for each in known.baseline if each.id not in seen | self.replayed]
        report.findings.sort(key=lambda finding: not finding.is_ports)
        self.summary.seconds = round(time.monotonic() - self._started, 2)
        self.summary.parts = [replace(self.summary.parts[0], compared=anything_compared(report))]
        with self._disk(), self._held:
            write_reports(report, self.folder)
        return report

    def _keep(self, finding: str, files: Files) -> str:
        case = self.folder / "findings" / finding
        with self._disk():
            write_case(case, files)
        return replay_command(case)

    def _write(self, entry: Entry) -> None:
        with self._disk():
            self._journal.add(entry)

    @contextlib.contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise HarnessError(
                f"Cannot write the report in {self.folder}: {error.strerror or error}. Free some space, or choose "
                "another --report-dir."
            ) from error
