"""Where a case folder keeps a trial's models and tensors."""

from __future__ import annotations

import io
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from archdiff.harness.casefiles.manifest import TENSORS
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import storable, stored_inputs
from archdiff.reports.folder import CASE_NAMES


class Contents:
    def __init__(self, trial: Trial) -> None:
        self._artifact = artifact = trial.artifact
        written = trial.written or {}
        clashes = any(name.partition("/")[0] in CASE_NAMES for name in written)
        self.models = {"model": ("model/" if clashes else "", written)}
        """Each form that the model takes on its route: its folder and its files."""
        if trial.route.writing(artifact.format):
            self.models["source"] = ("source/", artifact.files)
        if all(trial.request.files != files for _, files in self.models.values()):
            self.models["prepared"] = ("prepared/", trial.request.files)
        stored = [stored_inputs(each, f"before_{number}") for number, each in enumerate(artifact.before)]
        stored.append(stored_inputs(artifact.inputs, "input"))
        self.sets = [description for description, _ in stored]
        self._inputs = {name: data for _, arrays in stored for name, data in arrays.items()}

    def folder_of(self, files: Mapping[str, bytes]) -> str:
        return next(folder for folder, each in self.models.values() if each == files)

    @cached_property
    def files(self) -> dict[str, bytes]:
        models = {f"{folder}{name}": data for folder, each in self.models.values() for name, data in each.items()}
        return models | {TENSORS: self._tensors()}

    def _tensors(self) -> bytes:
        arrays = dict(self._inputs)
        for number, reading in enumerate(self._artifact.readings):
            for index, expected in enumerate(reading):
                arrays[f"expected_{number}_{index}"] = storable(expected.value)
                if expected.error is not None:
                    arrays[f"error_{number}_{index}"] = expected.error
        archive = io.BytesIO()
        np.savez_compressed(archive, **arrays)  # type: ignore[arg-type]
        return archive.getvalue()
