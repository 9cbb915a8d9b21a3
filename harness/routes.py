"""A route takes a model from its producer, in one format and through any converters, to a runtime on a target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from archdiff.harness import runtimes
from archdiff.harness.guest.adapter import Converter, Runtime
from archdiff.harness.guests import why_missing
from archdiff.harness.settings import Settings
from archdiff.harness.targets import NATIVE, Target, control_of, native
from archdiff.reports.results import Gap


@dataclass(frozen=True)
class Format:
    name: str
    dialect: str
    source: str
    """What the host writes. Its artifacts are in the format `written`."""
    read_as: str
    """What a runtime must list among its formats."""
    writers: tuple[str, ...] = ()
    """Converters that make it from the source on a producer. The first that can be had there is used."""
    by_default: bool = True

    @property
    def written(self) -> str:
        return "onnx" if self.dialect == "onnx" else "keras-config" if self.dialect == "keras" else self.source


FORMATS = {
    format.name: format
    for format in (
        Format("onnx", "onnx", "onnx", "onnx", ("onnx-writer",)),
        *(
            Format(name, "onnx", name, "onnx", ("onnx-writer",), by_default=False)
            for name in ("onnx-raw", "onnx-typed", "onnx-external", "onnx-sparse")
        ),
        Format("onnx-optimized", "onnx", "onnx", "onnx-optimized", ("onnxruntime-saver",), by_default=False),
        Format("ort", "onnx", "onnx", "ort", ("onnxruntime-saver",), by_default=False),
        Format("graphdef", "tensorflow", "graphdef", "graphdef"),
        Format("savedmodel", "tensorflow", "graphdef", "savedmodel", ("savedmodel-writer",)),
        Format("tflite", "tensorflow", "graphdef", "tflite", ("tflite-converter",)),
        Format("keras-h5", "keras", "keras-config", "keras-h5", ("keras-writer", "h5py-writer")),
        Format("keras", "keras", "keras-config", "keras", ("keras-writer",)),
        Format("keras-weights", "keras", "keras-weights", "keras-weights", ("h5py-writer",)),
        Format("caffe", "caffe", "caffe", "caffe"),
    )
}


@dataclass(frozen=True)
class Step:
    converter: type[Converter]
    target: Target


@dataclass(frozen=True)
class Route:
    runtime: type[Runtime]
    target: Target
    format: Format
    producer: Target | None = None
    """None is the usual place: the host, or the consumer's control for a file that only its version can read."""
    optimize: bool = True
    false_refusal: str = field(default="", compare=False)
    """The symptom of a refusal that reruns have contradicted. On this route it counts as an error."""

    @property
    def label(self) -> str:
        place = f"{self.producer.name}-to-{self.target.name}" if self.producer else self.target.name
        return f"{self.format.name}-{self.runtime.name}-{place}{'' if self.optimize else '-unoptimized'}"

    def on_control(self, settings: Settings) -> Route:
        return replace(self, target=control_of(self.target, settings))

    def writing(self, source: str, settings: Settings) -> Step | None:
        """The step that makes this route's format from files in the format `source`, if one is needed."""
        if source == self.format.read_as and not (source == "onnx" and self.producer):
            return None
        writers = [runtimes.converter(name) for name in self.format.writers]
        same_library = writers[0].needs(self.target.arch.name) == self.runtime.needs(self.target.arch.name)
        usual = control_of(self.target, settings) if same_library and writers[0].fork_safe else native()
        producer = self.producer or usual
        return Step(next((each for each in writers if not why_missing(producer, each)), writers[0]), producer)

    def preparation(self) -> Step | None:
        """The step that turns the format into the runtime's own, such as a compiler."""
        name = self.runtime.prepared_by(self.format.read_as, self.reader)
        return Step(runtimes.converter(name), native()) if name else None

    @property
    def reader(self) -> str:
        return NATIVE if self.target.is_native else self.target.arch.name

    def why_missing(self, source: str, settings: Settings) -> str:
        if self.producer and not self.producer.is_native and not self.format.writers:
            return f"only the host writes {self.format.name}"
        for step in (self.writing(source, settings), self.preparation()):
            if step and (reason := why_missing(step.target, step.converter)):
                return f"{step.converter.name} on {step.target.name}: {reason}"
        return ""


@dataclass(frozen=True)
class Matrix:
    """What the user asked for. Empty runtimes or formats mean the defaults."""

    targets: Sequence[Target]
    runtimes: Sequence[type[Runtime]] = ()
    all_runtimes: bool = False
    formats: Sequence[Format] = ()
    all_formats: bool = False
    producers: Sequence[Target] = ()
    optimizations: Sequence[bool] = (True,)

    def runtimes_for(self, target: Target) -> list[type[Runtime]]:
        if self.runtimes:
            return list(self.runtimes)
        everything = [runtimes.runtime(name) for name in runtimes.runtime_names()]
        if self.all_runtimes:
            return everything
        if self.formats:
            everything = [each for each in everything if any(f.read_as in each.formats for f in self.formats)]
        defaults = ("onnxruntime", "opencv") if target.is_stock and not target.build.wheels else ("onnxruntime",)
        if target.is_native:
            return [each for each in everything if not why_missing(target, each)] or everything[:1]
        return [each for each in everything if each.name in defaults] or everything[:1]

    def modes_of(self, runtime: type[Runtime]) -> Sequence[bool]:
        return self.optimizations if runtime.has_optimizer else (True,)

    def plan(self, settings: Settings) -> tuple[list[Route], list[Gap]]:
        """The routes for generated models. A runtime that was named and has none is a required gap."""
        routes, gaps = [], []
        for target in self.targets:
            for runtime in self.runtimes_for(target):
                required = bool(self.runtimes)
                if reason := why_missing(target, runtime):
                    gaps.append(Gap(target.name, runtime.name, reason, required=required))
                    continue
                reasons = {
                    route: route.why_missing(route.format.written, settings) for route in self._routes(target, runtime)
                }
                usable = [route for route, reason in reasons.items() if not reason]
                routes += usable
                required = required and not usable
                gaps += [
                    Gap(target.name, runtime.name, reason, route.format.name, required)
                    for route, reason in reasons.items()
                    if reason
                ]
                if not reasons:
                    reason = f"it reads only {', '.join(runtime.formats)}"
                    gaps.append(Gap(target.name, runtime.name, reason, required=required))
        return routes, list(dict.fromkeys(gaps))

    def _routes(self, target: Target, runtime: type[Runtime]) -> Iterator[Route]:
        for format in self.formats or FORMATS.values():
            # A runtime's own saved formats are most of what a producer is for.
            saved = self.producers and format.read_as != "onnx"
            if format.read_as in runtime.formats and (self.formats or self.all_formats or format.by_default or saved):
                for producer in self.producers or (None,):
                    yield from (Route(runtime, target, format, producer, mode) for mode in self.modes_of(runtime))
