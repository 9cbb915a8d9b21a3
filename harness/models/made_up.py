"""Inputs that archdiff makes up, where the user gave none."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from archdiff.harness.config.userfiles import unknown
from archdiff.harness.errors import UsageError
from archdiff.harness.guest.values import Value, widened
from archdiff.harness.models import limits
from archdiff.harness.models.inputs import Feed
from archdiff.harness.models.spec import InputSpec

SEQUENCE_LENGTH = 16
IMAGE_SIDE = 64
STEERING_SIZE = 16
GUESSED_VOCABULARY = 100
WORDS = ("one", "Two", "three", "Über", "4")
FLOATS: dict[str, Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]] = {
    "normal": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "between 0 and 1": lambda rng, shape: rng.uniform(0.05, 0.95, shape),
    "between 1 and 255": lambda rng, shape: rng.uniform(1, 255, shape),
    "small": lambda rng, shape: rng.uniform(1e-3, 1e-2, shape),
}
COUNTS = ((1, 4), (0, 2), (0, 1), (1, 2))
"""Ranges for integers of which nothing is known, with the end left out. A later one is for a model that refuses."""
RESIZINGS: tuple[Callable[[int], int], ...] = (lambda n: n + 1, lambda n: n + max(n // 2, 1), lambda n: n)
"""For the free axes of a second set: an odd size is the harder test, but many models take only multiples."""


@dataclass(frozen=True)
class Style:
    floats: str = "normal"
    resize: Callable[[int], int] = RESIZINGS[-1]
    turn: int = 0
    counts: tuple[int, int] = COUNTS[0]
    past: int = 0
    """The length of a decoder's first cache."""


def completed(specs: Sequence[InputSpec], given: Mapping[str, Value], feed: Feed, style: Style) -> dict[str, Value]:
    """The given inputs, and made-up ones for the rest."""
    shapes, axes = _shapes(specs, feed.shapes)
    for spec in specs:
        shape = getattr(given[spec.name], "shape", ()) if spec.name in given else shapes.get(spec.name, ())
        axes |= {axis: size for axis, size in zip(spec.shape or (), shape, strict=False) if isinstance(axis, str)}
    batch = next((len(data) for name, data in given.items() if np.ndim(data)), None)
    rng, inputs = np.random.default_rng(feed.seed + style.turn), {}
    for spec in specs:
        if spec.name in given:
            inputs[spec.name] = given[spec.name]
            if spec.name in shapes and shapes[spec.name] != np.shape(given[spec.name]):
                raise UsageError(f"--shape does not change the given input {spec.name!r}. Leave it out.")
        elif not spec.optional:
            shape = shapes.get(spec.name) or _default_shape(spec, axes, batch, style)
            inputs[spec.name] = _held(spec, spec.holders, shape, rng, style)
    return inputs


def is_blind_guess(spec: InputSpec, data: Value) -> bool:
    """Whether a made-up tensor may be a shape, an axis or an index, of which most values are invalid."""
    is_known = spec.limit or re.search("mask|position|type|segment|ids|token", spec.name.lower())
    return spec.dtype.kind in "iu" and spec.dtype.itemsize >= 4 and not is_known and np.size(data) <= STEERING_SIZE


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
            by_name[name].require(sizes)
            shapes[name] = sizes
        elif name in axis_names and len(sizes) == 1:
            axes[name] = sizes[0]
        else:
            raise unknown("input or axis", name, [*by_name, *sorted(axis_names)], "--shape")
    return shapes, axes


def _default_shape(spec: InputSpec, axes: dict[str, int], batch: int | None, style: Style) -> tuple[int, ...]:
    if spec.shape is None:
        if spec.holders:
            return (2, 3)
        raise UsageError(f"The model does not say the rank of its input. Give it, like --shape {spec.name}=1,3,64,64.")
    shape = []
    for axis, size in enumerate(spec.shape):
        guess = style.resize(1 if axis == 0 else IMAGE_SIDE if len(spec.shape) == 4 else SEQUENCE_LENGTH)
        guess = 3 if "channel" in str(size).lower() else batch if axis == 0 and batch else guess
        shape.append(axes.setdefault(size, guess) if isinstance(size, str) else guess if spec.free(axis) else size or 0)
    return tuple(shape)


def _held(
    spec: InputSpec, holders: Sequence[str], shape: tuple[int, ...], rng: np.random.Generator, style: Style
) -> Value:
    if not holders:
        return _tensor(spec, shape, rng, style)
    if holders[0] == "map":
        return dict(zip(spec.words, _tensor(spec, (len(spec.words),), rng, style), strict=True))
    values = [_held(spec, holders[1:], shape, rng, style) for _ in range(2)]
    return values if holders[0] == "sequence" else values[0]


def _tensor(spec: InputSpec, shape: tuple[int, ...], rng: np.random.Generator, style: Style) -> np.ndarray:
    limits.within(math.prod(shape) * spec.dtype.itemsize, limits.TENSOR_BYTES, f"The input {spec.name!r}")
    name, kind = spec.name.lower(), widened(np.empty(0, spec.dtype)).dtype.kind
    values: np.ndarray
    if kind in "OSU":
        # One known word suits a category, and several suit a text.
        lengths = rng.choice([1, 6] if style.turn else [1], math.prod(shape))
        texts = [" ".join(map(str, rng.choice(spec.words or WORDS, length))) for length in lengths]
        return np.array(texts, object).reshape(shape)
    if "mask" in name:
        values = np.ones(shape)
    elif kind not in "iub":
        values = FLOATS[style.floats](rng, shape)
    elif "position" in name and shape:
        values = np.broadcast_to(np.arange(shape[-1]) % (spec.limit or shape[-1] or 1), shape)
    elif spec.limit:
        values = rng.integers(0, min(spec.limit, np.iinfo(spec.dtype).max), shape)
    elif re.search("type|segment", name):
        values = np.zeros(shape)
    elif re.search("ids|token", name):
        values = rng.integers(0, GUESSED_VOCABULARY, shape)
    elif kind == "b":
        values = rng.integers(0, 2, shape)
    else:  # bytes are pixels; wider integers are as likely to be divisors or counts
        values = rng.integers(0, 256, shape) if spec.dtype.itemsize == 1 else rng.integers(*style.counts, shape)
    return np.array(values).astype(spec.dtype)
