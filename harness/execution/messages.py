"""What the host asks of a guest, and what comes back."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any

import numpy as np

from archdiff.harness.guest import wire
from archdiff.harness.guest.adapter import Placement
from archdiff.harness.guest.values import TENSOR, Layout, Value, flatten, is_narrow, owners

MAX_TEXT = 20_000
STATUSES = ("ok", "unsupported", "error", "crash", "timeout", "broken")
PRECISIONS = ("float32", "tf32", "float16", "bfloat16")
STAGES = ("convert", "load", "run")


@dataclass(frozen=True, eq=False)
class Request:
    type: str
    """run, convert, describe, devices or script."""
    format: str
    files: Mapping[str, bytes]
    inputs: Mapping[str, Value] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    output_ranks: Sequence[int | None] = ()
    optimize: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)
    timeout: float = 30
    max_reply: int = 64 << 20
    trace: bool = False
    output_dtypes: Sequence[str] = ()
    before: Sequence[Mapping[str, Value]] = ()
    """Sets of inputs that the same load runs first."""

    @property
    def features(self) -> set[str]:
        """What it needs beyond one set of numpy's own tensors. A worker's hello lists those that it has."""
        layouts, tensors = flatten(value for each in (*self.before, self.inputs) for value in each.values())
        needs = {"sets": self.before or layouts, "narrow": any(is_narrow(each.dtype) for each in tensors)}
        return {name for name, needed in needs.items() if needed}

    def encode(self, number: int) -> bytes:
        header = {key: value for key, value in vars(self).items() if key not in ("files", "inputs", "before")}
        sets, tensors = [], list[tuple[str, np.ndarray]]()
        for inputs in (*self.before, self.inputs):
            layouts, arrays = flatten(inputs.values())
            sets.append(dict(zip(inputs, layouts or [TENSOR] * len(inputs), strict=True)))
            tensors += zip(owners(list(inputs), layouts), arrays, strict=True)
        return wire.encode({**header, "id": number, "sets": sets}, tensors, self.files)

    @classmethod
    def decode(cls, frame: bytes) -> Request:
        header, tensors, files = wire.read(io.BytesIO(frame.ljust(wire.PREFIX.size)).read, len(frame))
        known = {each.name: header[each.name] for each in fields(cls) if each.name in header}
        *before, inputs = wire.input_sets(header, tensors)
        return cls(files=files, inputs=inputs, before=tuple(before), **known)


@dataclass(frozen=True, eq=False)
class Outputs:
    """What one run gave."""

    tensors: Sequence[np.ndarray] = ()
    layouts: list[Layout] | None = None
    set: int = 0
    """The number of its inputs among the request's."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a guest did with a request."""

    status: str
    """ok, unsupported, error, crash or timeout."""
    stage: str = ""
    runs: Sequence[Outputs] = (Outputs(),)
    """The last is the one that is judged."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    message: str = ""
    signal: str = ""
    stderr: str = ""
    seconds: float = 0.0
    info: Any = None
    declined: bool = False
    """The refusal is archdiff's own, and not the runtime's."""
    placement: Placement | None = None
    """Only for a model that ran to its end with a device."""

    @property
    def outputs(self) -> Sequence[np.ndarray]:
        return self.runs[-1].tensors


def outcome_in(frame: wire.Frame, number: int, sets: int) -> Outcome:
    header, tensors, files = frame
    seconds, rest = header.get("seconds", 0.0), (array for _, array in tensors)
    if header.get("id") != number or header.get("status") not in STATUSES or header.get("stage") not in STAGES:
        raise wire.WireError("a frame is no reply to the request")
    try:
        listed = header.get("runs") or [[0, None, len(tensors)]]
        runs = [Outputs(list(islice(rest, count)), layouts, index) for index, layouts, count in listed]
        if "runs" in header and {run.set for run in runs} != {*range(sets)}:
            raise ValueError("a set of inputs has no outputs")
    except (TypeError, ValueError) as error:
        raise wire.WireError(f"a reply's runs are malformed: {error}") from error
    return Outcome(
        header["status"],
        header["stage"],
        runs,
        files,
        bounded_text(header.get("message", "")),
        bounded_text(header.get("signal", ""))[:40],
        bounded_text(header.get("stderr", "")),
        seconds if isinstance(seconds, float) and math.isfinite(seconds) else 0.0,
        header.get("info"),
        bool(header.get("declined")),
        _placement(header.get("placement")),
    )


def _placement(said: Any) -> Placement | None:
    match said:
        case None:
            return None
        case {"on_device": int(there), "nodes": int(nodes), "precision": str(precision)} if 0 <= there <= nodes:
            if precision in PRECISIONS:
                return Placement(there, nodes, precision)
    raise wire.WireError("a reply's placement is malformed")


def bounded_text(value: object) -> str:
    return str(value)[-MAX_TEXT:].encode(errors="replace").decode()
