"""A fault mostly shows in more than the op and the dtype that met it. Reruns tell in which of their kin."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from archdiff.generators import simplify
from archdiff.generators.dtypes import FLOAT8S, INTEGERS, NIBBLES, dtype_of
from archdiff.generators.kin import kindred_forms
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import GraphSubject, Subject, checked
from archdiff.harness.triage.reruns import Reruns
from archdiff.reports.results import Finding, Signature

KINDRED_DTYPES = (
    tuple(each for each in INTEGERS if each != "int32"),
    NIBBLES,
    FLOAT8S,
    ("float16", "bfloat16", "float64"),
)
"""Reduction has tried int32 and float32 already."""


def in_kindred_ops(finding: Finding, small: Subject) -> Iterator[tuple[str, str, GraphSubject]]:
    """Each needed op with another of its kind, and the small model in that one.

    Two ops that are wrong whatever they get have nothing in common but the symptom, so those stay apart.
    """
    has_more_to_go_by = finding.traits or len(finding.graph_ops) > 1 or finding.verdict == "error"
    if isinstance(small, GraphSubject) and has_more_to_go_by and finding.verdict != "timeout":
        for op in finding.graph_ops:
            for other, graph in kindred_forms(small.model, op):
                if subject := checked(small.name, graph):
                    yield op, other, subject


def with_kin(
    reruns: Reruns, finding: Finding, signature: Signature, small: Subject, bench: Route, trial: Trial
) -> Signature:
    """The ops and dtypes that fail alike join the signature."""

    def fails(subject: Subject | None) -> bool:
        other = subject and reruns.attempt(bench, subject)
        return bool(other and other.fails_like(trial))

    def fails_in(old: str, new: str) -> bool:
        graph = small.graph and simplify.retyped(small.graph, dtype_of(old), dtype_of(new), ())
        return graph is not None and fails(checked(small.name, graph))

    def widened(trait: str) -> str:
        kin = (each for kind in KINDRED_DTYPES if trait in kind for each in kind if each != trait)
        return "|".join([trait, *(each for each in kin if fails_in(trait, each))])

    ops = {op: op for op in signature.ops}
    for op, other, subject in in_kindred_ops(finding, small):
        if op in ops and fails(subject):
            ops[op] += f"|{other}"
    return replace(signature, ops=tuple(ops.values()), traits=tuple(map(widened, signature.traits)))
