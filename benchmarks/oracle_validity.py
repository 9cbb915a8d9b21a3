"""Checks generated models with onnx.checker, and measures their variety, their bounds and the time to make them."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from archdiff.generators.artifact import Artifact
from archdiff.generators.focus import Focus
from archdiff.generators.formats.onnx import MODEL_FILE, write
from archdiff.generators.steering import Steering

from .oracle_support import campaign


def check(artifact: Artifact, folder: Path) -> None:
    for name, data in artifact.files.items():
        (folder / name).write_bytes(data)
    onnx.checker.check_model(folder / MODEL_FILE, full_check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    tally, totals, seconds = Steering(0), Counter[str](), 0.0
    relative_bounds = []
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        for model in campaign(options.models, options.seed, Focus()):
            artifact = write(model)
            seconds += time.process_time() - start
            try:
                check(artifact, Path(folder))
            except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
                totals["invalid"] += 1
                print(model, error, sep="\n")
            tally.observe(model)
            totals.update(nodes=len(model.graph.nodes), disputed=len(model.readings) > 1)
            for output in model.readings[0]:
                totals["elements"] += output.value.size
                if output.error is not None:
                    totals["left out"] += int(np.isinf(output.error).sum())
                    if output.dtype == np.float32 and 0 < (size := np.abs(output.value).max()) < np.inf:
                        relative_bounds.append(np.median(output.error) / size)
            start = time.process_time()

    print(f"onnx {onnx.__version__}: {options.models} models, {totals['invalid']} invalid; {dict(totals)}")
    print("distinct:", {kind: len(counts) for kind, counts in tally.coverage().items()})
    print("rarest ops:", Counter(tally.coverage()["ops"]).most_common()[-5:])
    median, high = np.quantile(relative_bounds, (0.5, 0.95), method="nearest")
    print(f"float32 bounds, relative to the output's largest value: median {median:.1e}, 95th percentile {high:.1e}")
    print(f"draw, reference and write: {1000 * seconds / options.models:.1f} ms of CPU time a model")
    return 1 if totals["invalid"] else 0


if __name__ == "__main__":
    sys.exit(main())
