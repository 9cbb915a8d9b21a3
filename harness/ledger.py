"""Keeps a run's results: in memory, and for a report folder also on disk as they come."""

from __future__ import annotations

import contextlib
import shlex
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from archdiff.harness.casefiles.export import write_folder
from archdiff.harness.errors import HarnessError
from archdiff.reports.codec import checked_id
from archdiff.reports.combine import merge
from archdiff.reports.journal import Journal
from archdiff.reports.results import Cell, Finding, Gap, Report, Result
from archdiff.reports.write import write_reports

CHECKPOINT_SECONDS = 2


def replay_command(case: Path, arch: str = "") -> str:
    return shlex.join(["archdiff", "replay", str(case), *(["--arch", arch] if arch else [])])


class Ledger:
    def __init__(self) -> None:
        self.report = Report()
        self.findings: dict[str, Finding] = {}
        self.cases: dict[str, Mapping[str, bytes]] = {}
        self.replayed: set[str] = set()
        """Findings whose stored case passed."""
        self._cells: dict[tuple[str, ...], Cell] = {}

    def add_result(self, result: Result, version: str, seconds: float, listed: bool) -> None:
        key = (result.arch, result.runtime, result.format, result.family, result.producer)
        if key not in self._cells:
            self._cells[key] = Cell(*key, version)
            self.report.cells.append(self._cells[key])
        cell = self._cells[key]
        cell.verdicts[result.verdict] = cell.verdicts.get(result.verdict, 0) + 1
        cell.seconds += seconds
        self.report.summary.executions += 1
        if result.finding:
            cell.findings[result.finding] = cell.findings.get(result.finding, 0) + 1
            finding = self.findings[result.finding]
            finding.count += 1
            finding.archs += [] if result.arch in finding.archs else [result.arch]
        if listed:
            self.report.results.append(result)
            self._write(result)

    def add_finding(self, finding: Finding, files: Mapping[str, bytes]) -> None:
        """Its count comes from the results that follow. A later version replaces an earlier one."""
        earlier = self.findings.get(finding.id)
        count, archs = (earlier.count, earlier.archs) if earlier else (0, [])
        finding = replace(finding, count=count, archs=archs, repeat=self._keep(finding.id, files))
        self.findings[finding.id] = finding
        self.report.findings = list(self.findings.values())
        self._write(finding)

    def add_gap(self, gap: Gap) -> None:
        if gap not in self.report.gaps:
            self.report.gaps.append(gap)
            self._write(gap)

    def _keep(self, finding: str, files: Mapping[str, bytes]) -> str:
        self.cases[finding] = files
        return ""

    def _write(self, entry: Result | Finding | Gap) -> None:
        pass

    def checkpoint_due(self) -> bool:
        return False

    def checkpoint(self) -> None:
        pass


class FolderLedger(Ledger):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._started = self._checkpointed = time.monotonic()
        with self._disk():
            self._journal = Journal(folder)

    def absorb(self, part: Report, cases: Mapping[str, Mapping[str, bytes]]) -> None:
        """Takes in what another ledger recorded, such as that of one test on an xdist worker."""
        for finding in part.findings:
            earlier = self.findings.get(finding.id)
            if earlier is None or (earlier.known and not finding.known):
                self.add_finding(finding, cases[finding.id])
            kept = self.findings[finding.id]
            kept.count += finding.count
            kept.archs = list(dict.fromkeys([*kept.archs, *finding.archs]))
        for result in part.results:
            self._write(result)
        for gap in part.gaps:
            self._write(gap)
        self.report = merge([self.report, replace(part, findings=[])])
        self.report.findings = list(self.findings.values())
        self.checkpoint()

    def checkpoint_due(self) -> bool:
        return time.monotonic() - self._checkpointed > CHECKPOINT_SECONDS

    def checkpoint(self) -> None:
        self._checkpointed = time.monotonic()
        self.report.summary.seconds = round(self._checkpointed - self._started, 2)
        with self._disk():
            self._journal.checkpoint(self.report)

    def finish(self) -> Report:
        self.report.summary.seconds = round(time.monotonic() - self._started, 2)
        with self._disk():
            try:
                write_reports(self.report, self.folder)
            finally:
                self._journal.close()
        return self.report

    def _keep(self, finding: str, files: Mapping[str, bytes]) -> str:
        case = self.folder / "findings" / checked_id(finding)
        with self._disk():
            write_folder(case, files)
        return replay_command(case)

    def _write(self, entry: Result | Finding | Gap) -> None:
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
