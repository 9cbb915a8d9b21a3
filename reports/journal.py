"""Results on disk as they come, so that a run that was killed can still be reported."""

from __future__ import annotations

import hashlib
import json
import threading
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from archdiff.reports.codec import ReportError, check_version, from_json, parse, to_json, write_atomically
from archdiff.reports.combine import joined_kernels
from archdiff.reports.folder import CHECKPOINT, JOURNAL, RESULTS, claim, job_folders, remove_views, retire
from archdiff.reports.matrix import cells_of
from archdiff.reports.results import Answer, Cell, Finding, Gap, Kernel, Report, Result, SuiteTest

VERSION = 1

Entry = Result | Finding | Gap | Answer | Kernel | SuiteTest
_KINDS: dict[type, str] = {
    Result: "result",
    Finding: "finding",
    Gap: "gap",
    Answer: "answer",
    Kernel: "kernel",
    SuiteTest: "test",
}


class Journal:
    """A line for each entry. The tallies have a file of their own, which never grows."""

    def __init__(self, folder: Path | str, baseline: Sequence[Finding] = ()) -> None:
        """It holds the baseline, which may have come from the very report that it replaces."""
        self.folder = Path(folder)
        claim(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._run = uuid.uuid4().hex
        self._lock = threading.Lock()
        header = {"journal": VERSION, "run": self._run, "supersedes": fingerprints(self.folder)}
        header |= {"remembered": to_json(list(baseline))} if baseline else {}
        try:
            remove_views(self.folder)
            write_atomically(self.folder / JOURNAL, json.dumps(header) + "\n", durable=bool(baseline))
        finally:
            retire(self.folder)
        self._file = (self.folder / JOURNAL).open("ab", buffering=0)

    def add(self, entry: Entry) -> None:
        """A finding may be added again: the last version counts. The rows of one kernel add up."""
        if type(entry) not in _KINDS:
            raise TypeError(f"a journal holds no {type(entry).__name__}")
        line = json.dumps({_KINDS[type(entry)]: to_json(entry)}).encode() + b"\n"
        with self._lock:
            start = self._file.tell()
            try:
                while line:
                    line = line[self._file.write(line) :]
            except OSError:  # half a line on a full disk would damage the next one too
                self._file.truncate(start)
                self._file.seek(start)
                raise

    def checkpoint(self, report: Report) -> None:
        """Records the summary, cells, coverage and environments."""
        tallies = {
            "run": self._run,
            "summary": to_json(report.summary),
            "cells": to_json(report.cells),
            "coverage": report.coverage,
            "environments": to_json(report.environments),
        }
        write_atomically(self.folder / CHECKPOINT, json.dumps(tallies), durable=False)

    def close(self) -> None:
        """Removes the journal if a saved results.json covers it. Otherwise it is all that there is, and stays."""
        self._file.close()
        try:
            covered = superseded(parse((self.folder / RESULTS).read_bytes()))
        except (OSError, ReportError):
            return
        if JOURNAL in covered and covered[JOURNAL] == fingerprints(self.folder).get(JOURNAL):
            (self.folder / JOURNAL).unlink()
            (self.folder / CHECKPOINT).unlink(missing_ok=True)


def fingerprints(folder: Path) -> dict[str, str]:
    """Hashes of the folder's journal and of its jobs' files. They tell which is newer; times get lost in a copy."""
    found = {}
    for path in [folder / JOURNAL, *(job / name for job in job_folders(folder) for name in (JOURNAL, RESULTS))]:
        if path.is_file():
            with path.open("rb") as file:
                found[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def superseded(document: Any) -> dict[str, str]:
    """The fingerprints that were there when a results.json or a journal's header was written."""
    listed = document.get("supersedes") if isinstance(document, dict) else None
    return listed if isinstance(listed, dict) else {}


def recover(folder: Path) -> tuple[Report, dict[str, str]]:
    """Returns the incomplete report in a folder's journal, and the fingerprints of what is older than the journal."""
    path = folder / JOURNAL
    lines = path.read_bytes().splitlines(keepends=True)
    try:
        header = parse(lines[0] if lines else b"")
        check_version(header, "journal", VERSION)
        baseline = from_json(list[Finding], header.get("remembered", []))
    except ReportError as error:
        raise ReportError(f"cannot read {path}: {error}") from None
    entries: list[Any] = []
    for number, line in enumerate(lines[1:], start=2):
        try:
            entries += _entries(line)
        except ReportError as error:
            if line.endswith(b"\n"):  # a torn last line has no end
                raise ReportError(f"cannot read line {number} of {path}: {error}") from None
    report = _checkpoint(folder, header.get("run"))
    report.results = [entry for entry in entries if isinstance(entry, Result)]
    report.answers = [entry for entry in entries if isinstance(entry, Answer)]
    report.kernels = joined_kernels(entry for entry in entries if isinstance(entry, Kernel))
    report.tests = [entry for entry in entries if isinstance(entry, SuiteTest)]
    report.gaps = list(dict.fromkeys(entry for entry in entries if isinstance(entry, Gap)))
    report.cells = cells_of(report)
    findings = {entry.id: entry for entry in entries if isinstance(entry, Finding)}
    report.findings = [_recounted(finding, report.cells) for finding in findings.values()]
    report.remembered = [finding for finding in baseline if finding.id not in findings]
    summary = report.summary
    summary.complete = False
    summary.models = max(summary.models, len({result.case for result in report.results}))
    summary.executions = max(summary.executions, len(report.results))
    summary.kernel_cases = max(summary.kernel_cases, sum(kernel.cases for kernel in report.kernels))
    return report, superseded(header)


def _entries(line: bytes) -> list[Any]:
    record = parse(line)
    if not isinstance(record, dict):
        raise ReportError("it is no JSON object")
    return [from_json(cls, record[kind]) for cls, kind in _KINDS.items() if kind in record]


def _checkpoint(folder: Path, run: Any) -> Report:
    """A lost checkpoint costs only the count of passes, which must not keep the findings from being reported."""
    try:
        tallies = parse((folder / CHECKPOINT).read_bytes())
        report = from_json(Report, tallies)
    except (OSError, ReportError):
        return Report()
    return report if tallies.get("run") == run else Report()


def _recounted(finding: Finding, cells: list[Cell]) -> Finding:
    """A finding is written when it is first met, and its later failures only as results."""
    by_arch: Counter[str] = Counter()
    for cell in cells:
        if finding.id in cell.findings:
            by_arch[cell.arch] += cell.findings[finding.id]
    archs = [*finding.archs, *(arch for arch in by_arch if arch not in finding.archs)]
    return replace(finding, count=max(finding.count, by_arch.total()), archs=archs)
