"""Every file of a report folder."""

from __future__ import annotations

from pathlib import Path

from archdiff.reports.codec import write_atomically
from archdiff.reports.folder import VIEWS, claim, remove_views
from archdiff.reports.junit import junit_text
from archdiff.reports.page import page_text
from archdiff.reports.results import Report
from archdiff.reports.store import save
from archdiff.reports.summary import summary_text


def write_reports(report: Report, folder: Path | str) -> None:
    """results.json comes first: the others can be made from it."""
    claim(Path(folder))
    remove_views(Path(folder))
    save(report, folder)
    for name, writer in zip(VIEWS, (junit_text, summary_text, page_text), strict=True):
        write_atomically(Path(folder, name), writer(report), durable=False)
