"""The sets of inputs that a model is checked with: the user's, or made-up ones whose outputs tell something."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

import numpy as np

from archdiff.generators.artifact import Artifact, Reading
from archdiff.harness.checking.decoding import STEPS, Decoder
from archdiff.harness.checking.expected import read_expected, shared_out
from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.messages import Outputs
from archdiff.harness.guest.values import Value, flatten
from archdiff.harness.models.account import Account, listed
from archdiff.harness.models.collect import Given
from archdiff.harness.models.inputs import Feed, given_sets
from archdiff.harness.models.kind import ModelFiles
from archdiff.harness.models.made_up import COUNTS, FLOATS, RESIZINGS, Style, completed, is_blind_guess
from archdiff.harness.models.spec import InputSpec

FOLLOWED_PROMPTS = 4


@dataclass(frozen=True)
class InputSet:
    name: str
    """Its row in the results."""
    artifact: Artifact
    stored: list[Value] | None = None
    source: str = ""
    """Where those come from, if not from a data set."""
    real: bool = True
    """Whether the user gave any of it."""
    made_up: tuple[str, ...] = ()
    guessed: bool = False
    """Whether it has made-up sizes, integers or texts, which the model may rightly refuse."""
    blind: tuple[str, ...] = ()
    """Made-up integers that may be shapes or indices."""
    follows: bool = False
    """Whether it is a decoder's step after the set before it."""


def refuse_bad_feed(given: Given, feed: Feed) -> None:
    """Before any image is built."""
    if given.folders and feed.is_given:
        raise UsageError(f"{given.name} brings its own inputs. To give others, name the model file in it.")
    if (feed.expected or feed.columns) and not feed.files:
        raise UsageError(
            f"{'--expect' if feed.expected else '--columns'} needs the inputs too. Give them with --input."
        )
    read_expected(feed.expected, given.model.outputs, Account())
    if not given.folders and (specs := given.model.inputs) is not None:
        completed(specs, next(iter(given_sets(specs, feed.files, feed.columns, given.home)), {}), feed, Style())


def input_sets(given: Given, feed: Feed, witnesses: Witnesses) -> list[InputSet]:
    """What becomes of the user's files goes into the model's account."""
    maker, model = _Maker(given, feed, witnesses), given.model
    if given.data:
        if model.seeded and any(each.expected for each in given.data):
            given.account.say("The stored outputs are not used, since each runtime draws other numbers from a seed.")
        places = list(map(model.outputs.index, maker.blank.outputs))
        return [
            InputSet(
                each.name,
                replace(maker.blank, inputs=each.inputs),
                each.expected and [each.expected[at] for at in places],
            )
            for each in given.data
        ]
    real = given_sets(model.inputs or (), feed.files, feed.columns, given.home, given.account)
    sets = maker.from_real(real) if real else maker.from_nothing()
    sets = maker.expecting(sets) if feed.expected else sets
    return [
        step for at, each in enumerate(sets) for step in (each, *(maker.after(each) if at < FOLLOWED_PROMPTS else ()))
    ]


class _Maker:
    def __init__(self, given: Given, feed: Feed, witnesses: Witnesses) -> None:
        self._given, self._feed, self._witnesses, model = given, feed, witnesses, given.model
        self._specs, self._decoder = {spec.name: spec for spec in model.inputs or ()}, Decoder.of(model)
        compared = [name for name in model.outputs if name not in model.random] or model.outputs
        self.blank = Artifact(model.format, model.files, {}, tuple(compared), (), model.ops)

    def from_real(self, real: Sequence[dict[str, np.ndarray]]) -> list[InputSet]:
        first, style = self._first(real[0], ["normal"])
        return [first, *(self._made(each, replace(style, turn=turn)) for turn, each in enumerate(real) if turn)]

    def from_nothing(self) -> list[InputSet]:
        first, style = self._first({}, list(FLOATS))
        if not (first.artifact.inputs and (runs_first := self._witnesses.first_to_run(first.artifact))):
            return [first]
        others = (self._made({}, replace(style, resize=resize, turn=1)) for resize in RESIZINGS)
        return [first, *islice((each for each in others if self._witnesses.outputs(runs_first, each.artifact)), 1)]

    def _first(self, real: dict[str, np.ndarray], floats: Sequence[str]) -> tuple[InputSet, Style]:
        """The way of making inputs up that the model takes, and whose outputs tell most."""
        best, style = self._made(real, Style()), Style()
        kinds = {self._specs[name].dtype.kind for name in best.made_up}
        for counts in COUNTS[1:] if kinds & {"i", "u"} else ():
            if self._worth(best) < 0 <= self._worth(other := self._made(real, Style(counts=counts))):
                best, style = other, Style(counts=counts)
        if self._decoder and self._worth(best) < 0 <= self._worth(other := self._made(real, Style(past=STEPS))):
            best, style = other, Style(past=STEPS)  # some take no empty cache
        for name in floats[1:] if kinds & {"f", "V"} else ():
            if (worth := self._worth(best)) < 1 and self._worth(
                other := self._made(real, replace(style, floats=name))
            ) > worth:
                best, style = other, replace(style, floats=name)
        return best, style

    def _made(self, real: dict[str, np.ndarray], style: Style) -> InputSet:
        inputs = completed(list(self._specs.values()), real, self._feed, style)
        is_users = any("past" in each for each in self._feed.shapes)
        if self._decoder and not is_users and real.keys().isdisjoint(self._decoder.cache):
            inputs = self._decoder.started(inputs, real, style.past)
        made_up = tuple(name for name in inputs if name not in real)
        return InputSet(
            self._given.name,
            replace(self.blank, inputs=inputs),
            real=bool(real),
            made_up=made_up,
            guessed=any(_takes_a_guess(self._specs[name]) for name in made_up),
            blind=tuple(name for name in made_up if is_blind_guess(self._specs[name], inputs[name])),
        )

    def _outputs(self, artifact: Artifact) -> Outputs | None:
        return self._witnesses.outputs(self._witnesses.first_to_run(artifact), artifact)

    def _worth(self, each: InputSet) -> float:
        outputs, tolerance = self._outputs(each.artifact), self._given.model.tolerance
        return _worth(tolerance.expecting(each.artifact, outputs.tensors, outputs.layouts).expected) if outputs else -1

    def after(self, prompt: InputSet) -> Iterator[InputSet]:
        """A decoder's next steps, on the control's cache. The user's own steps are left as they are."""
        step = prompt
        for _ in range(STEPS if self._decoder and {*self._decoder.cache} <= {*prompt.made_up} else 0):
            if not (self._decoder and (outputs := self._outputs(step.artifact))) or outputs.layouts:
                return
            inputs = self._decoder.following(
                step.artifact.inputs, dict(zip(self.blank.outputs, outputs.tensors, strict=True))
            )
            step = replace(prompt, artifact=replace(self.blank, inputs=inputs), stored=None, follows=True)
            if not self._outputs(step.artifact):
                self._given.account.say("The decoder takes no further step that archdiff can make.")
                return
            yield step

    def expecting(self, sets: Sequence[InputSet]) -> list[InputSet]:
        """The control gives the outputs that --expect leaves out, and the shapes of all."""
        given, names, artifacts = self._given, self.blank.outputs, [each.artifact for each in sets]
        if given.model.seeded or any(not self._specs[name].optional for name in sets[0].made_up if not self._decoder):
            problem = f"lacks {listed(sets[0].made_up)}" if sets[0].made_up else "does not fix its random numbers"
            raise UsageError(f"--expect cannot be met, since --input {problem}.")
        series = read_expected(self._feed.expected, names, given.account)
        if not given.model.stateful:
            self._witnesses.run_ahead(artifacts)
        runs = list(takewhile(bool, map(self._outputs, artifacts)))
        if len(runs) < len(sets):
            given.account.say("--expect is not used, since the control cannot run the model.")
            return list(sets)
        values, taken = shared_out(series, names, list(filter(None, runs)), given.account)
        source = f"the expected outputs in {listed(dict.fromkeys(path.name for _, path, _ in series))}"
        if others := [name for name in names if name not in taken]:
            source += f" (the control for {listed(others)})"
        return [replace(each, stored=stored, source=source) for each, stored in zip(sets, values, strict=True)]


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
        finite = value[np.isfinite(value)]
        allowed = 0 if error is None else np.median(error)
        return not finite.size or bool(float(finite.max()) - float(finite.min()) <= allowed)

    return all(is_flat(each.value, each.error) for each in reading)


def why_mute(model: ModelFiles, sets: Sequence[InputSet], artifacts: Sequence[Artifact]) -> str:
    """Why outputs like these would prove nothing, or else an empty text."""
    if not all(each.readings for each in artifacts):
        return ""
    batched = [spec.name for spec in model.inputs or () if spec.shape and spec.free(0) and not spec.holders]
    has_no_rows = batched and not any(len(each.inputs.get(name, ())) for each in artifacts for name in batched)
    if has_no_rows or not (sets[0].stored or any(each.value.size for one in artifacts for each in one.expected)):
        return "The batch or all its outputs are empty, which proves nothing."
    for outputs in zip(*(each.expected for each in artifacts), strict=False):
        values = [each.value for each in outputs if each.value.size and each.value.dtype.kind == "f"]
        is_lost = np.isnan if sets[0].stored else lambda value: ~np.isfinite(value)
        if values and all(is_lost(value).all() for value in values):
            return "An output holds only NaN or infinity, which would hide any fault."
    has_inputs = bool(flatten(artifacts[0].inputs.values())[1])
    if not sets[0].real and has_inputs and all(_all_flat(each.expected) for each in artifacts):
        return "Every made-up input gave outputs that are all alike, which would hide a fault."
    return ""
