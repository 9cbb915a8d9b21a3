"""What a run found, as plain values. results.json is a `Report`, field for field."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from msgspec import Meta

SCHEMA = 1
SUITE = "pytest"
"""The runtime of a gap in the user's own tests."""

Verdict = Literal["pass", "mismatch", "crash", "timeout", "error", "unsupported", "inconclusive"]
Cause = Literal[
    "byte-order",
    "architecture",
    "cpu-model",
    "threads",
    "rerun",
    "device",
    "optimizer",
    "converter",
    "runtime",
    "build",
    "unknown",
]
Stability = Literal["stable", "intermittent", "depends-on-earlier-models"]
KernelStatus = Literal["right", "wrong-here", "missing-here", "wrong-everywhere", "unsupported", "untested"]
Outcome = Literal["passed", "failed", "skipped", "crashed", "timeout"]
WORST_FIRST: tuple[KernelStatus, ...] = (
    "wrong-here",
    "missing-here",
    "wrong-everywhere",
    "right",
    "unsupported",
    "untested",
)
FAILURES = frozenset({"mismatch", "crash", "timeout", "error"})
FindingId = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,127}\Z")]
"""It names a folder, so it must not be able to name any other."""
Seconds = Annotated[float, Meta(ge=0)]


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """How a runtime is set up. A field here reaches routes, requests, cases, test ids and every report."""

    optimized: bool = True
    threads: int = 1
    device: str = "cpu"
    """With its options, as in "cuda:device_id=1"."""

    @property
    def tuning(self) -> dict[str, Any]:
        """The fields that are not at their defaults."""
        values = ((axis, getattr(self, axis.name)) for axis in fields(Tuning))
        return {axis.name: value for axis, value in values if value != axis.default}

    @property
    def tuning_words(self) -> list[str]:
        return [f"un{name}" if value is False else f"{name}={value}" for name, value in self.tuning.items()]


@dataclass(frozen=True, kw_only=True)
class Place(Tuning):
    """Where something ran, by name. Every row of a report starts with these keys."""

    arch: str
    runtime: str
    version: str = ""
    format: str = ""
    producer: str = "native"
    pin: str = ""
    """The release that was asked for, if not the one that the target has."""

    @property
    def pinned_runtime(self) -> str:
        """As --runtime takes it."""
        return f"{self.runtime}=={self.pin}" if self.pin else self.runtime

    @property
    def place(self) -> dict[str, Any]:
        """The keywords that put another row in the same place."""
        return {axis.name: getattr(self, axis.name) for axis in fields(Place)}


@dataclass(frozen=True)
class Result(Place):
    """One model in one cell. Generated models that passed are only counted, in their `Cell`."""

    case: str
    verdict: Verdict
    finding: str | None = None
    family: str = ""
    detail: str = ""


@dataclass(frozen=True)
class Cell(Place):
    """The tally of one family in one place. Given cases have the family "cases"."""

    family: str
    verdicts: dict[str, int] = field(default_factory=dict)
    findings: dict[str, int] = field(default_factory=dict)
    """How many of the failures each finding explains, by id."""
    seconds: Seconds = 0.0
    nodes: dict[str, int] = field(default_factory=dict)
    """On a device, how many nodes ran in each precision there, and under "cpu" how many fell back."""

    @property
    def key(self) -> tuple[Any, ...]:
        return self.family, *self.place.values()


@dataclass(frozen=True)
class Gap(Place):
    """Something that was asked for and could not run. A `required` gap fails the run with exit status 3."""

    reason: str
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
    manner: str = ""
    """What the wrong elements are, if they follow a rule, such as "swapped in pairs" or "zero"."""
    part: str = ""
    """Where they lie, if at one end of an axis, such as "the last 3 of 19 columns"."""


@dataclass(frozen=True, kw_only=True)
class Signature:
    """Patterns that take findings with no proof. docs/known-findings.md has the rules."""

    symptoms: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    """By the names in our graphs, so that they hold in every format."""
    traits: tuple[str, ...] = ()
    frames: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    only_on: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trigger:
    """What a failing model has, and none of its variants that pass has in full."""

    ops: tuple[str, ...] = ()
    """By the names in our graphs, so that they hold in every format. With none, it holds in any op."""
    features: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding(Place):
    """One fault. The place and the evidence are those of the model that was kept for it."""

    id: FindingId
    verdict: Verdict
    cause: Cause
    ops: list[str]
    count: int = 1
    known: bool = False
    reason: str = ""
    """The known-findings entry's reason."""
    shared: bool | None = None
    """Whether the control fails too. None in a report of the first release."""
    archs: list[str] = field(default_factory=list)
    """Every architecture that showed it."""
    stage: str = ""
    """convert, load or run."""
    symptom: str = ""
    """The failure without its particulars, such as "values", "shape", "SIGSEGV" or an error's outline."""
    traits: list[str] = field(default_factory=list)
    """The attributes, dtypes and encodings that minimizing could not take away. They are part of each trigger."""
    message: str = ""
    signal: str = ""
    stderr: str = ""
    stack: list[str] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    """One sentence for each rerun or observation that established the cause."""
    first_wrong_node: str = ""
    optimizer_pass: str = ""
    stability: Stability = "stable"
    model: list[SketchNode] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    newest: str = ""
    """What the runtime's newest release makes of the model, for a fault that the control shares."""
    fixed_in_newest: bool | None = None
    repro: str = ""
    """What the case's repro.py did on the target and on the control."""
    repro_misleads: bool = False
    case: str = ""
    """The model in which it was first met."""
    repeat: str = ""
    """The command that repeats it. Its case folder is `findings/<id>` in the report folder."""
    graph_ops: list[str] = field(default_factory=list)
    further_traits: list[str] = field(default_factory=list)
    signature: Signature | None = None
    """Only older reports have these three."""
    aliases: list[str] = field(default_factory=list)
    """The ids of the findings that were joined with it."""
    root_cause: str = ""
    """Names a fault that reruns showed to lie in no op."""
    triggers: list[Trigger] = field(default_factory=list)
    """One for each way in which it was brought about."""
    known_as: str = ""
    """The id of the entry that took it."""
    inherited: bool = False
    """It was met in the user's own build, and the published one fails that model in the same way."""
    regression: bool = False
    """It was met in the user's own build, and no published one fails so."""

    @property
    def is_shared(self) -> bool:
        return self.cause in ("optimizer", "converter", "runtime") if self.shared is None else self.shared

    @property
    def is_ports(self) -> bool:
        """Whether the port or the user's own build broke it."""
        return self.regression or not self.is_shared


@dataclass(frozen=True)
class Answer(Place):
    """Whether one of the user's models can be shipped to one target."""

    case: str
    answer: Literal["safe", "unsafe", "undecided"]
    reason: str
    cause: Cause | None = None
    compared_with: str = ""
    largest_error: float | None = None
    cosine: float | None = None
    """The lowest cosine similarity of any sample's output."""
    top1: float | None = None
    """The share of samples whose highest score is in the expected place."""
    advice: str = ""
    code: str = ""
    """The lines that set a cure, which was seen to work."""
    mended: str | None = None
    finding: str | None = None
    accepted: bool = False
    """The user's own known findings hold its fault."""
    unreadable: bool = False
    headline: str = ""
    """The first part of the reason, if `notes` has the rest."""
    notes: dict[str, str] = field(default_factory=dict)
    """By their labels."""
    allowed_error: float | None = None
    """For the element that has the largest error."""
    converted: str | None = None
    """The file that was checked, if the model had to be converted for the target."""
    rows: int = 0
    model_sha256: dict[str, str] = field(default_factory=dict)
    input_sha256: dict[str, str] = field(default_factory=dict)
    date: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def blocks(self) -> bool:
        return self.answer == "unsafe" and not self.accepted


@dataclass(frozen=True)
class Kernel(Place):
    """What the sweep saw of one op in one dtype: a cell of the map."""

    op: str
    dtype: str
    status: KernelStatus
    cases: int = 0
    """How many were compared."""
    wrong: int = 0
    detail: str = ""
    """What the first wrong case did, or why none ran."""
    findings: list[str] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)
    """The names of the cases that did not pass, which a later sweep is held against."""
    was: KernelStatus | None = None
    """Its status in the baseline, if that has the cell."""


@dataclass(frozen=True)
class SuiteTest:
    """One of the user's own tests, on a target and on its control."""

    test: str
    """pytest's node id."""
    arch: str
    outcome: Outcome
    on_control: Outcome
    output: str = ""
    control_output: str = ""
    """The outputs are kept where the outcomes differ. A crash's or a hang's has its stack."""
    known: bool = False
    """The baseline has the same difference."""
    seconds: Seconds = 0.0

    @property
    def differs(self) -> bool:
        return self.outcome != self.on_control

    @property
    def ran(self) -> bool:
        """Whether it says anything of the target."""
        return self.outcome in ("passed", "failed") or (self.differs and self.outcome != "skipped")

    @property
    def fails(self) -> bool:
        """Whether it fails the run."""
        return self.differs and not self.known


@dataclass(frozen=True)
class Unseen:
    """A known finding whose runtime, version and architecture ran, and that did not show."""

    id: str
    runtime: str
    reason: str


@dataclass(frozen=True)
class Part:
    """One run whose results are in a report. A merge counts each once, and checks that no shard is missing."""

    id: str
    campaign: str = ""
    """What its shards have in common: the seed and the options that choose the work."""
    shard: int = 1
    shards: int = 1
    compared: bool = True
    """Whether any model, kernel case or test passed or failed."""


@dataclass
class Reach:
    """The instructions that one emulated runtime reached."""

    libraries: dict[str, int] = field(default_factory=dict)
    growth: list[tuple[int, int]] = field(default_factory=list)
    """Pairs of the models run and the instructions reached by then."""


@dataclass
class Summary:
    models: int = 0
    executions: int = 0
    seconds: Seconds = 0.0
    seeds: list[int] = field(default_factory=list)
    complete: bool = True
    """False if the run was interrupted or stopped by an error."""
    error: str = ""
    parts: list[Part] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)
    """For a merged report, the work that its parts did not do."""
    fail_on: Literal["any", "port"] = "any"
    instructions: dict[str, int] = field(default_factory=dict)
    """How many of its libraries' instructions each emulated runtime reached, by "runtime@arch"."""
    kernel_cases: int = 0
    """Those that were compared, over all targets."""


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
    answers: list[Answer] = field(default_factory=list)
    reach: dict[str, Reach] = field(default_factory=dict)
    remembered: list[Finding] = field(default_factory=list)
    """The baseline's findings that were neither seen nor shown to be gone. They stay known for the next run."""
    supported: dict[str, list[str]] = field(default_factory=dict)
    """The probes that each runtime ran, such as "Conv:float32", by "runtime@arch/dialect"."""
    damped: dict[str, list[str]] = field(default_factory=dict)
    """By route, the ops that were drawn less often, since they kept showing one fault."""
    kernels: list[Kernel] = field(default_factory=list)
    tests: list[SuiteTest] = field(default_factory=list)

    @property
    def news(self) -> list[Finding]:
        """The findings that fail the run."""
        return [each for each in self.findings if not each.known and (each.is_ports or self.summary.fail_on == "any")]
