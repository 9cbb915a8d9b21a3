"""Asks a runtime for the inputs of a file that archdiff cannot look into."""

from __future__ import annotations

from dataclasses import replace

from archdiff.generators.artifact import Artifact
from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.collect import Given
from archdiff.harness.models.inputs import specs_from
from archdiff.harness.models.kind import ModelFiles
from archdiff.reports.wording import one_line


def described(given: Given, witnesses: Witnesses, route: Route) -> ModelFiles | Trial:
    """The model with its inputs listed, or else the trial that shows why it cannot be loaded."""
    model, executor = given.model, witnesses.executor
    if model.inputs is not None:
        return model
    artifact, outcomes = Artifact(model.format, model.files, {}, (), (), model.ops), []
    request = Request("describe", model.format, model.files, optimize=False)
    for witness in witnesses.all:
        bounded = executor.bounded(request, witness.runtime, artifact)
        outcomes.append(executor.guests.session(witness.target, witness.runtime).call(bounded))
        if outcomes[-1].status == "ok":
            inputs, outputs = specs_from(outcomes[-1].info)
            return replace(model, inputs=inputs, outputs=outputs)
    if outcomes[0].status == "unsupported":
        return Trial(route, artifact, request, outcomes[0], model.files)
    raise unloadable(given.name, outcomes[0].message)


def unloadable(name: str, message: str) -> UsageError:
    said = one_line(message, 500)
    return UsageError(
        f"{name} is truncated, damaged or invalid: no runtime can load it. Copy or export it again. ({said})"
    )
