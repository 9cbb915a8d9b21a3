"""The main part of every repro.py. It runs in a guest, so it may import only what repro.py holds."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.harness.compare import compare
from archdiff.harness.guest.adapter import Job
from archdiff.harness.guest.runs import Run
from archdiff.harness.guest.values import dtype_named, restored_inputs


def repeat(case: Mapping[str, Any], perform: Callable[[Job, Sequence[Any]], Iterable[Run]], folder: Path) -> None:
    with np.load(folder / "tensors.npz") as archive:
        tensors = {name: data.astype(data.dtype.newbyteorder("=")) for name, data in archive.items()}
    *before, inputs = (restored_inputs(each, tensors) for each in case["sets"])
    files = {name: (folder / case["folder"] / name).read_bytes() for name in case["files"]}
    readings = [
        tuple(
            Bounded(tensors[f"expected_{number}_{index}"], dtype_named(dtype), tensors.get(f"error_{number}_{index}"))
            for index, dtype in enumerate(case["dtypes"])
        )
        for number in range(case["readings"])
    ]
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(files=files, inputs=inputs, scratch=Path(scratch, "job"), **case["job"])
        for index, layouts, outputs in perform(job, before):
            if index == len(before) and case["layouts"] not in (None, layouts):
                sys.exit(f"The outputs should be laid out as {case['layouts']}, and are {layouts}.")
            if index == len(before) and (comparison := compare(readings, outputs)).verdict == "mismatch":
                sys.exit(f"Output {comparison.output} is wrong: {comparison.detail}")
    print("The result is right.")
