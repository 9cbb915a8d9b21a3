"""SavedModel folders, which only TensorFlow itself can look into."""

from __future__ import annotations

from pathlib import Path

from archdiff.harness.errors import UsageError
from archdiff.harness.models import limits
from archdiff.harness.models.kind import Kind, ModelFiles
from archdiff.harness.models.reading import read_file

SAVED_MODEL = "saved_model.pb"


class SavedModelKind(Kind):
    defined_by, travels_as = "tensorflow", "tflite"

    def read(self, path: Path) -> ModelFiles:
        folder = path if path.is_dir() else path.parent
        main = folder / SAVED_MODEL
        paths = [
            path for part in ("variables", "assets") for path in sorted((folder / part).rglob("*")) if path.is_file()
        ]
        limits.within(sum(path.stat().st_size for path in paths), limits.MODEL_BYTES, str(folder))
        files = {path.relative_to(folder).as_posix(): read_file(path) for path in [main, *paths]}
        has_data = any(name.startswith("variables/variables.data") for name in files)
        if b"VarHandleOp" in files[main.name] and not (has_data and "variables/variables.index" in files):
            raise UsageError(f"The weights of {folder} are missing. Copy its variables folder too.")
        return ModelFiles("savedmodel", files)
