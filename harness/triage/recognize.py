"""Tells a fault again on the model that failed, by taking away what the fault needs. What still fails is another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from archdiff.generators import simplify
from archdiff.generators.workarounds import WORKAROUNDS
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import CPU
from archdiff.harness.models.subject import GraphSubject, Subject, checked
from archdiff.harness.triage import byteswap
from archdiff.harness.triage.reruns import Reruns
from archdiff.reports.matching import ANY, allows, fits, is_erratic, required, symptom_of
from archdiff.reports.results import Signature

Attempt = tuple[Subject, Trial]


def explains(reruns: Reruns, signature: Signature, subject: GraphSubject, trial: Trial) -> bool:
    """True only if the model is right without that fault. False costs a full reduction, and nothing else."""
    route = trial.route
    if not _has_ops_and_symptom(signature, subject, trial):
        return False
    if signature.frames or (signature.causes == ("device",) and route.device == CPU):
        return False
    if _encoding_of(signature):
        return (swapped := _swapped(reruns, signature, trial)) is not None and swapped.passed
    traits = required(signature.traits)
    if ANY not in signature.traits:
        return False  # only reduction shows that a model needs nothing more
    plainer = [next(_without_trait(subject, trait), None) for trait in traits]
    if None in plainer or not all(_passes(reruns, trial, each) for each in plainer):
        return False
    if signature.passes:
        disabled = tuple(name for name in trial.route.runtime.passes if any(fits(p, name) for p in signature.passes))
        return reruns.run(replace(trial.route, disabled_passes=disabled), trial.artifact).passed
    others = _others(subject, signature)
    return bool(traits or " " in trial.symptom) and (
        len(others) in (0, subject.size) or _passes(reruns, trial, subject.cut(others))
    )


def may_be_corrupted_by(signature: Signature, subject: GraphSubject, trial: Trial) -> bool:
    """Whether the fault is one that shows in no steady way, and the model holds all that it needs."""
    has_traits = (next(_without_trait(subject, trait), None) for trait in required(signature.traits))
    return is_erratic(signature) and _has_ops_and_symptom(signature, subject, trial) and all(has_traits)


def what_is_left(reruns: Reruns, signature: Signature, subject: Subject, trial: Trial) -> Attempt | None:
    """A version of the model that fails although it lacks what the signature needs."""
    if _encoding_of(signature):
        swapped = _swapped(reruns, signature, trial)
        other = swapped and swapped.failed and reruns.attempt(trial.route.on_control, subject)
        return (subject, other) if other and other.failed else None
    if not isinstance(subject, GraphSubject):
        return None
    versions = [next(_without_trait(subject, trait), None) for trait in required(signature.traits)[:1]]
    if 0 < len(others := _others(subject, signature)) < subject.size:
        versions.append(subject.cut(others))
    for version in filter(None, versions):
        if (other := reruns.attempt(trial.route, version)) and other.failed:
            version.generated = subject.generated
            return version, other
    return None


def _has_ops_and_symptom(signature: Signature, subject: GraphSubject, trial: Trial) -> bool:
    ops = {node.op for node in subject.graph.nodes}
    has_ops = all(any(fits(pattern, op) for op in ops) for pattern in required(signature.ops))
    symptom = symptom_of(trial.verdict, trial.symptom)
    return has_ops and allows(signature, symptom, trial.route.target.arch.name, trial.route.format.name)


def _encoding_of(signature: Signature) -> str:
    """The encoding that the runtime misreads, if that is the fault."""
    trait = next((each for each in signature.traits if each.endswith(byteswap.MISREAD)), "")
    return trait.removesuffix(byteswap.MISREAD)


def _swapped(reruns: Reruns, signature: Signature, trial: Trial) -> Trial | None:
    versions = byteswap.swapped_versions(trial, _encoding_of(signature))
    return next((reruns.run(trial.route, artifact) for _, artifact, _ in versions), None)


def _others(subject: GraphSubject, signature: Signature) -> list[int]:
    needed = required(signature.ops)
    return [index for index, node in enumerate(subject.graph.nodes) if not any(fits(each, node.op) for each in needed)]


def _without_trait(subject: GraphSubject, pattern: str) -> Iterator[Subject]:
    if pattern in WORKAROUNDS:
        graphs = WORKAROUNDS[pattern](subject.model)
    else:
        graphs = (edit.graph for edit in simplify.edits(subject.model) if edit.trait and fits(pattern, edit.trait))
    return filter(None, (checked(subject.name, graph) for graph in graphs))


def _passes(reruns: Reruns, trial: Trial, subject: Subject | None) -> bool:
    other = subject and reruns.attempt(trial.route, subject)
    return bool(other and other.passed)
