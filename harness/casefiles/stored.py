"""Reads a case folder. It never runs anything from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.generators import storage
from archdiff.generators.artifact import Artifact, Bounded
from archdiff.generators.graph import InvalidGraph
from archdiff.generators.model import Model
from archdiff.harness.casefiles.manifest import TENSORS, VERSION, Manifest
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.messages import Request
from archdiff.harness.guest import wire
from archdiff.harness.guest.values import dtype_named, restored_inputs
from archdiff.harness.models.formats import FORMATS, Format
from archdiff.harness.models.reading import read_file, read_tensors
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.triage.entries import GRAPH, TWIN
from archdiff.harness.triage.likeness import symptom_of
from archdiff.harness.triage.sighting import Precedent
from archdiff.reports.codec import ReportError, from_json, parse
from archdiff.reports.folder import MANIFEST
from archdiff.reports.results import Finding


@dataclass(frozen=True)
class StoredCase:
    name: str
    precedent: Precedent
    format: Format
    producer: str | None
    subject: Subject

    @property
    def finding(self) -> Finding:
        """With the place where the case's own model failed."""
        return self.precedent.finding

    @property
    def earlier(self) -> Sequence[Request]:
        return self.precedent.earlier


def read_case(folder: Path) -> StoredCase:
    if not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} is no exported case: it has no {MANIFEST}. Use `archdiff check` for other models.")
    try:
        document = parse(read_file(folder / MANIFEST))
        if document["version"] > VERSION:
            raise UsageError(f"{folder} has case format {document['version']}, which is newer. Upgrade archdiff.")
        return _case(folder, from_json(Manifest, document))
    except (ValueError, KeyError, TypeError, ReportError, wire.WireError) as error:
        raise UsageError(
            f"The case in {folder} is damaged ({type(error).__name__}: {error}). Export it again."
        ) from error


def _case(folder: Path, manifest: Manifest) -> StoredCase:
    name, format = folder.resolve().name, FORMATS[manifest.format]
    place: dict[str, Any] = {"runtime": manifest.runtime, "arch": manifest.arch, "format": manifest.format}
    finding = replace(manifest.finding, optimized=manifest.optimize, **place)
    # The writer runs again only if it may be at fault. Otherwise the exact bytes are enough, and need no converter.
    suspect = not manifest.model.files or manifest.producer or finding.cause in ("converter", "optimizer")
    listed, written_as = manifest.model, format.read_as
    if manifest.source and suspect:
        listed, written_as = manifest.source, manifest.source_format
    files = {each: read_file(_inside(folder, listed.folder + each)) for each in listed.files}
    if not files:
        raise ValueError("it lists no model")
    tensors = read_tensors(folder / TENSORS)
    plain = {"names": manifest.inputs, "prefix": "input", "layouts": None, "dtypes": [""] * len(manifest.inputs)}
    *before, inputs = (restored_inputs(each, tensors) for each in manifest.sets or [plain])
    readings = tuple(
        tuple(
            Bounded(_restored(tensors[f"expected_{n}_{i}"]), dtype_named(dtype), tensors.get(f"error_{n}_{i}"))
            for i, dtype in enumerate(manifest.dtypes)
        )
        for n in range(manifest.readings)
    )
    artifact = Artifact(
        written_as, files, inputs, manifest.outputs, readings, manifest.ops, manifest.layouts, tuple(before)
    )
    subject = Subject(name, artifact)
    if (folder / GRAPH).exists():
        try:
            model = Model.of(storage.loads(read_file(folder / GRAPH)))
            subject = GraphSubject(name, model, written={format.source: artifact})
        except InvalidGraph:  # it has an op from the user's project; the bytes still replay
            pass
    earlier = tuple(Request.decode(read_file(folder / f"earlier/{index}.frame")) for index in range(manifest.earlier))
    if any(request.type not in ("run", "convert", "describe") for request in earlier):
        raise ValueError("an earlier request is not about a model")
    twin = storage.loads(read_file(folder / TWIN)) if (folder / TWIN).exists() else None
    precedent = Precedent(finding, (symptom_of(finding.verdict, finding.symptom),), twin, earlier)
    return StoredCase(name, precedent, format, manifest.producer, subject)


def _inside(folder: Path, name: str) -> Path:
    path = folder / wire.checked_name(name)
    if not path.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{name} leads out of the folder")
    return path


def _restored(data: np.ndarray) -> np.ndarray:
    return data.astype(object) if data.dtype.kind == "U" else data
