"""Tells a duplicate without minimizing it, by taking away the earlier fault's trigger. What still fails is new."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from archdiff.generators.features import ops_of
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.triage import byteswap
from archdiff.harness.triage.localize import Failure
from archdiff.harness.triage.reruns import Reruns
from archdiff.harness.triage.sighting import Sighting


def has_misread_tensors(reruns: Reruns, earlier: Sighting, subject: Subject, trial: Trial) -> bool:
    """Whether the file fares as on the control, once the encoding that the earlier fault misreads is swapped."""
    if (swapped := _swapped(reruns, earlier, trial)) is None or byteswap.same_outcome(swapped, trial):
        return False
    return swapped.passed or bool(
        (control := reruns.attempt(trial.route.on_control, subject)) and swapped.ends_like(control)
    )


def is_duplicate(
    reruns: Reruns, earlier: Sighting, subject: GraphSubject, features: Collection[str], trial: Trial
) -> bool:
    """False costs a minimization, and nothing else."""
    finding, ops, bench = earlier.finding, ops_of(subject.graph), earlier.bench or earlier.trial.route
    if not (finding.traits and finding.stability == "stable" and trial.ends_like(earlier.trial)):
        return False
    if not any({*each.ops} <= {*ops} and all(f in features for f in each.features) for each in finding.triggers):
        return False
    there = reruns.attempt(bench, subject) if bench in (trial.route, trial.route.on_control) else None
    if not (there and there.fails_like(trial)):
        return False
    plainer = [next(_without(subject, trait), None) for trait in finding.traits]
    plainer += [subject.cut(others)] if (others := _other_nodes(subject, earlier)) else []
    return all(each and (other := reruns.attempt(trial.route, each)) and other.passed for each in plainer)


def what_still_fails(reruns: Reruns, found: Sighting, subject: Subject, trial: Trial) -> Failure | None:
    """A version of the model that fails although it lacks what triggers the fault that was found."""
    route, versions = trial.route, list[Subject | None]()
    if swapped := _swapped(reruns, found, trial):
        route, versions = route.on_control, [subject] * (swapped.failed and not route.has_own_build)
    elif isinstance(subject, GraphSubject) and found.finding.triggers and not found.finding.root_cause:
        versions = [next(_without(subject, trait), None) for trait in found.finding.traits[:1]]
        others = _other_nodes(subject, found)
        versions += [subject.cut(others)] if 0 < len(others) < subject.size else []
    for version in filter(None, versions):
        if (other := reruns.attempt(route, version)) and other.failed and other.verdict != "timeout":
            version.generated = subject.generated
            return version, other
    return None


def _swapped(reruns: Reruns, sighting: Sighting, trial: Trial) -> Trial | None:
    encoding, is_misread, _ = sighting.finding.root_cause.partition(byteswap.MISREAD)
    is_there = is_misread and trial.route.target.arch.byte_order == "big"
    versions = byteswap.swapped_versions(trial, encoding) if is_there else ()
    return next((reruns.run(trial.route, artifact) for _, artifact, _ in versions), None)


def _other_nodes(subject: GraphSubject, sighting: Sighting) -> list[int]:
    ops = sighting.finding.triggers[0].ops
    return [index for index, node in enumerate(subject.graph.nodes) if ops and node.op not in ops]


def _without(subject: GraphSubject, trait: str) -> Iterator[Subject]:
    return (plainer for plainer, _ in subject.edits(trait))
