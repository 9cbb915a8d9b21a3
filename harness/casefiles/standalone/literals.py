"""How a script gets at a model and its tensors: as literals, or from its case folder. Names stay text."""

from __future__ import annotations

import base64
import math
import re
import textwrap
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from archdiff.harness.casefiles.contents import Contents
from archdiff.harness.casefiles.manifest import TENSORS
from archdiff.harness.guest.values import is_narrow, storable

WIDTH = 116
MAX_BYTES = 1 << 18
"""Not even HDF5 and SavedModel files, which are mostly padding, would pack into a script beyond this."""
LOAD_TENSORS = f"""\
case = Path(__file__).resolve().parent
with np.load(case / "{TENSORS}") as archive:
    tensors = {{name: data.astype(data.dtype.newbyteorder("=")) for name, data in archive.items()}}"""


class TooLarge(Exception):
    """It does not fit a script that a person would read."""


@dataclass(frozen=True)
class Literals:
    """All in the script. An array of more elements than `spelled_out` is packed into one line, as files are."""

    spelled_out: int

    def files(self, files: Mapping[str, bytes]) -> str:
        """The lines that put the files into a new working folder."""
        lines = ["folder = tempfile.TemporaryDirectory()", "os.chdir(folder.name)"]
        folders = sorted({str(PurePosixPath(name).parent) for name in files} - {"."})
        lines += [f"os.makedirs({folder!a}, exist_ok=True)" for folder in folders]
        for name, data in files.items():
            is_text = re.fullmatch(rb"[ -~\n]*\n", data) and b'"""' not in data and data.count(b"\n") < self.spelled_out
            how = f'write_text(r"""{data.decode()}""")' if is_text else f"write_bytes({_packed(data)})"
            lines.append(f"Path({name!a}).{how}")
        return "\n".join(lines)

    def array(self, data: np.ndarray, key: str = "") -> str:
        shaped = f".reshape({data.shape})" if not data.ndim else f".reshape{data.shape}" * (data.ndim > 1)
        if data.nbytes > MAX_BYTES:
            raise TooLarge
        dtype = _dtype(data.dtype)
        if not data.dtype.hasobject and (data.size > self.spelled_out or data.dtype.kind == "c"):
            plain = storable(data)
            little = plain.dtype.newbyteorder("<")
            stored = f"np.frombuffer({_packed(plain.astype(little).tobytes())}, {little.str!r})"
            if is_narrow(data.dtype):
                return f"{stored}.astype({_dtype(plain.dtype)}).view({dtype}){shaped}"
            return f"{stored}.astype({dtype}){shaped}"
        values = [_number(each) for each in data.flat]
        if not data.ndim:
            return f"np.array({values[0]}, {dtype})"
        if len(values) > 2 and len(set(values)) == 1:
            return f"np.full({data.shape}, {values[0]}, {dtype})"
        return f"np.array({_listed(values)}, {dtype}){shaped}"


@dataclass(frozen=True)
class CaseFolder:
    """All beside the script."""

    contents: Contents

    def files(self, files: Mapping[str, bytes]) -> str:
        folder = self.contents.folder_of(files)
        return f"{LOAD_TENSORS}\nos.chdir(case{f' / {folder!a}' if folder else ''})"

    def array(self, data: np.ndarray, key: str = "") -> str:
        """`key` is its name among the case's tensors."""
        if is_narrow(data.dtype):
            return f"tensors[{key!a}].view({_dtype(data.dtype)})"
        return f"tensors[{key!a}]" + ".astype(object)" * data.dtype.hasobject


Source = Literals | CaseFolder


def enclosed(opening: str, items: Iterable[str], closing: str) -> str:
    """On one line if that fits, and else with a line for each item."""
    items = list(items)
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= WIDTH - 12 and "\n" not in line:
        return line
    return "\n".join([opening, *(textwrap.indent(f"{item},", "    ") for item in items), closing])


def _dtype(dtype: np.dtype) -> str:
    if dtype.hasobject or dtype.kind in "bU":
        return {"b": "bool", "U": "str"}.get(dtype.kind, "object")
    return f"{'ml_dtypes' if is_narrow(dtype) else 'np'}.{dtype.name}"


def _number(value: Any) -> str:
    """A numpy float gets the fewest digits that give it back."""
    if isinstance(value, np.generic) and is_narrow(value.dtype):
        value = np.float32(value) if "float" in value.dtype.name else int(value)
    if isinstance(value, float | np.floating):
        return str(value) if math.isfinite(value) else str(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return ascii(value.item() if isinstance(value, np.generic) else value)


def _listed(items: Iterable[str]) -> str:
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > WIDTH - 24:
            lines.append("")
        lines[-1] += f"{item}, "
    if len(lines) == 1:
        return f"[{lines[0].removesuffix(', ')}]"
    return enclosed("[", [line.removesuffix(", ") for line in lines], "]")


def _packed(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise TooLarge
    return f'zlib.decompress(base64.b64decode("{base64.b64encode(zlib.compress(data, 9)).decode()}"))'
