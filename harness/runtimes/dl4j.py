"""Deeplearning4j on the JVM: its importers for Keras, TensorFlow and ONNX, and its GraphRunner."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Declined, Job, Needs, Unsupported
from archdiff.harness.guest.relay import LIBRARY_VARIABLE, Crash, Relayed

IMPORTERS = {"keras-h5": "keras", "keras-h5-fixed": "keras", "graphdef": "Tensorflow", "onnx": "Onnx"}
JRE = ("default-jre-headless", "libgomp1")
NOT_IN_DL4J = re.compile(
    r"UnsupportedKerasConfigurationException|UnsupportedOperationException|NotImplemented"
    r"|[Uu]nsupported|not (yet |currently )?(supported|implemented)|[Oo]nly .{0,60}supported|supports only"
    r"|No import process defined for|Op type not registered|No OpKernel was registered"
    r"|Data types validation failed|failed check for (in|out)put \[\d+\], DataType"
)
CAUSE = re.compile(r'(?:\A|^Exception in thread "main" |^Caused by: )(\w+\.[\w.$]+)(?=[:\n]):? ?(.*?)\n\t', re.M | re.S)
NATIVE_REASON = re.compile(r"^(?:Op \[.*|Error at \[.*\]:\n.*)", re.M)
"""What an op that fails its validation prints. The exception does not have it."""
DRAWN_NAME = re.compile(r" with name \S+(?: and op type)?")
OWN_FRAME = re.compile(r"\tat org\.(?:nd4j|deeplearning4j)\.(?!common\.base)\S*?(\w+\.[\w$<>]+)\(")
NATIVE_FRAME = re.compile(r"^[CVv] +\[([^\]+]+)[^\]]*\] *(.*)", re.M)
JAVA_FRAME = re.compile(r"^[jJ] +(?:\d+%? +(?:c[12] +)?)?((?:[\w$]+\.)*([\w$]+)\.[\w$<>]+)\(", re.M)


class Dl4jLibrary(Relayed):
    interpreter, program, image = "java", "Dl4jWorker.java", "dl4j"
    slow = only_when_named = True
    first_choice = False

    def flags(self) -> list[str]:
        """Without archdiff's jars, Java follows CLASSPATH."""
        jars = os.environ.get(LIBRARY_VARIABLE)
        folders = ("user.home", "java.io.tmpdir", "org.bytedeco.javacpp.cachedir")
        return [
            *(("-cp", f"{jars}/*") if jars else ()),
            *(f"-D{name}={self.folder}" for name in folders),
            f"-XX:ErrorFile={str(self.crash_file).replace('%', '%%')}",
            *("-XX:-CreateCoredumpOnCrash", "-XX:-UsePerfData", "-XX:-OmitStackTraceInFastThrow"),
            *("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:+DisableExplicitGC"),  # for speed
            "-Dorg.bytedeco.javacpp.maxphysicalbytes=0",  # the supervisor watches the memory
            # Or a second thread frees one model's arrays and HDF5 objects during another, which then gets the blame.
            "-Dorg.bytedeco.javacpp.nopointergc=true",
        ]

    def crash_in(self, log: str) -> Crash | None:
        """The JVM ends every native crash with SIGABRT. Its error file has the real signal."""
        if not self.crash_file.exists():
            return None
        report = self.crash_file.read_text(errors="replace")
        signal = re.search(r"^# +(SIG[A-Z]+) ", report, re.M)
        native = report.partition("Native frames:")[2].partition("\n\n")[0] or report.replace("\n# ", "\n")
        found = NATIVE_FRAME.findall(native)[:8]
        frames = [(library, name or "?") for library, name in found if library != "libjvm.so" or found[0][0] == library]
        java = report.partition("Java frames:")[2].partition("\n\n")[0] or native
        frames += [(f"{owner}.java", name) for name, owner in JAVA_FRAME.findall(java.partition(" Dl4jWorker")[0])]
        heading = (line for line in report.partition("\n\n")[0].splitlines() if re.match(r"# +(SIG|JRE|[CVJj] )", line))
        return Crash(signal[1] if signal else "SIGABRT", frames, "\n".join(heading))

    def exception_in(self, trace: str) -> Exception:
        """The first cause, and the method of DL4J's that met it."""
        if not (causes := list(CAUSE.finditer(trace))):
            return RuntimeError(trace[-2000:])
        kind, text = causes[-1][1].rpartition(".")[2], DRAWN_NAME.sub("", causes[-1][2]).strip()[:1500]
        if "validation failed" in text and (reason := NATIVE_REASON.search(trace)):
            text += f": {' '.join(reason[0].split())}"
        if any(map(NOT_IN_DL4J.search, [text, *(each[0] for each in causes)])):
            return Unsupported(f"{kind}: {text}")
        place = OWN_FRAME.search(trace, causes[-1].start())
        return type(kind, (Exception,), {})(f"in {place[1]}: {text}" if place else text)

    @classmethod
    def importer_of(cls, format: str) -> str:
        raise NotImplementedError

    def prepare(self, job: Job) -> None:
        if (importer := self.importer_of(job.format)) in ("Tensorflow", "Onnx"):
            self.ask({"type": "prepare", "importer": importer, "outputs": []})

    def load(self, job: Job) -> Any:
        request = {"importer": self.importer_of(job.format), "path": str(job.path()), "outputs": list(job.outputs)}
        self.ask({"type": "load", **request}, job.inputs)

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        return [data for _, data in self.ask({"type": "run", "outputs": list(job.outputs)}, job.inputs)[1]]


class Dl4j(Dl4jLibrary):
    name = "dl4j"
    formats = tuple(IMPORTERS)
    writers = ("keras2-writer",)

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(JRE) if arch in ("x86_64", "aarch64") else Needs(missing="DL4J runs only on x86_64 and aarch64")

    @classmethod
    def importer_of(cls, format: str) -> str:
        return IMPORTERS[format]

    def describe(self, job: Job) -> dict[str, Any]:
        if self.importer_of(job.format) != "keras":
            raise Declined("DL4J cannot list a model's inputs")
        model = self.ask({"type": "describe", "path": str(job.path()), "outputs": []})[0]["config"]["config"]
        model = model if isinstance(model, dict) else {"layers": model}  # before Keras 2.2.3, a Sequential was a list
        layers = {each["config"]["name"]: each["config"] for each in model["layers"]}
        first, last = next(iter(layers)), next(reversed(layers))
        fed = [layers[name] for name, *_ in model.get("input_layers", [[first]])]
        if not all("batch_input_shape" in each for each in fed):
            raise Unsupported("DL4J reads only the files of Keras 1 and 2 that state their input's shape")
        inputs = [
            {"name": each["name"], "dtype": each.get("dtype") or "float32", "shape": each["batch_input_shape"]}
            for each in fed
        ]
        return {"inputs": inputs, "outputs": [name for name, *_ in model.get("output_layers", [[last]])]}


class Dl4jGraphRunner(Dl4jLibrary):
    """TensorFlow 1.15's C library behind ND4J's arrays."""

    name = "dl4j-graphrunner"
    formats = ("graphdef",)
    reusable = True

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(JRE) if arch == "x86_64" else Needs(missing="GraphRunner's TensorFlow is built only for x86_64")

    @classmethod
    def importer_of(cls, format: str) -> str:
        return "graphrunner"
