"""The geometry of a finding's two pictures: its graph, and where a tensor is wrong. The template makes the SVG."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from archdiff.reports.results import SketchNode
from archdiff.reports.wording import one_line

MAX_NODES = 80
_CHARACTER, _LINE, _PADDING, _GAP_X, _GAP_Y, _MARGIN = 6.7, 14, 10, 16, 34, 8
_SOURCES = ("input", "constant")


@dataclass(eq=False)
class Box:
    """A node; or, with the kind "bend", the spot where an edge passes a row."""

    kind: str
    label: str = ""
    lines: Sequence[str] = ()
    tooltip: str = ""
    row: int = 0
    x: float = 0
    y: float = 0

    @property
    def width(self) -> float:
        if self.kind == "bend":
            return 4
        return round(max([len(self.label) * 1.2, *map(len, self.lines)]) * _CHARACTER + 2 * _PADDING)

    @property
    def height(self) -> float:
        return 28 + _LINE * len(self.lines)

    @property
    def centre(self) -> float:
        return self.x + self.width / 2


@dataclass(frozen=True)
class GraphDrawing:
    width: float
    height: float
    boxes: list[Box]
    edges: list[str]
    """SVG path data."""
    left_out: int


@dataclass(frozen=True)
class TensorDrawing:
    columns: int
    rows: int
    scale: int
    paths: dict[str, str]
    """SVG path data for the "right", "wrong" and "open" elements, one unit each."""


def draw_graph(model: Sequence[SketchNode], first_wrong_node: str = "") -> GraphDrawing:
    """Rows from top to bottom. Edges that skip a row get a place in it, so they never run behind a node."""
    boxes, links = _boxes(model[:MAX_NODES], first_wrong_node)
    routes = [[top, *(Box("bend", row=row) for row in range(top.row + 1, end.row)), end] for top, end in links]
    rows: dict[int, list[Box]] = defaultdict(list)
    below: dict[Box, list[Box]] = defaultdict(list)
    for box in dict.fromkeys([*(box for route in routes for box in route), *boxes]):
        rows[box.row].append(box)
    for route in routes:
        for index, box in enumerate(route[:-1]):
            below[box].append(route[index + 1])
    width = max((_row_width(row) for row in rows.values()), default=0) + 2 * _MARGIN
    for number in sorted(rows, reverse=True):
        row = sorted(rows[number], key=lambda box: fmean([other.centre for other in below[box]] or [width / 2]))
        x = (width - _row_width(row)) / 2
        for box in row:
            box.x, x = x, x + box.width + _GAP_X
    y: float = _MARGIN
    bottoms = {}
    for number in sorted(rows):
        for box in rows[number]:
            box.y = y
        bottoms[number] = y + max(box.height for box in rows[number])
        y = bottoms[number] + _GAP_Y
    edges = [_path(route, _port(route, routes), bottoms) for route in routes]
    return GraphDrawing(width, max(y - _GAP_Y, 0) + _MARGIN, boxes, edges, max(len(model) - MAX_NODES, 0))


def draw_tensor(picture: Sequence[str]) -> TensorDrawing | None:
    rows = [row[:128] for row in picture[:128]]
    columns = max(map(len, rows), default=0)
    if not columns:
        return None
    paths = {
        kind: "".join(
            f"M{run.start()} {y}h{len(run[0])}v1h-{len(run[0])}z"
            for y, row in enumerate(rows)
            for run in re.finditer(marks, row)
        )
        for kind, marks in (("right", r"\.+"), ("wrong", "x+"), ("open", r"\?+"))
    }
    return TensorDrawing(columns, len(rows), max(2, min(20, 384 // columns, 256 // len(rows))), paths)


def _boxes(model: Sequence[SketchNode], first_wrong_node: str) -> tuple[list[Box], list[tuple[Box, Box]]]:
    boxes, links = [], []
    makers: dict[str, Box] = {}
    read = {name for node in model for name in node.inputs}
    wrong = _wrong_node(model, first_wrong_node)
    # A weight is listed in each node that reads it: as boxes, a normalization's four would fill the page's width.
    weights = {name: node for node in model if node.op == "constant" for name in node.outputs if name in read}
    for node in model:
        if node.op == "constant" and weights.keys() >= set(node.outputs):
            continue
        source = node.op in _SOURCES
        details = [node.detail, *(f"{name}: {weights[name].detail}" for name in node.inputs[:8] if name in weights)]
        box = Box(
            kind=node.op if source else "wrong" if node is wrong else "op",
            label=one_line(", ".join(node.outputs) if source else node.op, 28),
            lines=[line for detail in details for line in _wrapped(detail, 24 if source else 42)],
            tooltip=one_line(f"{', '.join(node.outputs)} = {node.op} {'; '.join(details)}", 1000),
        )
        parents = [makers[name] for name in node.inputs[:32] if name in makers]
        box.row = max((parent.row + 1 for parent in parents), default=0)
        boxes.append(box)
        links += [(parent, box) for parent in parents]
        makers |= {name: box for name in node.outputs if name}
        for name in [name for name in node.outputs if name and name not in read and not source][:8]:
            boxes.append(Box("output", one_line(name, 28), row=box.row + 1))
            links.append((box, boxes[-1]))
    for box in boxes:  # an input stands just above its first reader
        if box.kind in _SOURCES:
            box.row = min((end.row - 1 for top, end in links if top is box), default=0)
    return boxes, links


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(one_line(text), width, max_lines=3, placeholder="...")


def _wrong_node(model: Sequence[SketchNode], description: str) -> SketchNode | None:
    """The node that the description names: by an output, or else by an op that only one node has."""
    words = set(re.findall(r"[\w./:-]+", description))
    computing = [node for node in model if node.op not in _SOURCES]
    by_op = [node for node in computing if node.op in words]
    by_output = [node for node in by_op or computing if words.intersection(node.outputs)]
    return by_output[0] if by_output else by_op[0] if len(by_op) == 1 else None


def _row_width(row: Sequence[Box]) -> float:
    return sum(box.width for box in row) + _GAP_X * (len(row) - 1)


def _port(route: list[Box], routes: list[list[Box]]) -> float:
    """Edges reach a node side by side, in the order in which they come down."""
    end = route[-1]
    arriving = sorted((other for other in routes if other[-1] is end), key=lambda other: other[-2].centre)
    place = next(index for index, other in enumerate(arriving) if other is route)
    return end.x + end.width * (place + 1) / (len(arriving) + 1)


def _path(route: list[Box], port: float, bottoms: dict[int, float]) -> str:
    above = route[0]
    path = f"M{above.centre:.0f} {above.y + above.height:.0f}"
    for box in route[1:]:
        x, top = (port, box.y - 2) if box is route[-1] else (box.centre, box.y)
        start = bottoms[above.row]
        path += f"V{start:.0f}C{above.centre:.0f} {start + 18:.0f} {x:.0f} {top - 22:.0f} {x:.0f} {top:.0f}"
        above = box
    return path
