"""Finds the models behind the paths that a user names, and reads them with their test data."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from archdiff.harness.errors import UsageError
from archdiff.harness.models.account import Account, listed
from archdiff.harness.models.data_sets import DataSet, data_folders, loose_files, read_data_sets, stored_bar
from archdiff.harness.models.foreign import foreign_model
from archdiff.harness.models.kind import ModelFiles
from archdiff.harness.models.kinds import BY_SUFFIX, KINDS, kind_at
from archdiff.harness.models.reading import read_tensors
from archdiff.harness.models.savedmodel import SAVED_MODEL
from archdiff.reports.folder import MANIFEST, own_files
from archdiff.reports.swap import SCRATCH_PREFIX

NEVER_MODELS = (".git", ".hg", ".svn", "__MACOSX", "__pycache__")
BESIDE_A_SAVED_MODEL = (SAVED_MODEL, "fingerprint.pb", "keras_metadata.pb")
IN_A_SAVED_MODEL = ("variables", "assets", "assets.extra", "debug")


@dataclass(frozen=True)
class Found:
    name: str
    path: Path
    """A model file, a SavedModel folder or a case folder."""
    problem: str = ""
    loose_data: bool = False
    """Whether it is the one model in its folder, with files such as input_0.pb beside it."""
    foreign: bool = False
    """A model that archdiff has no runtime for, in a folder with others."""

    @property
    def is_stored_case(self) -> bool:
        return not self.problem and os.access(self.path / MANIFEST, os.F_OK)

    @property
    def format(self) -> str:
        """Raises UsageError if it is no model."""
        with self.readable():
            return kind_at(_model_file(self.path)).format

    @contextlib.contextmanager
    def readable(self) -> Iterator[None]:
        if self.problem:
            raise UsageError(self.problem)
        try:
            yield
        except OSError as error:
            raise UsageError(_unreadable(self.path, error)) from error


@dataclass(frozen=True)
class Given:
    name: str
    model: ModelFiles
    data: Sequence[DataSet] = ()
    folders: Sequence[Path] = ()
    """Where its data sets are. They are read once the model's inputs are known."""
    path: Path | None = None
    """The model's own file, or a SavedModel's folder."""
    account: Account = field(default_factory=Account)

    @property
    def home(self) -> Path | None:
        return self.path and (self.path if self.path.is_dir() else self.path.parent)

    def described_as(self, model: ModelFiles) -> Given:
        is_due = model.inputs is not None and not self.data
        data = read_data_sets(self.name, self.folders, model, self.account) if is_due else self.data
        return replace(self, model=model, data=data)


def is_case_folder(path: Path) -> bool:
    return (path / MANIFEST).is_file() or bool(data_folders(path) and _models_in(path))


def case_folders(folder: Path) -> Iterator[Path]:
    found = (each for each in _walk(folder, set(), ()) if not each.problem)
    return (each.path for each in found if each.path.is_dir() and is_case_folder(each.path))


def find(paths: Sequence[Path], spared: Collection[Path] = ()) -> list[Found]:
    """One entry for each model, at any depth, and one for each path that gives none.

    `spared` are the cases and files that archdiff has written into its report folder. They count only if named.
    """
    found: dict[Path, Found] = {}
    for path in paths:
        is_folder = os.path.isdir(path)  # noqa: PTH112 (Path's raises where the parent cannot be entered)
        inside = list(_walk(path, set(), {*map(Path.resolve, spared)})) if is_folder else [Found(path.name, path)]
        if all(each.foreign for each in inside):
            inside = [replace(each, foreign=False) for each in inside or (_walk(path, set(), ()) if spared else ())]
        for each in inside or [Found(_name(path), path, f"There is no model in {path}. archdiff checks {KINDS}.")]:
            found.setdefault(each.path.absolute(), each)
    counts = Counter(each.name for each in found.values())
    return [each if counts[each.name] == 1 else replace(each, name=str(each.path)) for each in found.values()]


def _walk(folder: Path, visited: set[Path], spared: Collection[Path]) -> Iterator[Found]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        here, below = _contents(folder)
    except OSError as error:
        here, below = [Found(_name(folder), folder, _unreadable(folder, error))], []
    yield from (each for each in here if each.path.resolve() not in spared)
    for child in below:
        if not os.access(child / "pyvenv.cfg", os.F_OK):  # a Python environment holds onnx's own tests
            yield from _walk(child, visited, spared)


def _contents(folder: Path) -> tuple[list[Found], list[Path]]:
    """What is right in the folder, and the folders to look into."""
    children, data_sets, found = _children(folder), data_folders(folder), []
    if (folder / MANIFEST).is_file():
        found.append(Found(_name(folder), folder))
        children -= {folder / path.relative_to(folder).parts[0] for path in own_files(folder)} or children
    elif (folder / SAVED_MODEL).exists():
        found.append(Found(_name(folder), folder, loose_data=not data_sets and bool(loose_files(folder))))
        children -= {folder / name for name in (*BESIDE_A_SAVED_MODEL, *IN_A_SAVED_MODEL)}
    elif data_sets:
        problem = "" if is_case_folder(folder) else f"{folder} has test data but no model. Put the model there."
        found.append(Found(_name(folder), folder, problem))
        with contextlib.suppress(UsageError):
            children -= {_model_file(folder)}
    folders = sorted(child for child in children - {*data_sets} if os.path.isdir(child))  # noqa: PTH112
    files = sorted(children - {*folders, *data_sets})
    models = list(filter(_is_model, files))
    for model in models:
        is_alone = len(models) == 1 and not found
        name = _name(folder) if is_alone and model.stem == "model" else model.name
        found.append(Found(name, model, loose_data=is_alone and bool(loose_files(folder))))
    found += [Found(file.name, file, problem, foreign=True) for file in files if (problem := foreign_model(file))]
    return found, folders


def _children(folder: Path) -> set[Path]:
    hidden = ("._", SCRATCH_PREFIX)
    return {each for each in folder.iterdir() if each.name not in NEVER_MODELS and not each.name.startswith(hidden)}


def _unreadable(path: Path, error: OSError) -> str:
    return f"Cannot read {error.filename or path}: {error.strerror}."


def _name(folder: Path) -> str:
    return folder.resolve().name if folder.name in ("", "..") else folder.name


def _is_model(path: Path) -> bool:
    if path.suffix.lower() == ".caffemodel":  # its prototxt stands for both
        return not any(path.parent.glob("*.prototxt"))
    if path.suffix.lower() == ".pb" and re.match("(in|out)put", path.name, re.IGNORECASE):
        with contextlib.suppress(UsageError):
            return not read_tensors(path)
    return path.suffix.lower() in BY_SUFFIX


def _models_in(folder: Path) -> list[Path]:
    """Those that the folder's test data may be for."""
    if (folder / SAVED_MODEL).exists():
        return [folder]
    children = sorted(_children(folder))
    files = [each for each in children if not each.is_dir() and _is_model(each)]
    models = files or [each for each in children if os.access(each / SAVED_MODEL, os.F_OK)]
    for is_likelier in (lambda path: path.suffix == ".onnx", lambda path: path.stem == "model"):
        models = list(filter(is_likelier, models)) or models
    return models


def _model_file(path: Path) -> Path:
    models = _models_in(path) if path.is_dir() and data_folders(path) else []
    if len(models) > 1:
        raise UsageError(
            f"{path} holds several models. Name the one that its test data is for model{models[0].suffix}."
        )
    return models[0] if models else path


def read_given(found: Found, with_loose_data: bool = True) -> Given:
    """A model, with its data sets if it was named by a folder that has some."""
    with found.readable():
        path = _model_file(found.path)
        model = kind_at(path).read(path)
        given = Given(found.name, model, path=path)
        home = found.path if found.path.is_dir() else found.path.parent
        folders = data_folders(home) if found.path.is_dir() else []
        folders = folders or [home] * (found.loose_data and with_loose_data)
        if folders:
            model = replace(model, tolerance=replace(model.tolerance, bar=stored_bar(home)))
        elif with_loose_data and os.access(home, os.R_OK) and (unused := [*data_folders(home), *loose_files(home)]):
            given.account.say(f"Not used: {listed(each.name for each in unused)}. For that, name the model's folder.")
        return replace(given, folders=folders).described_as(model)
