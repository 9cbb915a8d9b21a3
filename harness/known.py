"""Known findings: verified faults, each bound to its id and to the runtime versions that have it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import tomli_w
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from archdiff.harness import architectures
from archdiff.harness.errors import UsageError
from archdiff.harness.userfiles import Kind, check_version, checked_table, read_text, read_toml, texts
from archdiff.reports.codec import write_atomically
from archdiff.reports.results import Cell, Finding, Unseen
from archdiff.reports.wording import title

VERSION = 1
FILE_KEYS: dict[str, Kind] = {"version": int, "finding": list}
REQUIRED = ("id", "runtime", "versions", "reason")
ENTRY_KEYS: dict[str, Kind] = {**dict.fromkeys(REQUIRED, str), "title": str, "archs": list}


@dataclass(frozen=True)
class Entry:
    id: str
    runtime: str
    versions: SpecifierSet
    reason: str
    archs: tuple[str, ...] = ()
    """Where it was seen, and so should be seen again. The id says where it applies."""
    shipped: bool = False

    def covers(self, runtime: str, version: str) -> bool:
        number = release(version)
        return runtime == self.runtime and (self.versions.contains(number) if number else not self.versions)


def release(version: str) -> str:
    found = re.search(r"\d+(\.\d+)*", version)
    return found[0] if found else ""


class KnownFindings:
    def __init__(self, entries: Sequence[Entry] = ()) -> None:
        self._entries = entries

    @classmethod
    def load(cls, own_file: Path) -> KnownFindings:
        shipped = read_entries(Path(str(files("archdiff.cases") / "known.toml")), shipped=True)
        return cls([*(read_entries(own_file) if own_file.exists() else ()), *shipped])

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
            and (entry.id in replayed or not entry.shipped)
            and any(entry.covers(name, version) and arch in (entry.archs or [arch]) for name, version, arch in ran)
        ]


def read_entries(path: Path, shipped: bool = False) -> list[Entry]:
    table = read_toml(path)
    check_version(table, VERSION, str(path))
    listed = checked_table(table, FILE_KEYS, str(path)).get("finding", [])
    return [_entry(each, f"{path}, finding {number}", shipped) for number, each in enumerate(listed, 1)]


def _entry(table: object, where: str, shipped: bool) -> Entry:
    values = checked_table(table, ENTRY_KEYS, where)
    for key in REQUIRED:
        if not values.get(key, "").strip():
            raise UsageError(f"{where}: {key} is missing. `archdiff accept` writes a complete entry.")
    identifier, versions = values["id"].strip().lower(), values["versions"].strip()
    if not re.fullmatch("[0-9a-f]{8}", identifier):
        raise UsageError(f"{where}: {values['id']!r} is no finding's id. Copy its 8 hex digits from a report.")
    try:
        specifier = SpecifierSet(
            "" if versions == "*" else f"=={versions}.*" if release(versions) == versions else versions
        )
    except InvalidSpecifier:
        raise UsageError(f'{where}: versions must be like "1.23" or ">=1.21,<1.24", not {versions!r}.') from None
    names = texts(values.get("archs", ()), f"{where}: archs")
    archs = tuple(arch.name if (arch := architectures.find(name)) else name.lower() for name in names)
    return Entry(identifier, values["runtime"].strip().lower(), specifier, values["reason"], archs, shipped)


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
