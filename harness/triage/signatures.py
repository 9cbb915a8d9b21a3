"""Whether an entry with no trigger takes a finding: by its id, or by the patterns of its signature."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from archdiff.generators.features import STAND_IN, ops_of
from archdiff.harness.errors import UsageError
from archdiff.harness.triage.likeness import is_among
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.results import Signature

ANY = "*"
_FEATURES = {
    "one spatial axis": "*Pool with input 0 of rank at most 3|Conv* with input 0 of rank at most 3",
    "an equation with no arrow": "Einsum with no arrow",
    "a negative step": "Slice with input 4 below 0",
    "axes out of order": "* with input 1 out of order|* with axes out of order",
}
"""The further traits that a signature may name, where a feature has other words."""


def checked_signature(signature: Signature) -> Signature | None:
    if signature == Signature():
        return None
    if not signature.symptoms:
        raise UsageError('symptoms is missing. Give what the fault shows, such as symptoms = ["values"].')
    has_message = any(" " in symptom for symptom in signature.symptoms)
    if not (_required(signature.ops + signature.traits) or signature.frames or signature.passes or has_message):
        raise UsageError("This signature would match every such fault. Name an op, a trait, a frame or a pass.")
    return replace(signature, ops=signature.ops or (ANY,))


def ids_of(sighting: Sighting) -> set[str]:
    """With the ids that it has under the causes that a stored entry may give it."""
    keys = (replace(sighting.key, cause=cause) for cause in _causes(sighting)) if sighting.key else ()
    return {sighting.finding.id, *sighting.finding.aliases, *(key.id for key in keys)}


def _causes(sighting: Sighting) -> set[str]:
    """A cause depends on the control, and an own build has had other controls."""
    finding = sighting.finding
    if finding.regression or finding.inherited:
        return {finding.cause, "architecture", "runtime", "unknown"}
    is_vague = finding.is_shared and finding.cause in ("cpu-model", "converter", "runtime", "unknown")
    return {finding.cause, *(("runtime", "unknown") if is_vague else ())}


def covers(signature: Signature, sighting: Sighting) -> bool:
    finding, graph = sighting.finding, sighting.subject.graph
    ops, symptom = ops_of(graph) if graph else tuple(finding.ops), finding.symptom or finding.verdict
    spellings = [[ANY if op == STAND_IN and ops[1:] else op for op in ops], *([finding.ops] * bool(signature.formats))]
    producer, traits = sighting.trial.route.producer, finding.traits
    spare = [*sighting.features, *(["a big-endian writer"] if producer and producer.arch.byte_order == "big" else [])]
    spare += [name for name, words in _FEATURES.items() if any(_fits(words, each) for each in sighting.features)]
    # A fault that corrupts memory cannot be minimized, so its model need only hold what the signature names.
    more = (ANY,) if "unknown" in signature.causes and finding.cause == "unknown" and _required(signature.ops) else ()
    patterns = [f"*{each}*" if " " in each else each for each in signature.symptoms]
    return (
        (any(_fits(each, symptom, "") for each in patterns) or bool(more and is_among(symptom, patterns)))
        and finding.arch.partition(":")[0] in (signature.only_on or [finding.arch.partition(":")[0]])
        and finding.format in (signature.formats or [finding.format])
        and (not signature.causes or bool(_causes(sighting).intersection(signature.causes)))
        and (not signature.passes or any(_fits(each, finding.optimizer_pass) for each in signature.passes))
        and any(_are_all(signature.ops + more, each) for each in spellings)
        and _are_all(signature.traits + more, traits, spare)
        and all(any(frame in line for line in finding.stack) for frame in signature.frames)
    )


def _required(patterns: Sequence[str]) -> list[str]:
    return [each for each in patterns if each != ANY and not each.endswith("?")]


def _are_all(patterns: Sequence[str], names: Collection[str], spare: Collection[str] = ()) -> bool:
    """Whether each required pattern has its name, or a spare one, and each name its pattern."""
    has_all = all(any(_fits(pattern, name) for name in (*names, *spare)) for pattern in _required(patterns))
    return has_all and all(any(_fits(pattern.removesuffix("?"), name) for pattern in patterns) for name in names)


def _fits(pattern: str, name: str, separator: str = "|") -> bool:
    return bool(_compiled(pattern, separator).fullmatch(name))


@cache
def _compiled(pattern: str, separator: str) -> re.Pattern[str]:
    choices = pattern.split(separator) if separator else [pattern]
    return re.compile("|".join(".*".join(map(re.escape, each.strip().split("*"))) for each in choices), re.I | re.S)
