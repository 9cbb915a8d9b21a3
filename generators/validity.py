"""Asks ONNX's own checker about a model."""

from __future__ import annotations

from pathlib import Path

import onnx

from archdiff.generators import formats
from archdiff.generators.model import Model


def onnx_objection(model: bytes | Path) -> Exception | None:
    """A model with external data must be given by its path."""
    try:
        onnx.checker.check_model(model, full_check=True)
    # It raises ValueError for a type that it cannot infer, as that of Unique after a contrib op.
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return error
    return None


def onnx_accepts(model: Model) -> bool:
    """Raises Inexpressible if ONNX has no way to say the model."""
    return onnx_objection(formats.write(model, "onnx-raw").main_file) is None
