"""Checks one of the user's models on one route: against its stored outputs, or else against the control's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from archdiff.generators.artifact import Artifact
from archdiff.harness.compare import compare
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models import tolerance
from archdiff.harness.models.collect import Given
from archdiff.harness.models.inputs import Feed, inputs_for, specs_from
from archdiff.harness.models.onnx.graph import as_model
from archdiff.harness.models.onnx.subject import OnnxSubject, by_onnx_reference, narrowest_float
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.running.run import CASES, Run

# With these, optimizers may switch to integer kernels that round differently, by design.
QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


class Checker:
    def __init__(self, run: Run, given: Given, route: Route, feed: Feed) -> None:
        self._run, self._executor, self._given, self._route, self._feed = run, run.executor, given, route, feed
        plain = route.runtime.has_optimizer and given.model.format == "onnx" and not {*QUANTIZED} & {*given.model.ops}
        control = route.target.control
        self._baseline = replace(route, target=control, producer=None, optimized=route.optimized and not plain)

    def check(self) -> None:
        given, route = self._given, self._route
        artifact = self._artifact()
        if artifact is None:
            return
        expected = given.data.expected if given.data else None
        if expected is None:
            baseline = self._executor.run(self._baseline, artifact)
            self._refuse_bad_input(baseline)
            expected = list(baseline.outcome.outputs) if baseline.outcome.status == "ok" else None
        subject = self._subject(artifact, expected)
        trial = self._executor.run(route, subject.artifact(route.format))
        is_own_baseline = self._baseline == route and not (given.data and given.data.expected)
        if trial.passed and is_own_baseline and not subject.graph:
            reason = f"{route.target.name} is its own baseline; name another architecture, or give expected outputs"
            self._run.record(given.name, CASES, trial, None, "inconclusive", reason)
        elif trial.verdict == "mismatch" and not subject.graph and self._is_noise(trial):
            reason = "the outputs differ no more than when the inputs change in their last bits"
            self._run.record(given.name, CASES, trial, None, "inconclusive", reason)
        else:
            self._run.settle(subject, CASES, trial)

    def _artifact(self) -> Artifact | None:
        model, data = self._given.model, self._given.data
        artifact = Artifact(model.format, model.files, {}, model.outputs, (), model.ops)
        specs = model.inputs
        if specs is None:
            runtime = self._route.runtime
            request = Request("describe", model.format, model.files, optimize=False)
            session = self._run.guests.session(self._baseline.target, runtime)
            outcome = session.call(self._executor.bounded(request, runtime, artifact))
            if outcome.status == "unsupported":
                trial = Trial(self._route, artifact, request, outcome, model.files)
                self._run.record(self._given.name, CASES, trial)
                return None
            if outcome.status != "ok":
                raise self._unloadable(outcome.message)
            specs, outputs = specs_from(outcome.info)
            artifact = replace(artifact, outputs=outputs)
        try:
            return replace(artifact, inputs=data.inputs if data else inputs_for(specs, self._feed))
        except UsageError as error:
            raise UsageError(f"{self._given.name}: {error}") from error

    def _unloadable(self, message: str) -> UsageError:
        return UsageError(
            f"{self._given.name} is truncated, damaged or invalid: {self._route.runtime.name} cannot load it even on "
            f"{self._baseline.target.name}. Copy or export it again. ({' '.join(message.split())[:500]})"
        )

    def _refuse_bad_input(self, baseline: Trial) -> None:
        """An error on the control is the runtime's fault only if the model is known to be valid."""
        outcome = baseline.outcome
        if outcome.status != "error":
            return
        if outcome.stage == "run" and not as_model(baseline.artifact):
            raise UsageError(
                f"{self._given.name} does not run with these inputs even on {self._baseline.target.name}. Give real "
                f"ones with --input, or other sizes with --shape. ({' '.join(outcome.message.split())[:500]})"
            )
        if not (baseline.artifact.format == "onnx" and _is_valid_onnx(baseline.artifact)):
            raise self._unloadable(outcome.message)

    def _subject(self, artifact: Artifact, expected: Sequence[np.ndarray] | None) -> Subject:
        name, is_onnx = self._given.name, artifact.format == "onnx"
        if expected is not None:
            narrowest = (
                narrowest_float(onnx.ModelProto.FromString(next(iter(artifact.files.values())))) if is_onnx else 4
            )
            artifact = replace(artifact, readings=(tolerance.bounded(expected, narrowest),))
        if not is_onnx:
            return Subject(name, artifact)
        model, stored = as_model(artifact), self._given.data and self._given.data.expected
        if model:
            agreement = compare(model.readings, stored or [each.rounded() for each in model.readings[0]])
            if agreement.verdict == "pass" or (agreement.verdict == "inconclusive" and len(model.readings) > 1):
                return GraphSubject(name, model, written={"onnx": replace(artifact, readings=model.readings)})
        return OnnxSubject.trusting(name, artifact, [self._by_baseline, by_onnx_reference])

    def _by_baseline(self, artifact: Artifact) -> Sequence[np.ndarray] | None:
        outcome = self._executor.run(self._baseline, artifact).outcome
        return outcome.outputs if outcome.status == "ok" else None

    def _is_noise(self, trial: Trial) -> bool:
        artifact = trial.artifact
        if trial.symptom != "values" or (base := self._by_baseline(artifact)) is None:
            return False
        noisy = [self._by_baseline(replace(artifact, inputs=inputs)) for inputs in tolerance.nudged(artifact.inputs)]
        reading = tolerance.widened(artifact.readings[0], base, [each for each in noisy if each])
        return compare([reading], trial.outcome.outputs).verdict != "mismatch"


def _is_valid_onnx(artifact: Artifact) -> bool:
    try:
        onnx.checker.check_model(next(iter(artifact.files.values())), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
        return False
    return True
