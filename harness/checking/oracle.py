"""What a user's model should give, and how much that can be trusted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from archdiff.generators.artifact import Artifact, Reading
from archdiff.generators.model import Model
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
MAX_AUDITED_NODES = 2000
REFERENCE, STORED = "archdiff's reference", "its stored outputs"


@dataclass(frozen=True)
class Expectation:
    artifact: Artifact
    """It has no readings if nothing could run the model."""
    source: str = ""
    witness: Route | None = None
    """Who gave the values, unless they were stored or come from the reference."""
    model: Model | None = None
    """Our own graph of it, if that gave the readings."""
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

    def expectations(self, sets: Sequence[InputSet]) -> list[Expectation]:
        if self._model.outputs and self._model.random == self._model.outputs:
            return [Expectation(each.artifact) for each in sets]
        if len(sets) > FRESH_LOADS and not (sets[0].stored or self._model.stateful):
            self._run_ahead(sets)
        found: list[Expectation] = []
        for each in sets:
            known = self._known(each)
            trusted = found[-1] if len(found) >= CROSS_CHECKED_SETS else None
            found.append(known if known.artifact.readings else self._witnessed(each.artifact, known.disputed, trusted))
        return found

    def _run_ahead(self, sets: Sequence[InputSet]) -> None:
        by_shape = defaultdict(list)
        for each in sets:
            by_shape[str([getattr(data, "shape", ()) for data in each.artifact.inputs.values()])].append(each.artifact)
        if witness := self._witnesses.first_to_run(sets[0].artifact):
            for artifacts in by_shape.values():
                self._witnesses.run_ahead(witness, artifacts)

    def _known(self, each: InputSet) -> Expectation:
        """From stored outputs or from our reference. Stored ones win, but the reference has the better bounds."""
        artifact, tolerance = each.artifact, self._tolerance
        has_stored = each.stored is not None and not self._model.stateful  # a seed means other numbers in each runtime
        if has_stored:
            artifact = tolerance.expecting_values(artifact, each.stored or ())
        model = None if tolerance.bar and has_stored else self._kind.as_model(artifact)
        source = STORED if has_stored else REFERENCE
        if model:
            values = [bounded.rounded() for bounded in (artifact.expected or model.readings[0])]
            if compare(model.readings, values).verdict != "pass":
                disputed = model.readings if len(model.readings) > 1 else ()
                return Expectation(self._with_rounding(artifact), source, disputed=disputed)
            if not (tolerance.bar or tolerance.quantized):
                return Expectation(replace(artifact, readings=model.readings), source, model=model)
            artifact = tolerance.expecting(artifact, values, None)
        return Expectation(self._with_rounding(artifact), source)

    def _witnessed(self, artifact: Artifact, disputed: Sequence[Reading], trusted: Expectation | None) -> Expectation:
        witnesses = self._witnesses
        if trusted and trusted.witness and witnesses.outputs(trusted.witness, artifact):
            return replace(trusted, artifact=self._by(trusted.witness, artifact).artifact, dissent={})
        if (first := witnesses.first_to_run(artifact)) is None:
            return Expectation(artifact)
        found = replace(self._by(first, artifact), disputed=disputed)
        if disputed and not self._fits(disputed, first, artifact):
            return Expectation(replace(artifact, readings=tuple(disputed)), REFERENCE)
        if first == witnesses.authority:
            return found
        seconds = () if self._model.stateful else (witnesses.evaluator, witnesses.installed)
        dissenters = []
        for second in (each for each in seconds if each and each != first and witnesses.outputs(each, artifact)):
            if not self._fits(found.artifact.readings, second, artifact):
                dissenters.append(second)
            elif not dissenters:
                return replace(found, source=f"{found.source}, which {witnesses.name(second)} confirms")
        if not dissenters or self._fits(self.noisy(found.artifact), dissenters[0], artifact):
            return replace(found, confirmed=bool(dissenters))
        other = self._by(dissenters[0], artifact)
        outvoted = len(dissenters) > 1 and self._fits(other.artifact.readings, dissenters[1], artifact)
        if outvoted or self._has_wrong_node(first, found.artifact):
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

    def _has_wrong_node(self, witness: Route, artifact: Artifact) -> bool:
        """Our reference judges each node alone, on the inputs that the witness itself gave it."""
        whole = FileSubject.trusting(
            "", artifact, [lambda each: self._witnesses.values(witness, each)], self._tolerance
        )
        for part in filter(None, (whole.cut([index]) for index in range(min(whole.size, MAX_AUDITED_NODES)))):
            alone = part.artifact(FORMATS[artifact.format])
            model = self._kind.as_model(alone)
            if model and compare(model.readings, [each.rounded() for each in alone.expected]).verdict == "mismatch":
                return True
        return False

    def _with_rounding(self, artifact: Artifact, same: Artifact | None = None) -> Artifact:
        """In a quantized model a value near a tie may take either step, and later layers carry that on."""
        if not (artifact.readings and self._tolerance.quantized) or self._tolerance.bar.bounds_elements:
            return artifact
        return replace(artifact, readings=self._moved(artifact, same or artifact, SCALE_NUDGE))

    def noisy(self, artifact: Artifact) -> tuple[Reading, ...]:
        """The readings, widened by how far the outputs move when the inputs change in their last bits."""
        return self._moved(artifact, artifact, 0)

    def _moved(self, artifact: Artifact, same: Artifact, share: float) -> tuple[Reading, ...]:
        """`same` has the same files and inputs, and may have been run already."""
        if (witness := self._witnesses.first_to_run(same)) is None:
            return artifact.readings
        rng, runs = np.random.default_rng(0), []
        for _ in range(NUDGES):
            files = self._kind.nudged(artifact, lambda data: nudged(data, rng, share))
            inputs = {name: nudged(data, rng, share) for name, data in artifact.inputs.items()}
            runs.append(self._witnesses.outputs(witness, replace(artifact, files=files, inputs=inputs)))
        base, moved = self._outputs(witness, same).tensors, [run.tensors for run in runs if run]
        return (widened_by(artifact.expected, base, moved, evenly=bool(share)),)
