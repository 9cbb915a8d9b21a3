"""What a run found, as plain values. results.json is a `Report`, field for field."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

SCHEMA = 1

Verdict = Literal["pass", "mismatch", "crash", "timeout", "error", "unsupported", "inconclusive"]
Cause = Literal["byte-order", "architecture", "cpu-model", "optimizer", "converter", "runtime", "unknown"]
FAILURES = frozenset({"mismatch", "crash", "timeout", "error"})


@dataclass(frozen=True)
class Result:
    """One model in one cell. Generated models that passed are only counted, in their `Cell`."""

    case: str
    arch: str
    runtime: str
    format: str
    verdict: Verdict
    finding: str | None = None
    producer: str = "native"
    family: str = ""
    optimized: bool = True
    detail: str = ""


@dataclass
class Cell:
    """The tally of one family, format, runtime and architecture. Given cases have the family "cases"."""

    arch: str
    runtime: str
    format: str
    family: str
    producer: str = "native"
    version: str = ""
    verdicts: dict[str, int] = field(default_factory=dict)
    findings: dict[str, int] = field(default_factory=dict)
    """How many of the failures each finding explains, by id."""
    seconds: float = 0.0


@dataclass(frozen=True)
class Gap:
    """Something that was asked for and could not run. A `required` gap fails the run with exit status 3."""

    arch: str
    runtime: str
    reason: str
    format: str = ""
    required: bool = False


@dataclass(frozen=True)
class SketchNode:
    """A node of the small model, for display. Inputs and constants have the ops "input" and "constant"."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    detail: str = ""
    """Attributes, or a tensor's dtype, shape and encoding."""


@dataclass(frozen=True)
class Difference:
    """Where one output differs from what was expected. Numbers are text, since JSON has no NaN."""

    output: str
    expected_type: str
    """Such as "float32[1,2,4,4]"."""
    actual_type: str
    wrong: int = 0
    total: int = 0
    samples: tuple[tuple[str, str, str, str], ...] = ()
    """A few wrong elements: index, expected, actual, allowed error."""
    picture: tuple[str, ...] = ()
    """The tensor as rows of at most 64 by 64 marks: "." right, "x" wrong, "?" left out."""


@dataclass
class Finding:
    """One fault. `arch`, `format` and the evidence are those of the model that was kept for it."""

    id: str
    arch: str
    runtime: str
    verdict: Verdict
    cause: Cause
    ops: list[str]
    count: int = 1
    known: bool = False
    reason: str = ""
    """The known-findings entry's reason."""
    archs: list[str] = field(default_factory=list)
    """Every architecture that showed it."""
    format: str = ""
    producer: str = "native"
    version: str = ""
    stage: str = ""
    """convert, load or run."""
    symptom: str = ""
    """The failure without its particulars, such as "values", "shape", "SIGSEGV" or an error's outline."""
    traits: list[str] = field(default_factory=list)
    """What the model needs in order to fail, beside its ops: attributes, dtypes, encodings."""
    message: str = ""
    signal: str = ""
    stderr: str = ""
    stack: list[str] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    """One sentence for each rerun or observation that established the cause."""
    first_wrong_node: str = ""
    optimizer_pass: str = ""
    stability: Literal["stable", "intermittent", "depends-on-earlier-models"] = "stable"
    model: list[SketchNode] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    case: str = ""
    """The model in which it was first met."""
    repeat: str = ""
    """The command that repeats it. Its case folder is `findings/<id>` in the report folder."""


@dataclass(frozen=True)
class Unseen:
    """A known finding whose runtime, version and architecture ran, and that did not show."""

    id: str
    runtime: str
    reason: str


@dataclass
class Summary:
    models: int = 0
    executions: int = 0
    seconds: float = 0.0
    seeds: list[int] = field(default_factory=list)
    complete: bool = True
    """False if the run was interrupted or stopped by an error."""
    error: str = ""


@dataclass
class Report:
    summary: Summary = field(default_factory=Summary)
    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    no_longer_seen: list[Unseen] = field(default_factory=list)
    coverage: dict[str, dict[str, int]] = field(default_factory=dict)
    """How often each feature was generated, under "ops", "attributes", "dtypes" and "pairs"."""
    environments: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What each guest said of itself, by "runtime@arch"."""
