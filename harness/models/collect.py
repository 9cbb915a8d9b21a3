"""Finds the models behind the paths that a user names: files, case folders, and folders of those."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archdiff.harness.errors import UsageError
from archdiff.harness.models.inputs import matched
from archdiff.harness.models.kind import ModelFiles
from archdiff.harness.models.kinds import BY_SUFFIX, KINDS, read_model
from archdiff.harness.models.reading import read_tensors
from archdiff.reports.folder import MANIFEST

DATA_SETS = "test_data_set_*"
DEPTH = 4


@dataclass(frozen=True)
class DataSet:
    inputs: dict[str, np.ndarray]
    expected: list[np.ndarray] | None


@dataclass(frozen=True)
class Given:
    name: str
    model: ModelFiles
    data: DataSet | None = None


def is_case_folder(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (any(path.glob(DATA_SETS)) and any(path.glob("*.onnx")))


def case_folders(folder: Path, depth: int = DEPTH) -> Iterator[Path]:
    if is_case_folder(folder):
        yield folder
    elif depth:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from case_folders(child, depth - 1)


def expand(paths: Sequence[Path]) -> list[Path]:
    """One path for each model. Nothing in a folder of cases is passed over in silence."""
    found: list[Path] = []
    for path in paths:
        try:
            inside = list(_models_in(path, DEPTH)) if path.is_dir() else [path]
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error
        if not inside:
            raise UsageError(f"There is no model in {path}. archdiff checks {KINDS}.")
        found += inside
    return list(dict.fromkeys(found))


def _models_in(folder: Path, depth: int) -> Iterator[Path]:
    if is_case_folder(folder) or (folder / "saved_model.pb").exists():
        yield folder
        return
    if any(folder.glob(DATA_SETS)):
        raise UsageError(f"{folder} has test data but no model.onnx. Put the model there.")
    for child in sorted(folder.iterdir()):
        if child.is_dir() and depth and not child.name.startswith("."):
            yield from _models_in(child, depth - 1)
        elif child.suffix.lower() in BY_SUFFIX.keys() - {".caffemodel"} and not re.match(r"(in|out)put", child.name):
            yield child


def read_given(path: Path) -> list[Given]:
    """A model file, or a folder in ONNX's backend-test layout with an entry for each of its data sets."""
    name = path.resolve().name if path.name in ("", "..") else path.name
    if not (path.is_dir() and is_case_folder(path)):
        return [Given(name, read_model(path))]
    models = [path / "model.onnx"] if (path / "model.onnx").exists() else sorted(path.glob("*.onnx"))
    if len(models) > 1:
        raise UsageError(f"{path} holds several models. Name the one that its test data is for model.onnx.")
    model, folders = read_model(models[0]), _numbered(path, DATA_SETS)
    return [
        Given(name if index == 0 else f"{name}/{folder.name}", model, _data_set(folder, model))
        for index, folder in enumerate(folders)
    ]


def _numbered(folder: Path, pattern: str) -> list[Path]:
    return sorted(folder.glob(pattern), key=lambda path: (len(path.name), path.name))


def _data_set(folder: Path, model: ModelFiles) -> DataSet:
    tensors = {
        kind: [item for path in _numbered(folder, f"{kind}_*.pb") for item in read_tensors(path).items()]
        for kind in ("input", "output")
    }
    specs = model.inputs or []
    names = {spec.name for spec in specs}
    try:  # the layout goes by position, and a tensor's own name is optional
        inputs = matched(specs, [(name if name in names else "", data) for name, data in tensors["input"]])
    except UsageError as error:
        raise UsageError(f"{folder}: {error}") from error
    if missing := [spec.name for spec in specs if spec.name not in inputs and not spec.optional]:
        raise UsageError(f"{folder} has no input_N.pb for {', '.join(missing)}. Add it.")
    if tensors["output"] and len(tensors["output"]) != len(model.outputs):
        raise UsageError(f"{folder} has {len(tensors['output'])} output files for {len(model.outputs)} outputs.")
    by_name = dict(tensors["output"])
    ordered = [by_name[name] for name in model.outputs] if by_name.keys() == {*model.outputs} else None
    return DataSet(inputs, ordered or [data for _, data in tensors["output"]] or None)
