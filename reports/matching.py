"""Whether a signature covers a finding. docs/findings.md has the rules."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import cache

from archdiff.reports.results import Finding, Signature

ANY = "*"
MEMORY_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGABRT")
"""Which of them ends a damaged heap depends on the machine and on chance."""
IMPOSSIBLE_SIZES = ("*far more than expected*", "*net_impl.cpp*must be greater than*", "*matrix.cpp*failed) s >= N*")
"""How a wrong shape ends when no output can have it: in the worker's words, and in OpenCV's for a size below one."""


def symptom_of(verdict: str, symptom: str) -> str:
    return "timeout" if verdict == "timeout" else symptom or verdict


def arch_of(finding: Finding) -> str:
    return finding.arch.partition(":")[0]


def covers(signature: Signature, finding: Finding) -> bool:
    return (
        allows(signature, symptom_of(finding.verdict, finding.symptom), arch_of(finding), finding.format)
        and (not signature.causes or any(cause in signature.causes for cause in _causes(finding)))
        and (not signature.passes or any(fits(each, finding.optimizer_pass) for each in signature.passes))
        and any(_are_all(signature.ops, ops) for ops in _spellings(signature, finding))
        and _are_all(signature.traits, finding.traits, finding.further_traits)
        and all(any(frame in line for line in finding.stack) for frame in signature.frames)
    )


def _causes(finding: Finding) -> list[str]:
    """A failure on this machine's own CPU is put down to the runtime wherever no other CPU model can be tried."""
    return [finding.cause, *(["runtime"] if finding.cause == "cpu-model" and finding.shared else [])]


def _spellings(signature: Signature, finding: Finding) -> list[list[str]]:
    """A signature for certain formats may name their own ops, since a fault can lie in a node that a writer adds."""
    ops = finding.graph_ops or finding.ops
    if is_erratic(signature):  # it may take some further node, but no particular one, to come upon the damage
        ops = [op for op in ops if op != ANY]
    return [ops, *([finding.ops] if signature.formats else [])]


def allows(signature: Signature, symptom: str, arch: str, format: str) -> bool:
    """A symptom of several words may be any part of the message."""
    is_there = arch in (signature.only_on or [arch]) and format in (signature.formats or [format])
    patterns = [f"*{each}*" if " " in each else each for each in signature.symptoms]
    return is_there and any(fits(pattern, each, "") for pattern in patterns for each in _stands_for(symptom, signature))


def _stands_for(symptom: str, signature: Signature) -> Sequence[str]:
    if symptom in MEMORY_SIGNALS and is_erratic(signature):
        return MEMORY_SIGNALS
    return (symptom, "shape") if any(fits(each, symptom, "") for each in IMPOSSIBLE_SIZES) else (symptom,)


def is_erratic(signature: Signature) -> bool:
    """Whether it is written for a fault that corrupts memory, and so shows in no steady way."""
    return "unknown" in signature.causes and bool(required(signature.ops)) and not signature.frames


def required(patterns: Sequence[str]) -> list[str]:
    return [each for each in patterns if each != ANY and not each.endswith("?")]


def _are_all(patterns: Sequence[str], names: Collection[str], spare: Collection[str] = ()) -> bool:
    """Whether each required pattern has its name, or a spare one, and each name its pattern."""
    has_all = all(any(fits(pattern, name) for name in (*names, *spare)) for pattern in required(patterns))
    return has_all and all(any(fits(pattern.removesuffix("?"), name) for pattern in patterns) for name in names)


def fits(pattern: str, name: str, separator: str = "|") -> bool:
    return bool(_compiled(pattern, separator).fullmatch(name))


@cache
def _compiled(pattern: str, separator: str) -> re.Pattern[str]:
    choices = pattern.split(separator) if separator else [pattern]
    return re.compile("|".join(".*".join(map(re.escape, each.strip().split("*"))) for each in choices), re.I | re.S)
