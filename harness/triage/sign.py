"""Stage 5: gives a fault its id. Users keep ids in their known findings, so what goes into one must never change."""

from __future__ import annotations

import hashlib
import json
import re

from archdiff.harness.execution.symptoms import failed_check
from archdiff.harness.execution.trial import Trial
from archdiff.harness.triage.place import Diagnosis
from archdiff.harness.triage.reduce import Reduced
from archdiff.reports.results import Finding

OUT_OF_MEMORY = re.compile("alloc|memory limit|MemoryError|Insufficient memory")


def signed(small: Reduced, trial: Trial, diagnosis: Diagnosis, blamed_pass: str, version: str) -> Finding:
    """The finding's identity, without the details that only its first sighting needs."""
    return Finding(
        _id(small, trial, diagnosis, blamed_pass),
        trial.verdict,
        diagnosis.cause,
        list(trial.artifact.ops),
        traits=[diagnosis.mechanism] if diagnosis.mechanism else list(small.traits),
        shared=diagnosis.shared,
        stage=trial.outcome.stage,
        symptom=trial.symptom,
        case=small.subject.name,
        optimizer_pass=blamed_pass,
        producer=trial.producer,
        version=version,
        **trial.route.place,
    )


def _id(small: Reduced, trial: Trial, diagnosis: Diagnosis, blamed_pass: str) -> str:
    route, outcome = trial.route, trial.outcome
    # A message already tells faults apart, and more would split one fault by the model that met it.
    traits = list(small.traits) if trial.verdict != "error" else []
    model = [sorted(trial.artifact.ops) or [small.subject.name], traits]
    manner = [outcome.stage, trial.symptom]
    if trial.verdict == "error" and (check := failed_check(trial.symptom)):
        # One check that fails for one reason is one fault, whichever op came to it.
        if outcome.stage == "load":
            model = []
        elif small.traits:
            model, manner = [list(small.traits)], [outcome.stage, check]
    if diagnosis.mechanism:
        # Garbage trips any of a runtime's checks, but it is one fault. Running out of memory is told apart.
        model, manner = [[diagnosis.mechanism]], ["memory" if OUT_OF_MEMORY.search(outcome.message) else ""]
    if diagnosis.cause == "optimizer":
        # The same complaint about the same pass is the same fault, whichever ops the pass was rewriting.
        model = [[blamed_pass]] if blamed_pass and trial.verdict == "error" else [*model, [blamed_pass]]
    arch = route.target.arch.name if diagnosis.cause in ("architecture", "cpu-model", "unknown") else ""
    converter = trial.tool.name if outcome.stage == "convert" else ""
    identity = [route.runtime.name, route.format.dialect, converter, trial.verdict, *manner]
    identity += [diagnosis.cause, arch, trial.producer if route.producer else ""]
    identity += [route.device.partition(":")[0]] if diagnosis.cause == "device" else []
    return hashlib.sha256(json.dumps([identity, model]).encode()).hexdigest()[:8]
