"""Where does the fault live? Each rerun changes one field of the route, or the byte order of the file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast, get_args

from archdiff.generators.graph import Encoding
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.session import StartFailed
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import CPU
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.triage import byteswap, confirm, explain
from archdiff.harness.triage.reruns import Reruns
from archdiff.reports.results import Cause


@dataclass
class Diagnosis:
    bench: Route
    """The fastest route that shows the failure."""
    cause: Cause = "unknown"
    evidence: list[str] = field(default_factory=list)
    contrast: Route | None = None
    """A route that gets the model right. A smaller model has the same cause only if it still does."""
    control_fails: bool = False
    """The control fails too, but in another way."""
    shared: bool = False
    """The control is not right either, or the target is its own."""
    root_cause: str = ""
    """Names the fault, where the reruns showed it to be independent of the model's ops."""
    optimizer_pass: str = ""


class Placer:
    def __init__(self, reruns: Reruns) -> None:
        self._reruns = reruns
        self.targets: set[Target] = set()
        """Those under test. Other CPU models are not tried for a mere control or a published build."""

    def on_one_thread(self, subject: Subject, trial: Trial) -> Trial:
        """The trial itself, unless one thread fails alike."""
        alone = trial.route.threads > 1 and self._reruns.attempt(replace(trial.route, threads=1), subject)
        return alone.judged_like(trial) if alone and alone.fails_like(trial) else trial

    def most_direct(self, subject: Subject, trial: Trial) -> Trial:
        """A fault that the plain format shows too is the same fault, whatever it was saved as on the way."""
        trial = self.on_one_thread(subject, trial)
        if trial.route.device != CPU and (on_cpu := self._reruns.attempt(trial.route.without_device, subject)):
            trial = on_cpu.judged_like(trial) if on_cpu.fails_like(trial) else trial
        route = trial.route
        if not (route.format.plain and route.writing(trial.artifact.format)):
            return trial
        direct = replace(route, format=route.format.plain, producer=None)
        if (plain := self._reruns.attempt(direct, subject)) and plain.judged_like(trial).verdict == trial.verdict:
            return plain.judged_like(trial)
        # A runtime that misreads a model on the producer also saves it as it has read it.
        saver = None if route.format.is_direct else route.producer
        there = saver and self._reruns.attempt(replace(direct, target=saver), subject)
        return there if there and there.fails_like(trial) else trial

    def fails_on_cpu(self, subject: Subject, trial: Trial, tries: int) -> Trial | None:
        """For a flaky failure on a device, a run without the device that fails alike."""
        route = trial.route.without_device
        others = (self._reruns.attempt(route, subject, anew=True) for _ in range(tries * (route != trial.route)))
        return next((other.judged_like(trial) for other in others if other and other.fails_like(trial)), None)

    def diagnose(self, subject: Subject, trial: Trial, thorough: bool = True) -> Diagnosis:
        """Unless `thorough`, it leaves out the reruns that do not steer the minimizing."""
        found = Diagnosis(trial.route)
        steps = self._blames_device, self._blames_use, self._blames_producer, self._blames_target
        if not any(blames(subject, trial, found) for blames in steps):
            self._blame_runtime(subject, trial, found, thorough)
        is_of_a_port = found.cause in ("byte-order", "architecture", "cpu-model") and not found.root_cause
        if thorough and (found.cause == "optimizer" or (is_of_a_port and trial.route.unoptimized)):
            found.optimizer_pass = explain.optimizer_pass(self._reruns, found.bench, trial)
        return found

    def place_flaky(self, subject: Subject, trial: Trial, found: Diagnosis, seen: confirm.Flakiness) -> None:
        if seen.earlier:
            found.shared = confirm.control_fails_after(self._reruns, subject, trial, seen.earlier)
        elif trial.route.device != CPU:
            found.cause = "device" if seen.repeats else "unknown"
            found.evidence.append(f"The same build on the CPU did not fail so in {confirm.RETRIES} runs.")
        else:
            found.shared = self._control_fails(subject, trial, found, confirm.tries_for(trial))
            if confirm.needs_threads(self._reruns, trial):
                found.cause = "threads"
                found.evidence.append(f"On one thread it was right in all of {confirm.RETRIES} fresh workers.")

    def _blame_runtime(self, subject: Subject, trial: Trial, found: Diagnosis, thorough: bool) -> None:
        # A second fault on the target can hide that it takes threads or an earlier run.
        there = found.bench != trial.route and self._reruns.attempt(found.bench, subject)
        if there and self._blames_use(subject, there, found):
            return
        if (plain := found.bench.unoptimized) and self._passes(plain, subject, "With optimizations off", found):
            found.cause, found.contrast = "optimizer", plain
        elif trial.outcome.stage == "convert":
            found.cause = "converter"
            found.evidence.append(f"It fails in {trial.tool.name}, before the runtime sees the model.")
        elif thorough and self._blames_converter(subject, trial, found):
            found.cause = "converter"
        elif thorough and self._may_be_the_cpu(trial, found) and self._other_cpu_passes(subject, trial.route, found):
            found.cause = "cpu-model"
        elif trial.route.has_own_build:
            found.cause = "build"
        elif found.shared and not found.control_fails:
            found.cause = "runtime"
        if (
            thorough
            and found.cause == "runtime"
            and (trait := explain.ignored_by_compiler(self._reruns, subject, trial))
        ):
            found.cause = "converter"
            found.evidence.append(f"The converter writes the same files without {trait}, so it ignores that.")

    def _may_be_the_cpu(self, trial: Trial, found: Diagnosis) -> bool:
        """Another CPU model takes a guest of its own, which is wasted on what two architectures share."""
        is_computed = trial.symptom == "values" or trial.verdict == "crash"
        target = trial.route.target
        return is_computed and found.bench.target.arch == target.arch and target in self.targets

    def _passes(self, route: Route, subject: Subject, how: str, found: Diagnosis) -> bool:
        other = self._reruns.attempt(route, subject)
        if other:
            found.evidence.append(f"{how}: {summary(other)}")
        return bool(other and other.passed)

    def _blames_device(self, subject: Subject, trial: Trial, found: Diagnosis) -> bool:
        route, cpu = trial.route, trial.route.without_device
        if route.device == CPU or not (other := self._reruns.attempt(cpu, subject)) or other.fails_like(trial):
            return False
        found.cause, found.contrast = "device", cpu if other.passed else None
        found.evidence.append(f"The same build on the CPU: {summary(other)}")
        if route.on_control != route and (there := self._reruns.attempt(route.on_control, subject)):
            found.evidence.append(f"The same device on {route.target.control.name}: {summary(there)}")
            found.bench = route.on_control if there.fails_like(trial) else route
        return True

    def _blames_use(self, subject: Subject, trial: Trial, found: Diagnosis) -> bool:
        """Whether it takes several threads, or earlier runs on the same load."""
        route, artifact = trial.route, trial.artifact
        alone = replace(route, threads=1)
        if route != alone and self._passes(alone, subject, "On one thread", found):
            found.cause, found.contrast = "threads", alone
        elif artifact.before and self._reruns.run(route, replace(artifact, before=())).passed:
            found.cause = "rerun"
            found.evidence.append("On a fresh load, without the earlier inputs: right.")
        else:
            return False
        found.shared = self._control_fails(subject, trial, found, confirm.RACE_TRIES if found.cause == "threads" else 1)
        return True

    def _control_fails(self, subject: Subject, trial: Trial, found: Diagnosis, tries: int) -> bool:
        route = trial.route
        if route.on_control == route:
            return True
        for _ in range(tries):
            if (other := self._reruns.attempt(route.on_control, subject, anew=True)) is None or other.failed:
                break
        if other:
            found.evidence.append(f"The control on {route.target.control.name}: {summary(other)}")
        return bool(other and other.failed)

    def _blames_producer(self, subject: Subject, trial: Trial, found: Diagnosis) -> bool:
        producer = trial.route.producer
        if producer is None or not trial.route.writing(trial.artifact.format):
            return False
        control = producer.control
        elsewhere = replace(trial.route, producer=control)
        if control == producer or not self._passes(elsewhere, subject, f"Written on {control.name} instead", found):
            return False
        found.cause, found.contrast = "architecture", elsewhere
        if producer.arch.byte_order == "big":
            self._look_for_swap(trial, found)
            self._try_swapping_written(trial, found)
            if subject.graph and (sentence := byteswap.in_written_files(subject.graph, trial.written or {})):
                found.cause = "byte-order"
                found.root_cause = f"tensors that are written big-endian in {trial.route.format.name}"
                found.evidence.append(sentence)
        return True

    def _try_swapping_written(self, trial: Trial, found: Diagnosis) -> None:
        written = replace(trial.artifact, format=trial.route.format.read_as, files=trial.written or {})
        for encoding, mended, example in byteswap.with_swapped_tensors(written) if trial.written else ():
            if self._reruns.run(replace(trial.route, producer=None), mended).passed:
                found.cause = "byte-order"
                found.evidence.append(f"It is right with the written {encoding} tensors swapped: {example}.")
                return

    def _blames_target(self, subject: Subject, trial: Trial, found: Diagnosis) -> bool:
        """Returns False if the control fails too. If it does so in the same way, it becomes the bench."""
        route = trial.route
        control = route.on_control
        if control.target == route.target:
            found.evidence.append(f"It fails on {route.target.name}, which is this machine's own CPU.")
            found.shared = True
            return False
        try:
            versions = [self._reruns.executor.start(each, trial.artifact.format) for each in (route, control)]
            other = self._reruns.run(control, subject.artifact(route.format))
        except (Unavailable, StartFailed) as error:
            found.evidence.append(f"There is no control to compare with: {error}")
            self._look_for_swap(trial, found)
            return found.cause == "byte-order" or not route.has_own_build
        found.evidence.append(
            f"The control, {route.runtime.name} {versions[1]} on {control.target.name}: {summary(other)}"
        )
        if other.fails_like(trial) and (control.has_own_build or not route.has_own_build):
            found.shared, found.bench = True, route if route.has_own_build else control
            return False
        if route.target.arch.byte_order == "big":
            self._try_swapped_file(trial, control, other, found)
            self._look_for_swap(trial, found)
        if other.passed:
            found.contrast = control
        if found.cause == "byte-order":
            return True
        if route.has_own_build and not (
            other.passed and control.has_own_build and control.target.arch != route.target.arch
        ):
            found.contrast = None  # the published build is that already
            return False
        if not other.passed:
            found.control_fails, found.shared = other.failed, other.failed and other.verdict in (trial.verdict, "crash")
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
        if route.unoptimized:
            self._passes(route.unoptimized, subject, "With optimizations off", found)
        return True

    def _try_swapped_file(self, trial: Trial, control: Route, other: Trial, found: Diagnosis) -> None:
        for encoding, artifact, example in byteswap.swapped_versions(trial):
            mended = self._reruns.run(trial.route, artifact)
            if mended.passed or mended.ends_like(other):
                found.evidence.append(
                    f"With the file's {encoding} tensors byte-swapped, {trial.route.target.name} gives what the "
                    f"control gave. So it reads little-endian data as big-endian: {example}."
                )
            elif other.passed and byteswap.same_outcome(self._reruns.run(control, artifact), trial):
                found.evidence.append(f"With the {encoding} tensors swapped, the control fails identically: {example}.")
            elif other.failed and not mended.ends_like(trial) and self._always_swaps(trial.route, encoding):
                found.evidence.append(f"It ends otherwise with the file's {encoding} tensors byte-swapped: {example}.")
            else:
                continue
            found.cause = "byte-order"
            if encoding not in get_args(Encoding) or self._always_swaps(trial.route, encoding):
                found.root_cause = encoding + byteswap.MISREAD
            return

    def _always_swaps(self, route: Route, encoding: str) -> bool:
        """Whether even the plainest model shows it. If not, the fault belongs to some op, and must stay apart."""
        if encoding not in get_args(Encoding):
            return False
        route = replace(route, format=FORMATS[route.format.read_as])
        plain = self._reruns.attempt(route, GraphSubject("plain", byteswap.plain_model(cast(Encoding, encoding))))
        versions = byteswap.with_swapped_tensors(plain.artifact) if plain and plain.failed else ()
        return any(self._reruns.run(route, artifact).passed for each, artifact, _ in versions if each == encoding)

    @staticmethod
    def _look_for_swap(trial: Trial, found: Diagnosis) -> None:
        if sentence := byteswap.in_numbers(trial):
            found.cause = "byte-order"
            found.evidence.append(sentence)
        elif root_cause := byteswap.in_wider_words(trial):
            found.cause, found.root_cause = "byte-order", found.root_cause or root_cause
            found.evidence.append("The output has the right elements, in reverse order within each word.")

    def _blames_converter(self, subject: Subject, trial: Trial, found: Diagnosis) -> bool:
        """Whether the runtime gets the same graph right from a format that it reads without a converter."""
        route = found.bench
        if not route.steps(trial.artifact.format) or self._is_right_at_home(subject, route, found):
            return False
        for format in FORMATS.values():
            direct = replace(route, format=format, producer=None)
            reads = format.by_default and format.is_direct and format.read_as in route.runtime.formats
            if reads and not direct.preparation() and (other := self._reruns.attempt(direct, subject)):
                found.evidence.append(f"The same graph as {format.name}, with no converter: {summary(other)}")
                if other.verdict != "unsupported":
                    return other.passed
        return False

    def _is_right_at_home(self, subject: Subject, route: Route, found: Diagnosis) -> bool:
        """Whether the format's own runtime gets the converted file right."""
        home = route.at_home
        is_other = home.runtime is not route.runtime and not (route.format.is_direct or route.preparation())
        return is_other and self._passes(home, subject, f"The converted file on {home.runtime.name}", found)

    def _other_cpu_passes(self, subject: Subject, route: Route, found: Diagnosis) -> bool:
        return any(
            self._passes(replace(route, target=sibling), subject, f"On the CPU model {sibling.name}", found)
            for sibling in _siblings(route.target)
        )


def _siblings(target: Target) -> Iterator[Target]:
    if target.is_native or target.build.command:
        return
    if target.cpu and target.without_cpu_model.is_emulated:
        yield target.without_cpu_model
    if target.arch.plain_cpu and target.cpu != target.arch.plain_cpu:
        yield target.on_cpu(target.arch.plain_cpu)


def summary(trial: Trial) -> str:
    detail = " ".join(trial.detail.split())[:160]
    return "right." if trial.verdict == "pass" else f"{trial.verdict} ({detail})."
