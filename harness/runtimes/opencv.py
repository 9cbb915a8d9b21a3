"""OpenCV's DNN module on its own CPU backend."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Job, Needs, Runtime, Unsupported

LACKS = re.compile(
    r"\(-213:|\(-210:|Can't create layer|[Uu]nsupported|not (yet )?supported|(is|are)n't supported|not implemented"
    r"|(does not|doesn't) support|[Oo]nly .{1,60} supported|supports? only|supported only|only supports?"
    r"|Unknown layer type|has no field named"
)
CHANNELS_LAST = ("graphdef",)


@contextmanager
def _honest_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if LACKS.search(str(error)):
            raise Unsupported(str(error)) from error
        raise


class OpenCV(Runtime):
    name = "opencv"
    formats = ("onnx", "graphdef", "caffe")
    modules = ("cv2",)
    extra = "opencv"
    fork_safe = True
    has_optimizer = True

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("python3-opencv",))

    def start(self) -> str:
        import cv2

        self.cv2 = cv2
        cv2.setNumThreads(0)
        return str(cv2.__version__)

    def load(self, job: Job) -> Any:
        dnn = self.cv2.dnn
        buffers = [np.frombuffer(data, np.uint8) for data in job.files.values()]
        if job.format == "onnx" and len(buffers) > 1:
            raise Unsupported("OpenCV's ONNX importer reads no external data")
        if job.format == "caffe" and not hasattr(dnn, "readNetFromCaffe"):
            raise Unsupported("OpenCV 5 reads no Caffe")
        reader = {"onnx": "readNetFromONNX", "graphdef": "readNetFromTensorflow", "caffe": "readNetFromCaffe"}
        with _honest_refusals():
            net = getattr(dnn, reader[job.format])(*buffers)
        net.enableFusion(job.optimize)
        # Winograd convolution is documented to trade accuracy for speed.
        if hasattr(net, "enableWinograd"):
            net.enableWinograd(False)
        return net

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        images_last = job.format in CHANNELS_LAST
        for name, data in job.inputs.items():
            if data.dtype != np.float32 and self.cv2.__version__.startswith("4."):
                raise Unsupported(f"OpenCV 4 computes in float32 only, and an input is {data.dtype}")
            if data.size == 0 or data.ndim == 0:
                raise Unsupported("OpenCV has no empty or rank-0 blobs")
            blob = data.transpose(0, 3, 1, 2) if images_last and data.ndim == 4 else data
            # Without this, the bindings read a last axis as an image's channels.
            mat = self.cv2.Mat(np.ascontiguousarray(blob), wrap_channels=False)
            with _honest_refusals():
                loaded.setInput(mat, name.removesuffix(":0"))
        names = [name.removesuffix(":0") for name in job.outputs] or loaded.getUnconnectedOutLayersNames()
        with _honest_refusals():
            outputs = loaded.forward(list(names))
        ranks = job.output_ranks or [None] * len(outputs)
        return [_normalized(output, rank, images_last) for output, rank in zip(outputs, ranks, strict=False)]


def _normalized(output: np.ndarray | None, rank: int | None, images_last: bool) -> np.ndarray:
    """OpenCV keeps images as NCHW, and pads ranks 0 and 1 to 2."""
    if output is None:
        raise Unsupported("OpenCV has no empty blobs")
    if images_last and output.ndim == 4:
        return output.transpose(0, 2, 3, 1)
    if output.ndim in (1, 2) and rank == 0 and output.size == 1:
        return output.reshape(())
    if output.ndim == 2 and rank == 1 and 1 in output.shape:
        return output.ravel()
    return output
