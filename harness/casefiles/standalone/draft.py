"""Puts the script together: the model, its inputs, the runtime's calls and the comparison."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archdiff.harness.casefiles.standalone import judging, literals
from archdiff.harness.casefiles.standalone.building import building
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import Job

MAX_LENGTH = 12_000
HAS_TENSORFLOW = ("x86_64", "aarch64")
IMPORTS = {
    "base64": "import base64",
    "os": "import os",
    "tempfile": "import tempfile",
    "zlib": "import zlib",
    "Path": "from pathlib import Path",
    "np": "import numpy as np",
    "onnx": "import onnx",
    "tf": "import tensorflow as tf",
    "text_format": "from google.protobuf import text_format",
    "helper": "from onnx import helper",
}
"""Each is written if the script has that name. A runtime's lines bring their other imports."""
IN_A_NEW_FOLDER = "os.chdir(tempfile.mkdtemp())"


@dataclass(frozen=True)
class Draft:
    files: Mapping[str, bytes]
    building: str
    running: str
    judging: str

    @property
    def text(self) -> str:
        return _program(IN_A_NEW_FOLDER, self.building, self.running, self.judging)

    def given_files(self, judging: str = "") -> str:
        """Without the part that writes `files`, whose library a guest need not have."""
        return _program(self.running, judging or self.judging)


def draft_of(trial: Trial) -> Draft | None:
    """None if the model is too large, or needs more than one call with plain tensors."""
    artifact, route, step = trial.artifact, trial.route, trial.stopped_at
    if artifact.before or artifact.layouts or not all(isinstance(e, np.ndarray) for e in artifact.inputs.values()):
        return None
    is_written = trial.written is not None
    tool = route.runtime if is_written or step is None else step.converter
    format, files = (route.format.read_as, trial.written or {}) if is_written else (artifact.format, artifact.files)
    request = trial.request
    job = Job(
        format,
        files,
        artifact.inputs,
        artifact.outputs,
        request.output_ranks,
        request.optimize,
        Path(),
        request.options,
        request.output_dtypes,
    )
    if not (calls := tool.usage(job)):
        return None
    try:
        inputs = (f"{name!a}: {literals.array(data)}" for name, data in artifact.inputs.items())
        running = f"inputs = {literals.enclosed('{', inputs, '}')}\n\n{calls}"
        built = building(format, files, trial.ran_in[0].arch.name in HAS_TENSORFLOW)
        draft = Draft(files, built, running, judging.against_expected(trial))
    except literals.TooLarge:
        return None
    return draft if len(draft.text) <= MAX_LENGTH else None


def _program(*parts: str) -> str:
    body = "\n\n".join(parts)
    nodes = list(ast.walk(ast.parse(body)))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return "\n".join([*(line for name, line in IMPORTS.items() if name in names), "", body, ""])
