"""What a user's model should give, and how much that can be trusted."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from weakref import WeakKeyDictionary

import numpy as np

from archdiff.generators.artifact import Artifact, Reading
from archdiff.harness.checking import nans
from archdiff.harness.checking.sets import InputSet
from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.compare import compare
from archdiff.harness.execution.messages import Outputs
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.file_subject import FileSubject
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.kind import ModelFiles
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.tolerance import nudged, widened_by

FRESH_LOADS = 8
CROSS_CHECKED_SETS = 2
NUDGES = 3
SCALE_NUDGE = 2**-10
"""Enough to move the values that lie near a tie, and a tenth of a step of 8 bits."""
MAX_AUDITED_NODES, AUDIT_TIMEOUTS = 2000, 4
REFERENCE, STORED = "archdiff's reference", "its stored outputs"


@dataclass(frozen=True)
class Expectation:
    artifact: Artifact
    """It has no readings if nothing could run the model."""
    source: str = ""
    witness: Route | None = None
    """Who gave the values, unless they were stored or come from the reference."""
    by_reference: bool = False
    """Whether our reference gave the readings."""
    stored: bool = False
    """Whether the user gave the outputs."""
    confirmed: bool = True
    """Whether more than one build stands behind the values."""
    disputed: Sequence[Reading] = ()
    """Other results that the spec allows."""
    dissent: dict[str, Outputs] = field(default_factory=dict)
    """Witnesses that disagree, and were not shown to be wrong."""
    note: str = ""


class Oracle:
    def __init__(self, model: ModelFiles, witnesses: Witnesses) -> None:
        self._model, self._tolerance, self._kind = model, model.tolerance, kind_of(model.format)
        self._witnesses = witnesses
        self._nudges: WeakKeyDictionary[Artifact, list[Outputs | None]] = WeakKeyDictionary()

    def expectations(self, sets: Sequence[InputSet]) -> list[Expectation]:
        if self._model.outputs and self._model.random == self._model.outputs:
            return [Expectation(each.artifact) for each in sets]
        if len(sets) > FRESH_LOADS and not (sets[0].stored or self._model.stateful):
            self._witnesses.run_ahead([each.artifact for each in sets])
        if self._tolerance.quantized and not self._tolerance.bar.bounds_elements:
            artifacts = [each.artifact for each in sets]
            self._nudges.update(zip(artifacts, self._nudged(artifacts, SCALE_NUDGE), strict=True))
        found: list[Expectation] = []
        for each in sets:
            known = self._known(each)
            trusted = found[-1] if len(found) >= CROSS_CHECKED_SETS else None
            found.append(known if known.artifact.readings else self.witnessed(each.artifact, known.disputed, trusted))
        return found

    def _known(self, each: InputSet) -> Expectation:
        """From stored outputs or from our reference. Stored ones win, but the reference has the better bounds."""
        artifact, tolerance = each.artifact, self._tolerance
        has_stored = each.stored is not None and not self._model.seeded  # a seed means other numbers in each runtime
        if has_stored:
            artifact = tolerance.expecting_values(artifact, each.stored or ())
        model = None if tolerance.bar and has_stored else self._kind.as_model(artifact)
        found = Expectation(artifact, (each.source or STORED) if has_stored else REFERENCE, stored=has_stored)
        if model:
            values = [bounded.rounded() for bounded in (artifact.expected or model.readings[0])]
            if compare(model.readings, values).verdict != "pass":
                found = replace(found, disputed=model.readings if len(model.readings) > 1 else ())
            elif not (tolerance.bar or tolerance.quantized):
                return replace(found, artifact=replace(artifact, readings=model.readings), by_reference=True)
            elif has_stored or not any(e.error is not None and np.isinf(e.error).any() for e in model.readings[0]):
                artifact = tolerance.expecting(artifact, values, None)
        return replace(found, artifact=self._with_rounding(artifact, each.artifact))

    def witnessed(
        self, artifact: Artifact, disputed: Sequence[Reading] = (), trusted: Expectation | None = None
    ) -> Expectation:
        """From the control, or from a second opinion that is shown to be better. `trusted` spares asking those."""
        witnesses = self._witnesses
        usual = trusted and witnesses.outputs(trusted.witness, artifact)
        if trusted and trusted.witness and usual and not nans.has_nan(usual.tensors):
            return replace(trusted, artifact=self._by(trusted.witness, artifact).artifact, dissent={})
        if (first := witnesses.first_to_run(artifact)) is None:
            return Expectation(artifact)
        found = replace(self._by(first, artifact), disputed=disputed)
        if disputed and not self._fits(disputed, first, artifact):
            return Expectation(replace(artifact, readings=tuple(disputed)), REFERENCE)
        if first == witnesses.authority:
            return found
        seconds = () if self._model.stateful else (witnesses.evaluator, witnesses.installed)
        confirming, dissenters, own = None, [], self._outputs(first, artifact).tensors
        for second in (each for each in seconds if each and each != first and witnesses.outputs(each, artifact)):
            if nans.loses_numbers(others := self._outputs(second, artifact).tensors, own):
                continue  # it has no vote
            if nans.loses_numbers(own, others) and self._fits(
                nans.sparing_numbers(found.artifact, others).readings, second, artifact
            ):
                note = f"The control, {found.source}, gives NaN or infinity where {witnesses.name(second)} has numbers."
                return replace(self._by(second, artifact), note=note)
            if not self._fits(found.artifact.readings, second, artifact):
                dissenters.append(second)
            elif not dissenters:
                confirming = second
                if not nans.has_nan(own):  # or the next one may have numbers there
                    break
        if confirming:
            return replace(found, source=f"{found.source}, which {witnesses.name(confirming)} confirms")
        if not dissenters or self._fits(self.noisy(found.artifact), dissenters[0], artifact):
            return replace(found, confirmed=bool(dissenters))
        other = self._by(dissenters[0], artifact)
        outvoted = len(dissenters) > 1 and self._fits(other.artifact.readings, dissenters[1], artifact)
        if outvoted or self._has_wrong_node(first, dissenters[0], found.artifact):
            return replace(other, note=f"The control, {found.source}, gets it wrong even with optimizations off.")
        return replace(
            found, confirmed=False, dissent={witnesses.name(e): self._outputs(e, artifact) for e in dissenters}
        )

    def _outputs(self, witness: Route, artifact: Artifact) -> Outputs:
        return self._witnesses.outcome(witness, artifact).runs[-1]

    def _by(self, witness: Route, artifact: Artifact) -> Expectation:
        outputs, seconds = self._outputs(witness, artifact), self._witnesses.outcome(witness, artifact).seconds
        timed = replace(artifact, seconds=0 if witness == self._witnesses.evaluator else seconds)
        expecting = self._tolerance.expecting(timed, outputs.tensors, outputs.layouts)
        return Expectation(self._with_rounding(expecting, artifact), self._witnesses.name(witness), witness)

    def _fits(self, readings: Sequence[Reading], witness: Route, artifact: Artifact) -> bool:
        return compare(readings, self._outputs(witness, artifact).tensors).verdict != "mismatch"

    def _has_wrong_node(self, witness: Route, dissenter: Route, artifact: Artifact) -> bool:
        """Each node is judged alone, on the inputs that the witness itself gave it."""
        whole = FileSubject.trusting(
            "", artifact, [lambda each: self._witnesses.values(witness, each)], self._tolerance
        )
        deadline = time.monotonic() + AUDIT_TIMEOUTS * self._witnesses.executor.settings.timeout
        nodes = takewhile(lambda _: time.monotonic() < deadline, range(min(whole.size, MAX_AUDITED_NODES)))
        for part in filter(None, (whole.cut([index]) for index in nodes)):
            alone = part.artifact(FORMATS[artifact.format])
            model = self._kind.as_model(alone)
            if model and compare(model.readings, [each.rounded() for each in alone.expected]).verdict == "mismatch":
                return True
            if not model and self._is_outvoted(alone, dissenter):
                return True
        return False

    def _is_outvoted(self, node: Artifact, dissenter: Route) -> bool:
        """The plain evaluator may know a node that our reference does not, even if it cannot run the whole model."""
        witnesses = self._witnesses
        other = witnesses.outputs(dissenter, node) if dissenter != witnesses.evaluator else None
        if not other or self._fits(node.readings, dissenter, node):
            return False
        third = witnesses.outputs(witnesses.evaluator, node)
        readings = self._tolerance.expecting(node, other.tensors, other.layouts).readings
        return third is not None and compare(readings, third.tensors).verdict == "pass"

    def _with_rounding(self, artifact: Artifact, same: Artifact | None = None) -> Artifact:
        """In a quantized model a value near a tie may take either step, and later layers carry that on."""
        if not (artifact.readings and self._tolerance.quantized) or self._tolerance.bar.bounds_elements:
            return artifact
        return replace(artifact, readings=self._moved(artifact, same or artifact, SCALE_NUDGE))

    def noisy(self, artifact: Artifact) -> tuple[Reading, ...]:
        """The readings, widened by how far the outputs move when the inputs change in their last bits."""
        # A quantized model's bounds hold the effect of a larger change already.
        return artifact.readings if self._tolerance.quantized else self._moved(artifact, artifact, 0)

    def _moved(self, artifact: Artifact, same: Artifact, share: float) -> tuple[Reading, ...]:
        """`same` has the same files and inputs, and may have been run already."""
        if (witness := self._witnesses.first_to_run(same)) is None:
            return artifact.readings
        runs = (self._nudges.pop(same, None) if share else None) or self._nudged([same], share)[0]
        base, moved = self._outputs(witness, same).tensors, [run.tensors for run in runs if run]
        return (widened_by(artifact.expected, base, moved, evenly=bool(share)),)

    def _nudged(self, artifacts: Sequence[Artifact], share: float) -> list[list[Outputs | None]]:
        """For each set of inputs, its outputs after each nudge."""
        rng, witness = np.random.default_rng(0), self._witnesses.first_to_run(artifacts[0])
        runs: list[list[Outputs | None]] = [[] for _ in artifacts]
        for _ in range(NUDGES if witness else 0):
            files = self._kind.nudged(artifacts[0], lambda data: nudged(data, rng, share))
            moved = [
                replace(
                    each, files=files, inputs={name: nudged(data, rng, share) for name, data in each.inputs.items()}
                )
                for each in artifacts
            ]
            if len(moved) > FRESH_LOADS and not self._model.stateful:
                self._witnesses.run_ahead(moved, witness)
            for outputs, each in zip(runs, moved, strict=True):
                outputs.append(self._witnesses.outputs(witness, each))
        return runs
