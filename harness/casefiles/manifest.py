"""case.json: what a case folder holds, and where its model failed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from archdiff.reports.results import Finding

VERSION = 2
TENSORS = "tensors.npz"


@dataclass(frozen=True)
class FileSet:
    folder: str
    files: list[str]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    version: int
    runtime: str
    arch: str
    format: str
    producer: str | None
    optimize: bool
    source_format: str
    model: FileSet
    source: FileSet | None = None
    """What a writer was given."""
    prepared: FileSet | None = None
    """What a compiler made."""
    inputs: list[str]
    sets: list[dict[str, Any]] = field(default_factory=list)
    """From version 2: every set of inputs, in the order in which they run on one load."""
    layouts: list[Any] | None = None
    outputs: tuple[str, ...]
    dtypes: list[str]
    readings: int
    ops: tuple[str, ...]
    earlier: int
    finding: Finding
    """It holds the rest of the runtime's set-up."""
    environments: dict[str, dict[str, Any]] = field(default_factory=dict)
