"""Evidence of a byte swap: in the numbers that came back, and from a file whose raw tensors are big-endian."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from archdiff.generators.artifact import Artifact, Bounded
from archdiff.generators.graph import Constant, Encoding, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.executor import Trial
from archdiff.harness.given.onnx_files import dense_tensors, sparse_tensors

MAX_ELEMENTS = 1 << 16
ENCODINGS: tuple[Encoding, ...] = ("raw", "sparse", "external")
"""Those that store bytes as they are. Each is read by other code."""


def plain_model(encoding: Encoding) -> Model:
    """The least that shows whether a runtime can read an encoding at all."""
    image = Input("x", np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2))
    weights = Constant("w", np.array([1.5, 2.25, 3.1, 4.7], np.float32).reshape(2, 2, 1, 1), encoding)
    return Model.of(Graph((image,), (weights,), (Node("Conv", ("x", "w"), ("y",), {"kernel_shape": (1, 1)}),), ("y",)))


def swapped_versions(trial: Trial) -> Iterator[tuple[Encoding, Artifact, str]]:
    """The trial's file with each of its encodings swapped, if the runtime got that file as it is."""
    if trial.artifact.format == trial.route.format.read_as and not trial.route.producer:
        for encoding in ENCODINGS:
            if swapped := with_swapped_tensors(trial.artifact, encoding):
                yield encoding, *swapped


def with_swapped_tensors(artifact: Artifact, encoding: Encoding) -> tuple[Artifact, str] | None:
    """The file as a reader that ignores byte order would want it on a big-endian machine, and one number in it."""
    files = {name: bytearray(data) for name, data in artifact.files.items()}
    main = next(iter(files))
    try:
        if artifact.format == "onnx":
            message: Any = onnx.ModelProto.FromString(artifact.files[main])
            samples = list(_swap_onnx(message, files, encoding))
        elif artifact.format == "graphdef" and encoding == "raw":
            from archdiff.generators.formats.tf_messages import GraphDef

            message = GraphDef.FromString(artifact.files[main])
            samples = list(_swap_graphdef(message))
        else:
            return None
    except (DecodeError, ValueError, KeyError):
        return None
    example = next(filter(None, map(_example, samples)), None)
    swapped = {name: bytes(data) for name, data in files.items()} | {main: message.SerializeToString()}
    return (replace(artifact, files=swapped), example) if example else None


def _swap_onnx(model: onnx.ModelProto, files: dict[str, bytearray], encoding: Encoding) -> Iterator[np.ndarray]:
    for tensor in [each.values for each in sparse_tensors(model)] if encoding == "sparse" else dense_tensors(model):
        if (tensor.data_location == onnx.TensorProto.EXTERNAL) != (encoding == "external"):
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            count, offset = int(np.prod(tensor.dims)), int(place.get("offset", 0))
            values = np.frombuffer(files[place["location"]], dtype, count, offset)
            yield values[:64].copy()
            values.byteswap(inplace=True)
        elif tensor.raw_data:
            values = np.frombuffer(tensor.raw_data, dtype)
            yield values[:64].copy()
            tensor.raw_data = values.byteswap().tobytes()


def _swap_graphdef(graph: Any) -> Iterator[np.ndarray]:
    from archdiff.generators.formats.tf_messages import NUMPY_TYPES

    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        for attribute in node.attr.values():
            if attribute.tensor.tensor_content and attribute.tensor.dtype in NUMPY_TYPES:
                values = np.frombuffer(attribute.tensor.tensor_content, NUMPY_TYPES[attribute.tensor.dtype])
                yield values[:64].copy()
                attribute.tensor.tensor_content = values.byteswap().tobytes()


def _example(values: np.ndarray) -> str | None:
    for value in values:
        if value.tobytes() != value.tobytes()[::-1]:
            return _pair(value.byteswap(), value)
    return None


def _pair(swapped: np.generic, original: np.generic) -> str:
    return f"{swapped!s} is the {original.dtype} {original!s} with its bytes reversed"


def in_written_files(graph: Graph, files: Mapping[str, bytes]) -> str | None:
    """A dense constant that a producer's file holds big-endian and not little-endian."""
    for constant in (each for each in graph.constants if each.encoding != "sparse" and each.data.nbytes >= 16):
        values = constant.data.astype(constant.data.dtype.newbyteorder("<"))
        big, little = values.byteswap().tobytes(), values.tobytes()
        for name, data in files.items():
            if big in data and little not in data:
                return f"{name} holds the {len(big)} bytes of {constant.name} in big-endian order."
    return None


def in_wider_words(trial: Trial) -> str | None:
    """Names the fault if an output is right but for neighbours that changed places, as a too wide swap leaves them."""
    for expected, actual in zip(trial.artifact.expected, trial.outcome.outputs, strict=False):
        if (expected.shape, expected.dtype) != (actual.shape, actual.dtype) or actual.dtype.kind not in "iuf":
            continue
        right, wrong = _right_values(expected), actual.ravel()[:MAX_ELEMENTS]
        for word in (size for size in (4, 8) if size > actual.itemsize):
            group = word // actual.itemsize
            whole = right.size - right.size % group
            exchanged = right[:whole].reshape(-1, group)[:, ::-1].tobytes()
            if right[:whole].tobytes() != wrong[:whole].tobytes() == exchanged:
                return f"{8 * actual.itemsize}-bit elements, whose bytes it swaps in {8 * word}-bit words"
    return None


def _right_values(expected: Bounded) -> np.ndarray:
    return expected.rounded().ravel()[:MAX_ELEMENTS]


def in_numbers(trial: Trial) -> str | None:
    """A wrong output, axis length or number in the message that is a byte swap of the right one."""
    for expected, actual in zip(trial.artifact.expected, trial.outcome.outputs, strict=False):
        if expected.shape != actual.shape:
            for right, wrong in zip(expected.shape, actual.shape, strict=False):
                if right != wrong and wrong == np.uint32(right).byteswap():
                    return f"The axis length {_pair(np.uint32(wrong), np.uint32(right))}."
        elif expected.dtype == actual.dtype and actual.dtype.kind in "iuf" and actual.itemsize > 1:
            right_values, wrong_values = _right_values(expected), actual.ravel()[:MAX_ELEMENTS]
            bits = f"u{actual.itemsize}"
            differs = right_values.view(bits) != wrong_values.view(bits)
            swapped = differs & (right_values.byteswap().view(bits) == wrong_values.view(bits))
            if swapped.any() and swapped.sum() * 2 >= differs.sum():
                first = int(swapped.argmax())
                return f"The output {_pair(wrong_values[first], right_values[first])}."
    for text in re.findall(r"(?<![\w.])\d{8,20}(?![\w.])", trial.outcome.message):
        for kind in (np.uint32, np.uint64):
            if int(text) <= np.iinfo(kind).max and 0 < (small := kind(int(text)).byteswap()) < 256:
                return f"In the message, {_pair(kind(int(text)), small)}."
    return None
