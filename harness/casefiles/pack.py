"""The files of a finding's case folder."""

from __future__ import annotations

import io
import json
from dataclasses import replace
from typing import Any

import numpy as np

from archdiff.generators import storage
from archdiff.generators.artifact import Artifact
from archdiff.harness.casefiles import foreign
from archdiff.harness.casefiles.manifest import TENSORS, VERSION, FileSet, Manifest
from archdiff.harness.casefiles.repro import repro_text
from archdiff.harness.guest.values import storable, stored_inputs
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.triage.entries import GRAPH, TWIN
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.codec import to_json
from archdiff.reports.folder import CASE_NAMES, MANIFEST
from archdiff.reports.issue import issue_text

NOT_READ = ("earlier/", "test_data_set_0/")


def pack(sighting: Sighting, environments: dict[str, dict[str, Any]], script: str = "") -> dict[str, bytes]:
    """With `script`, ISSUE.md stands alone."""
    trial, finding = sighting.trial, sighting.finding
    artifact, route = trial.artifact, trial.route
    written = trial.written or {}
    sets = {"model": ("model/" if any(name.partition("/")[0] in CASE_NAMES for name in written) else "", written)}
    if route.writing(artifact.format):
        sets["source"] = ("source/", artifact.files)
    if all(trial.request.files != files for _, files in sets.values()):
        sets["prepared"] = ("prepared/", trial.request.files)
    last_folder = next(folder for folder, files in sets.values() if files == trial.request.files)
    stored = [stored_inputs(each, f"before_{number}") for number, each in enumerate(artifact.before)]
    stored.append(stored_inputs(artifact.inputs, "input"))
    described = [description for description, _ in stored]
    manifest = Manifest(
        version=VERSION,
        sets=described,
        layouts=artifact.layouts,
        runtime=route.runtime.name,
        arch=route.target.name,
        format=route.format.name,
        producer=route.producer.name if route.producer else None,
        optimize=route.optimized,
        source_format=artifact.format,
        inputs=list(artifact.inputs),
        outputs=artifact.outputs,
        dtypes=[each.dtype.name for each in artifact.expected],
        readings=len(artifact.readings),
        ops=artifact.ops,
        earlier=len(sighting.earlier),
        finding=replace(finding, repeat=""),
        environments=environments,
        **{kind: FileSet(folder, list(each)) for kind, (folder, each) in sets.items()},  # type: ignore[arg-type]
    )
    files = {f"{folder}{name}": data for folder, each in sets.values() for name, data in each.items()}
    files |= {f"earlier/{index}.frame": request.encode(index) for index, request in enumerate(sighting.earlier)}
    files[MANIFEST] = json.dumps(to_json(manifest), indent=1).encode() + b"\n"
    files[TENSORS] = _tensors(artifact, {name: data for _, arrays in stored for name, data in arrays.items()})
    files["repro.py"] = repro_text(trial, last_folder, described).encode()
    files |= {name: script.encode()} if (name := foreign.file_name(script)) else {}
    files["ISSUE.md"] = issue_text(finding, environments, script).encode()
    if sighting.subject.graph:
        files[GRAPH] = storage.dumps(sighting.subject.graph)
    if sighting.twin:
        files[TWIN] = storage.dumps(sighting.twin)
    return files | kind_of(artifact.format).test_data(artifact)


def runnable_files(sighting: Sighting) -> dict[str, bytes]:
    """The case without its largest parts that repro.py does not read."""
    return {name: data for name, data in pack(sighting, {}).items() if not name.startswith(NOT_READ)}


def _tensors(artifact: Artifact, arrays: dict[str, Any]) -> bytes:
    for number, reading in enumerate(artifact.readings):
        for index, expected in enumerate(reading):
            arrays[f"expected_{number}_{index}"] = storable(expected.value)
            if expected.error is not None:
                arrays[f"error_{number}_{index}"] = expected.error
    archive = io.BytesIO()
    np.savez_compressed(archive, **arrays)
    return archive.getvalue()
