"""Reads a case folder. It never runs anything from it."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.generators import storage
from archdiff.generators.artifact import Artifact, Bounded
from archdiff.generators.graph import InvalidGraph
from archdiff.generators.model import Model
from archdiff.harness.errors import UsageError
from archdiff.harness.given.reading import read_file, read_tensors
from archdiff.harness.guest import wire
from archdiff.harness.routes import FORMATS, Format
from archdiff.harness.session import Request
from archdiff.harness.subjects import GraphSubject, Subject
from archdiff.reports.codec import ReportError, from_json
from archdiff.reports.results import Finding

VERSION = 1
MANIFEST = "case.json"
TENSORS = "tensors.npz"
GRAPH = "graph.json"


@dataclass(frozen=True)
class StoredCase:
    name: str
    finding: Finding
    runtime: str
    arch: str
    format: Format
    producer: str | None
    optimize: bool
    subject: Subject
    earlier: tuple[Request, ...]


def read_case(folder: Path) -> StoredCase:
    if not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} is no exported case: it has no {MANIFEST}. Use `archdiff check` for other models.")
    try:
        manifest = json.loads(read_file(folder / MANIFEST))
        if manifest["version"] > VERSION:
            raise UsageError(f"{folder} has case format {manifest['version']}, which is newer. Upgrade archdiff.")
        return _case(folder, manifest)
    except (ValueError, KeyError, TypeError, ReportError, wire.WireError) as error:
        raise UsageError(
            f"The case in {folder} is damaged ({type(error).__name__}: {error}). Export it again."
        ) from error


def _case(folder: Path, manifest: dict[str, Any]) -> StoredCase:
    name, format = folder.resolve().name, FORMATS[manifest["format"]]
    finding = from_json(Finding, manifest["finding"])
    # The writer runs again only if it may be at fault. Otherwise the exact bytes are enough, and need no converter.
    rewrite = "source" in manifest and (
        not manifest["model"]["files"] or manifest["producer"] or finding.cause in ("converter", "optimizer")
    )
    listed = manifest["source" if rewrite else "model"]
    files = {each: read_file(_inside(folder, listed["folder"] + each)) for each in listed["files"]}
    tensors = read_tensors(folder / TENSORS)
    inputs = {each: _restored(tensors[f"input_{index}"]) for index, each in enumerate(manifest["inputs"])}
    readings = tuple(
        tuple(
            Bounded(_restored(tensors[f"expected_{n}_{i}"]), np.dtype(dtype), tensors.get(f"error_{n}_{i}"))
            for i, dtype in enumerate(manifest["dtypes"])
        )
        for n in range(manifest["readings"])
    )
    if not files:
        raise ValueError("it lists no model")
    written_as = manifest["source_format"] if rewrite else format.read_as
    artifact = Artifact(written_as, files, inputs, tuple(manifest["outputs"]), readings, tuple(manifest["ops"]))
    subject = Subject(name, artifact)
    if (folder / GRAPH).exists():
        try:
            model = Model.of(storage.loads(read_file(folder / GRAPH)))
            subject = GraphSubject(name, model, written={format.source: artifact})
        except InvalidGraph:  # it has an op from the user's project; the bytes still replay
            pass
    earlier = tuple(_request(read_file(folder / f"earlier/{index}.frame")) for index in range(manifest["earlier"]))
    runtime, arch, producer = str(manifest["runtime"]), str(manifest["arch"]), manifest["producer"]
    return StoredCase(name, finding, runtime, arch, format, producer, bool(manifest["optimize"]), subject, earlier)


def _inside(folder: Path, name: str) -> Path:
    path = folder / wire.checked_name(name)
    if not path.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{name} leads out of the folder")
    return path


def _restored(data: np.ndarray) -> np.ndarray:
    return data.astype(object) if data.dtype.kind == "U" else data


def _request(frame: bytes) -> Request:
    header, tensors, files = wire.read(io.BytesIO(frame.ljust(wire.PREFIX.size)).read, len(frame))
    fields = {key: header[key] for key in ("type", "format", "outputs", "output_ranks", "optimize", "timeout")}
    return Request(files=files, inputs=dict(tensors), **fields)
