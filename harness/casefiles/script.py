"""The main part of every repro.py. It runs in a guest, so it may import only what repro.py holds."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.harness.compare import compare
from archdiff.harness.guest.adapter import Job


def repeat(case: Mapping[str, Any], perform: Callable[[Job], Sequence[np.ndarray]], folder: Path) -> None:
    with np.load(folder / "tensors.npz") as archive:
        tensors = {name: data.astype(data.dtype.newbyteorder("=")) for name, data in archive.items()}
    inputs = {name: tensors[f"input_{index}"] for index, name in enumerate(case["inputs"])}
    files = {name: (folder / case["folder"] / name).read_bytes() for name in case["files"]}
    with tempfile.TemporaryDirectory() as scratch:
        outputs = perform(Job(files=files, inputs=inputs, scratch=Path(scratch, "job"), **case["job"]))
    readings = [
        tuple(
            Bounded(tensors[f"expected_{number}_{index}"], np.dtype(dtype), tensors.get(f"error_{number}_{index}"))
            for index, dtype in enumerate(case["job"]["output_dtypes"])
        )
        for number in range(case["readings"])
    ]
    if (comparison := compare(readings, outputs)).verdict == "mismatch":
        sys.exit(f"Output {comparison.output} is wrong: {comparison.detail}")
    print("The result is right.")
