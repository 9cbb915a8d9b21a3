"""What archdiff knows, on the host, about one kind of model file. Nothing in a file is ever run here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archdiff.generators.artifact import Artifact
from archdiff.generators.graph import Encoding
from archdiff.harness.models.inputs import InputSpec
from archdiff.harness.models.reading import damaged, read_file


@dataclass(frozen=True)
class ModelFiles:
    format: str
    files: dict[str, bytes]
    inputs: list[InputSpec] | None = None
    """None if only a runtime can list them."""
    outputs: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()


@dataclass(frozen=True)
class Swapped:
    """A file as a reader that ignores byte order would want it on a big-endian machine."""

    encoding: Encoding
    files: dict[str, bytes]
    samples: list[np.ndarray]
    """Some of the values that were swapped."""


@dataclass(frozen=True)
class Kind:
    """As it stands, a file that only a runtime can read. Subclasses know more."""

    format: str
    suffixes: tuple[str, ...] = ()
    mark: bytes = b""
    mark_offset: int = 0

    def read(self, path: Path) -> ModelFiles:
        data = read_file(path)
        if not data.startswith(self.mark, self.mark_offset):
            raise damaged(path, f"{self.suffixes[0]} file", "it does not start like one")
        return ModelFiles(self.format, {f"model{self.suffixes[0]}": data})

    def swapped(self, artifact: Artifact) -> Iterator[Swapped]:
        """One version for each encoding that stores bytes as they are, since each is read by other code."""
        return iter(())

    def test_data(self, artifact: Artifact) -> dict[str, bytes]:
        """The inputs and outputs in the layout of the format's own test suite, for a case folder."""
        return {}
