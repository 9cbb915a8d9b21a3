"""report.html: one page that needs no other file and runs no script."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from archdiff.reports import suites, wording
from archdiff.reports.drawing import draw_graph, draw_tensor
from archdiff.reports.matrix import COUNTS, cells_of, counts_of, known_ids, matrix_of, place_name
from archdiff.reports.results import Report
from archdiff.reports.status import exit_reason, exit_status

_COVERAGE_SHOWN = 200


def page_text(report: Report) -> str:
    new, known = wording.new_and_known(report)
    explained = known_ids(report)
    cells = sorted(cells_of(report), key=lambda cell: (cell.pinned_runtime, cell.arch, cell.format, cell.family))
    return _template().render(
        report=report,
        status=exit_status(report),
        reason=exit_reason(report),
        matrix=matrix_of(report),
        new=new,
        known=known,
        cells=[(cell, counts_of(cell, explained)) for cell in cells],
        coverage=[
            (kind, len(tally), sorted(tally.items(), key=lambda item: (-item[1], item[0]))[:_COVERAGE_SHOWN])
            for kind, tally in report.coverage.items()
            if tally
        ],
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("archdiff.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_cleaned,
    )
    environment.filters |= {"number": "{:,}".format, "fact": _fact}
    environment.globals |= {
        "wording": wording,
        "suites": suites,
        "draw_graph": draw_graph,
        "draw_tensor": draw_tensor,
        "place_name": place_name,
        "COUNTS": COUNTS,
    }
    return environment.get_template("report.html.jinja")


def _cleaned(value: Any) -> Any:
    return wording.clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _fact(value: Any) -> str:
    return wording.one_line(value if isinstance(value, str) else json.dumps(value), 2000)
