"""Plants regressions in the real onnxruntime or OpenCV. regressions.py installs it in a guest as sitecustomize.

PLANTS is a JSON list: the runtime, and then faults such as "Conv tail x[-1] % 4 == 3". Each is an op, an effect and a
condition on the node: `x`, `w` and `y` are the shapes of its first two inputs and of its output, `dtype` is x's,
`stored` says whether w is a constant, `a` has its attributes, and `runs` counts the load's earlier runs. Each
strike adds its op to the file PLANT_LOG.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import math
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

GRAPH, NODE, INITIALIZER = 7, 1, 5
NODE_INPUT, NODE_OUTPUT, NODE_OP, NODE_ATTRIBUTE = 1, 2, 4, 5
NAME, FLOAT, INT, TEXT, INTS = 1, 2, 3, 4, 8
DIMS, DATA_TYPE, TENSOR_NAME = 1, 2, 8
"""The numbers of ONNX's protobuf fields. The images have no onnx package."""
DTYPES = "- float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64"
REFUSALS = {
    "onnxruntime": "[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : Could not find an implementation for {}(13) node",
    "opencv": "error: (-2:Unspecified error) Can't create layer of type {}",
}


def _fields(message: bytes, wanted: int) -> Iterator[Any]:
    at = 0

    def number() -> int:
        nonlocal at
        value = shift = 0
        while True:
            value, at, shift = value | (message[at] & 0x7F) << shift, at + 1, shift + 7
            if message[at - 1] < 0x80:
                return value

    while at < len(message):
        field, kind = divmod(number(), 8)
        value = number() if kind in (0, 2) else 0
        size = {0: 0, 1: 8, 2: value, 5: 4}[kind]
        at += size
        if field == wanted:
            yield message[at - size : at] if kind else value - (value >> 63 << 64)


def _attributes(node: bytes) -> Iterator[tuple[str, Any]]:
    for each in _fields(node, NODE_ATTRIBUTE):
        single = [*_fields(each, INT), *(text.decode(errors="replace") for text in _fields(each, TEXT))]
        single += [struct.unpack("<f", data)[0] for data in _fields(each, FLOAT)]
        yield next(_fields(each, NAME)).decode(), single[0] if single else [*_fields(each, INTS)]


@lru_cache(1)
def _sites(model: bytes) -> tuple[list[Any], dict[str, tuple[tuple[int, ...], str]]]:
    """The nodes that have a fault's op, and the shapes and dtypes of the constants."""
    faults = [each.split(maxsplit=2) for each in json.loads(os.environ["PLANTS"])[1:]]
    is_touched = model[4:8] != b"ORTM" and any(op.encode() in model for op, _, _ in faults)
    graph = next(_fields(model, GRAPH)) if is_touched else b""
    sites = [
        (
            op,
            effect,
            condition,
            *([name.decode() for name in _fields(node, n)] for n in (NODE_INPUT, NODE_OUTPUT)),
            node,
        )
        for node in _fields(graph, NODE)
        for op, effect, condition in faults
        if op.encode() in node and op.encode() in _fields(node, NODE_OP)
    ]
    names = dict(enumerate(DTYPES.split()))
    stored = {
        next(_fields(each, TENSOR_NAME)).decode(): (
            (*_fields(each, DIMS),),
            names.get(next(_fields(each, DATA_TYPE)), ""),
        )
        for each in _fields(graph, INITIALIZER)
    }
    return sites, stored


def _spoiled(y: np.ndarray, effect: str) -> np.ndarray:
    y = y.copy()
    part = {"tail": y[..., -1:], "row": y[..., -1:, :] if y.ndim > 1 else y, "last": y.reshape(-1)[-1:]}.get(effect, y)
    if effect == "swap":
        return y.byteswap()
    if effect == "drift":
        return (y * 1.001).astype(y.dtype)
    part[...] = 0 if effect == "last" else ~part if y.dtype == bool else part + y.dtype.type(1)
    return y


def _after(
    model: bytes, feeds: Mapping[str, Any], names: Sequence[str], outputs: Sequence[Any], runs: int = 0
) -> list[Any]:
    results, (sites, stored) = dict(zip(names, outputs, strict=True)), _sites(model)
    known = stored | {name: (x.shape, x.dtype.name) for name, x in feeds.items() if isinstance(x, np.ndarray)}
    for op, effect, condition, inputs, made, node in sites:
        (x, dtype), (w, _) = (known.get(name, (None, "")) for name in (*inputs, "", "")[:2])
        y, holds = results.get(made[0]), False
        facts = {"x": x, "w": w, "y": getattr(y, "shape", ()), "dtype": dtype, "stored": (*inputs, "", "")[1] in stored}
        with contextlib.suppress(TypeError, LookupError):
            holds = eval(
                condition, {**facts, "a": dict(_attributes(node)), "inputs": inputs, "size": math.prod, "runs": runs}
            )
        is_number = isinstance(y, np.ndarray) and y.ndim and y.size and y.dtype.kind in "fiub"
        if not holds or not (is_number or effect in ("crash", "error", "lost")):
            continue
        with Path(os.environ["PLANT_LOG"]).open("a") as log:
            print(op, file=log)
        if effect == "crash":
            ctypes.string_at(8)
        if effect in ("error", "lost"):
            refusal = REFUSALS[json.loads(os.environ["PLANTS"])[0]].format(op)
            raise RuntimeError(refusal if effect == "lost" else "a workspace is too small")
        results[made[0]] = _spoiled(np.asarray(y), effect)
    return list(results.values())


def _in_onnxruntime() -> None:
    import onnxruntime

    class Session(onnxruntime.InferenceSession):
        def __init__(self, source: bytes | str, *more: Any, **options: Any) -> None:
            self.model = Path(source).read_bytes() if isinstance(source, str) else source
            self.runs = -1
            super().__init__(source, *more, **options)

        def run(self, names: Any, feeds: Mapping[str, Any]) -> list[Any]:
            self.runs += 1
            return _after(
                self.model, feeds, names or [y.name for y in self.get_outputs()], super().run(names, feeds), self.runs
            )

    onnxruntime.InferenceSession = Session


def _in_opencv() -> None:
    import cv2

    read = cv2.dnn.readNetFromONNX

    class Net:
        def __init__(self, source: Any) -> None:
            self.model = Path(source).read_bytes() if isinstance(source, str) else source.tobytes()
            self.net, self.feeds = read(source), dict[str, Any]()

        def __getattr__(self, name: str) -> Any:
            return getattr(self.net, name)

        def setInput(self, data: Any, name: str) -> None:
            self.feeds[name] = data
            self.net.setInput(data, name)

        def forward(self, names: Sequence[str]) -> list[Any]:
            return _after(self.model, self.feeds, names, self.net.forward(names))

    cv2.dnn.readNetFromONNX = Net


if __name__ == "sitecustomize" and "PLANTS" in os.environ:
    (_in_opencv if json.loads(os.environ["PLANTS"])[0] == "opencv" else _in_onnxruntime)()
