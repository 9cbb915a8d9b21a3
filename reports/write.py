"""Every file of a report folder."""

from __future__ import annotations

from pathlib import Path

from archdiff.reports.codec import write_atomically
from archdiff.reports.junit import junit_text
from archdiff.reports.page import page_text
from archdiff.reports.results import Report
from archdiff.reports.store import save
from archdiff.reports.summary import summary_text


def write_reports(report: Report, folder: Path | str) -> None:
    """results.json comes first: the others can be made from it."""
    save(report, folder)
    for name, writer in (("junit.xml", junit_text), ("summary.md", summary_text), ("report.html", page_text)):
        write_atomically(Path(folder, name), writer(report), durable=False)
