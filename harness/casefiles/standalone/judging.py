"""The lines that compare a script's `outputs` with what they should be."""

from __future__ import annotations

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.harness.casefiles.standalone.literals import TooLarge, array
from archdiff.harness.compare import wrong_elements
from archdiff.harness.execution.trial import Trial

HEADROOM = 1.1
"""So that a bound is not made tighter by being written with two digits."""


def against_expected(trial: Trial) -> str:
    """They fail on the trial's outputs, and on no outputs that archdiff would pass. Empty if it had none."""
    if trial.comparison is None:
        return "print(outputs)"
    index, symptom, readings = trial.comparison.output, trial.comparison.symptom, trial.artifact.readings
    if symptom == "count":
        return f"assert len(outputs) == {len(readings[0])}, len(outputs)"
    lines, wanted = [f"actual = np.asarray(outputs[{index}])"], [reading[index] for reading in readings]
    if symptom == "shape":
        shapes = list(dict.fromkeys(each.shape for each in wanted))
        test = f"== {shapes[0]}" if len(shapes) == 1 else f"in {shapes}"
        return "\n".join([*lines, f"assert actual.shape {test}, actual.shape"])
    if symptom == "dtype":
        return "\n".join([*lines, f"assert actual.dtype == {wanted[0].dtype.name!r}, actual.dtype"])
    if len(wanted) > 1:  # a mended runtime may follow the other reading
        raise TooLarge
    return "\n".join([*lines, *_values(wanted[0], trial.outcome.outputs[index])])


def _values(expected: Bounded, actual: np.ndarray) -> list[str]:
    rounded = expected.rounded()
    lines = [f"expected = {array(rounded)}", "actual = actual.reshape(expected.shape)"]
    if expected.error is None or not expected.error.any():
        return [*lines, "np.testing.assert_array_equal(actual, expected)"]
    with np.errstate(all="ignore"):
        rounding = np.nan_to_num(np.abs(rounded.astype(float) - expected.value), posinf=0)
        allowed = np.asarray(expected.error + rounding)
        gaps = np.nan_to_num(np.abs(actual.astype(float) - rounded.astype(float)), nan=np.inf, posinf=np.inf)
    wrong = wrong_elements(expected, actual)
    atol = allowed[np.isfinite(allowed)].max()
    if not (gaps[wrong] > HEADROOM**2 * atol).any():
        atol = allowed[wrong].min()
    judged, chosen = np.asarray(allowed <= atol), ""
    if not judged.all():
        lines.append(f"judged = {array(judged)}  # rounding may move the others further")
        chosen = "[judged]"
    return [*lines, f"np.testing.assert_allclose(actual{chosen}, expected{chosen}, rtol=0, atol={atol * HEADROOM:.2g})"]


def against_seen(trial: Trial) -> str:
    """They pass only if the script got the same wrong output as the adapter, and so is wrong for the same reason."""
    assert trial.comparison
    index, outputs = trial.comparison.output, trial.outcome.outputs
    if trial.comparison.symptom == "count":
        return f"assert len(outputs) == {len(outputs)}"
    lines = [f"actual = np.asarray(outputs[{index}])"]
    if trial.comparison.symptom == "shape":
        lines.append(f"assert actual.shape == {outputs[index].shape}")
    elif trial.comparison.symptom == "dtype":
        lines.append(f"assert actual.dtype.name == {outputs[index].dtype.name!r}")
    else:
        lines.append(f"np.testing.assert_array_equal(actual.ravel(), {array(outputs[index].ravel())})")
    return "\n".join(lines)
