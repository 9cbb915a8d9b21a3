"""The sets of inputs that a model is checked with: the user's, or made-up ones whose outputs tell something."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from archdiff.generators.artifact import Artifact, Reading
from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.errors import UsageError
from archdiff.harness.guest.values import Value, flatten
from archdiff.harness.models.collect import Given
from archdiff.harness.models.inputs import Feed, InputSpec, given_sets
from archdiff.harness.models.made_up import FLOATS, RESIZINGS, Style, completed


@dataclass(frozen=True)
class InputSet:
    name: str
    """Its row in the results."""
    artifact: Artifact
    stored: list[Value] | None = None
    made_up: bool = False
    guessed: bool = False
    """Whether it has made-up sizes, integers or texts, which the model may rightly refuse."""


def refuse_bad_feed(given: Given, feed: Feed) -> None:
    """Before any image is built."""
    if given.data and (feed.files or feed.shapes):
        raise UsageError(f"{given.name} brings its own inputs. To give others, name the model file in it.")
    if not given.data and (specs := given.model.inputs) is not None:
        completed(specs, next(iter(given_sets(specs, feed.files)), {}), feed, Style())


def input_sets(given: Given, feed: Feed, witnesses: Witnesses) -> list[InputSet]:
    model, specs = given.model, given.model.inputs or ()
    compared = [name for name in model.outputs if name not in model.random] or model.outputs
    blank = Artifact(model.format, model.files, {}, tuple(compared), (), model.ops)
    if given.data:
        return [
            InputSet(
                each.name,
                replace(blank, inputs=each.inputs),
                each.expected and [each.expected[model.outputs.index(name)] for name in compared],
            )
            for each in given.data
        ]

    def made(real: dict[str, np.ndarray], style: Style) -> Artifact:
        return replace(blank, inputs=completed(specs, real, feed, style))

    def worth(artifact: Artifact) -> float:
        outputs = witnesses.outputs(witnesses.first_to_run(artifact), artifact)
        return _worth(model.tolerance.expecting(artifact, outputs.tensors, outputs.layouts).expected) if outputs else -1

    if real := given_sets(specs, feed.files):
        return [InputSet(given.name, made(each, Style(turn=turn))) for turn, each in enumerate(real)]
    tried: dict[str, Artifact] = {}
    for floats in FLOATS:
        tried[floats] = made({}, Style(floats))
        if worth(tried[floats]) == 1 or not any(spec.dtype.kind in "fV" for spec in specs):
            break
    floats = max(tried, key=lambda each: worth(tried[each]))
    chosen = [tried[floats]]
    if chosen[0].inputs and worth(chosen[0]) >= 0:
        others = (made({}, Style(floats, resize, turn=1)) for resize in RESIZINGS)
        runs_first = witnesses.first_to_run(chosen[0])
        chosen += filter(None, [next((each for each in others if witnesses.outputs(runs_first, each)), None)])
    guessed = any(map(_takes_a_guess, specs))
    return [InputSet(given.name, each, made_up=True, guessed=guessed) for each in chosen]


def _takes_a_guess(spec: InputSpec) -> bool:
    has_free_axis = spec.shape is None or any(map(spec.free, range(len(spec.shape))))
    return not spec.optional and (has_free_axis or spec.dtype.kind != "f")


def _worth(reading: Reading) -> float:
    """From 0 to 1: the share of outputs that are finite numbers and not all alike."""
    shares = [
        float(np.isfinite(e.value).mean()) if e.value.dtype.kind == "f" and e.value.size else 1.0 for e in reading
    ]
    return min(shares, default=0) * (0.25 if _all_flat(reading) else 1)


def _all_flat(reading: Reading) -> bool:
    """Whether one number, give or take the allowed error, would pass for each output."""

    def is_flat(value: np.ndarray, error: np.ndarray | None) -> bool:
        if value.dtype.kind not in "fiub" or value.size < 2:
            return not value.size or (value.dtype.kind == "f" and not value.any())
        finite = value[np.isfinite(value)].astype(float)
        return not finite.size or bool(np.ptp(finite) <= (0 if error is None else np.median(error)))

    return all(is_flat(each.value, each.error) for each in reading)


def why_mute(sets: Sequence[InputSet], artifacts: Sequence[Artifact]) -> str:
    """Why outputs like these would prove nothing, or else an empty text."""
    if not all(each.readings for each in artifacts):
        return ""
    for outputs in zip(*(each.expected for each in artifacts), strict=False):
        values = [each.value for each in outputs if each.value.size and each.value.dtype.kind == "f"]
        is_lost = np.isnan if sets[0].stored else lambda value: ~np.isfinite(value)
        if values and all(is_lost(value).all() for value in values):
            return "An output holds only NaN or infinity, which would hide any fault."
    has_inputs = bool(flatten(artifacts[0].inputs.values())[1])
    if sets[0].made_up and has_inputs and all(_all_flat(each.expected) for each in artifacts):
        return "Every made-up input gave outputs that are all alike, which would hide a fault."
    return ""
