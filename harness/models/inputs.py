"""What a model takes, and the sets of real inputs that the user gives it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archdiff.harness.config.userfiles import read_text, unknown
from archdiff.harness.errors import UsageError
from archdiff.harness.guest.values import Value, dtype_named
from archdiff.harness.models.reading import read_tensors

INPUT_SUFFIXES = (".npy", ".npz", ".pb", ".txt")


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None
    """A name or None for a free axis; None if even the rank is free."""
    limit: int | None = None
    """Its values index a table of this size."""
    optional: bool = False
    holders: tuple[str, ...] = ()
    """What its tensors are held in, the outermost first: "sequence", "map" or "optional"."""
    words: tuple[str | int, ...] = ()
    """Texts or keys that the model knows."""

    def free(self, axis: int) -> bool:
        size = (self.shape or ())[axis]
        return not isinstance(size, int) or size < 0

    def fits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(self.free(i) or n == self.shape[i] for i, n in enumerate(shape))

    def require(self, shape: Sequence[int]) -> None:
        if not self.fits(shape):
            wanted = ", ".join("?" if size is None else str(size) for size in self.shape or ())
            raise UsageError(f"The input {self.name!r} must have the shape [{wanted}], not {list(shape)}.")


@dataclass(frozen=True)
class Feed:
    """What the user said of the inputs."""

    files: Sequence[str] = ()
    """Each is PATH or NAME=PATH, of a file or a folder."""
    shapes: Sequence[str] = ()
    """Each is NAME=1,3,224,224, AXIS=8, or sizes alone for a model with one input."""
    seed: int = 0


def given_sets(specs: Sequence[InputSpec], arguments: Sequence[str]) -> list[dict[str, np.ndarray]]:
    """The user's tensors as sets that fit the model. A tensor that is given once serves in every set."""
    by_name, series = {spec.name: spec for spec in specs}, defaultdict[str, list[np.ndarray]](list)
    tensors = [each for argument in arguments for each in _named_tensors(argument, by_name)]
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
        series[name] += [checked(by_name[name], each) for each in _batches(by_name[name], data)]
    count = max(map(len, series.values()), default=0)
    if any(len(each) not in (1, count) for each in series.values()):
        counts = ", ".join(f"{len(each)} for {name}" for name, each in series.items())
        raise UsageError(f"The inputs do not pair up: there are {counts}. Give each as many, or one for all.")
    return [{name: each[index % len(each)] for name, each in series.items()} for index in range(count)]


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """2 comes before 10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def _named_tensors(argument: str, specs: Mapping[str, InputSpec]) -> Iterator[tuple[str, np.ndarray]]:
    name, _, place = ("", "", argument) if Path(argument).exists() or "=" not in argument else argument.rpartition("=")
    root = Path(place).expanduser()
    paths = [root]
    if root.is_dir():
        inside = (path for path in root.rglob("*") if path.is_file() and not re.match(r"\.|output_\d+\.pb", path.name))
        paths = in_natural_order(path for path in inside if path.suffix.lower() in INPUT_SUFFIXES)
        if not any(spec.dtype.hasobject for spec in specs.values()):
            paths = [path for path in paths if path.suffix.lower() != ".txt"]  # notes, not inputs
        if not paths:
            raise UsageError(f"{root} holds no inputs. They come from {', '.join(INPUT_SUFFIXES)} files.")
    for path in paths:
        found = {"": _lines(path)} if path.suffix.lower() == ".txt" else read_tensors(path)
        if name and len(found) != 1:
            raise UsageError(f"{path} holds {len(found)} arrays, so it cannot be the one input {name!r}.")
        hint = next((each for each in (path.stem, path.parent.name) if each in specs and len(found) == 1), "")
        yield from ((name or own or hint, data) for own, data in found.items())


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


def checked(spec: InputSpec, data: Value) -> Value:
    if spec.holders:
        return data
    if spec.dtype.hasobject and data.dtype.kind in "OSU":
        data = np.array(
            [t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in data.flat], object
        ).reshape(data.shape)
    if data.dtype.kind == "V" and data.itemsize == spec.dtype.itemsize:  # numpy saves ml_dtypes' types as plain bytes
        data = data.view(spec.dtype) if data.dtype.isbuiltin != 2 else data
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
