"""What a finding shows beside its cause: the differences, the native stack and the optimizer's pass."""

from __future__ import annotations

import bisect
import re
from dataclasses import replace

import numpy as np

from archdiff.generators.artifact import Artifact, Bounded
from archdiff.harness.compare import wrong_elements
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.stack import BEGIN, END
from archdiff.harness.guest.values import owners
from archdiff.harness.models.subject import Subject, type_text
from archdiff.harness.triage.manner import manner_of, part_of
from archdiff.harness.triage.reruns import Reruns
from archdiff.reports.results import Difference, Finding

SAMPLES = 6
PICTURE_SIDE = 64
MAX_OUTPUTS = 4
FRAME = re.compile(r"(?P<library>[^(]*)\((?P<symbol>[^+)]*)(?P<offset>[^)]*)\)")


def described(reruns: Reruns, finding: Finding, subject: Subject, trial: Trial, is_minimal: bool = True) -> Finding:
    """The finding with all that the trial shows."""
    return replace(
        finding,
        verdict=trial.verdict,
        stage=trial.outcome.stage,
        symptom=trial.symptom,
        ops=list(trial.artifact.ops),
        case=subject.name,
        producer=trial.producer,
        version=reruns.executor.version(trial.route),
        message=trial.detail,
        signal=trial.outcome.signal,
        stderr=trial.outcome.stderr[-4000:],
        stack=finding.stack or native_stack(reruns, trial),
        first_wrong_node=finding.first_wrong_node or (first_wrong_node(subject, trial) if is_minimal else ""),
        model=subject.sketch() if subject.size or not finding.model else finding.model,
        differences=differences(trial),
        optimizer_pass=finding.optimizer_pass or _pass_behind_root_cause(reruns, finding, trial),
    )


def _pass_behind_root_cause(reruns: Reruns, finding: Finding, trial: Trial) -> str:
    """A fault that lies in no op is one finding whichever pass shows it, so only its report names the pass."""
    is_open = finding.root_cause and trial.route.unoptimized and not trial.route.producer
    return optimizer_pass(reruns, trial.route, trial) if is_open else ""


def first_wrong_node(small: Subject, trial: Trial) -> str:
    comparison = trial.comparison
    return small.maker_of(comparison.output if comparison else 0) if comparison or small.size == 1 else ""


def differences(trial: Trial) -> list[Difference]:
    found = []
    names = list(owners(trial.artifact.outputs, trial.artifact.layouts))
    names = names or [f"output {index}" for index in range(len(trial.outcome.outputs))]
    for name, expected, actual in zip(names, trial.artifact.expected, trial.outcome.outputs, strict=False):
        difference = Difference(name, type_text(expected), type_text(actual))
        if difference.expected_type != difference.actual_type:
            found.append(difference)
        elif (wrong := wrong_elements(expected, actual)).any():
            samples = tuple(_sample(tuple(index), expected, actual) for index in np.argwhere(wrong)[:SAMPLES])
            counted = replace(difference, wrong=int(wrong.sum()), total=wrong.size, picture=_picture(wrong, expected))
            manner = manner_of(expected, actual, wrong, _operands(trial.artifact))
            found.append(replace(counted, samples=samples, manner=manner, part=part_of(wrong)))
        if len(found) == MAX_OUTPUTS:
            break
    return found


def _operands(artifact: Artifact) -> list[np.ndarray]:
    constants = artifact.origin[0].graph.constants if artifact.origin else ()
    return [*(data for data in artifact.inputs.values() if isinstance(data, np.ndarray)), *(x.data for x in constants)]


def _sample(index: tuple[int, ...], expected: Bounded, actual: np.ndarray) -> tuple[str, str, str, str]:
    value = np.asarray(expected.value)[index]
    allowed = 0 if expected.error is None else np.broadcast_to(expected.error, expected.shape)[index]
    shown = f"{value:.9g}" if expected.dtype.kind == "f" else str(value)
    return f"[{','.join(map(str, index))}]", shown, str(actual[index]), f"{allowed:.2g}"


def _picture(wrong: np.ndarray, expected: Bounded) -> tuple[str, ...]:
    """A large tensor is pooled, so that no wrong element is lost."""
    marks = np.where(wrong, 2, 0 if expected.error is None else np.isinf(expected.error))
    marks = marks.reshape(-1, marks.shape[-1] if marks.ndim else 1)
    for axis in (0, 1):
        step = -(-marks.shape[axis] // PICTURE_SIDE)
        marks = np.maximum.reduceat(marks, range(0, marks.shape[axis], step), axis)
    return tuple("".join(".?x"[mark] for mark in row) for row in marks)


def native_stack(reruns: Reruns, trial: Trial) -> list[str]:
    """Reruns a crash with the handler that prints the stack."""
    if not trial.outcome.signal:
        return []
    outcome = reruns.executor.run(trial.route, trial.artifact, trace=True).outcome
    if outcome.status != "crash":
        reruns.session(trial).retire_worker()  # it would keep the handler
    lines = outcome.stderr.partition(BEGIN)[2].partition(END)[0].split()
    frames = [_frame(found) for found in map(FRAME.match, lines) if found]
    # The handler's own frames lie between two runs of libffi's: its call to glibc, and the signal's call to it.
    ends = [index for index in range(1, len(frames)) if "libffi" in frames[index - 1] and "libffi" not in frames[index]]
    return frames[ends[1] + 1 if len(ends) > 1 else 0 :][:24]


def _frame(found: re.Match[str]) -> str:
    return f"{_demangled(found['symbol']) or '?'}{found['offset']} in {found['library'].rpartition('/')[2]}"


def _demangled(symbol: str) -> str:
    import cxxfilt  # it searches for its libraries when it is imported

    try:
        return cxxfilt.demangle(symbol[:1000])
    except cxxfilt.Error:
        return symbol


def ignored_by_compiler(reruns: Reruns, small: Subject, trial: Trial) -> str:
    """A trait that the failure needs, although the compiler's files are the same without it."""
    for plainer, trait in small.edits() if trial.route.preparation() else ():
        other = reruns.attempt(trial.route, plainer) if trait else None
        if other and other.passed and other.request.files == trial.request.files:
            return trait
    return ""


def optimizer_pass(reruns: Reruns, route: Route, trial: Trial) -> str:
    """The first of the runtime's passes that, switched off with those before it, ends this failure."""
    passes = route.runtime.passes

    def without(count: int) -> Trial:
        return reruns.run(replace(route, disabled_passes=passes[:count]), trial.artifact)

    if not passes or not without(len(passes)).passed:
        return ""
    # A later pass may step in for the guilty one, and fail in a way of its own.
    return passes[bisect.bisect_left(range(1, len(passes)), True, key=lambda n: not without(n).fails_like(trial))]
