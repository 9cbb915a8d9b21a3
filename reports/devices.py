"""What ran on each device."""

from __future__ import annotations

from collections import Counter, defaultdict

from archdiff.reports.matrix import compared
from archdiff.reports.results import Cell, Report


def _by_device(report: Report) -> dict[str, list[Cell]]:
    groups = defaultdict(list)
    for cell in report.cells:
        if cell.device != "cpu":
            groups[f"{cell.device} with {cell.runtime} on {cell.arch}"].append(cell)
    return groups


def idle_devices(report: Report) -> list[str]:
    """Those on which no model passed or failed."""
    return [name for name, cells in _by_device(report).items() if not any(map(compared, cells))]


def device_sentences(report: Report) -> list[str]:
    sentences = []
    for name, cells in _by_device(report).items():
        nodes = sum((Counter(cell.nodes) for cell in cells), Counter[str]())
        precisions, there = sorted(nodes.keys() - {"cpu"}), nodes.total() - nodes["cpu"]
        share = f" ({there / nodes.total():.0%}), in {' and '.join(precisions)}" if there else ""
        sentences.append(f"The device {name} ran {there:,} of {nodes.total():,} nodes{share}")
    return sentences
