"""OpenCV's DNN module on its own CPU backend."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Job, Needs, Runtime, Unsupported

LACKS = re.compile(
    r"\(-213:|\(-210:|Can't create layer|[Uu]nsupported|not (yet )?supported|(is|are)n't supported|not implemented"
    r"|(does not|doesn't) support|[Oo]nly .{1,60} supported|supports? only|supported only|only supports?"
    r"|Unknown layer type"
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


@contextmanager
def _parser_complaints() -> Iterator[None]:
    """Protobuf tells which field of a prototxt it does not know only on standard error."""
    stderr, notes = os.dup(2), os.memfd_create("stderr")
    os.dup2(notes, 2)
    try:
        yield
    except Exception as error:
        if unknown := re.search(
            r'Message type .* has no field named "\w+"', os.pread(notes, 4096, 0).decode("latin-1")
        ):
            raise Unsupported(unknown[0]) from error
        raise
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        os.close(notes)


class OpenCV(Runtime):
    name = "opencv"
    formats = ("onnx", "graphdef", "caffe")
    modules = ("cv2",)
    extra = "opencv"
    fork_safe = True
    has_optimizer = True
    repro = """
import cv2


def run(files, inputs, outputs, ranks, optimize):
    net = cv2.dnn.readNet(*files)
    net.enableFusion(optimize)
    net.enableWinograd(False)
    # OpenCV keeps images as NCHW, even those of a TensorFlow graph.
    nhwc = files[0].endswith(".pb")
    for name, data in inputs.items():
        blob = data.transpose(0, 3, 1, 2) if nhwc and data.ndim == 4 else data
        net.setInput(np.ascontiguousarray(blob), name.removesuffix(":0"))
    results = net.forward([name.removesuffix(":0") for name in outputs])
    results = [each.transpose(0, 2, 3, 1) if nhwc and each.ndim == 4 else each for each in results]
    # It also pads ranks 0 and 1 to 2.
    return [each.reshape((-1,) * rank) if rank < each.ndim <= 2 else each for each, rank in zip(results, ranks)]
"""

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
        with _honest_refusals(), _parser_complaints() if job.format == "caffe" else nullcontext():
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
            with _honest_refusals():
                loaded.setInput(np.ascontiguousarray(blob), name.removesuffix(":0"))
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
