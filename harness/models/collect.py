"""Finds the models behind the paths that a user names, and reads them with their test data."""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from archdiff.harness.config.userfiles import read_text
from archdiff.harness.errors import UsageError
from archdiff.harness.guest.values import Value
from archdiff.harness.models.inputs import checked, in_natural_order
from archdiff.harness.models.kind import ModelFiles
from archdiff.harness.models.kinds import BY_SUFFIX, KINDS, kind_at
from archdiff.harness.models.onnx.test_data import read_value
from archdiff.harness.models.reading import read_tensors
from archdiff.harness.models.savedmodel import SAVED_MODEL
from archdiff.harness.models.tolerance import Bar
from archdiff.reports.folder import MANIFEST, own_files

DATA_SETS = "test_data_set_*"
NEVER_MODELS = (".git", ".hg", ".svn", "__MACOSX", "__pycache__")
BESIDE_A_SAVED_MODEL = (SAVED_MODEL, "fingerprint.pb", "keras_metadata.pb", "variables", "assets")


@dataclass(frozen=True)
class Found:
    name: str
    path: Path
    """A model file, a SavedModel folder or a case folder."""
    problem: str = ""

    @property
    def is_stored_case(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @property
    def format(self) -> str:
        """Raises UsageError if it is no model."""
        if self.problem:
            raise UsageError(self.problem)
        return kind_at(_model_file(self.path)).format


@dataclass(frozen=True)
class DataSet:
    inputs: dict[str, Value]
    expected: list[Value] | None = None
    name: str = ""
    """Set where it has a row of its own in the results."""


@dataclass(frozen=True)
class Given:
    name: str
    model: ModelFiles
    data: Sequence[DataSet] = ()


def is_case_folder(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (any(path.glob(DATA_SETS)) and any(path.glob("*.onnx")))


def case_folders(folder: Path) -> Iterator[Path]:
    return (each.path for each in _walk(folder, set()) if each.path.is_dir() and is_case_folder(each.path))


def find(paths: Sequence[Path], spared: Collection[Path] = ()) -> list[Found]:
    """One entry for each model, at any depth, and one for each path that gives none. `spared` is archdiff's output."""
    found: dict[Path, Found] = {}
    for path in paths:
        visited = {each.resolve() for each in spared} - {path.resolve()}
        inside = list(_walk(path, visited)) if path.is_dir() else [Found(path.name, path)]
        for each in inside or [Found(_name(path), path, f"There is no model in {path}. archdiff checks {KINDS}.")]:
            found.setdefault(each.path.absolute(), each)
    counts = Counter(each.name for each in found.values())
    return [each if counts[each.name] == 1 else replace(each, name=str(each.path)) for each in found.values()]


def _walk(folder: Path, visited: set[Path]) -> Iterator[Found]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        children = {child for child in folder.iterdir() if child.name not in NEVER_MODELS and child.name[:2] != "._"}
    except OSError as error:
        yield Found(_name(folder), folder, f"Cannot read {folder}: {error.strerror}.")
        return
    data_sets = {*folder.glob(DATA_SETS)}
    if (folder / MANIFEST).is_file():
        yield Found(_name(folder), folder)
        children -= {folder / path.relative_to(folder).parts[0] for path in own_files(folder)} or children
    elif (folder / SAVED_MODEL).exists():
        yield Found(_name(folder), folder)
        children -= {folder / name for name in BESIDE_A_SAVED_MODEL}
    elif data_sets:
        problem = "" if is_case_folder(folder) else f"{folder} has test data but no model.onnx. Put the model there."
        yield Found(_name(folder), folder, problem)
        with contextlib.suppress(UsageError):
            children -= {_model_file(folder)}
    models = [child for child in sorted(children) if not child.is_dir() and _is_model(child)]
    for model in models:
        yield Found(
            _name(folder) if len(models) == 1 and model.stem == "model" and not data_sets else model.name, model
        )
    for child in sorted(children - data_sets):
        if child.is_dir() and not (child / "pyvenv.cfg").exists():  # a Python environment holds onnx's own tests
            yield from _walk(child, visited)


def _name(folder: Path) -> str:
    return folder.resolve().name if folder.name in ("", "..") else folder.name


def _is_model(path: Path) -> bool:
    if path.suffix.lower() == ".caffemodel":  # its prototxt stands for both
        return not any(path.parent.glob("*.prototxt"))
    if path.suffix.lower() == ".pb" and re.match("(in|out)put", path.name):
        with contextlib.suppress(UsageError):
            return not read_tensors(path)
    return path.suffix.lower() in BY_SUFFIX


def _model_file(path: Path) -> Path:
    if not (path.is_dir() and is_case_folder(path)):
        return path
    models = [path / "model.onnx"] if (path / "model.onnx").exists() else sorted(path.glob("*.onnx"))
    if len(models) > 1:
        raise UsageError(f"{path} holds several models. Name the one that its test data is for model.onnx.")
    return models[0]


def read_given(found: Found) -> Given:
    """A model file, or a folder in ONNX's backend-test layout with its data sets."""
    if found.problem:
        raise UsageError(found.problem)
    path = _model_file(found.path)
    model = kind_at(path).read(path)
    if path == found.path:
        return Given(found.name, model)
    graph, folders = onnx.ModelProto.FromString(next(iter(model.files.values()))).graph, found.path.glob(DATA_SETS)
    data = [
        _data_set(folder, model, graph, f"{found.name}/{folder.name}" if index else found.name)
        for index, folder in enumerate(in_natural_order(each for each in folders if each.is_dir()))
    ]
    return Given(found.name, replace(model, tolerance=replace(model.tolerance, bar=_stored_bar(found.path))), data)


def _stored_bar(folder: Path) -> Bar:
    path = folder / "data.json"
    try:
        stored = json.loads(read_text(path)) if path.exists() else {}
        return Bar(*(None if stored.get(key) is None else float(stored[key]) for key in ("rtol", "atol")))
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f'{path} must be like {{"rtol": 1e-3, "atol": 1e-7}} ({error}).') from error


def _data_set(folder: Path, model: ModelFiles, graph: onnx.GraphProto, name: str) -> DataSet:
    """The layout goes by position. Names count only if all are the model's own."""
    specs = {spec.name: spec for spec in model.inputs or ()}
    needed = [value for value in graph.input if not specs[value.name].optional]
    declared = {"input": [*needed, *(value for value in graph.input if value not in needed)], "output": graph.output}
    read = {}
    for side, listed in declared.items():
        paths = in_natural_order(folder.glob(f"{side}_*.pb"))
        if len(paths) > len(listed) or (side == "output" and 0 < len(paths) < len(listed)):
            raise UsageError(f"{folder} has {len(paths)} {side} files for {len(listed)} {side}s.")
        pairs = [read_value(path, value.type) for path, value in zip(paths, listed, strict=False)]
        by_name = len(dict(pairs)) == len(pairs) and dict(pairs).keys() <= {value.name for value in listed}
        read[side] = dict(pairs) if by_name else {each.name: pair[1] for each, pair in zip(listed, pairs, strict=False)}
    if missing := [value.name for value in needed if value.name not in read["input"]]:
        raise UsageError(f"{folder} has no input_N.pb for {', '.join(missing)}. Add it.")
    try:
        inputs = {each: checked(specs[each], data) for each, data in read["input"].items()}
    except UsageError as error:
        raise UsageError(f"{folder}: {error}") from error
    return DataSet(inputs, [read["output"][each] for each in model.outputs] if read["output"] else None, name)
