"""Sizes past which a model is refused before it is read."""

from __future__ import annotations

from archdiff.harness.errors import UsageError

MODEL_BYTES = 4 << 30
"""All of a model's files together."""
PROTOBUF_BYTES = (2 << 30) - 1
NODES = 200_000
TENSOR_BYTES = 1 << 30


def within(size: int, limit: int, what: str, unit: str = "bytes") -> None:
    if size > limit:
        raise UsageError(f"{what} has {size:,} {unit}, and archdiff's limit is {limit:,}. Check a smaller part of it.")
