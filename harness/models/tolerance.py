"""Error bounds for a model that our reference cannot evaluate: from its types, its own sensitivity, or the user."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from archdiff.generators.artifact import Artifact, Bounded, Reading
from archdiff.harness.compare import LARGE, Scattered, root_mean_square
from archdiff.harness.guest.values import Layout, Value, flatten, is_narrow, owners, widened
from archdiff.harness.models.precision import USERS_OWN

# By bytes in a float: the share of an element's own size, and of its tensor's root mean square.
SHARES = {2: (1e-2, 1e-2), 4: (1e-3, 1e-4), 8: (1e-7, 1e-9)}
NUDGE_ULPS = 4
NOISE_MARGIN = 4
ROUNDING_MARGIN = 2
FEWEST_FOR_A_MEAN = 64


@dataclass(frozen=True)
class Bar:
    """The user's own conditions. If there are any, they are the only ones."""

    rtol: float | None = None
    atol: float | None = None
    min_top1: float | None = None
    min_cosine: float | None = None

    def __bool__(self) -> bool:
        return self != Bar()

    @property
    def bounds_elements(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def only_figures(self) -> bool:
        return bool(self) and not self.bounds_elements


@dataclass(frozen=True)
class Tolerance:
    narrowest: int = 8
    """The size of the smallest float that the model computes with."""
    steps: Mapping[str, float] = field(default_factory=dict)
    """For each tensor that has been quantized, the size of one step in its own units."""
    quantized: bool = False
    """Whether the model rounds values that it has computed."""
    bar: Bar = field(default_factory=Bar)
    slack: float = 0.0
    """A further share of each tensor's root mean square."""
    roundings: frozenset[str] = frozenset()
    """The tensors that come straight from such a rounding."""

    def expecting(self, artifact: Artifact, tensors: Sequence[np.ndarray], layouts: list[Layout] | None) -> Artifact:
        names = list(owners(artifact.outputs, layouts))
        names += [""] * (len(tensors) - len(names))
        reading, precision = tuple(map(self.bounded, names, tensors)), USERS_OWN if self.bar else "float32"
        return replace(artifact, readings=(reading,), layouts=layouts, precision=precision)

    def expecting_values(self, artifact: Artifact, values: Sequence[Value]) -> Artifact:
        layouts, tensors = flatten(values)
        return self.expecting(artifact, tensors, layouts)

    def bounded(self, name: str, output: np.ndarray) -> Bounded:
        value, step = widened(output), self.steps.get(name, 0.0)
        if value.dtype.kind not in "fc" and not (step and value.dtype.kind in "iu"):
            return Bounded(value, output.dtype)
        wide = {"f": np.float64, "c": np.complex128}.get(value.dtype.kind, value.dtype)
        wide = np.float32 if value.dtype == np.float32 and value.size > LARGE else wide  # at half the memory
        size = np.abs(value.astype(wide if value.dtype.kind in "fc" else np.float64, copy=False))
        size = np.where(np.isfinite(size), size, 0)
        if self.bar.bounds_elements:
            error = (self.bar.atol or 0) + (self.bar.rtol or 0) * size
        elif value.dtype.kind in "iu":
            error = np.full(size.shape, step + self.slack * _root_mean_square(size))
        else:
            width = 2 if output.dtype.name == "bfloat16" else value.real.itemsize
            own, spread = SHARES[min(width, self.narrowest)]
            error = own * size + (spread + self.slack) * _root_mean_square(size) + np.finfo(value.dtype).tiny + step
        return Bounded(value.astype(wide, copy=False), output.dtype, np.asarray(error))


def _root_mean_square(size: np.ndarray) -> float:
    # Masks of -1e9 and the like would otherwise excuse every other element.
    with np.errstate(over="ignore"):
        typical = np.minimum(size, 100 * np.median(size[size > 0], overwrite_input=True)) if size.any() else size
    return root_mean_square(typical)


def nudged(data: Value, rng: np.random.Generator, share: float = 0.0) -> Value:
    """Every float moved by up to `share` of itself, or else by a few units in its last place."""
    if not isinstance(data, np.ndarray) or data.dtype.kind != "f" or is_narrow(data.dtype):
        return data
    moves = rng.integers(-NUDGE_ULPS, NUDGE_ULPS + 1, data.shape, np.int8)
    unit = max(share / NUDGE_ULPS, float(np.finfo(data.dtype).eps))
    # Whole numbers are sizes, masks and deliberate ties, which every correct runtime gets exactly.
    return np.where(data == np.round(data), data, data * (1 + moves * unit)).astype(data.dtype)


def widened_by(
    reading: Reading, base: Sequence[np.ndarray], noisy: Sequence[Sequence[np.ndarray]], evenly: bool = False
) -> Reading:
    """Adds to each element's bound a multiple of how far the nudges moved it, or `evenly` moved any in its tensor."""
    result = []
    for index, (expected, centre) in enumerate(zip(reading, map(widened, base), strict=False)):
        runs = [run[index] for run in noisy if index < len(run) and run[index].shape == centre.shape == expected.shape]
        if runs and centre.dtype.kind in "fiub":
            with np.errstate(invalid="ignore"):
                gaps = [np.abs(widened(run).astype(float) - centre.astype(float)) for run in runs]
            moved = np.max(np.nan_to_num(gaps, posinf=0), axis=0)
            # A label or an index is no measure, so one that moves says nothing about its neighbours.
            spread = evenly and expected.error is not None
            error = np.full(moved.shape, ROUNDING_MARGIN * moved.max(initial=0)) if spread else NOISE_MARGIN * moved
            own = np.zeros(()) if expected.error is None else expected.error
            expected = replace(expected, error=np.asarray(error + own))
            if spread and moved.size >= FEWEST_FOR_A_MEAN:
                usual = max(root_mean_square(np.nan_to_num(gap, posinf=0)) for gap in gaps)
                overall = ROUNDING_MARGIN * usual + root_mean_square(own)
                expected = Scattered(expected.value, expected.dtype, expected.error, overall)
        result.append(expected)
    return tuple(result)
