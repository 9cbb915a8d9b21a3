"""What tells one finding from another. Users keep ids in their files, so the way to a key's id must never change."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass

from archdiff.harness.execution.symptoms import failed_check
from archdiff.harness.execution.trial import Trial
from archdiff.harness.triage.place import Diagnosis

SEEN_ONCE, AFTER_OTHERS = "seen once", "state left by earlier models"
NOT_MINIMIZED = "a failure that the control shares, which --fail-on port does not reduce"
OUT_OF_TIME = "a failure that --time left no room to minimize"
"""The labels of failures that were not minimized."""
OUT_OF_MEMORY = re.compile("alloc|memory limit|MemoryError|Insufficient memory")


@dataclass(frozen=True)
class Key:
    trial: Trial
    cause: str
    optimizer_pass: str
    ops: tuple[str, ...]
    traits: tuple[str, ...]
    label: str
    """Stands for the model where the fault lies in no op, or where the model was not minimized."""

    @classmethod
    def of(cls, name: str, trial: Trial, diagnosis: Diagnosis, traits: tuple[str, ...], label: str) -> Key:
        ops = tuple(sorted(trial.artifact.ops)) or (name,)
        return cls(trial, diagnosis.cause, diagnosis.optimizer_pass, ops, traits, diagnosis.root_cause or label)

    @property
    def id(self) -> str:
        trial, route, stage = self.trial, self.trial.route, self.trial.outcome.stage
        is_error, manner = trial.verdict == "error", [stage, trial.symptom]
        # A message already tells faults apart, and more would split one fault by the model that met it.
        model: list[object] = [self.ops, () if is_error else self.traits]
        if self.label:
            # Garbage trips any of a runtime's checks, but it is one fault. Running out of memory is told apart.
            model, manner = [[self.label]], ["memory" if OUT_OF_MEMORY.search(trial.outcome.message) else ""]
        elif is_error and (check := failed_check(trial.symptom)) and (stage == "load" or self.traits):
            # One check that fails for one reason is one fault, whichever op came to it.
            model, manner = ([], manner) if stage == "load" else ([self.traits], [stage, check])
        if self.cause == "optimizer":
            model = [*([] if self.optimizer_pass and is_error else model), [self.optimizer_pass]]
        place = [
            route.target.arch.name if self.cause in ("architecture", "cpu-model", "unknown") else "",
            trial.producer if route.producer else "",
            *([route.device.partition(":")[0]] if self.cause == "device" else []),
        ]
        tools = [route.runtime.name, route.format.dialect, trial.tool.name if stage == "convert" else ""]
        words = [[*tools, trial.verdict, *manner, self.cause, *place], model]
        return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:8]
