"""Makes a finding's signature, as wide as reruns show the fault to be."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from archdiff.generators import simplify, workarounds
from archdiff.generators.graph import Graph, Input, Node
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.symptoms import failed_check
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject, Subject, checked
from archdiff.harness.triage.reruns import Reruns
from archdiff.reports.matching import ANY, arch_of, symptom_of
from archdiff.reports.results import Finding, Signature

STAND_IN = "Abs"
"""Reduction puts it where a fault needs some node, but no particular one."""
TOP_FRAMES = 3
OF_ONE_ARCHITECTURE = ("byte-order", "architecture", "cpu-model")


def signature_of(finding: Finding, has_mechanism: bool = False) -> Signature:
    """As wide as the reruns have shown."""
    needed, traits = finding.graph_ops or [ANY], [*finding.traits, ANY] if finding.traits else []
    symptoms = [symptom_of(finding.verdict, finding.symptom)]
    if finding.verdict == "error":
        # A message already tells faults apart, whatever came before or after the op that met it.
        traits, from_first_op = [ANY], list(dict.fromkeys([needed[0], ANY]))
        if check := failed_check(finding.symptom):
            is_general = finding.stage == "load" or finding.traits or finding.optimizer_pass
            symptoms, needed = [check], [ANY] if is_general else from_first_op
            traits = [*finding.traits, ANY] if finding.stage != "load" else traits
        elif finding.traits:
            needed, traits = [ANY], [*finding.traits, ANY]
        else:
            needed = from_first_op
    elif (finding.traits or len(needed) > 1) and finding.symptom in ("values", "shape"):
        symptoms = ["values", "shape"]  # which of the two it is depends on the sizes
    if has_mechanism:
        # What a runtime makes of misread data varies, but an unsteady failure has only its symptom to go by.
        symptoms, needed, traits = [ANY] if finding.cause == "byte-order" else symptoms, [ANY], list(finding.traits)
    is_of_one_architecture = finding.cause in OF_ONE_ARCHITECTURE or (finding.is_ports and finding.cause != "device")
    return Signature(
        symptoms=tuple(symptoms),
        ops=tuple(needed),
        traits=tuple(traits),
        frames=() if has_mechanism else tuple(_top_frames(finding.stack)),
        causes=(finding.cause,),
        passes=tuple(filter(None, [finding.optimizer_pass])),
        formats=tuple(_read_alike(finding.format)) if has_mechanism and finding.cause == "byte-order" else (),
        only_on=(arch_of(finding),) if is_of_one_architecture else (),
    )


def _read_alike(format: str) -> Iterator[str]:
    """Each importer that misreads an encoding has a fault of its own."""
    return (name for name, each in FORMATS.items() if each.read_as == FORMATS[format].read_as)


def _top_frames(stack: Sequence[str]) -> Iterator[str]:
    own = [frame for frame in stack if not re.search(r" in lib(c|stdc\+\+|gcc_s)\.so", frame)]
    names = (re.split(r"[(+]| in ", frame)[0] for frame in own[:TOP_FRAMES])
    return (name for name in names if name != "?")


def needed_ops(reruns: Reruns, small: Subject, bench: Route, trial: Trial, traits: Collection[str]) -> list[str]:
    """The small model's op types, with ANY for a node that could be any."""
    if not isinstance(small, GraphSubject):
        return list(dict.fromkeys(trial.artifact.ops)) or [small.name]
    ops = [node.op for node in small.graph.nodes]
    ops += [node.op for body in list(small.graph.graphs())[1:] for node in body.nodes if node.op != "Identity"]
    if STAND_IN in ops and len({*ops}) > 1:
        return [*dict.fromkeys(op for op in ops if op != STAND_IN), ANY]
    if len(ops) > 1 or not traits:
        return list(dict.fromkeys(ops))
    if ops == ["Add"] and all(trait.endswith(" constant") for trait in traits):
        return [ANY]
    if not any(inputs := small.graph.nodes[0].inputs[:1]):
        return ops
    data = simplify.real_value(small.model, inputs[0])
    for op in sorted({STAND_IN, "Neg"} - {*ops}):
        graph = Graph((Input("x", data),), (), (Node(op, ("x",), ("y",)),), ("y",), small.graph.opset)
        other = (plain := checked(small.name, graph)) and reruns.attempt(bench, plain)
        if not (other and other.fails_like(trial)):
            return ops
    return [ANY]


def needed_storage(reruns: Reruns, small: Subject, bench: Route, trial: Trial) -> list[str]:
    """How the file must store its tensors and shapes. Reduction misses that where a second fault lies behind it."""
    edits = simplify.plain_leaves(small.model) if isinstance(small, GraphSubject) else ()
    plainer = ((edit.trait, checked(small.name, edit.graph)) for edit in edits if edit.trait)
    others = ((trait, subject and reruns.attempt(bench, subject)) for trait, subject in plainer)
    return [trait for trait, other in others if other and not other.fails_like(trial)]


def further_traits(reruns: Reruns, small: Subject, bench: Route, trial: Trial, needed: Collection[str]) -> list[str]:
    """Reduction takes away every trait that it can, so those that are left could not be tried.

    The traits of workarounds count only if the model is right without them. One that failed to load need only give
    a result, which a second fault may spoil.
    """
    cures = ("pass", "mismatch") if trial.outcome.stage == "load" else ("pass",)
    if not isinstance(small, GraphSubject):
        return []
    traits = {edit.trait for edit in simplify.edits(small.model)}
    for trait, rewritten in (workarounds.WORKAROUNDS | {"computed integers": workarounds.tails_in_float32}).items():
        subjects = filter(None, (checked(small.name, graph) for graph in rewritten(small.model)))
        if any((other := reruns.attempt(bench, subject)) and other.verdict in cures for subject in subjects):
            traits.add(trait)
    return sorted(traits - {"", *needed})
