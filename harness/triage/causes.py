"""Establishes a failure's cause by reruns: on the control, unoptimized, on another CPU model, in another encoding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from archdiff.generators.artifact import Inexpressible
from archdiff.generators.graph import Encoding
from archdiff.harness.errors import Unavailable
from archdiff.harness.executor import Executor, Trial
from archdiff.harness.routes import FORMATS, Route
from archdiff.harness.subjects import GraphSubject, Subject
from archdiff.harness.targets import Target, control_of
from archdiff.harness.triage import byteswap
from archdiff.reports.results import Cause


@dataclass
class Diagnosis:
    cause: Cause = "unknown"
    evidence: list[str] = field(default_factory=list)
    bench: Route | None = None
    """The fastest route that shows the failure."""
    contrast: Route | None = None
    """A route that gets the model right. A smaller model has the same cause only if it still does."""
    control_differs: bool = False
    """The control is not right either, but in another way."""
    mechanism: str = ""
    """Names the fault, where the reruns showed it to be independent of the model's ops."""


class Examiner:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._swaps: dict[tuple[Route, Encoding], bool] = {}

    def attempt(self, route: Route, subject: Subject) -> Trial | None:
        """None if the model cannot go that way."""
        try:
            return self._executor.run(route, subject.artifact(route.format))
        except (Inexpressible, Unavailable):
            return None

    def diagnose(self, subject: Subject, trial: Trial, thorough: bool = True) -> Diagnosis:
        """Unless `thorough`, it leaves out the reruns that do not steer the shrinking."""
        found = Diagnosis(bench=trial.route)
        if self._blames_producer(subject, trial, found) or self._blames_target(subject, trial, found):
            return found
        assert found.bench
        if trial.route.optimize and trial.route.runtime.has_optimizer:
            plain = replace(found.bench, optimize=False)
            if self._passes(plain, subject, "With optimizations off", found):
                found.cause, found.contrast = "optimizer", plain
                return found
        if trial.outcome.stage == "convert":
            found.cause = "converter"
            found.evidence.append(f"It fails in {trial.tool.name}, before the runtime sees the model.")
        elif thorough and self._blames_converter(subject, trial, found):
            found.cause = "converter"
        elif thorough and self._other_cpu_passes(subject, trial.route, found):
            found.cause = "cpu-model"
        elif not found.control_differs:
            found.cause = "runtime"
        return found

    def _passes(self, route: Route, subject: Subject, how: str, found: Diagnosis) -> bool:
        other = self.attempt(route, subject)
        if other:
            found.evidence.append(f"{how}: {_summary(other)}")
        return bool(other and other.passed)

    def _blames_producer(self, subject: Subject, trial: Trial, found: Diagnosis) -> bool:
        producer = trial.route.producer
        if producer is None or not trial.route.writing(trial.artifact.format, self._executor.settings):
            return False
        control = control_of(producer, self._executor.settings)
        elsewhere = replace(trial.route, producer=control)
        if control == producer or not self._passes(elsewhere, subject, f"Written on {control.name} instead", found):
            return False
        found.cause, found.contrast = "architecture", elsewhere
        if producer.arch.byte_order == "big":
            self._look_for_swap(trial, found)
            self._try_swapping_written(trial, found)
            if subject.graph and (sentence := byteswap.in_written_files(subject.graph, trial.written or {})):
                found.cause = "byte-order"
                found.mechanism = f"tensors that are written big-endian in {trial.route.format.name}"
                found.evidence.append(sentence)
        return True

    def _try_swapping_written(self, trial: Trial, found: Diagnosis) -> None:
        if not trial.written or trial.route.format.read_as not in ("onnx", "onnx-optimized"):
            return
        for encoding in byteswap.ENCODINGS:
            if swapped := byteswap.with_swapped_tensors(replace(trial.artifact, files=trial.written), encoding):
                mended = replace(swapped[0], format=trial.route.format.read_as)
                if self._executor.run(replace(trial.route, producer=None), mended).passed:
                    found.cause = "byte-order"
                    found.evidence.append(f"It is right with the written {encoding} tensors swapped: {swapped[1]}.")
                    return

    def _blames_target(self, subject: Subject, trial: Trial, found: Diagnosis) -> bool:
        """Returns False if the control fails too. If it does so in the same way, it becomes the bench."""
        route = trial.route
        control = route.on_control(self._executor.settings)
        if control.target == route.target:
            found.evidence.append(f"It fails on {route.target.name}, which is this machine's own CPU.")
            return False
        try:
            versions = [self._executor.start(each, trial.artifact.format) for each in (route, control)]
            other = self._executor.run(control, subject.artifact(route.format))
        except Unavailable as error:
            found.evidence.append(f"There is no control to compare with: {error}")
            self._look_for_swap(trial, found)
            return True
        found.evidence.append(
            f"The control, {route.runtime.name} {versions[1]} on {control.target.name}: {_summary(other)}"
        )
        if other.fails_like(trial):
            found.bench = control
            return False
        if route.target.arch.byte_order == "big":
            self._try_swapped_file(trial, control, other, found)
            self._look_for_swap(trial, found)
        if other.passed:
            found.contrast = control
        if found.cause == "byte-order":
            return True
        if not other.passed:
            found.control_differs = True
            return False
        if versions[0] != versions[1]:
            found.evidence.append(
                f"That proves nothing, since the target has version {versions[0]}. Give the target a control of the "
                "same version, or rebuild both images after `archdiff images prune --all`."
            )
        elif control.target.arch == route.target.arch and route.target.cpu:
            found.cause = "cpu-model"
        else:
            found.cause = "cpu-model" if self._other_cpu_passes(subject, route, found) else "architecture"
        if route.optimize and route.runtime.has_optimizer:
            self._passes(replace(route, optimize=False), subject, "With optimizations off", found)
        return True

    def _try_swapped_file(self, trial: Trial, control: Route, other: Trial, found: Diagnosis) -> None:
        for encoding, artifact, example in byteswap.swapped_versions(trial):
            mended = self._executor.run(trial.route, artifact)
            if mended.passed or mended.ends_like(other):
                found.evidence.append(
                    f"With the file's {encoding} tensors byte-swapped, {trial.route.target.name} gives what the "
                    f"control gave. So it reads little-endian data as big-endian: {example}."
                )
            elif other.passed and _same_outcome(self._executor.run(control, artifact), trial):
                found.evidence.append(f"With the {encoding} tensors swapped, the control fails identically: {example}.")
            else:
                continue
            found.cause = "byte-order"
            if self._always_swaps(trial.route, encoding):
                found.mechanism = f"{encoding} tensors, which it reads in the machine's byte order"
            return

    def _always_swaps(self, route: Route, encoding: Encoding) -> bool:
        """Whether even the plainest model shows it. If not, the fault belongs to some op, and must stay apart."""
        if (route, encoding) not in self._swaps:
            route_as_drawn = replace(route, format=FORMATS[route.format.read_as])
            plain = self.attempt(route_as_drawn, GraphSubject("plain", byteswap.plain_model(encoding)))
            swapped = plain and plain.failed and byteswap.with_swapped_tensors(plain.artifact, encoding)
            self._swaps[route, encoding] = bool(swapped and self._executor.run(route_as_drawn, swapped[0]).passed)
        return self._swaps[route, encoding]

    @staticmethod
    def _look_for_swap(trial: Trial, found: Diagnosis) -> None:
        if sentence := byteswap.in_numbers(trial):
            found.cause = "byte-order"
            found.evidence.append(sentence)
        elif mechanism := byteswap.in_wider_words(trial):
            found.cause, found.mechanism = "byte-order", found.mechanism or mechanism
            found.evidence.append("The output has the right elements, in reverse order within each word.")

    def _blames_converter(self, subject: Subject, trial: Trial, found: Diagnosis) -> bool:
        """Whether the runtime gets the same graph right from a format that it reads without a converter."""
        route = found.bench or trial.route
        if not (route.preparation() or route.writing(trial.artifact.format, self._executor.settings)):
            return False
        for format in FORMATS.values():
            direct = replace(route, format=format, producer=None)
            reads = format.by_default and format.read_as == format.written and format.read_as in route.runtime.formats
            if reads and not direct.preparation() and (other := self.attempt(direct, subject)):
                found.evidence.append(f"The same graph as {format.name}, with no converter: {_summary(other)}")
                if other.verdict != "unsupported":
                    return other.passed
        return False

    def _other_cpu_passes(self, subject: Subject, route: Route, found: Diagnosis) -> bool:
        return any(
            self._passes(replace(route, target=sibling), subject, f"On the CPU model {sibling.name}", found)
            for sibling in _siblings(route.target)
        )


def _siblings(target: Target) -> Iterator[Target]:
    if target.is_native or target.build.command:
        return
    if target.cpu:
        usual = replace(target, name=target.name.partition(":")[0], cpu=None)
        if usual.is_emulated:
            yield usual
    if target.arch.plain_cpu and target.cpu != target.arch.plain_cpu:
        yield target.on_cpu(target.arch.plain_cpu)


def _same_outcome(one: Trial, other: Trial) -> bool:
    pairs = zip(one.outcome.outputs, other.outcome.outputs, strict=False)
    return one.fails_like(other) and all(a.tobytes() == b.tobytes() for a, b in pairs)


def _summary(trial: Trial) -> str:
    detail = " ".join(trial.detail.split())[:160]
    return "right." if trial.verdict == "pass" else f"{trial.verdict} ({detail})."
