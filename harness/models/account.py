"""What became of the user's files on their way into a model, for the answer to say."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

LISTED = 8


@dataclass
class Account:
    notes: dict[str, None] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    rows: int = 0

    def say(self, sentence: str) -> None:
        self.notes[sentence] = None

    def used(self, root: Path, paths: Sequence[Path] = ()) -> None:
        """A folder's checksum is that of the lines which `sha256sum` prints in it for the files that were read."""
        lines = "".join(f"{_sha256(path)}  {path.relative_to(root)}\n" for path in paths if path != root)
        digest = hashlib.sha256(lines.encode(errors="surrogateescape")).hexdigest() if lines else _sha256(root)
        self.checksums[str(root)] = digest


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def listed(names: Iterable[object]) -> str:
    words = list(map(str, names))
    return ", ".join(words[:LISTED]) + (f" and {len(words) - LISTED:,} more" if len(words) > LISTED else "")
