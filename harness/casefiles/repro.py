"""Writes a case's repro.py, which needs only numpy and the runtime."""

from __future__ import annotations

import inspect
import re
import sys

from archdiff.harness.executor import Trial
from archdiff.harness.guest import adapter

HEAD = '''"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
'''
THROUGH_ADAPTER = """

def run(files, inputs, outputs, ranks, optimize):
    import tempfile

    tool = {tool}()
    tool.start()
    contents = {{name: Path(path).read_bytes() for name, path in zip({names!r}, files)}}
    with tempfile.TemporaryDirectory() as scratch:
        job = Job({format!r}, contents, inputs, outputs, ranks, optimize, Path(scratch, "job"), {options!r}, DTYPES)
        {action}
"""
MAIN = """

FILES = {files!r}
INPUTS = {inputs!r}
OUTPUTS = {outputs!r}
DTYPES = {dtypes!r}
RANKS = {ranks!r}
READINGS = {readings}  # more than one where the spec can be read in several ways
OPTIMIZE = {optimize}


def complaints(results, tensors, reading):
    if len(results) != len(DTYPES):
        yield f"expected {{len(DTYPES)}} outputs, got {{len(results)}}"
    for index, (name, dtype, actual) in enumerate(zip(OUTPUTS, DTYPES, map(np.asarray, results))):
        expected = tensors[f"expected_{{reading}}_{{index}}"]
        allowed = tensors.get(f"error_{{reading}}_{{index}}", 0)
        if actual.shape != expected.shape or actual.dtype.name != dtype:
            yield f"{{name}}: expected {{dtype}}{{list(expected.shape)}}, got {{actual.dtype}}{{list(actual.shape)}}"
            continue
        right = (actual == expected) | ((actual != actual) & (expected != expected))
        if np.any(allowed):
            with np.errstate(all="ignore"):
                right = right | (np.abs(actual - expected * 1.0) <= allowed) | np.isinf(allowed)
        if not np.all(right):
            yield f"{{name}}: {{np.sum(~right)}} of {{right.size}} elements are wrong"
            yield f"  expected {{expected[~right][:6]}}\\n  got      {{actual[~right][:6]}}"


def main():
    folder = Path(__file__).resolve().parent
    with np.load(folder / "tensors.npz") as archive:
        tensors = {{name: data.astype(data.dtype.newbyteorder("=")) for name, data in archive.items()}}
    inputs = {{name: tensors[f"input_{{index}}"] for index, name in enumerate(INPUTS)}}
    results = run([str(folder / name) for name in FILES], inputs, OUTPUTS, RANKS, OPTIMIZE)
    verdicts = [list(complaints(results, tensors, reading)) for reading in range(READINGS)]
    if verdicts and all(verdicts):
        sys.exit("\\n".join(verdicts[0]))
    print("The result is right.")


if __name__ == "__main__":
    main()
"""
OWN_IMPORTS = re.compile(r"^from (__future__|archdiff\.\S+) import (\([^)]*\)|.*)\n", re.M)


def repro_text(trial: Trial, folder: str) -> str:
    """`folder` is where the case keeps the files of the trial's last request."""
    request, artifact = trial.request, trial.artifact
    readings = artifact.readings if request.type == "run" else ()
    main = MAIN.format(
        files=[folder + name for name in request.files],
        inputs=list(artifact.inputs),
        outputs=list(artifact.outputs),
        dtypes=[each.dtype.name for reading in readings[:1] for each in reading],
        ranks=list(request.output_ranks),
        readings=len(readings),
        optimize=request.optimize,
    )
    # A subclass behaves differently from the snippet that it inherits.
    return HEAD + (vars(trial.tool).get("repro") or _whole_adapter(trial)) + main


def _whole_adapter(trial: Trial) -> str:
    request = trial.request
    modules = dict.fromkeys([adapter.__name__, *(base.__module__ for base in reversed(trial.tool.__mro__[:-1]))])
    sources = "\n".join(OWN_IMPORTS.sub("", inspect.getsource(sys.modules[name])) for name in modules)
    return f"\n{sources}" + THROUGH_ADAPTER.format(
        tool=trial.tool.__name__,
        names=list(request.files),
        format=request.format,
        options={key: value for key, value in request.options.items() if key != "host_tools"},
        action="tool.convert(job)"
        if request.type == "convert"
        else "return list(map(np.array, tool.run(tool.load(job), job)))",
    )
