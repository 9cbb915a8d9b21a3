"""Known findings: verified faults, each bound to its id and to the runtime versions that have it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

import tomli_w
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from archdiff.harness.config import architectures
from archdiff.harness.config.userfiles import read_text, read_typed
from archdiff.harness.errors import UsageError
from archdiff.reports.codec import write_atomically
from archdiff.reports.results import Cell, Finding, Unseen
from archdiff.reports.wording import title

VERSION = 1


@dataclass
class Entry:
    id: str = ""
    title: str = ""
    runtime: str = ""
    versions: str = ""
    reason: str = ""
    archs: tuple[str, ...] = ()
    """Where it was seen, and so should be seen again. The id says where it applies."""

    def __post_init__(self) -> None:
        for key in ("id", "runtime", "versions", "reason"):
            if not getattr(self, key).strip():
                raise UsageError(f"{key} is missing. `archdiff accept` writes a complete entry.")
        self.id, self.runtime = self.id.strip().lower(), self.runtime.strip().lower()
        if not re.fullmatch("[0-9a-f]{8}", self.id):
            raise UsageError(f"{self.id!r} is no finding's id. Copy its 8 hex digits from a report.")
        self.archs = tuple(arch.name if (arch := architectures.find(name)) else name.lower() for name in self.archs)
        self._specifier = _specifier(self.versions.strip())

    def covers(self, runtime: str, version: str) -> bool:
        number = release(version)
        return runtime == self.runtime and (self._specifier.contains(number) if number else not self._specifier)


@dataclass
class _File:
    version: int = VERSION
    finding: tuple[Entry, ...] = ()


def _specifier(versions: str) -> SpecifierSet:
    try:
        return SpecifierSet("" if versions == "*" else f"=={versions}.*" if release(versions) == versions else versions)
    except InvalidSpecifier:
        raise UsageError(f'versions must be like "1.23" or ">=1.21,<1.24", not {versions!r}.') from None


def release(version: str) -> str:
    found = re.search(r"\d+(\.\d+)*", version)
    return found[0] if found else ""


class KnownFindings:
    def __init__(self, own: Sequence[Entry] = (), shipped: Sequence[Entry] = ()) -> None:
        self._own, self._entries = own, [*own, *shipped]

    @classmethod
    def load(cls, own_file: Path) -> KnownFindings:
        shipped = read_entries(Path(str(files("archdiff.cases") / "known.toml")))
        return cls(read_entries(own_file) if own_file.exists() else (), shipped)

    def marked(self, finding: Finding) -> Finding:
        entry = self.entry_for(finding)
        return replace(finding, known=bool(entry), reason=entry.reason if entry else "")

    def accepts(self, finding: Finding) -> bool:
        """Whether the user's own file has it. The shipped entries only explain."""
        return self.entry_for(finding) in self._own

    def entry_for(self, finding: Finding) -> Entry | None:
        matches = (e for e in self._entries if e.id == finding.id and e.covers(finding.runtime, finding.version))
        return next(matches, None)

    def unseen(self, cells: Iterable[Cell], seen: Collection[str], replayed: Collection[str]) -> list[Unseen]:
        """A short run meets few of the shipped faults, so those count only if their stored case has passed."""
        ran = {(cell.runtime, cell.version, cell.arch) for cell in cells}
        return [
            Unseen(entry.id, entry.runtime, entry.reason)
            for entry in self._entries
            if entry.id not in seen
            and (entry.id in replayed or entry in self._own)
            and any(entry.covers(name, version) and arch in (entry.archs or [arch]) for name, version, arch in ran)
        ]


def read_entries(path: Path) -> Sequence[Entry]:
    return read_typed(path, _File, VERSION).finding


def accept(finding: Finding, reason: str, path: Path) -> bool:
    """Appends an entry, and leaves the rest of the file as it is. Returns False if one covers the finding already."""
    if not reason.strip():
        raise UsageError("Say why this finding is accepted, with --reason.")
    text = f"version = {VERSION}\n"
    if path.exists():
        if KnownFindings(read_entries(path)).entry_for(finding):
            return False
        text = read_text(path).rstrip("\n") + "\n"
    entry = {
        "id": finding.id,
        "title": title(finding),
        "runtime": finding.runtime,
        "versions": ".".join(release(finding.version).split(".")[:2]) or "*",
        "reason": reason.strip(),
    }
    if finding.cause in ("byte-order", "architecture", "cpu-model", "unknown"):
        entry["archs"] = finding.archs or [finding.arch]  # type: ignore[assignment]
    heading = re.search(r"^\s*\[\[\s*finding\s*\]\]", text, re.I | re.M)
    write_atomically(path, f"{text}\n{heading[0].strip() if heading else '[[finding]]'}\n{tomli_w.dumps(entry)}")
    return True
