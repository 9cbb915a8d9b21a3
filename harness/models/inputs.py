"""The inputs for a user's model: read from files and checked, or made up."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archdiff.harness.config.userfiles import unknown
from archdiff.harness.errors import UsageError
from archdiff.harness.models import limits
from archdiff.harness.models.reading import read_tensors

SEQUENCE_LENGTH = 16
IMAGE_SIDE = 64
GUESSED_VOCABULARY = 100


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None
    """A name or None for a free axis; None if even the rank is free."""
    limit: int | None = None
    """Its values index a table of this size."""
    optional: bool = False

    def free(self, axis: int) -> bool:
        size = (self.shape or ())[axis]
        return not isinstance(size, int) or size < 0


@dataclass(frozen=True)
class Feed:
    """What the user said of the inputs."""

    files: Sequence[str] = ()
    """Each is PATH or NAME=PATH."""
    shapes: Sequence[str] = ()
    """Each is NAME=1,3,224,224, AXIS=8, or sizes alone for a model with one input."""
    seed: int = 0


def inputs_for(specs: Sequence[InputSpec], feed: Feed) -> dict[str, np.ndarray]:
    tensors: list[tuple[str, np.ndarray]] = []
    for argument in feed.files:
        name, _, file = (
            ("", "", argument) if Path(argument).exists() or "=" not in argument else argument.partition("=")
        )
        found = read_tensors(Path(file))
        if name and len(found) != 1:
            raise UsageError(f"{file} holds {len(found)} arrays, so it cannot be the one input {name!r}.")
        tensors += [(name or own, data) for own, data in found.items()]
    given = matched(specs, tensors)
    shapes, axes = _shapes(specs, feed.shapes)
    for spec in specs:
        shape = given[spec.name].shape if spec.name in given else shapes.get(spec.name, ())
        axes |= {axis: size for axis, size in zip(spec.shape or (), shape, strict=False) if isinstance(axis, str)}
    rng = np.random.default_rng(feed.seed)
    missing = [spec for spec in specs if spec.name not in given and not spec.optional]
    made = {spec.name: _made_up(spec, shapes.get(spec.name) or _default_shape(spec, axes), rng) for spec in missing}
    return {spec.name: (given | made)[spec.name] for spec in specs if spec.name in given or spec.name in made}


def matched(specs: Sequence[InputSpec], tensors: Sequence[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Tensors by input name. Those with no name, or with numpy's arr_0, go to the remaining inputs in order."""
    by_name = {spec.name: spec for spec in specs}
    named = {name for name, _ in tensors}
    remaining = [spec.name for spec in specs if spec.name not in named and not spec.optional]
    given: dict[str, np.ndarray] = {}
    for name, data in tensors:
        if name not in by_name and re.fullmatch(r"|arr_\d+", name):
            if not remaining:
                raise UsageError(f"There are more tensors than the model has inputs ({', '.join(by_name)}).")
            name = remaining.pop(0)
        if name not in by_name:
            raise unknown("input", name, by_name)
        if name in given:
            raise UsageError(f"The input {name!r} is given twice. Remove one.")
        spec = by_name[name]
        if data.dtype != spec.dtype and not (data.dtype.kind in "OSU" and spec.dtype.kind in "OSU"):
            raise UsageError(f"The input {name!r} must be {spec.dtype}, not {data.dtype}. Convert it with astype().")
        _check_shape(spec, data.shape)
        given[name] = data
    return given


def _check_shape(spec: InputSpec, shape: Sequence[int]) -> None:
    if spec.shape is None:
        return
    if len(shape) != len(spec.shape) or any(n != spec.shape[i] and not spec.free(i) for i, n in enumerate(shape)):
        wanted = ", ".join("?" if size is None else str(size) for size in spec.shape)
        raise UsageError(f"The input {spec.name!r} must have the shape [{wanted}], not {list(shape)}.")


def _shapes(specs: Sequence[InputSpec], arguments: Sequence[str]) -> tuple[dict[str, tuple[int, ...]], dict[str, int]]:
    by_name = {spec.name: spec for spec in specs if not spec.optional}
    axis_names = {axis for spec in specs for axis in spec.shape or () if isinstance(axis, str)}
    shapes, axes = {}, {}
    for argument in arguments:
        found = re.fullmatch(r"(?:(.+)[=:])?\s*[\[(]?\s*(\d+(?:\s*[,xX]\s*\d+)*),?\s*[\])]?", argument.strip())
        if not found or not (found[1] or len(by_name) == 1):
            raise UsageError(f"Cannot read --shape {argument}. Write it like {next(iter(by_name), 'x')}=1,3,224,224.")
        name, sizes = (found[1] or next(iter(by_name))).strip(), tuple(map(int, re.findall(r"\d+", found[2])))
        if name in by_name:
            _check_shape(by_name[name], sizes)
            shapes[name] = sizes
        elif name in axis_names and len(sizes) == 1:
            axes[name] = sizes[0]
        else:
            raise unknown("input or axis", name, [*by_name, *sorted(axis_names)], "--shape")
    return shapes, axes


def _default_shape(spec: InputSpec, axes: dict[str, int]) -> tuple[int, ...]:
    if spec.shape is None:
        raise UsageError(f"The model does not say the rank of its input. Give it, like --shape {spec.name}=1,3,64,64.")
    shape = []
    for axis, size in enumerate(spec.shape):
        guess = 1 if axis == 0 else IMAGE_SIDE if len(spec.shape) == 4 else SEQUENCE_LENGTH
        guess = 3 if "channel" in str(size).lower() else guess
        shape.append(axes.setdefault(size, guess) if isinstance(size, str) else guess if spec.free(axis) else size or 0)
    return tuple(shape)


def _made_up(spec: InputSpec, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    limits.within(math.prod(shape) * spec.dtype.itemsize, limits.TENSOR_BYTES, f"The input {spec.name!r}")
    name = spec.name.lower()
    values: np.ndarray
    if spec.dtype.kind in "OSU":
        return np.array(rng.choice(["one", "two", "three"], shape), object)
    if "mask" in name:
        values = np.ones(shape)
    elif spec.dtype.kind not in "iub":
        values = rng.standard_normal(shape, np.float32)
    elif "position" in name and shape:
        values = np.broadcast_to(np.arange(shape[-1]) % (spec.limit or shape[-1] or 1), shape)
    elif spec.limit:
        values = rng.integers(0, min(spec.limit, np.iinfo(spec.dtype).max), shape)
    elif re.search("type|segment", name):
        values = np.zeros(shape)
    elif re.search("ids|token", name):
        values = rng.integers(0, GUESSED_VOCABULARY, shape)
    elif spec.dtype.kind == "b":
        values = rng.integers(0, 2, shape)
    else:  # bytes are pixels; wider integers are as likely to be divisors or counts
        values = rng.integers(0, 256, shape) if spec.dtype.itemsize == 1 else rng.integers(1, 4, shape)
    return np.array(values).astype(spec.dtype)


def specs_from(info: object) -> tuple[list[InputSpec], tuple[str, ...]]:
    """The inputs and output names in a runtime's description of a model."""
    try:
        assert isinstance(info, Mapping)
        specs = [
            InputSpec(
                str(each["name"]),
                np.dtype(object if each["dtype"] in ("string", "str") else each["dtype"]),
                None
                if each["shape"] is None
                else tuple(n if isinstance(n, int | str) else None for n in each["shape"]),
            )
            for each in info["inputs"]
        ]
        return specs, tuple(map(str, info["outputs"]))
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"archdiff cannot feed this model's inputs: {error}.") from error
