"""The files of a finding's case folder."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from archdiff.generators import storage
from archdiff.harness.casefiles.contents import Contents
from archdiff.harness.casefiles.manifest import VERSION, FileSet, Manifest
from archdiff.harness.casefiles.standalone.drafts import Script, with_adapter
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.triage.entries import GRAPH, TWIN
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.codec import to_json
from archdiff.reports.folder import MANIFEST
from archdiff.reports.issue import issue_text


def pack(sighting: Sighting, environments: dict[str, dict[str, Any]], script: Script | None = None) -> dict[str, bytes]:
    """Without a `script` that was seen to show the fault, repro.py is the adapter's own code."""
    trial, finding = sighting.trial, sighting.finding
    artifact, route = trial.artifact, trial.route
    contents = Contents(trial)
    script = script or with_adapter(sighting, contents)
    manifest = Manifest(
        version=VERSION,
        sets=contents.sets,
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
        **{kind: FileSet(folder, list(each)) for kind, (folder, each) in contents.models.items()},  # type: ignore[arg-type]
    )
    files = contents.files | script.files
    files |= {f"earlier/{index}.frame": request.encode(index) for index, request in enumerate(sighting.earlier)}
    files[MANIFEST] = json.dumps(to_json(manifest), indent=1).encode() + b"\n"
    files["ISSUE.md"] = issue_text(finding, environments, script.name, script.text * script.stands_alone).encode()
    if sighting.subject.graph:
        files[GRAPH] = storage.dumps(sighting.subject.graph)
    if sighting.twin:
        files[TWIN] = storage.dumps(sighting.twin)
    return files | kind_of(artifact.format).test_data(artifact)
