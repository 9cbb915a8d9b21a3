"""A route says where a model runs: its producer, its format, the runtime, the target and the runtime's set-up."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

from archdiff.harness import runtimes
from archdiff.harness.config.targets import NATIVE, Target, native
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.guest.adapter import CPU, Converter, Runtime, split_device
from archdiff.harness.models.formats import Format
from archdiff.reports.results import Gap, Tuning


@dataclass(frozen=True)
class Step:
    converter: type[Converter]
    target: Target


@dataclass(frozen=True)
class Route(Tuning):
    """A rerun for triage is the same route with one field changed. The cause is the field that made the difference."""

    runtime: type[Runtime]
    target: Target
    format: Format
    producer: Target | None = None
    """None is the usual place: the host, or the consumer's control for a file that only its version can read."""
    disabled_passes: tuple[str, ...] = ()

    @property
    def pin(self) -> str:
        """The runtime's release, if one was chosen."""
        pin = self.target.for_tool(self.runtime).pin
        return str(pin.version) if pin else ""

    @property
    def label(self) -> str:
        place = f"{self.producer.name}-to-{self.target.name}" if self.producer else self.target.name
        runtime = f"{self.runtime.name}=={self.pin}" if self.pin else self.runtime.name
        return "-".join([self.format.name, runtime, place, *self.tuning_words])

    @property
    def place(self) -> dict[str, Any]:
        """The keywords for a row of a report."""
        return {**self._names, **self.tuning}

    @property
    def _names(self) -> dict[str, Any]:
        return {"arch": self.target.name, "runtime": self.runtime.name, "format": self.format.name, "pin": self.pin}

    @property
    def options(self) -> dict[str, Any]:
        """What the adapter finds in `Job.options`."""
        passes = {"disabled_passes": self.disabled_passes} if self.disabled_passes else {}
        return {name: value for name, value in self.tuning.items() if name != "optimized"} | passes

    @property
    def has_own_build(self) -> bool:
        return self.target.is_own or bool(self.producer and self.producer.is_own)

    @property
    def on_control(self) -> Route:
        return replace(self, target=self.target.control)

    @property
    def at_home(self) -> Route:
        """The same file on the host, read by the format's own runtime."""
        readers = (
            each for each in runtimes.all_runtimes() if each.first_choice and self.format.read_as in each.formats
        )
        return Route(next(readers, self.runtime), native(), self.format, self.producer)

    @property
    def without_device(self) -> Route:
        """A device's control: the same build on the CPU."""
        is_optimizer = split_device(self.device)[0] == self.runtime.optimizer_device
        return replace(self, device=CPU, optimized=self.optimized and not is_optimizer)

    @property
    def guest(self) -> Target:
        """The target, in an image that also has what the device needs."""
        target, extra = self.target, self.runtime.device_packages(split_device(self.device)[0])
        if not (extra and target.is_stock):
            return target
        return replace(target, build=replace(target.build, packages=(*target.build.packages, *extra)))

    @property
    def unoptimized(self) -> Route | None:
        """None if that would change nothing."""
        return replace(self, optimized=False) if self.optimized and self.runtime.has_optimizer else None

    def tuned(self, tuning: Tuning) -> Route:
        return replace(self, **{axis.name: getattr(tuning, axis.name) for axis in fields(Tuning)})

    def writing(self, source: str) -> Step | None:
        """The step that makes this route's format from files in the format `source`, if one is needed."""
        saved_again = self.producer and self.format.is_direct and self.format.writers
        if source == self.format.read_as and not saved_again:
            return None
        names = [name for name in self.format.writers if name in self.runtime.writers] or self.format.writers
        writers = [runtimes.converter(name) for name in names]
        same_library = writers[0].needs(self.target.arch.name) == self.runtime.needs(self.target.arch.name)
        producer = self.producer or (self.target.on_this_machine if same_library and writers[0].fork_safe else native())
        steps = [self._step(each, producer) for each in writers]
        return next((each for each in steps if not why_missing(each.target, each.converter)), steps[0])

    def _step(self, converter: type[Converter], place: Target) -> Step:
        """A converter from the pinned library is of the same release."""
        pin = self.target.for_tool(converter).pin or place.for_tool(converter).pin
        return Step(converter, replace(place, pin=pin) if place.takes_pins else place)

    def preparation(self) -> Step | None:
        """The step that turns the format into the runtime's own, such as a compiler."""
        name = self.runtime.prepared_by(self.format.read_as, self.reader)
        return self._step(runtimes.converter(name), native()) if name else None

    def steps(self, source: str) -> list[Step]:
        return [step for step in (self.writing(source), self.preparation()) if step]

    @property
    def reader(self) -> str:
        return NATIVE if self.target.is_native else self.target.arch.name

    def why_missing(self, source: str) -> str:
        if self.producer and not self.producer.is_native and not self.format.writers:
            return f"only the host writes {self.format.name}"
        for step in self.steps(source):
            if reason := why_missing(step.target, step.converter):
                return f"{step.converter.name} on {step.target.name}: {reason}"
        return ""

    def gap(self, reason: str, required: bool = False) -> Gap:
        return Gap(reason, required, **self._names)
