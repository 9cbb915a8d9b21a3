"""The instructions that an emulated guest has reached in a runtime's libraries, from QEMU's perf map."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from archdiff.harness.guest.adapter import Tool

# Forked workers write to one file in blocks, so a line may be torn.
LINE = re.compile(rb"^[0-9a-f]+ [0-9a-f]+ guest-0x([0-9a-f]{1,16})\n", re.M)
MAPPING = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) \S+ ([0-9a-f]+) \S+ \d+ +(/.*\.so[.\d]*)$", re.M)
PACKAGE = re.compile(r".*/(?:\w+-packages|opt/wheels)/([^/]+)/")
OTHER_SPELLINGS = {"tflite": ("tensorflow-?lite", "LiteRt"), "h5py": ("hdf5",)}


def libraries_of(tool: type[Tool]) -> re.Pattern[str]:
    """It is looked for in a library's name and in that of its Python package."""
    return re.compile("|".join([*map(re.escape, (tool.name, *tool.modules[:1])), *OTHER_SPELLINGS.get(tool.name, ())]))


@dataclass(frozen=True)
class Span:
    base: int
    end: int


class Coverage:
    """Addresses are relative to a library's base, so they hold across workers, restarts and runs of one image."""

    def __init__(self, libraries: re.Pattern[str], exact: bool = True) -> None:
        """With `exact`, each instruction comes with the reply to the request that reached it."""
        self._libraries, self.exact = libraries, exact
        self._spans: dict[str, Span] = {}
        self._torn = b""
        self._new: dict[str, set[int]] = defaultdict(set)
        self.reached: dict[str, set[int]] = defaultdict(set)

    @property
    def count(self) -> int:
        return sum(map(len, self.reached.values()))

    def take_new(self) -> dict[str, set[int]]:
        new, self._new = dict(self._new), defaultdict(set)
        return new

    def forget_guest(self) -> None:
        self._spans, self._torn = {}, b""

    def add_maps(self, maps: str) -> None:
        """Takes the text of /proc/PID/maps. A supervisor's lacks what only its worker had loaded, so nothing goes."""
        spans: dict[str, Span] = {}
        for start, end, offset, path in MAPPING.findall(maps):
            name, package = path.rpartition("/")[2], PACKAGE.match(path)
            if self._libraries.search(f"{package[1] if package else ''}/{name}"):
                base = spans[name].base if name in spans else int(start, 16) - int(offset, 16)
                spans[name] = Span(base, int(end, 16))
        self._spans |= spans

    def add_lines(self, lines: bytes) -> None:
        lines = self._torn + lines
        self._torn = lines[lines.rfind(b"\n") + 1 :][-100:]
        addresses = np.array([int(address, 16) for address in LINE.findall(lines)], np.uint64)
        for name, span in self._spans.items():
            inside = addresses[(addresses >= span.base) & (addresses < span.end)] - np.uint64(span.base)
            if inside.size and (new := set(inside.tolist()) - self.reached[name]):
                self.reached[name] |= new
                self._new[name] |= new
