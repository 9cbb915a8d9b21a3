"""The files of a finding's case folder."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import numpy_helper

from archdiff.generators import storage
from archdiff.generators.artifact import Artifact
from archdiff.harness.casefiles.repro import repro_text
from archdiff.harness.casefiles.stored import GRAPH, MANIFEST, TENSORS, VERSION
from archdiff.harness.triage.findings import Sighting
from archdiff.reports.codec import to_json
from archdiff.reports.issue import issue_text

RESERVED = (MANIFEST, GRAPH, TENSORS, "repro.py", "ISSUE.md", "source", "prepared", "earlier", "test_data_set_0")


def pack(sighting: Sighting, environments: Mapping[str, Mapping[str, Any]]) -> dict[str, bytes]:
    trial, finding = sighting.trial, sighting.finding
    artifact, route = trial.artifact, trial.route
    written = trial.written or {}
    clash = any(name.partition("/")[0] in RESERVED for name in written)
    sets = {"model": ("model/" if clash else "", written)}
    if trial.written is not artifact.files:
        sets["source"] = ("source/", artifact.files)
    if all(trial.request.files is not files for _, files in sets.values()):
        sets["prepared"] = ("prepared/", trial.request.files)
    last_folder = next(folder for folder, files in sets.values() if files is trial.request.files)
    files = {f"{folder}{name}": data for folder, each in sets.values() for name, data in each.items()}
    files |= {f"earlier/{index}.frame": request.encode(index) for index, request in enumerate(sighting.earlier)}
    manifest = {
        "version": VERSION,
        "runtime": route.runtime.name,
        "arch": route.target.name,
        "format": route.format.name,
        "producer": route.producer.name if route.producer else None,
        "optimize": route.optimize,
        "source_format": artifact.format,
        **{kind: {"folder": folder, "files": list(each)} for kind, (folder, each) in sets.items()},
        "inputs": list(artifact.inputs),
        "outputs": artifact.outputs,
        "dtypes": [each.dtype.name for each in artifact.expected],
        "readings": len(artifact.readings),
        "ops": artifact.ops,
        "earlier": len(sighting.earlier),
        "finding": to_json(replace(finding, repeat="")),
        "environments": environments,
    }
    files[MANIFEST] = json.dumps(manifest, indent=1).encode() + b"\n"
    files[TENSORS] = _tensors(artifact)
    files["repro.py"] = repro_text(trial, last_folder).encode()
    files["ISSUE.md"] = issue_text(finding, environments).encode()
    if sighting.subject.graph:
        files[GRAPH] = storage.dumps(sighting.subject.graph)
    if route.format.dialect == "onnx":
        files |= _backend_test_data(artifact)
    return files


def _tensors(artifact: Artifact) -> bytes:
    arrays = {f"input_{index}": data for index, data in enumerate(artifact.inputs.values())}
    for number, reading in enumerate(artifact.readings):
        for index, expected in enumerate(reading):
            arrays[f"expected_{number}_{index}"] = expected.value
            if expected.error is not None:
                arrays[f"error_{number}_{index}"] = expected.error
    plain: dict[str, Any] = {name: data.astype(str) if data.dtype.hasobject else data for name, data in arrays.items()}
    archive = io.BytesIO()
    np.savez_compressed(archive, **plain)
    return archive.getvalue()


def _backend_test_data(artifact: Artifact) -> dict[str, bytes]:
    expected = [each.rounded() for each in artifact.expected]
    kinds = {"input": artifact.inputs.items(), "output": zip(artifact.outputs, expected, strict=False)}
    return {
        f"test_data_set_0/{kind}_{index}.pb": numpy_helper.from_array(data, name).SerializeToString()
        for kind, tensors in kinds.items()
        for index, (name, data) in enumerate(tensors)
    }
