"""Sizes past which a model is refused before it is read."""

from __future__ import annotations

from archdiff.harness.errors import UsageError

MODEL_BYTES = 4 << 30
"""All of a model's files together."""
PROTOBUF_BYTES = (2 << 30) - 1
NODES = 200_000
TENSOR_BYTES = 1 << 30
INPUT_BYTES = 2 << 30
"""All given inputs together, unpacked."""
TABLE_BYTES = 256 << 20
CONFIG_BYTES = 64 << 20


def within(size: int, limit: int, what: str, unit: str = "bytes") -> None:
    if size > limit:
        raise UsageError(f"{what} has {size:,} {unit}, and archdiff's limit is {limit:,}. Check a smaller part of it.")
