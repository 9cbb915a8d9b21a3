"""What the host asks of a guest, and what comes back."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from archdiff.harness.guest import wire

MAX_TEXT = 20_000
STATUSES = ("ok", "unsupported", "error", "crash", "timeout", "broken")
STAGES = ("convert", "load", "run")


@dataclass(frozen=True, eq=False)
class Request:
    type: str
    """run, convert or describe."""
    format: str
    files: Mapping[str, bytes]
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    output_ranks: Sequence[int | None] = ()
    optimize: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)
    timeout: float = 30
    max_reply: int = 64 << 20
    trace: bool = False
    output_dtypes: Sequence[str] = ()

    def encode(self, number: int) -> bytes:
        header = {key: value for key, value in vars(self).items() if key not in ("files", "inputs")}
        return wire.encode({**header, "id": number}, list(self.inputs.items()), self.files)

    @classmethod
    def decode(cls, frame: bytes) -> Request:
        header, tensors, files = wire.read(io.BytesIO(frame.ljust(wire.PREFIX.size)).read, len(frame))
        known = {each.name: header[each.name] for each in fields(cls) if each.name in header}
        return cls(files=files, inputs=dict(tensors), **known)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a guest did with a request."""

    status: str
    """ok, unsupported, error, crash or timeout."""
    stage: str = ""
    outputs: Sequence[np.ndarray] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    message: str = ""
    signal: str = ""
    stderr: str = ""
    seconds: float = 0.0
    info: Any = None


def outcome_in(frame: wire.Frame, number: int) -> Outcome:
    header, tensors, files = frame
    seconds = header.get("seconds", 0.0)
    if header.get("id") != number or header.get("status") not in STATUSES or header.get("stage") not in STAGES:
        raise wire.WireError("a frame is no reply to the request")
    return Outcome(
        header["status"],
        header["stage"],
        [array for _, array in tensors],
        files,
        bounded_text(header.get("message", "")),
        bounded_text(header.get("signal", ""))[:40],
        bounded_text(header.get("stderr", "")),
        seconds if isinstance(seconds, float) and math.isfinite(seconds) else 0.0,
        header.get("info"),
    )


def bounded_text(value: object) -> str:
    return str(value)[-MAX_TEXT:].encode(errors="replace").decode()
