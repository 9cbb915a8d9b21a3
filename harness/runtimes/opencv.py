"""OpenCV's DNN module on its own CPU backend."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Declined, Job, Miss, Needs, Runtime, Unsupported

LACKS = re.compile(
    r"\(-213:|\(-210:|Can't create layer|[Uu]nsupported|not (yet )?supported|(is|are)n't supported|not implemented"
    r"|(does not|doesn't) support|[Oo]nly .{1,60} supported|supports? only|supported only|only supports?"
    r"|layout is expected|Unknown layer type|Only .{1,60} are allowed"
)
ON_IMAGES = ("ResizeBilinear", "ResizeNearestNeighbor", "LRN")
"""They have no data_format, since they know only NHWC."""
REARRANGING = ("Reshape", "Transpose", "Squeeze", "ExpandDims", "Pack")
"""What is known of their input's layout says nothing about their output's."""
MAX_CONVENTIONS = 15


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


class Blob(np.ndarray):
    """cv2.Mat, which Debian leaves out. The bindings would read the last of a plain array's three axes as channels."""

    wrap_channels = False


class OpenCV(Runtime):
    name = "opencv"
    formats = ("onnx", "graphdef", "caffe")
    modules = ("cv2",)
    extra = "opencv"
    fork_safe = True
    has_optimizer = reusable = True
    axes = ("threads",)
    by_default = "images"

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("python3-opencv",))

    @classmethod
    def other_conventions(
        cls, format: str, files: Mapping[str, bytes], ranks: Mapping[str, int]
    ) -> Sequence[Mapping[str, Any]]:
        """Where no node states a layout, some of its layers take four axes for NCHW and others take them as written."""
        images = {name.partition(":")[0] for name, rank in ranks.items() if rank == 4}
        parts = _without_layout(next(iter(files.values()))) if format == "graphdef" and images else ()
        groups = [sorted(part & images) for part in parts if part & images]
        choices = (each for size in range(len(groups), 0, -1) for each in itertools.combinations(groups, size))
        return [{"as_written": list(itertools.chain(*each))} for each in itertools.islice(choices, MAX_CONVENTIONS)]

    @classmethod
    def declared_limit(cls, miss: Miss) -> str:
        """From the manual's entries for Net::setInput, Mat::dims and Mat::empty. Bytes are converted to float32."""
        is_version_4 = miss.version.startswith("4.")
        for data in miss.inputs:
            if is_version_4 and data.dtype != np.float32:
                return f"OpenCV 4 computes in float32 only, and an input is {data.dtype}"
            if is_version_4 and data.ndim < 2:
                return f"A Mat of OpenCV 4 has at least two axes, and an input has the shape {list(data.shape)}"
            if data.size == 0:
                return "OpenCV takes a Mat without elements for no array at all, and an input is one"
        return ""

    @classmethod
    def code_for(cls, format: str, optimize: bool, options: Mapping[str, Any]) -> str:
        threads = [f"cv2.setNumThreads({options['threads']})"] if "threads" in options else []
        return "\n".join([*threads, *([] if optimize else ["net.enableFusion(False)"])])

    @classmethod
    def usage(cls, job: Job) -> str:
        def as_nchw(name: str, rank: int | None) -> bool:
            as_written = job.options.get("as_written", ())
            return job.format == "graphdef" and rank == 4 and name.partition(":")[0] not in as_written

        reader = {"onnx": "ONNX", "graphdef": "Tensorflow", "caffe": "Caffe"}[job.format]
        lines = ["import cv2", "", f"net = cv2.dnn.readNetFrom{reader}({', '.join(map(ascii, job.files))})"]
        lines += cls.code_for(job.format, job.optimize, job.options).splitlines()
        if any(data.ndim == 3 for data in job.inputs.values()):  # it would take the last axis for channels
            lines += ["Blob = type('Blob', (np.ndarray,), {'wrap_channels': False})", "cv2._registerMatType(Blob)"]
        for name, data in job.inputs.items():
            blob = ".transpose(0, 3, 1, 2).copy()" if as_nchw(name, data.ndim) else ".view(Blob)" * (data.ndim == 3)
            lines.append(f"net.setInput(inputs[{name!a}]{blob}, {name.removesuffix(':0')!a})")
        names = [_last_writer(job.data, n) if job.format == "caffe" else n.removesuffix(":0") for n in job.outputs]
        is_last = job.format == "graphdef" and len(names) == 1  # the importer may drop its name
        lines.append("outputs = [net.forward()]" if is_last else f"outputs = list(net.forward({names!a}))")
        for index, (name, rank) in enumerate(zip(job.outputs, job.output_ranks, strict=False)):
            if as_nchw(name, rank):
                lines.append(f"if outputs[{index}].ndim == 4:  # OpenCV keeps images as NCHW")
                lines.append(f"    outputs[{index}] = outputs[{index}].transpose(0, 2, 3, 1)")
        return "\n".join(lines)

    def start(self) -> str:
        import cv2

        self.cv2, self._is_version_4 = cv2, cv2.__version__.startswith("4.")
        cv2.setNumThreads(0)
        cv2._registerMatType(Blob)
        return str(cv2.__version__)

    def load(self, job: Job) -> Any:
        dnn = self.cv2.dnn
        self.cv2.setNumThreads(job.threads if job.threads > 1 else 0)
        sources: list[Any] = [np.frombuffer(data, np.uint8) for data in job.files.values()]
        if job.format == "onnx" and len(sources) > 1:  # external data is found by the model's path
            sources = [str(job.path())]
        if job.format == "caffe" and not hasattr(dnn, "readNetFromCaffe"):
            raise Unsupported("OpenCV 5 reads no Caffe")
        reader = {"onnx": "readNetFromONNX", "graphdef": "readNetFromTensorflow", "caffe": "readNetFromCaffe"}
        if not hasattr(dnn, reader[job.format]):
            raise Unsupported(f"this OpenCV has no {reader[job.format]}")
        with _honest_refusals(), _parser_complaints() if job.format == "caffe" else nullcontext():
            net = getattr(dnn, reader[job.format])(*sources)
        net.enableFusion(job.optimize)
        # Winograd convolution is documented to trade accuracy for speed.
        if hasattr(net, "enableWinograd"):
            net.enableWinograd(False)
        return net

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        def images_last(name: str) -> bool:
            return job.format == "graphdef" and name.partition(":")[0] not in job.options.get("as_written", ())

        for name, data in job.inputs.items():
            blob = data.transpose(0, 3, 1, 2) if images_last(name) and data.ndim == 4 else data
            with _honest_refusals():
                loaded.setInput(np.asarray(blob, order="C").view(Blob), name.removesuffix(":0"))
        names = [name.removesuffix(":0") for name in job.outputs] or loaded.getUnconnectedOutLayersNames()
        if job.format == "graphdef" and not {*names} <= {*loaded.getLayerNames()}:
            # The importer folds a last BiasAdd or Identity into the layer before it, and the name goes with it.
            names = loaded.getUnconnectedOutLayersNames()
            if len(job.outputs) != 1 or len(names) != 1:
                raise Declined("OpenCV's importer has dropped an output's name")
        if job.format == "caffe":  # OpenCV knows a result by its layer's name, which need not be the blob's
            names = [_last_writer(job.data, name) for name in names]
        with _honest_refusals():
            outputs = loaded.forward(list(names))
        ranks = job.output_ranks or [None] * len(outputs)
        outputs = list(map(_normalized, outputs, ranks, map(images_last, job.outputs or names)))
        return list(map(_retyped, outputs, job.output_dtypes)) if job.output_dtypes and self._is_version_4 else outputs


def _last_writer(prototxt: bytes, blob: str) -> str:
    text = re.sub(r"#.*", "", prototxt.decode(errors="replace"))
    for layer in reversed(re.split(r"\blayer\s*:?\s*\{", text)[1:]):
        tops, name = (
            re.findall(r"\btop\s*:\s*[\"'](.*?)[\"']", layer),
            re.search(r"\bname\s*:\s*[\"'](.*?)[\"']", layer),
        )
        if name and blob in tops:
            return name[1] if len(tops) == 1 else blob
    return blob


def _without_layout(data: bytes) -> list[set[str]]:
    """The parts of a GraphDef that no data_format reaches. Each has one layout throughout. It runs on the host."""
    from google.protobuf.message import DecodeError

    from archdiff.generators.formats.tf_messages import GraphDef

    try:
        nodes = GraphDef.FromString(data).node
    except DecodeError:
        return []
    neighbours = defaultdict(set)
    for node in (node for node in nodes if node.op not in REARRANGING):
        for source in (name.lstrip("^").partition(":")[0] for name in node.input):
            neighbours[source].add(node.name)
            neighbours[node.name].add(source)
    stated = {node.name for node in nodes if "data_format" in node.attr or node.op in ON_IMAGES}
    parts, seen = [], set[str]()
    for name in (node.name for node in nodes if node.name not in seen):
        part, frontier = set[str](), {name}
        while frontier:
            part |= frontier
            frontier = {other for each in frontier for other in neighbours[each]} - part
        seen |= part
        parts.append(part)
    return [part for part in parts if not part & stated]


def _retyped(output: np.ndarray, dtype: str) -> np.ndarray:
    """OpenCV 4 answers in float32 where a model has booleans or indices, and keeps uint8 as int8 less 128."""
    if (dtype, output.dtype) == ("uint8", np.int8):
        return output.view(np.uint8) ^ 128
    if dtype.startswith("float") and dtype != "float32":
        raise Unsupported(f"OpenCV 4 computes in float32 only, and an output is {dtype}")
    with np.errstate(all="ignore"):
        retyped = output.astype(dtype)
    return retyped if np.array_equal(retyped, output) else output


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
