"""The formats that `--format` names: what the host writes for each, and which converters finish it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    name: str
    dialect: str
    source: str
    """What the host's writer is asked for."""
    written: str
    """The format of the files that it gives."""
    read_as: str
    """What a runtime must list among its formats."""
    writers: tuple[str, ...] = ()
    """Converters that make it from those files on a producer. The first that can be had there is used."""
    by_default: bool = True
    saved_as: str = ""
    """What the converter is asked for, if that is not `read_as`."""

    @property
    def is_direct(self) -> bool:
        """Whether a runtime reads it as the host wrote it."""
        return self.written == self.read_as

    @property
    def has_opsets(self) -> bool:
        return self.dialect == "onnx"

    @property
    def plain(self) -> Format | None:
        """The format that it only saves again. A fault that shows in both is one fault."""
        return FORMATS[self.source] if self.dialect == "onnx" else None


H5_WRITERS = ("keras-writer", "h5py-writer", "keras2-writer")
FORMATS = {
    format.name: format
    for format in (
        Format("onnx", "onnx", "onnx", "onnx", "onnx", ("onnx-writer",)),
        *(
            Format(name, "onnx", name, "onnx", "onnx", ("onnx-writer",), by_default=False)
            for name in ("onnx-raw", "onnx-typed", "onnx-external", "onnx-sparse")
        ),
        Format("onnx-optimized", "onnx", "onnx", "onnx", "onnx-optimized", ("onnxruntime-saver",), by_default=False),
        Format("ort", "onnx", "onnx", "onnx", "ort", ("onnxruntime-saver",), by_default=False),
        Format("graphdef", "tensorflow", "graphdef", "graphdef", "graphdef"),
        Format("savedmodel", "tensorflow", "graphdef", "graphdef", "savedmodel", ("savedmodel-writer",)),
        Format("tflite", "tensorflow", "graphdef", "graphdef", "tflite", ("tflite-converter",)),
        Format("keras-h5", "keras", "keras-config", "keras-config", "keras-h5", H5_WRITERS),
        Format("keras-h5-fixed", "keras", "keras-config", "keras-config", "keras-h5-fixed", ("keras2-writer",)),
        Format("keras", "keras", "keras-config", "keras-config", "keras", ("keras-writer",)),
        Format(
            "keras-weights",
            "keras",
            "keras-weights",
            "keras-config",
            "keras-weights",
            ("h5py-writer",),
            True,
            "keras-h5",
        ),
        Format("caffe", "caffe", "caffe", "caffe", "caffe"),
    )
}
