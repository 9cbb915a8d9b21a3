"""Error bounds for a model that our reference cannot evaluate: from the dtype, and from the model's own sensitivity."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from archdiff.generators.artifact import Bounded, Reading

# By bytes in a float: the share of an element's own size, and of its tensor's root mean square.
SHARES = {2: (1e-2, 1e-2), 4: (1e-3, 1e-4), 8: (1e-7, 1e-9)}
NUDGES = 6
NUDGE_ULPS = 4
NOISE_MARGIN = 4


def bounded(outputs: Sequence[np.ndarray], narrowest: int = 8) -> Reading:
    """`narrowest` is the size of the smallest float that the model computes with."""
    return tuple(_bounded(output, narrowest) for output in outputs)


def _bounded(output: np.ndarray, narrowest: int) -> Bounded:
    if output.dtype.kind not in "fc":
        return Bounded(output, output.dtype)
    own, spread = SHARES[min(output.real.itemsize, narrowest)]
    value = output.astype(np.complex128 if output.dtype.kind == "c" else np.float64)
    size = np.where(np.isfinite(value), np.abs(value), 0)
    # Masks of -1e9 and the like would otherwise excuse every other element.
    typical = np.minimum(size, 100 * np.median(size[size > 0])) if size.any() else size
    with np.errstate(over="ignore"):
        root_mean_square = np.sqrt(np.mean(typical**2)) if size.size else 0
    return Bounded(
        value, output.dtype, np.asarray(own * size + spread * root_mean_square + np.finfo(output.dtype).tiny)
    )


def nudged(inputs: Mapping[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    """The inputs again, with every float moved by a few units in its last place."""
    rng = np.random.default_rng(0)

    def nudge(data: np.ndarray) -> np.ndarray:
        if data.dtype.kind != "f":
            return data
        steps = rng.integers(-NUDGE_ULPS, NUDGE_ULPS + 1, data.shape)
        # Whole numbers are sizes, masks and deliberate ties, which every correct runtime gets exactly.
        return np.where(data == np.round(data), data, data * (1 + steps * np.finfo(data.dtype).eps)).astype(data.dtype)

    for _ in range(NUDGES if any(data.dtype.kind == "f" for data in inputs.values()) else 0):
        yield {name: nudge(data) for name, data in inputs.items()}


def widened(reading: Reading, base: Sequence[np.ndarray], noisy: Sequence[Sequence[np.ndarray]]) -> Reading:
    """Adds to each element's bound a multiple of how far nudged inputs moved it."""
    result = []
    for index, (expected, centre) in enumerate(zip(reading, base, strict=False)):
        runs = [run[index] for run in noisy if index < len(run) and run[index].shape == centre.shape == expected.shape]
        if runs and centre.dtype.kind in "fiub":
            with np.errstate(invalid="ignore"):
                moved = np.max(
                    [np.nan_to_num(np.abs(run.astype(float) - centre.astype(float))) for run in runs], axis=0
                )
            error = NOISE_MARGIN * moved + (0 if expected.error is None else expected.error)
            expected = Bounded(expected.value, expected.dtype, np.asarray(error))
        result.append(expected)
    return tuple(result)
