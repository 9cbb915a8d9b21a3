"""The published wheels of each runtime, and a pin that chooses one release of them."""

from __future__ import annotations

from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from archdiff.harness.errors import UsageError
from archdiff.harness.guest.adapter import Tool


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


DISTRIBUTIONS = (
    Distribution("onnxruntime", ("onnxruntime", "onnxruntime-saver"), ("ml_dtypes",), "1.19"),
    Distribution("opencv-python-headless", ("opencv",), (), "4.10.0.84"),
    Distribution("tensorflow", ("tensorflow", "tflite-converter", "savedmodel-writer"), ("h5py",), "2.18", "numpy<2.6"),
    Distribution("ai-edge-litert", ("tflite",), (), "1.1"),
    Distribution("apache-tvm", ("tvm", "tvm-compiler"), ("onnx",)),
    Distribution("openvino", ("openvino",), (), "2024.4"),
    Distribution("h5py", ("h5py",), (), "3.11"),
)


def find(tool: str | type[Tool]) -> Distribution | None:
    """By a tool, its name or the wheel's name. An outside tool names its wheel in the attribute `distribution`."""
    if own := getattr(tool, "distribution", ""):
        return find(own) or Distribution(canonicalize_name(own))
    name = canonicalize_name(tool if isinstance(tool, str) else tool.name)
    return next((each for each in DISTRIBUTIONS if name in (each.name, *each.tools)), None)


def require(tool: str | type[Tool]) -> Distribution:
    if found := find(tool):
        return found
    name = tool if isinstance(tool, str) else tool.name
    raise UsageError(f"archdiff knows no wheel of {name}. Name one in its adapter's attribute `distribution`.")


@dataclass(frozen=True)
class Pin:
    distribution: Distribution
    version: Version

    @classmethod
    def of(cls, tool: str | type[Tool], version: str) -> Pin:
        try:
            return cls(require(tool), Version(version))
        except InvalidVersion:
            raise UsageError(f"{version!r} is no version. Name one release, as in onnxruntime==1.24.1.") from None

    def __str__(self) -> str:
        return f"{self.distribution.name}=={self.version}"

    def covers(self, tool: type[Tool]) -> bool:
        return find(tool) == self.distribution

    @property
    def requirements(self) -> tuple[str, ...]:
        numpy = "numpy<2" if self.version < Version(self.distribution.numpy_2_since) else self.distribution.numpy
        # Keras 2, which reads HDF5 files, left TensorFlow in 2.16 and follows its minor version.
        has_keras_3 = self.distribution.name == "tensorflow" and self.version >= Version("2.16")
        keras = [f"tf_keras<{self.version.major}.{self.version.minor + 1}"] if has_keras_3 else []
        return (str(self), numpy, *self.distribution.companions, *keras)
