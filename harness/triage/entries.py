"""The entries of known findings, as files hold them. docs/known-findings.md explains the keys."""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path

import tomli_w
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from archdiff.generators import storage
from archdiff.generators.graph import Graph, InvalidGraph
from archdiff.generators.model import Model
from archdiff.harness.config import architectures
from archdiff.harness.config.userfiles import choose, read_text, read_typed
from archdiff.harness.errors import UsageError
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.triage.likeness import symptom_of
from archdiff.harness.triage.signatures import checked_signature
from archdiff.reports.codec import to_json, write_atomically
from archdiff.reports.results import Finding, Signature, Trigger
from archdiff.reports.wording import CAUSES, title

VERSION = 2
GRAPH, TWIN = "graph.json", "twin.json"
PACKED_FROM = 4096
MAX_UNPACKED = 256 << 20


@dataclass(eq=False)
class Entry:
    id: str = ""
    title: str = ""
    runtime: str = ""
    reason: str = ""
    same_as: str = ""
    """The id of another entry, if this is a further form of that fault."""
    arch: str = ""
    pin: str = ""
    format: str = "onnx"
    producer: str = ""
    device: str = "cpu"
    threads: int = 1
    optimized: bool = True
    cause: str = "unknown"
    optimizer_pass: str = ""
    root_cause: str = ""
    shared: bool = False
    flaky: bool = False
    symptoms: tuple[str, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    model: str = ""
    twin: str = ""
    # An entry with no trigger goes by these.
    ids: tuple[str, ...] = ()
    versions: str = ""
    archs: tuple[str, ...] = ()
    case: str = ""
    ops: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    frames: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    only_on: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for key in ("id", "runtime", "reason", *(("symptoms",) if self.triggers else ("versions",))):
            if not "".join(getattr(self, key)).strip():
                raise UsageError(f"{key} is missing. `archdiff accept` writes a complete entry.")
        self.runtime, self.same_as = self.runtime.strip().lower(), self.same_as.strip().lower()
        self.id, self.ids = self.id.strip().lower(), tuple(each.strip().lower() for each in self.ids)
        for id in (
            each for each in (self.id, *self.ids, self.same_as or self.id) if not re.fullmatch("[0-9a-f]{8}", each)
        ):
            raise UsageError(f"{id!r} is no finding's id. Copy its 8 hex digits from a report.")
        if any(not (each.ops or each.features) for each in self.triggers):
            raise UsageError("This trigger would take every fault. Name its ops or its features.")
        self.archs, self.only_on = _arch_names(self.archs), _arch_names(self.only_on)
        self.cause, *causes = (choose("cause", each, CAUSES) for each in (self.cause, *self.causes))
        self.format, *formats = (choose("format", each, FORMATS) for each in (self.format, *self.formats))
        self.causes, self.formats, self._releases = tuple(causes), tuple(formats), _specifier(self.versions.strip())
        words = {key.name: getattr(self, key.name) for key in fields(Signature)}
        self.signature = None if self.triggers else checked_signature(Signature(**words))

    def is_for(self, version: str) -> bool:
        return self._releases.contains(number) if (number := release(version)) else not self._releases

    @cached_property
    def subjects(self) -> list[GraphSubject]:
        """Its model, and its twin if it has one."""
        try:
            return [GraphSubject(self.id, Model.of(unpacked(text))) for text in (self.model, self.twin) if text]
        except (InvalidGraph, ValueError, zlib.error) as error:
            raise UsageError(
                f"The model of the known finding {self.id} is damaged ({error}). Accept it again."
            ) from None


@dataclass
class _File:
    version: int = VERSION
    finding: tuple[Entry, ...] = ()


def packed(graph: Graph) -> str:
    text = storage.dumps(graph, indent=None).strip()
    return (text if len(text) < PACKED_FROM else base64.b64encode(zlib.compress(text, 9))).decode()


def unpacked(text: str) -> Graph:
    is_plain = text.lstrip().startswith("{")
    return storage.loads(
        text.encode() if is_plain else zlib.decompressobj().decompress(base64.b64decode(text), MAX_UNPACKED)
    )


def _arch_names(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(arch.name if (arch := architectures.find(name)) else name.lower() for name in names)


@cache
def _specifier(versions: str) -> SpecifierSet:
    try:
        return SpecifierSet("" if versions in "*" else f"=={versions}.*" if release(versions) == versions else versions)
    except InvalidSpecifier:
        raise UsageError(f'versions must be like "1.23" or ">=1.21,<1.24", not {versions!r}.') from None


def release(version: str) -> str:
    found = re.search(r"\d+(\.\d+)*", version)
    return found[0] if found else ""


def read_entries(path: Path) -> Sequence[Entry]:
    return read_typed(path, _File, VERSION).finding


@cache
def shipped_entries(runtime: str = "") -> Sequence[Entry]:
    """Those of one runtime, or of all."""
    paths = sorted(Path(str(files("archdiff.cases") / "known")).glob("*.toml"))
    if runtime:
        return [entry for path in paths if path.stem == runtime for entry in read_entries(path)]
    return [entry for path in paths for entry in shipped_entries(path.stem)]


def entry_of(finding: Finding, case: Path | None, reason: str) -> Entry:
    """With the finding's triggers, and the models in its case folder for proof. With no trigger it goes by the id."""
    graphs = [
        packed(storage.loads(path.read_bytes())) for name in (GRAPH, TWIN) if case and (path := case / name).exists()
    ]
    names = finding.id, title(finding), finding.runtime, reason
    if not finding.triggers:
        archs = () if finding.is_shared else tuple(finding.archs or [finding.arch])
        versions = ".".join(release(finding.version).split(".")[:2]) or "*"
        patterns = vars(finding.signature or Signature())
        return Entry(*names, ids=tuple(finding.aliases), versions=versions, archs=archs, **patterns)
    return Entry(
        *names,
        arch=finding.arch,
        pin=finding.pin,
        format=finding.format,
        producer="" if finding.producer == "native" else finding.producer,
        cause=finding.cause,
        optimizer_pass=finding.optimizer_pass,
        root_cause=finding.root_cause,
        shared=finding.is_shared,
        flaky=finding.stability != "stable",
        symptoms=("*" if finding.root_cause else symptom_of(finding.verdict, finding.symptom),),
        triggers=tuple(finding.triggers),
        model="".join(graphs[:1]),
        twin="".join(graphs[1:]),
        **finding.tuning,
    )


def entry_text(entry: Entry) -> str:
    """Its keys that are not at their defaults, a line each."""
    lines = []
    for key, value in (
        (each.name, getattr(entry, each.name)) for each in fields(Entry) if getattr(entry, each.name) != each.default
    ):
        if key == "triggers":
            tables = (", ".join(_line(*item) for item in to_json(each).items()) for each in value)
            lines += ["triggers = [", *(f"    {{ {table} }}," for table in tables), "]"]
        else:
            lines.append(f"{key} = '{value}'" if key in ("model", "twin") and "'" not in value else _line(key, value))
    return "\n".join(lines) + "\n"


def _line(key: str, value: object) -> str:
    def text(each: object) -> str:
        return tomli_w.dumps({key: each}).partition(" = ")[2].strip()

    return f"{key} = [{', '.join(map(text, value))}]" if isinstance(value, tuple | list) else f"{key} = {text(value)}"


def accept(findings: Sequence[tuple[Finding, Path | None]], reason: str, path: Path) -> list[bool]:
    """Appends an entry for each finding and its case, unless the file has it. The rest of the file stays as it is."""
    if not reason.strip():
        raise UsageError("Say why this finding is accepted, with --reason.")
    entries, text = ([*read_entries(path)], read_text(path)) if path.exists() else ([], f"version = {VERSION}")
    text = re.sub(r"^(\s*version\s*=\s*)1\b", rf"\g<1>{VERSION}", text, count=1, flags=re.I | re.M).rstrip("\n") + "\n"
    heading = re.search(r"^\s*\[\[\s*finding\s*\]\]", text, re.I | re.M)
    added = []
    for finding, case in findings:
        new = entry_of(finding, case, reason.strip())
        same = [each for each in entries if new.id in (each.id, *each.ids) and each.is_for(finding.version)]
        added.append(
            not any(
                not each.triggers or (each.model == new.model and {*new.triggers} <= {*each.triggers}) for each in same
            )
        )
        if added[-1]:
            entries.append(new)
            text += f"\n{heading[0].strip() if heading else '[[finding]]'}\n{entry_text(new)}"
    if any(added):
        write_atomically(path, text)
    return added
