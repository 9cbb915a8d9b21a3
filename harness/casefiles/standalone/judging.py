"""The lines that compare a script's `outputs` with what they should be, and what their complaint says."""

from __future__ import annotations

import re
import textwrap

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.harness.casefiles.standalone.literals import Literals, Source
from archdiff.harness.compare import Comparison, compare, wrong_elements
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import is_narrow, widened

HEADROOM = 1.1
"""So that a bound is not made tighter by being written with two digits."""
JAVA_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}
_COMPLAINT = re.compile(r"(?:element (\d+)|the (shape|dtype|count)) should be .*?, and is (.*)")


def against_expected(trial: Trial, source: Source) -> str:
    """They fail on the trial's outputs, and on no outputs that archdiff would pass.

    Of a trial that gave none, they judge the first output's values, since a crash may end as garbage another time.
    """
    readings, seen = trial.artifact.readings, trial.outcome.outputs
    if trial.comparison is None:
        if len(readings) != 1 or not readings[0]:
            return "print(outputs)"
        return _exit_unless(*_check(trial, 0, Comparison("mismatch", "values"), source))
    lines = []
    for number, reading in enumerate(readings[1:], start=1):
        missed = compare([reading], seen)
        steps, is_right, _ = _check(trial, number, missed, source)
        done = f"{steps}if {is_right}:  # the spec can be read so too\n    sys.exit(0)"
        if missed.symptom == "values":
            size = reading[missed.output].value.size
            done = f"if np.size(outputs[{missed.output}]) == {size}:\n{textwrap.indent(done, '    ')}"
        lines.append(done)
    return "\n".join([*lines, _exit_unless(*_check(trial, 0, trial.comparison, source))])


def _exit_unless(steps: str, is_right: str, complaint: str) -> str:
    return f'{steps}if not {is_right}:\n    sys.exit(f"{complaint}")'


def _check(trial: Trial, number: int, missed: Comparison, source: Source) -> tuple[str, str, str]:
    """For one reading: the lines that lead to a condition, the condition, and what to say if it does not hold."""
    index, reading = missed.output, trial.artifact.readings[number]
    said = f"Output {index} is wrong: "
    if missed.symptom != "values":
        if missed.symptom == "count":
            actual, wanted = "len(outputs)", repr(len(reading))
        elif missed.symptom == "shape":
            actual, wanted = f"list(np.shape(outputs[{index}]))", repr(list(reading[index].shape))
        else:
            actual, wanted = f"np.asarray(outputs[{index}]).dtype.name", repr(reading[index].dtype.name)
        complaint = f"{said}the {missed.symptom} should be {{expected}}, and is {{actual}}"
        return f"actual, expected = {actual}, {wanted}\n", "actual == expected", complaint
    expected = reading[index]
    if isinstance(source, Literals):
        expected = _shortened(expected, trial.outcome.outputs[index] if trial.comparison else None)
    steps = _marks(expected, index, source, f"{number}_{index}")
    return steps, "right.all()", f"{said}element {{at}} should be {{expected[at]!s}}, and is {{actual[at]!s}}"


def _shortened(expected: Bounded, seen: np.ndarray | None) -> Bounded:
    """In its own dtype and with one bound for all elements, if that still shows the fault."""
    rounded = widened(expected.rounded())
    with np.errstate(all="ignore"):
        rounding = np.abs(rounded - expected.value) if expected.value.dtype.kind == "f" else np.zeros(expected.shape)
        allowed = np.nan_to_num(rounding, posinf=np.inf) + (0 if expected.error is None else expected.error)
    largest = float(f"{allowed.max(initial=0) * HEADROOM:.2g}")
    short = Bounded(rounded, expected.dtype, np.array(largest) if largest else None)
    return short if np.isfinite(largest) and (seen is None or wrong_elements(short, seen).any()) else expected


def _marks(expected: Bounded, index: int, source: Source, key: str) -> str:
    """The lines that set `right`, a mark for each element, and `at`, the first that is not."""

    def flat(data: np.ndarray, name: str) -> str:
        if isinstance(source, Literals):
            return source.array(np.ravel(data))
        return f"{source.array(data, f'{name}_{key}')}.ravel()"

    value, error = np.asarray(expected.value), expected.error
    actual = f"np.reshape(outputs[{index}], {value.size})" + ".astype(float)" * is_narrow(expected.dtype)
    lines = [f"actual = {actual}", f"expected = {flat(value, 'expected')}"]
    if value.dtype.kind in "OSU":
        decoded = 'x.decode(errors="surrogateescape") if isinstance(x, bytes) else x'
        lines.append(f"actual = np.array([{decoded} for x in actual], object)")
    right = ["actual == expected"]
    if error is not None and error.any():
        lines.append(f"allowed = {flat(error, 'error') if error.ndim else repr(float(error)).replace('inf', 'np.inf')}")
        right.append(f"abs(actual.astype({'complex' if value.dtype.kind == 'c' else 'float'}) - expected) <= allowed")
        right += ["np.isinf(allowed)"] * bool(np.isinf(error).any())
    if value.dtype.kind in "fc" and np.isnan(value).any():
        right.append("np.isnan(actual) & np.isnan(expected)")
    lines.append(f"right = {right[0] if len(right) == 1 else ' | '.join(f'({each})' for each in right)}")
    return "\n".join([*lines, *["at = right.argmin()"] * bool(value.size), ""])


def reports_what_was_seen(trial: Trial, message: str) -> bool:
    """Whether a script, in any language, complains of the very result that the adapter got."""
    if not (trial.comparison and (found := _COMPLAINT.search(message))):
        return False
    element, aspect, said = found[1], found[2], found[3].strip()
    if aspect == "count":
        return said == str(len(trial.outcome.outputs))
    seen = trial.outcome.outputs[trial.comparison.output]
    if aspect == "shape":
        return re.findall(r"\d+", said) == list(map(str, seen.shape))
    if aspect == "dtype":
        return said in (seen.dtype.name, JAVA_TYPES.get(seen.dtype.name, seen.dtype.name.upper()))
    if int(element) >= seen.size:
        return False
    value = widened(seen).flat[int(element)]
    if said == str(value).strip():
        return True
    try:
        return bool(np.isclose(float(said), float(value), rtol=1e-6, atol=0, equal_nan=True))
    except (ValueError, TypeError):
        return False
