"""Judges a quantized model layer by layer, each on the control's own values, so that no rounding adds up."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from archdiff.generators.artifact import Artifact
from archdiff.generators.wiring import Wiring
from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.file_subject import FileSubject
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.tolerance import Tolerance


def layer_trials(route: Route, artifact: Artifact, witnesses: Witnesses, tolerance: Tolerance) -> Iterator[Trial]:
    """Nothing if the model cannot be taken apart."""
    net = kind_of(artifact.format).net(artifact)
    whole = FileSubject.trusting("", artifact, witnesses.evaluators, tolerance)
    if net and tolerance.roundings and isinstance(whole, FileSubject) and whole.knows_all_values:
        for part in filter(None, map(whole.cut, layers_of(net.wiring, tolerance.roundings, tolerance.steps))):
            yield witnesses.executor.run(route, part.artifact(FORMATS[artifact.format]))


def layers_of(wiring: Wiring, roundings: Collection[str], on_a_grid: Collection[str]) -> Iterator[list[int]]:
    """A layer ends where a value is rounded. It has its weights' and inputs' dequantizers, so that it can be fused."""
    makers = {name: index for index, node in enumerate(wiring.nodes) for name in node.outputs}
    rounding = {makers[name] for name in roundings}
    judged: set[int] = set()
    for end in sorted(rounding | {makers[name] for name in wiring.outputs if name in makers}):
        layer, pending = {end}, list(wiring.nodes[end].inputs)
        while pending:
            name = pending.pop()
            is_shared = name in wiring.fixed or name in on_a_grid
            maker = makers.get(name, end)
            if maker not in layer and maker not in rounding and (is_shared or maker not in judged):
                layer.add(maker)
                pending += wiring.nodes[maker].inputs
        judged |= layer
        yield sorted(layer)
