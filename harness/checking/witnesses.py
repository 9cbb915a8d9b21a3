"""Who can say what a model should give: the control, and second opinions from this machine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from archdiff.generators.artifact import Artifact
from archdiff.harness import runtimes
from archdiff.harness.config.targets import native
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.messages import Outcome, Outputs, Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.adapter import Runtime
from archdiff.harness.guest.values import Value, rebuild
from archdiff.harness.models.file_subject import Evaluate
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.runtimes.onnx_reference import OnnxReference

EVALUATORS = {OnnxReference.name: OnnxReference}
EVALUATOR_SECONDS = 10
"""A plain evaluator loops in Python over some ops. Past this, it is done without."""


def readers_of(format: str) -> list[type[Runtime]]:
    """The one that a user would expect comes first."""
    readers = (each for each in runtimes.all_runtimes() if format in each.formats)
    return sorted(readers, key=lambda each: not each.first_choice)


class Witnesses:
    """Each runs a model in its plainest way: a fresh load, one thread and no optimizations."""

    def __init__(self, executor: Executor, route: Route, source: str) -> None:
        self.executor, kind, format = executor, kind_of(source), FORMATS[source]

        def plain(runtime: type[Runtime]) -> Route:
            return Route(runtime, native(), format, optimized=not runtime.has_optimizer)

        usual, self._runtime = plain(readers_of(source)[0]), route.runtime
        self.control = usual
        if source in route.runtime.formats:
            self.control = replace(plain(route.runtime), target=route.target.control)
        is_installed = usual != self.control and not why_missing(usual.target, usual.runtime)
        self.installed = usual if is_installed else None
        self.evaluator = plain(EVALUATORS[kind.evaluator]) if kind.evaluator else None
        defines = usual.runtime.name == kind.defined_by != self.control.runtime.name
        self.authority = self.installed if defines else None
        everyone = (self.authority, self.control, self.installed, self.evaluator)
        self.all = list(dict.fromkeys(each for each in everyone if each))
        self._outcomes: WeakKeyDictionary[Artifact, dict[Route, Outcome]] = WeakKeyDictionary()
        self._plain: WeakKeyDictionary[Artifact, Artifact] = WeakKeyDictionary()
        self.versions: dict[str, str] = {}
        """Of the second opinions that were asked."""

    def plain(self, artifact: Artifact) -> Artifact:
        """Without earlier sets of inputs. It is the same object each time, so that it runs only once."""
        return self._plain.setdefault(artifact, replace(artifact, before=())) if artifact.before else artifact

    def name(self, witness: Route) -> str:
        place = "" if witness == self.evaluator else f" on {witness.target.name}"
        return f"{witness.runtime.name} {self.executor.version(witness)}{place}"

    def outcome(self, witness: Route, artifact: Artifact) -> Outcome:
        known = self._outcomes.setdefault(artifact, {})
        if witness not in known:
            try:
                known[witness] = self._run(witness, artifact)
                if witness in (self.installed, self.evaluator) or witness.runtime is not self._runtime:
                    self.versions[witness.target.key_of(witness.runtime)] = self.executor.version(witness)
            except Unavailable as error:
                known[witness] = Outcome("unsupported", "load", message=str(error), declined=True)
        return known[witness]

    def _run(self, witness: Route, artifact: Artifact) -> Outcome:
        if witness != self.evaluator:
            return self.executor.run(witness, artifact).outcome
        request = Request("run", artifact.format, artifact.files, artifact.inputs, artifact.outputs)
        request = replace(self.executor.bounded(request, witness.runtime, artifact), timeout=EVALUATOR_SECONDS)
        return self.executor.guests.session(witness.target, witness.runtime).call(request)

    def outputs(self, witness: Route | None, artifact: Artifact) -> Outputs | None:
        outcome = self.outcome(witness, artifact) if witness else None
        return outcome.runs[-1] if outcome and outcome.status == "ok" else None

    def first_to_run(self, artifact: Artifact) -> Route | None:
        return next((each for each in self.all if self.outputs(each, artifact)), None)

    def run_ahead(self, artifacts: Sequence[Artifact], witness: Route | None = None) -> None:
        """Many sets of one shape share a load, since a load each would take too long."""
        by_shape, witness = defaultdict(list), witness or self.first_to_run(artifacts[0])
        for each in (each for each in artifacts if witness not in self._outcomes.get(each, {})):
            by_shape[tuple(getattr(data, "shape", ()) for data in each.inputs.values())].append(each)
        for alike in by_shape.values() if witness else ():
            assert witness
            for artifact, trial in zip(alike, self.executor.run_all(witness, alike), strict=False):
                if trial.outcome.status == "ok":
                    self._outcomes.setdefault(artifact, {})[witness] = trial.outcome

    def values(self, witness: Route, artifact: Artifact) -> list[Value] | None:
        outputs = self.outputs(witness, artifact)
        return rebuild(outputs.layouts, outputs.tensors) if outputs else None

    @property
    def evaluators(self) -> list[Evaluate]:
        return [partial(self.values, each) for each in self.all]
