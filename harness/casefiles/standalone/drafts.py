"""Puts a script together from the model, its inputs, the runtime's calls and the comparison."""

from __future__ import annotations

import ast
import contextlib
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from archdiff.harness.casefiles.contents import Contents
from archdiff.harness.casefiles.standalone import adapter_calls, judging, other_languages
from archdiff.harness.casefiles.standalone.literals import (
    LOAD_TENSORS,
    CaseFolder,
    Literals,
    Source,
    TooLarge,
    enclosed,
)
from archdiff.harness.execution.guests import C_ADAPTERS, Place, adapter_on
from archdiff.harness.execution.routes import Step
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import Job
from archdiff.harness.guest.mistakes import mistaken
from archdiff.harness.guest.relay import Relayed
from archdiff.harness.guest.runs import RACE_RUNS
from archdiff.harness.triage import byteswap
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports import wording
from archdiff.reports.diagnosis import headline

REPRO = "repro.py"
MAX_LINES = 59
MAX_LENGTH = 40_000
"""GitHub takes an issue of 65,536 characters."""
READABLE, COMPACT = Literals(spelled_out=48), Literals(spelled_out=4)
MODEL_LINES = 10
IMPORTS = {
    **{name: f"import {name}" for name in ("base64", "contextlib", "ctypes", "os", "sys", "tempfile", "zlib")},
    "Path": "from pathlib import Path",
    "ml_dtypes": "import ml_dtypes",
    "np": "import numpy as np",
    "onnx": "import onnx",
    "tf": "import tensorflow as tf",
}
"""Each is written if the script has that name. A runtime's lines bring their other imports."""
BESIDE = {
    "java": "# It starts `java`, which finds DL4J's jars through CLASSPATH.",
    "node": "# It starts `node`. First run `npm install onnxruntime-web` in the working folder.",
}
IS_RIGHT = 'print("The result is right.")'


@dataclass(frozen=True)
class Script:
    text: str
    place: Place
    """Where it shows the fault."""
    stands_alone: bool = False
    """It reads nothing from its case folder, so ISSUE.md can hold it."""
    name: str = REPRO
    is_adapters: bool = False
    """It makes the very calls in which the fault was seen."""

    @property
    def files(self) -> dict[str, bytes]:
        launcher = {} if self.name == REPRO else {REPRO: other_languages.LAUNCHERS[self.name]}
        return {name: text.encode() for name, text in {self.name: self.text, **launcher}.items()}


def drafts(sighting: Sighting, contents: Contents) -> Iterator[Script]:
    """The short scripts that may show the fault, the most telling first. Only a run can say which does."""
    with contextlib.suppress(SyntaxError):  # in an outside runtime's `usage`, which must not cost the finding
        yield from _drafts(sighting, contents)


def _drafts(sighting: Sighting, contents: Contents) -> Iterator[Script]:
    trial = _as_called(sighting.trial)
    artifact, sighting = trial.artifact, replace(sighting, trial=trial)
    is_one_call = not (sighting.earlier or artifact.before or artifact.layouts)
    if not (is_one_call and all(isinstance(data, np.ndarray) for data in artifact.inputs.values())):
        return
    if issubclass(adapter_on(*trial.ran_in), Relayed):
        with contextlib.suppress(TooLarge):
            name, text = other_languages.program_for(trial)
            yield from [Script(text, trial.ran_in, True, name)] * (len(text) <= MAX_LENGTH)
        return
    if step := _suspect_writer(sighting):
        yield from _of_the_writer(sighting, step)
    # Once the model is written, a compiler's failure shows in the usual API of its runtime.
    tool = trial.tool if trial.written is None else trial.route.runtime
    job = _job(trial, is_written=trial.written is not None)
    for calls in dict.fromkeys(filter(None, (each.usage(job) for each in (tool, C_ADAPTERS.get(tool.name, tool))))):

        def body(source: Source, calls: str = calls) -> list[str]:
            return [source.files(job.files), _inputs(job, source), _judged(trial, calls, source)]

        if text := _inline(sighting, body):
            yield Script(text, trial.ran_in, stands_alone=True)
        elif not artifact.mistake:
            yield Script(_program(_heading(sighting), *body(CaseFolder(contents))), trial.ran_in)


def with_adapter(sighting: Sighting, contents: Contents) -> Script:
    """The long script, which can make any call that archdiff has made."""
    trial = sighting.trial
    tool = adapter_on(*trial.ran_in) if trial.ran_in[0].is_wasm else trial.tool
    heading = [_heading(sighting), f"# How the runtime is called is in the class {tool.__name__}."]
    heading += [BESIDE[tool.interpreter]] if issubclass(tool, Relayed) else []
    calls = adapter_calls.calls(trial, tool, contents, judging.against_expected(trial, CaseFolder(contents)))
    source = adapter_calls.source(tool)  # type: ignore[arg-type]
    parts = "\n".join(heading), "from __future__ import annotations", source
    return Script("\n\n".join([*parts, _program("", LOAD_TENSORS, calls)]), trial.ran_in, is_adapters=True)


def _as_called(trial: Trial) -> Trial:
    artifact = trial.artifact
    if not (artifact.mistake and trial.outcome.stage == "run"):
        return trial
    return replace(trial, artifact=replace(artifact, inputs=mistaken(artifact.inputs, artifact.mistake)))


def _job(trial: Trial, is_written: bool) -> Job:
    """For the runtime, or else for the converter that writes its format."""
    artifact, request, format = trial.artifact, trial.request, trial.route.format
    job = Job(
        format.read_as,
        trial.written or {},
        artifact.inputs,
        artifact.outputs,
        request.output_ranks,
        request.optimize,
        Path(),
        request.options,
        request.output_dtypes,
    )
    options = {"threads": job.threads, "to": format.saved_as or format.read_as}
    return job if is_written else replace(job, format=artifact.format, files=artifact.files, options=options)


def _suspect_writer(sighting: Sighting) -> Step | None:
    """A port that wrote the file which another failed on. Its maintainers need the writing, and not the file."""
    trial = sighting.trial
    step = trial.route.writing(trial.artifact.format) if trial.written and sighting.finding.is_ports else None
    return step if step and step.target.control != step.target else None


def _of_the_writer(sighting: Sighting, step: Step) -> Iterator[Script]:
    """The file lacks a tensor's bytes, or else it is wrong when it is read back in the same place."""
    trial, graph = sighting.trial, sighting.subject.graph
    job, written = _job(trial, is_written=False), trial.written or {}
    if not (writing := step.converter.usage(job)):
        return
    endings: list[Callable[[Source], str]] = []
    if graph and (tensor := byteswap.reversed_tensor(graph, written)) is not None:
        endings.append(lambda source: _holds(tensor, source))
    reading = trial.route.runtime.usage(_job(trial, is_written=True))
    if reading and step.converter.image == trial.route.runtime.image:
        saving = f"Path({next(iter(written))!a}).write_bytes(outputs[0])"
        reading = reading.removeprefix(writing.partition("\n\n")[0]).lstrip()  # the same imports
        endings.append(lambda source: f"{saving}\n\n{_judged(trial, reading, source)}")
    for ending in endings:

        def body(source: Source, ending: Callable[[Source], str] = ending) -> list[str]:
            rest = f"{writing}\n\n{ending(source)}"
            return [source.files(job.files), *([_inputs(job, source)] if "inputs" in rest else []), rest]

        if text := _inline(sighting, body):
            yield Script(text, (step.target, step.converter), stands_alone=True)


def _holds(tensor: np.ndarray, source: Source) -> str:
    return (
        f"tensor = {source.array(tensor.ravel())}\n"
        f"if tensor.view('u{tensor.itemsize}').astype('<u{tensor.itemsize}').tobytes() not in outputs[0]:\n"
        '    sys.exit(f"The saved file is wrong: it lacks the little-endian bytes of {tensor[:4]} and so on.")'
    )


def _inputs(job: Job, source: Source) -> str:
    inputs: Mapping[str, np.ndarray] = job.inputs
    items = (f"{name!a}: {source.array(data, f'input_{n}')}" for n, (name, data) in enumerate(inputs.items()))
    return f"inputs = {enclosed('{', items, '}')}"


def _judged(trial: Trial, calls: str, source: Source) -> str:
    if trial.written is None:
        return calls
    if trial.artifact.mistake and trial.outcome.stage == "run":
        refusal = 'except Exception as error:\n    print(f"It refuses the call, as it should: {error}")'
        return f"try:\n{textwrap.indent(calls, '    ')}\nexcept ImportError:\n    raise\n{refusal}"
    judged = f"{calls}\n\n{judging.against_expected(trial, source)}"
    if trial.route.threads == 1:
        return judged
    return f"for _ in range({RACE_RUNS}):  # a race need not show at once\n{textwrap.indent(judged, '    ')}"


def _inline(sighting: Sighting, body: Callable[[Source], list[str]]) -> str:
    """As readable as the limits allow, and empty if it cannot be kept within them."""
    sketch = wording.model_lines(sighting.finding.model, MODEL_LINES)
    model = "".join(f"\n#   {line}" for line in sketch)
    for source, comment in ((READABLE, model), (READABLE, ""), (COMPACT, model), (COMPACT, "")):
        with contextlib.suppress(TooLarge):
            text = _program(_heading(sighting) + f"\n#\n# The model:{comment}" * bool(comment), *body(source))
            if text.count("\n") <= MAX_LINES and len(text) <= MAX_LENGTH:
                return text
    return ""


def _heading(sighting: Sighting) -> str:
    # The first two lines of a file could name its encoding, so no foreign text may stand there.
    purpose = "# Exits with 1, or crashes, while the fault is there. It needs only numpy and the runtime.\n#"
    return f"{purpose}\n# {headline(sighting.finding)}"


def _program(heading: str, *parts: str) -> str:
    body = "\n\n".join(parts)
    names = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    return "\n".join([heading, *(line for name, line in IMPORTS.items() if name in names), "", body, IS_RIGHT, ""])
