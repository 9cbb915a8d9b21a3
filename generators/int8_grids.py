"""What the reference of Int8Layer and its writer must agree on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

WEIGHTED = ("Conv", "Gemm")
WEIGHT_SCALE = 2.0**-7
"""Weights are whole multiples of this, and at most 127 of them."""


def own_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the op inside."""
    return {name: value for name, value in attrs.items() if name not in ("layer", "input_grid", "output_grid")}
