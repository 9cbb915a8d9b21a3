"""Asks ONNX's own checker about a model that was changed after it was drawn."""

from __future__ import annotations

import onnx

from archdiff.generators import formats
from archdiff.generators.model import Model


def onnx_accepts(model: Model) -> bool:
    """Raises Inexpressible if ONNX has no way to say the model."""
    written = formats.write(model, "onnx-raw").main_file
    try:
        onnx.checker.check_model(written, full_check=True)
    # It raises ValueError for a type that it cannot infer, as that of Unique after a contrib op.
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
        return False
    return True
