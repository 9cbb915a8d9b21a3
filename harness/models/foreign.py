"""Model files that no runtime of archdiff reads: what each is, and how to get one that it does."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

_FROM_TORCH = "Export the model with torch.onnx.export"
_XGBOOST = "an XGBoost model", "Convert it with onnxmltools.convert_xgboost"
_BY_SUFFIX = {
    ".pt2": ("a program from torch.export", "Convert it with torch.onnx.export(torch.export.load(path))"),
    ".gguf": ("a GGUF model for llama.cpp", "Export the model that it was made from with `optimum-cli export onnx`"),
    ".safetensors": (
        "a safetensors file, which holds weights and no graph",
        "Export the model that it belongs to with `optimum-cli export onnx` or torch.onnx.export",
    ),
    **dict.fromkeys((".pt", ".pth", ".ckpt"), ("a PyTorch checkpoint", _FROM_TORCH)),
    **dict.fromkeys((".ubj", ".xgb", ".bst"), _XGBOOST),
    **dict.fromkeys(
        (".pkl", ".pickle", ".joblib"),
        ("a pickle, which archdiff never loads", "Convert the model in it with skl2onnx or onnxmltools"),
    ),
}
_BY_CONTENT = {
    rb'\{\s*"learner"|\{L\x00{7}\x07learner|\{[iU]\x07learner|binf': _XGBOOST,
    rb"GGUF": _BY_SUFFIX[".gguf"],
    rb"tree\r?\nversion=": ("a LightGBM model", "Convert it with onnxmltools.convert_lightgbm"),
}
_SAYS_NOTHING = ("", ".json", ".model", ".bin", ".txt")


def foreign_model(path: Path) -> str:
    """What to tell the user, or an empty text if it is no such file."""
    found = _BY_SUFFIX.get(path.suffix.lower())
    with contextlib.suppress(OSError):
        if path.suffix.lower() in _SAYS_NOTHING and path.is_file():
            with path.open("rb") as file:
                start = file.read(64)
            found = next((each for pattern, each in _BY_CONTENT.items() if re.match(pattern, start)), None)
    if found is None:
        return ""
    return (
        f"{path} is {found[0]}. archdiff has no runtime for it. {found[1]}, and check the .onnx file. "
        "--expect takes the original's outputs."
    )
