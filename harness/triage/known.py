"""Known findings: verified faults, each bound to its signature, its ids and the runtime versions that have it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from importlib.resources import files
from pathlib import Path

import tomli_w
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from archdiff.harness.config import architectures
from archdiff.harness.config.userfiles import choose, read_text, read_typed
from archdiff.harness.errors import UsageError
from archdiff.harness.models.formats import FORMATS
from archdiff.reports.codec import write_atomically
from archdiff.reports.matching import ANY, covers, fits, is_erratic, required
from archdiff.reports.results import Cell, Finding, Signature, Unseen
from archdiff.reports.wording import CAUSES, title

VERSION = 1


@dataclass
class Entry:
    id: str = ""
    ids: tuple[str, ...] = ()
    """Further ids that the same fault has had."""
    title: str = ""
    runtime: str = ""
    versions: str = ""
    reason: str = ""
    archs: tuple[str, ...] = ()
    """Where it was seen, and so should be seen again."""
    case: str = ""
    symptoms: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    frames: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    only_on: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    same_as: str = ""
    """The id of another entry, if this is a further form of that fault."""

    def __post_init__(self) -> None:
        for key in ("id", "runtime", "versions", "reason"):
            if not getattr(self, key).strip():
                raise UsageError(f"{key} is missing. `archdiff accept` writes a complete entry.")
        self.runtime = self.runtime.strip().lower()
        self.id, *others = (each.strip().lower() for each in (self.id, *self.ids))
        self.ids, self.same_as = tuple(others), self.same_as.strip().lower()
        for id in (each for each in (self.id, *self.ids, self.fault_id) if not re.fullmatch("[0-9a-f]{8}", each)):
            raise UsageError(f"{id!r} is no finding's id. Copy its 8 hex digits from a report.")
        self.archs, self.only_on = _arch_names(self.archs), _arch_names(self.only_on)
        self.causes = tuple(choose("cause", each, CAUSES) for each in self.causes)
        self.formats = tuple(choose("format", each, FORMATS) for each in self.formats)
        self._specifier = _specifier(self.versions.strip())
        self.signature = self._signature()

    @property
    def fault_id(self) -> str:
        """The id that its findings are reported under."""
        return self.same_as or self.id

    def _signature(self) -> Signature | None:
        signature = Signature(**{key.name: getattr(self, key.name) for key in fields(Signature)})
        if signature == Signature():
            return None
        if not self.symptoms:
            raise UsageError('symptoms is missing. Give what the fault shows, such as symptoms = ["values"].')
        has_message = any(" " in symptom for symptom in self.symptoms)
        if not (required(self.ops) or required(self.traits) or self.frames or self.passes or has_message):
            raise UsageError("This signature would match every such fault. Name an op, a trait, a frame or a pass.")
        return replace(signature, ops=self.ops or (ANY,))

    def covers(self, runtime: str, version: str) -> bool:
        number = release(version)
        return runtime == self.runtime and (self._specifier.contains(number) if number else not self._specifier)


@dataclass
class _File:
    version: int = VERSION
    finding: tuple[Entry, ...] = ()


def _arch_names(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(arch.name if (arch := architectures.find(name)) else name.lower() for name in names)


def _specifier(versions: str) -> SpecifierSet:
    try:
        return SpecifierSet("" if versions == "*" else f"=={versions}.*" if release(versions) == versions else versions)
    except InvalidSpecifier:
        raise UsageError(f'versions must be like "1.23" or ">=1.21,<1.24", not {versions!r}.') from None


def release(version: str) -> str:
    found = re.search(r"\d+(\.\d+)*", version)
    return found[0] if found else ""


class KnownFindings:
    def __init__(
        self, own: Sequence[Entry] = (), shipped: Sequence[Entry] = (), baseline: Sequence[Finding] = ()
    ) -> None:
        self._own, self._shipped = own, shipped
        erratic = (each for each in (*own, *shipped) if each.signature and is_erratic(each.signature))
        self._corrupting = [each for each in erratic if not required(each.traits)]
        others = KnownFindings(own, shipped) if baseline else self
        entries = [others.entry_for(each) for each in baseline]
        self.baseline = [each for each, entry in zip(baseline, entries, strict=True) if not entry]
        """Its findings that no entry covers."""
        self._earlier = [_entry_from(each) for each in self.baseline]
        self._on_any_version = [replace(entry, versions="*") for entry in entries if entry]
        """The entries that cover its other findings."""

    @classmethod
    def load(cls, own_file: Path, baseline: Sequence[Finding] = ()) -> KnownFindings:
        shipped = read_entries(Path(str(files("archdiff.cases") / "known.toml")))
        return cls(read_entries(own_file) if own_file.exists() else (), shipped, baseline)

    def marked(self, finding: Finding) -> Finding:
        entry = self.entry_for(finding)
        return replace(finding, known=bool(entry), reason=entry.reason if entry else "")

    def accepts(self, finding: Finding) -> bool:
        """Whether the user's own file or baseline has it. The shipped entries only explain."""
        return bool(_first_for(finding, [*self._own, *self._earlier]))

    def is_users(self, entry: Entry) -> bool:
        return entry in self._own

    def entry_for(self, finding: Finding) -> Entry | None:
        groups = self._own, self._shipped, self._earlier, self._on_any_version
        return next(filter(None, (_first_for(finding, entries) for entries in groups)), None)

    def entries_for(self, finding: Finding, with_baseline: bool = False) -> list[Entry]:
        """Those for its runtime and version."""
        entries = [*self._own, *self._shipped, *(self._earlier + self._on_any_version if with_baseline else ())]
        return [each for each in entries if each.covers(finding.runtime, finding.version)]

    def corrupts_memory(self, runtime: str, version: str, ops: Sequence[str]) -> bool:
        """Whether an entry says so of these ops, with no further need. A file names an op without its domain."""
        return any(
            all(any(fits(re.sub(r"[\w.]+\.", "", pattern), op) for op in ops) for pattern in required(entry.ops))
            and entry.covers(runtime, version)
            for entry in self._corrupting
        )

    def unseen(self, cells: Iterable[Cell], seen: Collection[str], replayed: Collection[str]) -> list[Unseen]:
        """A run meets few of the shipped faults or of the baseline's, so those count only if their case has passed."""
        ran = {(cell.runtime, cell.version, cell.arch) for cell in cells}
        return [
            Unseen(entry.id, entry.runtime, entry.reason)
            for entry in (*self._own, *self._shipped, *self._earlier)
            if not {entry.id, *entry.ids, entry.fault_id} & {*seen}
            and (entry.id in replayed or entry in self._own)
            and any(entry.covers(name, version) and arch in (entry.archs or [arch]) for name, version, arch in ran)
        ]


def _first_for(finding: Finding, entries: Sequence[Entry]) -> Entry | None:
    """An id is surer than a signature."""
    applying = [entry for entry in entries if entry.covers(finding.runtime, finding.version)]
    by_id = (entry for entry in applying if {entry.id, *entry.ids} & {finding.id, *finding.aliases})
    by_signature = (entry for entry in applying if entry.signature and covers(entry.signature, finding))
    return next(by_id, None) or next(by_signature, None)


def _entry_from(finding: Finding) -> Entry:
    entry = Entry("0" * 8, (), "", finding.runtime, "*", f"It is in the baseline: {title(finding)}")
    entry.id, entry.ids, entry.signature = finding.id, tuple(finding.aliases), finding.signature
    return entry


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
    entry: dict[str, object] = {
        "id": finding.id,
        **({"ids": finding.aliases} if finding.aliases else {}),
        "title": title(finding),
        "runtime": finding.runtime,
        "versions": ".".join(release(finding.version).split(".")[:2]) or "*",
        "reason": reason.strip(),
    }
    if finding.cause in ("byte-order", "architecture", "cpu-model", "unknown"):
        entry["archs"] = finding.archs or [finding.arch]
    if finding.signature:
        entry |= {key: words for key, words in vars(finding.signature).items() if words}
    heading = re.search(r"^\s*\[\[\s*finding\s*\]\]", text, re.I | re.M)
    write_atomically(path, f"{text}\n{heading[0].strip() if heading else '[[finding]]'}\n{tomli_w.dumps(entry)}")
    return True
