"""Adds to a finding what further reruns show. That comes after its id, which must stay as it was released."""

from __future__ import annotations

from dataclasses import replace

from archdiff.harness.execution.trial import Trial
from archdiff.harness.triage import explain
from archdiff.harness.triage.kin import with_kin
from archdiff.harness.triage.known import KnownFindings
from archdiff.harness.triage.place import Diagnosis
from archdiff.harness.triage.reduce import Reduced
from archdiff.harness.triage.reruns import Reruns
from archdiff.harness.triage.signature import (
    OF_ONE_ARCHITECTURE,
    further_traits,
    needed_ops,
    needed_storage,
    signature_of,
)
from archdiff.reports.results import Finding


def with_signature(
    reruns: Reruns, known: KnownFindings, finding: Finding, reduced: Reduced, trial: Trial, diagnosis: Diagnosis
) -> Finding:
    small, bench = reduced.subject, diagnosis.bench
    if not diagnosis.mechanism:
        storage = needed_storage(reruns, small, bench, trial) if bench else []
        ops = needed_ops(reruns, small, bench or trial.route, trial, finding.traits)
        finding = replace(finding, graph_ops=ops, traits=sorted({*finding.traits, *storage}))
        if bench and not reduced.unfinished and trial.verdict != "timeout":
            finding = replace(finding, further_traits=further_traits(reruns, small, bench, trial, finding.traits))
    finding = replace(finding, further_traits=[*finding.further_traits, *diagnosis.further_traits])
    if finding.cause == "unknown" and diagnosis.both_break_heap and not diagnosis.mechanism:
        diagnosis.evidence.append("It damages the heap on this machine's own CPU. When glibc notices that can vary.")
        finding = replace(finding, cause="runtime")
    if finding.cause == "runtime" and (trait := explain.ignored_by_compiler(reruns, small, trial)):
        diagnosis.evidence.append(f"The converter writes the same files without {trait}, so it ignores that.")
        finding = replace(finding, cause="converter")
    if finding.cause in OF_ONE_ARCHITECTURE and not diagnosis.mechanism and trial.route.unoptimized:
        # A pass that is wrong on one machine shows through whichever op it rewrites.
        finding = replace(finding, optimizer_pass=explain.optimizer_pass(reruns, trial.route, trial))
    finding = replace(finding, stack=explain.native_stack(reruns, trial))
    signature = signature_of(finding, bool(diagnosis.mechanism))
    if bench and not (diagnosis.mechanism or trial.verdict == "timeout" or known.entry_for(finding)):
        signature = with_kin(reruns, finding, signature, small, bench, trial)
    return replace(finding, signature=signature)
