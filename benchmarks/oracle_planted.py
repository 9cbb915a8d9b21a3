"""Plants each fault of tests/support/planted_faults.py in onnxruntime, and counts the models until it is caught."""

from __future__ import annotations

import argparse
import runpy
from pathlib import Path

from archdiff.generators.artifact import Artifact
from archdiff.generators.focus import Focus
from archdiff.generators.formats.onnx import write
from archdiff.harness.compare import compare

from .oracle_support import IsolatedRuntime, campaign

_PLANTED = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/planted_faults.py"))
FAULTS: list[str] = list(_PLANTED["FAULTS"])


def models_until_caught(runtime: IsolatedRuntime, focus: Focus, limit: int, seed: int) -> dict[str, int]:
    """Only a mismatch counts, and only on a model that passes without the fault."""

    def verdict(artifact: Artifact) -> str:
        result = runtime.run(artifact, optimize=False)
        return result[0] if isinstance(result, tuple) else compare(artifact.readings, result).verdict

    caught: dict[str, int] = {}
    for count, model in enumerate(campaign(limit, seed, focus), 1):
        artifact = write(model, "raw")
        for name in FAULTS:
            faulty = None if name in caught else _PLANTED["planted"](name, artifact)
            if faulty and verdict(faulty) == "mismatch" and verdict(artifact) == "pass":
                caught[name] = count
        if len(caught) == len(FAULTS):
            break
    return caught


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()

    runtime = IsolatedRuntime()
    focus = runtime.probed_focus()
    runs = [models_until_caught(runtime, focus, options.models, seed) for seed in range(options.seeds)]
    for name in FAULTS:
        print(f"{name:50}", *(f"{run.get(name, 'missed'):>7}" for run in runs))
    share = sum(map(len, runs)) / len(runs) / len(FAULTS)
    print(f"onnxruntime {runtime.version}: caught {[len(run) for run in runs]} of {len(FAULTS)} faults, {share:.1%}")


if __name__ == "__main__":
    main()
