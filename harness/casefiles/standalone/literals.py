"""Values as Python source. Whatever a model's names hold, they stay text."""

from __future__ import annotations

import base64
import math
import re
import textwrap
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from archdiff.harness.guest.values import is_narrow

WIDTH = 116


class TooLarge(Exception):
    """It does not fit a script that a person would read."""


def number(value: Any) -> str:
    """A numpy float gets the fewest digits that give it back."""
    if isinstance(value, float | np.floating):
        return str(value) if math.isfinite(value) else str(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return ascii(value.item() if isinstance(value, np.generic) else value)


def array(data: np.ndarray, dtype: str = "") -> str:
    """`dtype` is the source of another spelling of the array's own, such as one with a byte order."""
    if data.dtype.kind not in "fiubO" or is_narrow(data.dtype) or data.size > 4096:
        raise TooLarge
    dtype = dtype or ("object" if data.dtype.hasobject else "bool" if data.dtype == bool else f"np.{data.dtype.name}")
    values = [number(each) for each in data.flat]
    if not values:
        return f"np.zeros({data.shape}, {dtype})"
    if not data.ndim:
        return f"np.array({values[0]}, {dtype})"
    if len(values) > 2 and len(set(values)) == 1:
        return f"np.full({data.shape}, {values[0]}, {dtype})"
    return f"np.array({listed(values)}, {dtype})" + (f".reshape{data.shape}" if data.ndim > 1 else "")


def listed(items: Iterable[str]) -> str:
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > WIDTH - 24:
            lines.append("")
        lines[-1] += f"{item}, "
    if len(lines) == 1 and "\n" not in lines[0]:
        return f"[{lines[0].removesuffix(', ')}]"
    return enclosed("[", [line.removesuffix(", ") for line in lines], "]")


def enclosed(opening: str, items: Iterable[str], closing: str) -> str:
    """On one line if that fits, and else with a line for each item."""
    items = list(items)
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= WIDTH - 12 and "\n" not in line:
        return line
    return "\n".join([opening, *(textwrap.indent(f"{item},", "    ") for item in items), closing])


def text(value: str) -> str:
    is_plain = re.fullmatch(r"[ -~\n]*\n", value) and '"""' not in value
    return f'r"""{value}"""' if is_plain else ascii(value)


def blob(data: bytes) -> str:
    packed = base64.b64encode(zlib.compress(data, 9)).decode()
    lines = "\n".join(textwrap.wrap(packed, WIDTH, break_on_hyphens=False))
    return f'zlib.decompress(base64.b64decode("""\n{lines}\n"""))'
