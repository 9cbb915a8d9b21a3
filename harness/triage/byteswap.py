"""Evidence of a byte swap: in the numbers that came back, and from a file whose raw tensors are big-endian."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from google.protobuf.message import DecodeError

from archdiff.generators.artifact import Artifact, Bounded
from archdiff.generators.graph import Constant, Encoding, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import is_narrow
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.triage.manner import MAX_ELEMENTS, is_reversed_in_groups

TELLING_BYTES = 4
"""Fewer could be in a file by chance."""
MISREAD = " tensors, which it reads in the machine's byte order"


def plain_model(encoding: Encoding) -> Model:
    """The least that shows whether a runtime can read an encoding at all."""
    image = Input("x", np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2))
    weights = Constant("w", np.array([1.5, 2.25, 3.1, 4.7], np.float32).reshape(2, 2, 1, 1), encoding)
    return Model.of(Graph((image,), (weights,), (Node("Conv", ("x", "w"), ("y",), {"kernel_shape": (1, 1)}),), ("y",)))


def swapped_versions(trial: Trial, only: str = "") -> Iterator[tuple[str, Artifact, str]]:
    """The trial's file with each of its encodings swapped, if the runtime got that file as it is."""
    if trial.artifact.format == trial.route.format.read_as and not trial.route.producer:
        yield from (each for each in with_swapped_tensors(trial.artifact) if only in ("", each[0]))


def same_outcome(one: Trial, other: Trial) -> bool:
    pairs = zip(one.outcome.outputs, other.outcome.outputs, strict=False)
    return one.fails_like(other) and all(a.tobytes() == b.tobytes() for a, b in pairs)


def with_swapped_tensors(artifact: Artifact) -> Iterator[tuple[str, Artifact, str]]:
    """Each version comes with one number that changed."""
    with contextlib.suppress(DecodeError, ValueError, KeyError):
        for swapped in kind_of(artifact.format).swapped(artifact):
            if example := next(filter(None, map(_example, swapped.samples)), None):
                yield swapped.encoding, replace(artifact, files=swapped.files), example


def _example(values: np.ndarray) -> str | None:
    for value in values:
        if value.tobytes() != value.tobytes()[::-1]:
            return _pair(value.byteswap(), value)
    return None


def _pair(swapped: np.generic, original: np.generic) -> str:
    return f"{swapped!s} is the {original.dtype} {original!s} with its bytes reversed"


def in_written_files(graph: Graph, files: Mapping[str, bytes]) -> str | None:
    """A dense constant that a producer's file holds with the bytes of its words reversed, and not as it should."""
    for constant in (each for each in graph.constants if each.encoding != "sparse"):
        if found := _reversed_in(constant.data, files):
            return f"{found[0]} holds the bytes of {constant.name} reversed within words of {found[1]}."
    return None


def reversed_tensor(graph: Graph, files: Mapping[str, bytes]) -> np.ndarray | None:
    """The same for any tensor of the graph, be it an attribute."""
    attributes = (value for node in graph.nodes for value in node.attrs.values() if isinstance(value, np.ndarray))
    tensors = [*(each.data for each in graph.constants if each.encoding != "sparse"), *attributes]
    return next((data for data in tensors if _reversed_in(data, files)), None)


def _reversed_in(tensor: np.ndarray, files: Mapping[str, bytes]) -> tuple[str, int] | None:
    """The file's name, and the size of the words."""
    if not _has_numbers(tensor):
        return None
    size = tensor.itemsize
    little = np.frombuffer(tensor.tobytes(), f"u{size}").astype(f"<u{size}").tobytes()
    for word in (each for each in (2, 4, 8) if each >= size > 1 and len(little) >= TELLING_BYTES):
        # It may swap the elements and then, by a wrong count, wider words. A tail of those is left out.
        big = np.frombuffer(little, f"u{size}").byteswap().tobytes()
        whole = len(little) - len(little) % word
        forms = [np.frombuffer(each[:whole], f"u{word}").byteswap().tobytes() for each in (little, big)]
        for name, data in files.items():
            if little not in data and any(form != little[:whole] and form in data for form in forms):
                return name, word
    return None


def in_wider_words(trial: Trial) -> str | None:
    """Names the fault if an output is right but for neighbours that changed places, as a too wide swap leaves them."""
    for expected, actual in zip(trial.artifact.expected, trial.outcome.outputs, strict=False):
        if (expected.shape, expected.dtype) != (actual.shape, actual.dtype) or not _has_numbers(actual):
            continue
        for word in (size for size in (4, 8) if size > actual.itemsize):
            if is_reversed_in_groups(expected, actual, word // actual.itemsize):
                return f"{8 * actual.itemsize}-bit elements, whose bytes it swaps in {8 * word}-bit words"
    return None


def _has_numbers(data: np.ndarray) -> bool:
    return data.dtype.kind in "iuf" or is_narrow(data.dtype)


def _right_values(expected: Bounded) -> np.ndarray:
    return expected.rounded().ravel()[:MAX_ELEMENTS]


def in_numbers(trial: Trial) -> str | None:
    """A wrong output, axis length or number in the message that is a byte swap of the right one."""
    for expected, actual in zip(trial.artifact.expected, trial.outcome.outputs, strict=False):
        if expected.shape != actual.shape:
            for right, wrong in zip(expected.shape, actual.shape, strict=False):
                if right != wrong and wrong == np.uint32(right).byteswap():
                    return f"The axis length {_pair(np.uint32(wrong), np.uint32(right))}."
        elif expected.dtype == actual.dtype and _has_numbers(actual) and actual.itemsize > 1:
            right_values, wrong_values = _right_values(expected), actual.ravel()[:MAX_ELEMENTS]
            bits = f"u{actual.itemsize}"
            differs = right_values.view(bits) != wrong_values.view(bits)
            swapped = differs & (right_values.view(bits).byteswap() == wrong_values.view(bits))
            if swapped.any() and swapped.sum() * 2 >= differs.sum():
                first = int(swapped.argmax())
                return f"The output {_pair(wrong_values[first], right_values[first])}."
    for text in re.findall(r"(?<![\w.])\d{8,20}(?![\w.])", trial.outcome.message):
        for kind in (np.uint32, np.uint64):
            if int(text) <= np.iinfo(kind).max and 0 < (small := kind(int(text)).byteswap()) < 256:
                return f"In the message, {_pair(kind(int(text)), small)}."
    return None
