"""The published packages of each runtime, and a pin that chooses one release of them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from archdiff.harness.errors import UsageError
from archdiff.harness.guest.adapter import Tool


class MavenVersion(Version):
    """Ordered as the nearest Python version, and spelled as Maven does: 1.0.0-beta7 comes before 1.0.0-M2.1."""

    def __init__(self, text: str) -> None:
        self._spelling = text.strip().lower().replace("-m", "-M")
        super().__init__(re.sub(r"-M(\d+\.)", r"-M\1post", self._spelling).replace("-M", "rc"))

    def __str__(self) -> str:
        return self._spelling


@dataclass(frozen=True)
class Distribution:
    name: str
    tools: tuple[str, ...] = ()
    companions: tuple[str, ...] = ()
    """What the adapters import beside it."""
    numpy_2_since: str = "0"
    """Earlier releases were built for numpy 1, and many of them do not declare that."""
    numpy: str = "numpy"
    """What the later ones need, where they declare too little."""
    maven_releases: tuple[str, ...] = ()
    """If Maven has it and not pip, the releases that the adapter was written for. The last is the usual one."""
    debian: str = ""
    """Debian's package, whose suites have releases for the architectures without wheels."""

    def version(self, text: str) -> Version:
        return MavenVersion(text) if self.maven_releases else Version(text)


DISTRIBUTIONS = (
    Distribution(
        "onnxruntime", ("onnxruntime", "onnxruntime-saver"), ("ml_dtypes",), "1.19", debian="python3-onnxruntime"
    ),
    Distribution("opencv-python-headless", ("opencv",), (), "4.10.0.84", debian="python3-opencv"),
    Distribution("tensorflow", ("tensorflow", "tflite-converter", "savedmodel-writer"), ("h5py",), "2.18", "numpy<2.6"),
    Distribution("ai-edge-litert", ("tflite",), (), "1.1"),
    Distribution("apache-tvm", ("tvm", "tvm-compiler"), ("onnx",)),
    Distribution("openvino", ("openvino",), (), "2024.4"),
    Distribution("h5py", ("h5py",), (), "3.11", debian="python3-h5py"),
)
DL4J = Distribution(
    "dl4j",
    ("dl4j", "dl4j-graphrunner"),
    maven_releases=("1.0.0-beta7", "1.0.0-M1", "1.0.0-M1.1", "1.0.0-M2", "1.0.0-M2.1"),
)
DL4J_MODULES = (
    "org.deeplearning4j:deeplearning4j-modelimport",
    "org.nd4j:nd4j-native-platform",
    "org.nd4j:nd4j-tensorflow",
)
DL4J_IMPORTERS = ("org.nd4j:samediff-import-tensorflow", "org.nd4j:samediff-import-onnx")
WEB_PACKAGE, WEB_RELEASE = "onnxruntime-web", "1.31.1"
"""What wasm32 runs, unless another release is named. Its control needs a wheel of the same number."""


def release_of(debians_version: str) -> Version | None:
    """None for a candidate or a snapshot."""
    found = re.fullmatch(r"(?:\d+:)?(\d+(?:\.\d+)*)(?:[+.~](?:dfsg|ds|repack)[\w.]*)?-[^-]+", debians_version)
    return Version(found[1]) if found else None


def find(tool: str | type[Tool]) -> Distribution | None:
    """By a tool, its name or the wheel's name. An outside tool names its wheel in the attribute `distribution`."""
    if own := getattr(tool, "distribution", ""):
        return find(own) or Distribution(canonicalize_name(own))
    name = canonicalize_name(tool if isinstance(tool, str) else tool.name)
    return next((each for each in DISTRIBUTIONS if name in (each.name, *each.tools)), None)


def in_maven(tool: str | type[Tool]) -> Distribution | None:
    return DL4J if (tool if isinstance(tool, str) else tool.name) in DL4J.tools else None


def require(tool: str | type[Tool]) -> Distribution:
    if found := find(tool) or in_maven(tool):
        return found
    name = tool if isinstance(tool, str) else tool.name
    raise UsageError(f"archdiff knows no wheel of {name}. Name one in its adapter's attribute `distribution`.")


@dataclass(frozen=True)
class Pin:
    distribution: Distribution
    version: Version
    debian_first: bool = False
    """Whether Debian's build goes before the wheel. A control follows its target in this."""

    @classmethod
    def of(cls, tool: str | type[Tool], version: str) -> Pin:
        try:
            return cls(require(tool), require(tool).version(version))
        except InvalidVersion:
            raise UsageError(f"{version!r} is no version. Name one release, as in onnxruntime==1.24.1.") from None

    def __str__(self) -> str:
        return f"{self.distribution.name}=={self.version}"

    def covers(self, tool: type[Tool]) -> bool:
        return (find(tool) or in_maven(tool)) == self.distribution

    @property
    def requirements(self) -> tuple[str, ...]:
        if self.distribution == DL4J:
            importers = DL4J_IMPORTERS if self.version >= MavenVersion("1.0.0-M2") else ()
            return tuple(f"{module}:{self.version}" for module in (*DL4J_MODULES, *importers))
        numpy = "numpy<2" if self.version < Version(self.distribution.numpy_2_since) else self.distribution.numpy
        # Keras 2, which reads HDF5 files, left TensorFlow in 2.16 and follows its minor version.
        has_keras_3 = self.distribution.name == "tensorflow" and self.version >= Version("2.16")
        keras = [f"tf_keras<{self.version.major}.{self.version.minor + 1}"] if has_keras_3 else []
        return (str(self), numpy, *self.distribution.companions, *keras)
