"""The sets of real inputs that the user gives a model."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archdiff.harness.config.userfiles import read_text, unknown
from archdiff.harness.errors import UsageError
from archdiff.harness.guest.values import Value, dtype_named
from archdiff.harness.models import limits
from archdiff.harness.models.account import Account, listed
from archdiff.harness.models.columns import table_inputs
from archdiff.harness.models.pictures import PICTURE_SUFFIXES, PREPROCESSOR, Pictures
from archdiff.harness.models.reading import TENSOR_SUFFIXES, read_tensors
from archdiff.harness.models.sentences import TOKENIZER, token_inputs, tokenized
from archdiff.harness.models.spec import InputSpec
from archdiff.harness.models.tables import TABLE_SUFFIXES, read_table

INPUT_SUFFIXES = (*TENSOR_SUFFIXES, *TABLE_SUFFIXES, *PICTURE_SUFFIXES, ".txt")
Named = tuple[str, np.ndarray]


@dataclass(frozen=True)
class Feed:
    """What the user said of the inputs."""

    files: Sequence[str] = ()
    """Each is PATH or NAME=PATH, of a file or a folder."""
    shapes: Sequence[str] = ()
    """Each is NAME=1,3,224,224, AXIS=8, or sizes alone for a model with one input."""
    seed: int = 0
    columns: Sequence[str] = ()
    expected: Sequence[str] = ()
    """Files with the right outputs, written as `files` are."""

    @property
    def is_given(self) -> bool:
        return bool(self.files or self.shapes or self.columns or self.expected)


def given_sets(
    specs: Sequence[InputSpec],
    arguments: Sequence[str],
    columns: Sequence[str] = (),
    home: Path | None = None,
    account: Account | None = None,
) -> list[dict[str, np.ndarray]]:
    """The user's data as sets that fit the model in the folder `home`. What is given once serves in every set."""
    by_name, series = {spec.name: spec for spec in specs}, defaultdict[str, list[np.ndarray]](list)
    account, rows = account or Account(), Counter[str]()
    tensors = _Reader(by_name, columns, home, account).all_of(arguments)
    named = {name for name, _ in tensors}
    remaining = [spec.name for spec in specs if spec.name not in named and not spec.optional]
    unnamed = 0
    for name, data in tensors:
        if name not in by_name and re.fullmatch(r"|arr_\d+", name):
            if not remaining:
                raise UsageError(f"There are more tensors than the model has inputs ({', '.join(by_name)}).")
            name, unnamed = remaining[unnamed % len(remaining)], unnamed + 1
        if name not in by_name:
            raise unknown("input", name, by_name)
        series[name] += [checked(by_name[name], each, account) for each in _batches(by_name[name], data)]
        rows[name] += by_name[name].rows_in(data)
    count, account.rows = max(map(len, series.values()), default=0), max(rows.values(), default=0)
    if any(len(each) not in (1, count) for each in series.values()):
        counts = ", ".join(f"{len(each)} for {name}" for name, each in series.items())
        raise UsageError(f"The inputs do not pair up: there are {counts}. Give each as many, or one for all.")
    return [{name: each[index % len(each)] for name, each in series.items()} for index in range(count)]


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """2 comes before 10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def name_and_path(argument: str) -> tuple[str, Path]:
    name, _, place = ("", "", argument) if Path(argument).exists() or "=" not in argument else argument.rpartition("=")
    return name, Path(place).expanduser()


def files_in(root: Path, suffixes: Collection[str], account: Account, unwanted: str = "(?!)") -> list[Path]:
    """A file stands for itself. What a folder holds beside those with the right endings is named in the account."""
    if not root.is_dir():
        return [root]
    inside = []
    for folder, folders, names in os.walk(root, onerror=_refuse_folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        inside += [Path(folder, name) for name in names if not name.startswith(".")]
    paths = [path for path in inside if path.suffix.lower() in suffixes and not re.match(unwanted, path.name)]
    if any(path.suffix.lower() in PICTURE_SUFFIXES for path in paths):  # a table or a text beside them holds labels
        paths = [path for path in paths if path.suffix.lower() not in (*TABLE_SUFFIXES, ".txt")]
    if not paths:
        raise UsageError(f"{root} holds no inputs or outputs. They come from {', '.join(suffixes)} files.")
    if others := in_natural_order({*inside} - {*paths}):
        account.say(f"Not used in {root}: {listed(path.relative_to(root) for path in others)}.")
    return in_natural_order(paths)


def _refuse_folder(error: OSError) -> None:
    raise UsageError(f"Cannot read {error.filename}: {error.strerror}.")


class _Reader:
    """Each kind of file as tensors, under the inputs' names where those are clear."""

    def __init__(
        self, specs: Mapping[str, InputSpec], columns: Sequence[str], home: Path | None, account: Account
    ) -> None:
        self._specs, self._columns, self._account = specs, columns, account
        self._needed = [spec for spec in specs.values() if not spec.optional]
        self._takes_text = any(spec.dtype.hasobject for spec in specs.values())
        # Hugging Face keeps them in the folder above onnx/.
        folders = [home, home.absolute().parent] if home else []
        self._beside = {
            name: next((each / name for each in folders if (each / name).is_file()), None)
            for name in (TOKENIZER, PREPROCESSOR)
        }
        self._pictures: dict[str, Pictures] = {}
        self._read_a_table = False

    def all_of(self, arguments: Sequence[str]) -> list[Named]:
        places = list(map(name_and_path, arguments))
        self._beside |= {path.name: path for _, path in places if path.name in self._beside}
        reads_lines = self._takes_text or (token_inputs(self._needed) and self._beside[TOKENIZER])
        suffixes = INPUT_SUFFIXES if reads_lines else INPUT_SUFFIXES[:-1]
        tensors, size = [], 0
        for name, root in (place for place in places if place[1].name not in self._beside):
            if name and name not in self._specs:
                raise unknown("input", name, self._specs)
            paths = files_in(root, suffixes, self._account, r"output_\d+\.")
            for named in (each for path in paths for each in self._tensors(name, path)):
                tensors.append(named)
                limits.within(size := size + named[1].nbytes, limits.INPUT_BYTES, "The data of --input")
            self._account.used(root, paths)
        for _, path in (place for place in places if str(place[1]) not in self._account.checksums):
            raise UsageError(f"{path} is of no use without sentences or images. Give those with another --input.")
        if self._columns and not self._read_a_table:
            raise UsageError("--columns is for a table. Give a .csv or .parquet file with --input.")
        return tensors

    def _tensors(self, name: str, path: Path) -> Iterator[Named]:
        suffix, takers = path.suffix.lower(), [self._specs[name]] if name else self._needed
        if suffix in TABLE_SUFFIXES:
            yield from self._table(path, takers)
        elif suffix in PICTURE_SUFFIXES:
            if name not in self._pictures:
                self._pictures[name] = Pictures.for_one_of(takers, self._beside[PREPROCESSOR], self._account)
            yield self._pictures[name].spec.name, self._pictures[name].read(path)
        elif suffix == ".txt" and not self._takes_text and token_inputs(self._needed):
            yield from self._tokens(_lines(path))
        else:
            found = {"": _lines(path)} if suffix == ".txt" else read_tensors(path)
            if not found or (name and len(found) != 1):
                raise UsageError(f"{path} holds {len(found)} arrays, so it cannot be the one input {name!r}.")
            hint = next((each for each in (path.stem, path.parent.name) if each in self._specs and len(found) == 1), "")
            yield from ((name or own or hint, data) for own, data in found.items())

    def _table(self, path: Path, takers: Sequence[InputSpec]) -> Iterable[Named]:
        table, self._read_a_table = read_table(path), True
        places = list(map(table.place_of, self._columns)) or table.data_columns
        if len(places) == 1 and table.is_text(places[0]) and not self._takes_text and token_inputs(self._needed):
            self._account.say(f"The sentences are the column {table.names[places[0]]}.")
            return self._tokens(table.columns[places[0]])
        return table_inputs(table, takers, self._columns, self._account).items()

    def _tokens(self, sentences: Iterable[str]) -> Iterable[Named]:
        found = tokenized(sentences, self._needed, self._beside[TOKENIZER], self._account)
        return ((name, data) for name, each in found.items() for data in each)


def _lines(path: Path) -> np.ndarray:
    if not (lines := [line for line in read_text(path).split("\n") if line.strip()]):
        raise UsageError(f"{path} is empty. Put one text on each line.")
    return np.array(lines, object)


def _batches(spec: InputSpec, data: np.ndarray) -> Sequence[np.ndarray]:
    """A batch of any size, in the pieces that the model takes. A last short one is filled up from the start."""
    if spec.shape is None or spec.fits(data.shape):
        return [data]
    if data.dtype.hasobject and data.ndim == 1 and len(spec.shape) > 1:  # lines of text, for a column
        data = data.reshape(-1, *[1] * (len(spec.shape) - 1))
    if spec.fits(data.shape) or spec.fits((1, *data.shape)):
        return [data if spec.fits(data.shape) else data[None]]
    if data.size and spec.fits(data.shape[1:]):
        return [np.asarray(row, data.dtype) for row in data]
    size = spec.shape[0] if spec.shape else None
    if data.size and isinstance(size, int) and spec.fits((size, *data.shape[1:])):
        return [data[np.arange(start, start + size) % len(data)] for start in range(0, len(data), size)]
    return [data]


def checked(spec: InputSpec, data: Value, account: Account) -> Value:
    if spec.holders:
        return data
    if spec.dtype.hasobject and data.dtype.kind in "OSU":
        data = np.array(
            [t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in data.flat], object
        ).reshape(data.shape)
    if data.dtype.kind == "V" and data.itemsize == spec.dtype.itemsize:  # numpy saves ml_dtypes' types as plain bytes
        data = data.view(spec.dtype) if data.dtype.isbuiltin != 2 else data
    if data.dtype != spec.dtype and data.dtype.kind == spec.dtype.kind == "f":
        with np.errstate(over="ignore"):
            converted = data.astype(spec.dtype)
        if (lost := np.isfinite(data) != np.isfinite(converted)).any():
            raise UsageError(f"The input {spec.name!r} is {spec.dtype}, which cannot hold {data[lost][0]:g}.")
        account.say(f"{spec.name} was converted from {data.dtype} to {spec.dtype}.")
        data = converted
    if data.dtype != spec.dtype:
        wanted, got = ("text" if each.kind in "OSU" else each for each in (spec.dtype, data.dtype))
        raise UsageError(f"The input {spec.name!r} must be {wanted}, not {got}. Convert it with astype().")
    spec.require(data.shape)
    return data


def specs_from(info: object) -> tuple[list[InputSpec], tuple[str, ...]]:
    """The inputs and output names in a runtime's description of a model."""
    try:
        assert isinstance(info, Mapping)
        specs = [
            InputSpec(
                str(each["name"]),
                dtype_named("object" if each["dtype"] in ("string", "str") else each["dtype"]),
                None
                if each["shape"] is None
                else tuple(n if isinstance(n, int | str) else None for n in each["shape"]),
            )
            for each in info["inputs"]
        ]
        return specs, tuple(map(str, info["outputs"]))
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"archdiff cannot feed this model's inputs: {error}.") from error
