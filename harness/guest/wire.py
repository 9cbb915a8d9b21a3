"""The wire format between host and worker, as described in docs/protocol.md. Both ends use this file."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from archdiff.harness.guest.values import NARROW_PREFIXES, Value, dtype_named, is_narrow, rebuild

TOO_LARGE = "far more than expected"
"""What a worker says of outputs whose shape is so wrong that it does not send them."""
PROTOCOL = 1
MAGIC = b"ADF1"
PREFIX = struct.Struct("<4sIQ")
MAX_HEADER = 16 << 20
MAX_RANK = 32
DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (
        *("bool", "float16", "float32", "float64", "complex64", "complex128"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}
DTYPE_NAMES = {(dtype.kind, dtype.itemsize): name for name, dtype in DTYPES.items()}

Tensors = Sequence[tuple[str, np.ndarray]]
Frame = tuple[dict[str, Any], list[tuple[str, np.ndarray]], dict[str, bytes]]


class WireError(Exception):
    """The bytes are no valid frame, or a value cannot be put in one."""


def encode(header: Mapping[str, Any], tensors: Tensors = (), files: Mapping[str, bytes] | None = None) -> bytes:
    blobs = []
    listed_tensors = []
    for name, array in tensors:
        dtype, blob = _tensor_bytes(array)
        listed_tensors.append((name, dtype, array.shape, len(blob)))
        blobs.append(blob)
    listed_files = [(name, len(data)) for name, data in (files or {}).items()]
    blobs += (files or {}).values()
    text = json.dumps({**header, "tensors": listed_tensors, "files": listed_files}).encode()
    return b"".join([PREFIX.pack(MAGIC, len(text), sum(map(len, blobs))), text, *blobs])


def _tensor_bytes(array: np.ndarray) -> tuple[str, bytes]:
    if array.dtype.kind in "OSU":
        items = array.ravel().tolist()
        items = [item.decode(errors="surrogateescape") if isinstance(item, bytes) else item for item in items]
        if all(isinstance(item, str) for item in items):
            return "string", json.dumps(items).encode()
    if is_narrow(array.dtype):
        return array.dtype.name, array.view(f"u{array.itemsize}").astype(f"<u{array.itemsize}").tobytes()
    name = DTYPE_NAMES.get((array.dtype.kind, array.dtype.itemsize))
    if name is None:
        raise WireError(f"archdiff cannot carry values of type {array.dtype}")
    return name, array.astype(DTYPES[name], copy=False).tobytes()


def read(take: Callable[[int], bytes], max_payload: int) -> Frame:
    """Reads one frame. `take` returns exactly as many bytes as it is asked for. Nothing in them is trusted."""
    magic, header_size, payload_size = PREFIX.unpack(take(PREFIX.size))
    if magic != MAGIC:
        raise WireError(f"a frame starts with {magic!r}")
    if header_size > MAX_HEADER or payload_size > max_payload:
        raise WireError(f"a frame announces {header_size + payload_size} bytes, which is over the limit")
    body = memoryview(take(header_size + payload_size))
    try:
        return _parse(json.loads(bytes(body[:header_size])), body[header_size:])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        raise WireError(f"a frame is malformed: {error!r:.200}") from error


def _parse(header: dict[str, Any], payload: memoryview) -> Frame:
    def cut(size: int) -> memoryview:
        nonlocal payload
        if not 0 <= size <= len(payload):
            raise ValueError("its sizes do not add up")
        blob, payload = payload[:size], payload[size:]
        return blob

    tensors = [(str(name), _tensor(dtype, shape, cut(size))) for name, dtype, shape, size in header.pop("tensors", ())]
    files = {checked_name(name): bytes(cut(size)) for name, size in header.pop("files", ())}
    if len(payload):
        raise ValueError("its sizes do not add up")
    return header, tensors, files


def _tensor(dtype: str, shape: list[int], blob: memoryview) -> np.ndarray:
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise ValueError("impossible shape")
    if dtype == "string":
        items = json.loads(bytes(blob))
        if len(items) != math.prod(shape) or not all(isinstance(item, str) for item in items):
            raise ValueError("impossible strings")
        return np.array(items, dtype=object).reshape(shape)
    if dtype.startswith(NARROW_PREFIXES):
        narrow = dtype_named(dtype)
        return np.frombuffer(blob, f"<u{narrow.itemsize}").astype(f"u{narrow.itemsize}").view(narrow).reshape(shape)
    # The copy is aligned, writable and in this machine's byte order.
    return np.frombuffer(blob, DTYPES[dtype]).astype(dtype).reshape(shape)


def input_sets(header: Mapping[str, Any], tensors: Tensors) -> list[dict[str, Value]]:
    """A request's sets of inputs, in the order in which they run."""
    rest = (array for _, array in tensors)
    sets = [dict(zip(each, rebuild(list(each.values()), rest), strict=True)) for each in header.get("sets", ())]
    return sets or [dict(tensors)]


def checked_name(name: str) -> str:
    """A file name that cannot leave the folder that it is written to."""
    parts = name.split("/")
    if len(name.encode()) > 1024 or "\0" in name or any(part in ("", ".", "..") for part in parts):
        raise ValueError(f"unsafe file name {name!r:.100}")
    return name
