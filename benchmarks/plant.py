"""Plants a regression in the real onnxruntime or OpenCV. regressions.py installs it in a guest as sitecustomize.

PLANT names the runtime, the op, the effect and a condition, such as "opencv Conv wrong rank=4". Each time that it
strikes, it adds a byte to the file that PLANT_LOG names.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

GRAPH, NODE, NODE_INPUT, NODE_OP, NODE_ATTRIBUTE, NAME = 7, 1, 1, 4, 5, 1
"""The numbers of ONNX's protobuf fields. The images have no onnx package."""
REFUSALS = {
    "onnxruntime": "[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : Could not find an implementation for {}(13) node",
    "opencv": "error: (-2:Unspecified error) Can't create layer of type {}",
}


def _fields(message: bytes, wanted: int) -> Iterator[bytes]:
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
        size = number() if kind == 2 else {1: 8, 5: 4}[kind] if kind else 0 * number()
        at += size
        if field == wanted:
            yield message[at - size : at]


def _holds(condition: str, node: bytes, feeds: Mapping[str, Any]) -> bool:
    """A condition on a shape or a dtype is one on the node's first input, where that is fed."""
    kind, _, value = condition.partition("=")
    if kind == "always":
        return True
    if kind == "attribute":
        return any(value.encode() in _fields(each, NAME) for each in _fields(node, NODE_ATTRIBUTE))
    x = feeds.get(next(_fields(node, NODE_INPUT), b"").decode())
    if x is None or not getattr(x, "ndim", 0):
        return False
    facts = {"dtype": x.dtype.name, "rank": x.ndim, "tail": x.shape[-1] % 4, "large": x.size > 32}
    return str(facts[kind]) == value


def _after(model: bytes, feeds: Mapping[str, Any], outputs: Sequence[Any]) -> list[Any]:
    runtime, op, effect, condition = os.environ["PLANT"].split()
    nodes = (node for graph in _fields(model, GRAPH) for node in _fields(graph, NODE))
    if not any(op.encode() in _fields(node, NODE_OP) and _holds(condition, node, feeds) for node in nodes):
        return list(outputs)
    with Path(os.environ["PLANT_LOG"]).open("ab") as log:
        log.write(b".")
    if effect == "crash":
        ctypes.string_at(8)
    if effect != "wrong":
        raise RuntimeError(REFUSALS[runtime].format(op) if effect == "lost" else "a workspace is too small")
    return [x + x.dtype.type(1) if getattr(x, "size", 0) and x.ndim and x.dtype.kind in "fiu" else x for x in outputs]


def _in_onnxruntime() -> None:
    import onnxruntime

    class Session(onnxruntime.InferenceSession):
        def __init__(self, source: bytes | str, *more: Any, **options: Any) -> None:
            self.model = Path(source).read_bytes() if isinstance(source, str) else source
            super().__init__(source, *more, **options)

        def run(self, names: Any, feeds: Mapping[str, Any]) -> list[Any]:
            return _after(self.model, feeds, super().run(names, feeds))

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
            return _after(self.model, self.feeds, self.net.forward(names))

    cv2.dnn.readNetFromONNX = Net


if __name__ == "sitecustomize" and "PLANT" in os.environ:
    (_in_opencv if os.environ["PLANT"].startswith("opencv") else _in_onnxruntime)()
