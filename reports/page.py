"""report.html: one page that needs no other file, and names no folder of the machine that made it."""

from __future__ import annotations

import base64
import hashlib
import json
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from archdiff.reports import diagnosis, kernel_map, suites, wording
from archdiff.reports.drawing import draw_graph, draw_tensor
from archdiff.reports.matrix import COUNTS, cells_of, counts_of, known_ids, matrix_of, place_name
from archdiff.reports.results import Report
from archdiff.reports.status import exit_reason, exit_status

_COVERAGE_SHOWN = 200


def page_text(report: Report) -> str:
    (shared, known), sheets = wording.everywhere(report), kernel_map.sheets_of(report)
    script = files("archdiff.reports").joinpath("templates/map.js").read_text() if sheets else ""
    explained = known_ids(report)
    cells = sorted(cells_of(report), key=lambda cell: (cell.pinned_runtime, cell.arch, cell.format, cell.family))
    return _template().render(
        report=report,
        status=exit_status(report),
        reason=wording.without_folders(exit_reason(report)),
        matrix=matrix_of(report),
        sheets=sheets,
        reach=kernel_map.reach_of_findings(report),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        only_here=wording.only_here(report),
        shared=shared,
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
    environment.filters |= {"number": "{:,}".format, "fact": _fact, "portable": wording.without_folders}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {
        "wording": wording,
        "suites": suites,
        "diagnosis": diagnosis,
        "kernel_map": kernel_map,
        "draw_graph": draw_graph,
        "draw_tensor": draw_tensor,
        "place_name": place_name,
        "COUNTS": COUNTS,
    }
    return environment.get_template("report.html.jinja")


def _cleaned(value: Any) -> Any:
    return wording.clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _fact(value: Any) -> str:
    return wording.one_line(wording.without_folders(value if isinstance(value, str) else json.dumps(value)), 2000)
