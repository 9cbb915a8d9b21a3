"""What archdiff knows, on the host, about one kind of model file. Nothing in a file is ever run here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from archdiff.generators.artifact import Artifact
from archdiff.generators.model import Model
from archdiff.harness.guest.values import Value
from archdiff.harness.models.net import Net
from archdiff.harness.models.reading import damaged, read_file
from archdiff.harness.models.spec import InputSpec
from archdiff.harness.models.tolerance import Tolerance

Files = Mapping[str, bytes]


@dataclass(frozen=True)
class ModelFiles:
    format: str
    files: Files
    inputs: list[InputSpec] | None = None
    """None if only a runtime can list them."""
    outputs: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    tolerance: Tolerance = field(default_factory=lambda: Tolerance(4))
    random: tuple[str, ...] = ()
    """The outputs that come from a random op with no seed."""
    stateful: bool = False
    """Whether a second run may rightly differ from the first, as with a seeded random op or a variable."""
    seeded: bool = False


@dataclass(frozen=True)
class Swapped:
    """A file as a reader that ignores byte order would want it on a big-endian machine."""

    encoding: str
    files: Files
    samples: list[np.ndarray]
    """Some of the values that were swapped."""


@dataclass(frozen=True)
class Rewrite:
    """The same model, stored in another way that might cure it."""

    change: str
    files: Files


@dataclass(frozen=True)
class Kind:
    """As it stands, a file that only a runtime can read. Subclasses know more."""

    format: str
    suffixes: tuple[str, ...] = ()
    mark: bytes = b""
    mark_offset: int = 0

    defined_by: ClassVar[str] = ""
    """The runtime whose results are the meaning of such a file, if there is no spec."""
    evaluator: ClassVar[str] = ""
    """The name of a plain evaluator that can give a second opinion."""
    travels_as: ClassVar[str] = ""
    """The format that it is converted to for a target that has no runtime for it."""

    def read(self, path: Path) -> ModelFiles:
        data = read_file(path)
        if not data.startswith(self.mark, self.mark_offset):
            raise damaged(path, f"{self.suffixes[0]} file", "it does not start like one")
        return self.opened({f"model{self.suffixes[0]}": data}, path)

    def opened(self, files: Files, path: Path) -> ModelFiles:
        return ModelFiles(self.format, files)

    def flaw(self, artifact: Artifact) -> str | None:
        """Why the file is invalid; empty if it is known to be valid, and None if archdiff cannot tell."""
        return None

    def net(self, artifact: Artifact) -> Net | None:
        """Its nodes, if it can be cut down."""
        return None

    def as_model(self, artifact: Artifact) -> Model | None:
        """The same model as a graph that our reference evaluates."""
        return None

    def swapped(self, artifact: Artifact) -> Iterator[Swapped]:
        """One version for each encoding that stores bytes as they are, since each is read by other code."""
        return iter(())

    def nudged(self, artifact: Artifact, nudge: Callable[[np.ndarray], np.ndarray]) -> Files:
        """The files with their scales and other small float constants moved a little."""
        return artifact.files

    def rewrites(self, artifact: Artifact, values: Callable[[], Mapping[str, Value]], loads: bool) -> Iterator[Rewrite]:
        """The smallest change first. `values` gives every tensor's right value, and `loads` is about the target."""
        return iter(())

    def restamped(self, artifact: Artifact) -> Rewrite | None:
        """The same model under an older version number of its format, where that changes nothing."""
        return None

    def test_data(self, artifact: Artifact) -> dict[str, bytes]:
        """The inputs and outputs in the layout of the format's own test suite, for a case folder."""
        return {}
