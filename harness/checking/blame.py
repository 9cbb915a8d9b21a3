"""Failures that are no runtime's fault: an invalid model, and a step whose result the format leaves open."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from archdiff.harness.checking.witnesses import Witnesses
from archdiff.harness.compare import compare
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import Value, owners, widened
from archdiff.harness.models.file_subject import Values
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.net import Net

CASTS = ("Cast", "CastLike", "CAST")
DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod", "DIV", "FLOOR_DIV", "FLOOR_MOD")
TOO_NEW = re.compile(r"ir_version \d+ is higher")


def invalidity(trial: Trial, witnesses: Witnesses) -> str:
    """The checker's objection to a model that no runtime runs. Many sound models draw one too."""
    artifact = witnesses.plain(trial.artifact)
    if any(witnesses.outputs(each, artifact) for each in witnesses.all if each != witnesses.evaluator):
        return ""
    flaw = kind_of(artifact.format).flaw(artifact) or ""
    return "" if TOO_NEW.search(flaw) else flaw


def undefined_step(trial: Trial, witnesses: Witnesses) -> str:
    """What the model does that has no defined result, if all that is wrong follows from it."""
    artifact = replace(trial.artifact, before=())
    if trial.outcome.stage != "run" or (net := kind_of(artifact.format).net(artifact)) is None:
        return ""
    suspects = [index for index, op in enumerate(net.ops) if op in (*CASTS, *DIVISIONS, "ScatterND")]
    values = Values(artifact, net, witnesses.evaluators).around(suspects)
    found = {index: problem for index in suspects if (problem := _problem(net, index, values))}
    pairs = zip(owners(artifact.outputs, artifact.layouts), artifact.expected, trial.outcome.outputs, strict=False)
    wrong = {name for name, expected, actual in pairs if compare([(expected,)], [actual]).verdict == "mismatch"}
    if not found or not wrong <= net.wiring.downstream(found):
        return ""
    return f"The {net.ops[min(found)]} that makes {net.wiring.nodes[min(found)].outputs[0]} {found[min(found)]}"


def _problem(net: Net, index: int, values: Mapping[str, Value]) -> str:
    op, wires = net.ops[index], net.wiring.nodes[index]
    first, second, result = (values.get(name) for name in (*[*wires.inputs, ""][:2], wires.outputs[0]))
    if op in CASTS and isinstance(first, np.ndarray) and isinstance(result, np.ndarray):
        if widened(first).dtype.kind == "f" and result.dtype.kind in "iu":
            whole, limits = np.trunc(widened(first).astype(float)), np.iinfo(result.dtype)
            if (outside := ~((whole >= limits.min) & (whole < limits.max + 1.0))).any():
                return f"gets {widened(first)[outside][0]:g}, which {result.dtype} cannot hold"
    elif op in DIVISIONS and isinstance(second, np.ndarray) and second.dtype.kind in "iu" and not second.all():
        return "divides an integer by zero"
    elif op == "ScatterND" and isinstance(second, np.ndarray) and not re.search("=(add|mul|m)", net.detail(index)):
        places = second.reshape(-1, second.shape[-1])
        return "writes to one place twice" * (len(np.unique(places, axis=0)) < len(places))
    return ""
