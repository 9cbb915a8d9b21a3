"""An earlier report whose findings count as known. Its cases show which of them are gone."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from archdiff.harness.errors import UsageError
from archdiff.reports.codec import ReportError
from archdiff.reports.combine import merge
from archdiff.reports.results import Finding, Kernel
from archdiff.reports.store import case_folders, load_parts


@dataclass(frozen=True)
class Baseline:
    findings: list[Finding] = field(default_factory=list)
    cases: dict[str, Path] = field(default_factory=dict)
    supported: dict[str, list[str]] = field(default_factory=dict)
    kernels: list[Kernel] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> Baseline:
        try:
            parts = load_parts(folder)
        except ReportError as error:
            raise UsageError(f"--baseline: {error}. Name the folder of an earlier report.") from error
        report = merge(report for _, report in parts)
        return cls([*report.findings, *report.remembered], case_folders(parts), report.supported, report.kernels)
