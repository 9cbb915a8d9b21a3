"""Markdown that shows foreign text as it is. Only code is safe from links, mentions and HTML."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from archdiff.reports.wording import one_line


def code(text: str, limit: int = 200) -> str:
    line = one_line(text, limit)
    if not line:
        return ""
    ticks = _ticks(line, 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"


def block(lines: Sequence[str], language: str = "text") -> str:
    body = "\n".join(lines)
    fence = _ticks(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already. A bar would end a cell even inside code."""
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
