"""archdiff against the usual way and against the limit, on the same models. Run it as `python benchmarks/speed.py`."""

from __future__ import annotations

import argparse
import base64
import contextlib
import json
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from archdiff.generators.artifact import Artifact
from archdiff.generators.families import CORE_FAMILIES
from archdiff.generators.graph import Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness import runtimes
from archdiff.harness.config.settings import Settings, load_settings
from archdiff.harness.config.targets import parse_target
from archdiff.harness.engines.base import Launch
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import Runtime
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.progress import Display
from archdiff.harness.running.campaign import Budget, Campaign
from archdiff.harness.running.drawing import Aim
from archdiff.harness.running.plan import Matrix, Selection
from archdiff.harness.running.run import Run
from archdiff.harness.running.sweep import Sweep
from archdiff.harness.triage.known import load_known

ONNX = FORMATS["onnx"]
COLD_STARTS = 5
CRASHES = 15
TVM_MODELS, TVM_STRIDE = 150, 7
# Nothing of archdiff's. The clock starts when the runtime is warm and every model is in memory.
BARE_LOOP = """
import base64, json, sys, time
import numpy as np, onnxruntime as ort
def array(dtype, shape, text):
    return np.frombuffer(base64.b64decode(text), np.dtype(dtype).newbyteorder("<")).astype(dtype).reshape(shape)
def run(model, inputs):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0).run(None, inputs)
    except Exception:
        pass
sent = json.loads(sys.stdin.buffer.readline())
models = [(base64.b64decode(model), {name: array(*x) for name, x in inputs.items()}) for model, inputs in sent]
run(*models[0])
started = time.monotonic()
for each in models[1:]:
    run(*each)
print(f"{time.monotonic() - started:15.6f}")
"""


class WithoutTriage(Run):
    """The bare loop does nothing about a failure, and triage costs by the fault, not by the model."""

    def settle(self, subject: Subject, family: str, trial: Trial) -> None:
        self.record(subject.name, family, trial)


@contextlib.contextmanager
def started(
    settings: Settings, arch: str, runtime: type[Runtime], kind: type[Run] = Run
) -> Iterator[tuple[Run, Route]]:
    run = kind.open(settings, Display(), load_known(settings.known, (), {}))
    route = Route(runtime, parse_target(arch, settings), ONNX)
    with contextlib.closing(run):
        run.start(route, "onnx", required=True)
        yield run, route


def end_to_end(
    settings: Settings, arch: str, count: int, kind: type[Run], runtime: str = "onnxruntime"
) -> tuple[float, list[Artifact]]:
    """Seconds a model, from when the target's guest is up; and the models."""
    with started(settings, arch, runtimes.runtime(runtime), kind) as (run, route):
        subjects: list[GraphSubject] = []
        campaign = Campaign(run, [route], Aim(usual=CORE_FAMILIES), Budget(examples=count))
        began = time.monotonic()
        campaign.go(each_model=subjects.append)
        seconds = time.monotonic() - began
        # The bare loop would not survive a crash, and has no place for a second file.
        fatal = {row.case for row in run.recorder.report.results if row.verdict in ("crash", "timeout")}
        artifacts = (subject.artifact(ONNX) for subject in subjects if subject.name not in fatal)
        return seconds / count, [artifact for artifact in artifacts if len(artifact.files) == 1]


def bare(run: Run, route: Route, artifacts: Sequence[Artifact]) -> tuple[float, float]:
    """The seconds in the loop, and those from starting the guest to its answer."""

    def text(data: bytes) -> str:
        return base64.b64encode(data).decode()

    sent = [
        (
            text(each.files["model.onnx"]),
            {n: (x.dtype.name, x.shape, text(x.tobytes())) for n, x in each.inputs.items()},
        )
        for each in artifacts
    ]
    launch = Launch(run.guests.image(route.target, route.runtime), ["-c", BARE_LOOP], route.target.is_emulated)
    began = time.monotonic()
    with contextlib.closing(run.guests.engine.start(launch)) as channel:
        channel.send(json.dumps(sent).encode() + b"\n")
        return float(channel.take(16, began + 3600)), time.monotonic() - began


def swept(settings: Settings, arch: str, runtime: str, stride: int = 1) -> tuple[float, int]:
    """Seconds a kernel case, with triage, from when the guests are up and probed; and the number of cases."""
    with started(settings, arch, runtimes.runtime(runtime)) as (run, route):
        sweep = Sweep(run, route, Selection(settings, Matrix([route.target]), run.triage.known))
        began = time.monotonic()
        sweep.go(lambda cases, done: None, stride=stride)
        return (time.monotonic() - began) / run.recorder.summary.kernel_cases, run.recorder.summary.kernel_cases


def compiled(settings: Settings) -> None:
    per_model, _ = end_to_end(settings, "native", TVM_MODELS, WithoutTriage, "tvm")
    per_case, cases = swept(settings, "native", "tvm", TVM_STRIDE)
    print(f"TVM runs {1 / per_model:.1f} models a second, and {1 / per_case:.1f} of {cases} kernel cases a second.")


def recovery(settings: Settings, arch: str, healthy: Artifact) -> float:
    """Seconds from sending a model that segfaults to the answer for the model after it."""
    sys.path.append(str(Path(__file__).parents[1] / "tests/plugins"))
    from faulty_runtime import Faulty

    data = next(iter(healthy.inputs.values())).astype("float32")
    graph = Graph((Input("segfault", data),), (), (Node("Relu", ("segfault",), ("y",)),), ("y",))
    crashing = GraphSubject("crash", Model.of(graph)).artifact(ONNX)
    times = []
    with started(settings, arch, Faulty) as (run, route):
        for _ in range(CRASHES):
            began = time.monotonic()
            verdicts = [run.executor.run(route, artifact).verdict for artifact in (crashing, healthy)]
            times.append(time.monotonic() - began)
            if verdicts != ["crash", "pass"]:
                raise SystemExit(f"expected a crash and a pass, not {verdicts}")
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=1500)
    parser.add_argument("--arch", default="s390x")
    parser.add_argument("--engine", default="docker", choices=("docker", "qemu"))
    parser.add_argument("--tvm", action="store_true", help="instead, TVM's models against a seventh of its sweep")
    options = parser.parse_args()
    settings, arch = replace(load_settings(), engine=options.engine), options.arch
    if options.tvm:
        compiled(settings)
        return

    emulated, artifacts = end_to_end(settings, arch, options.models, WithoutTriage)
    with started(settings, arch, runtimes.runtime("onnxruntime")) as (run, route):
        limit = bare(run, route, artifacts)[0] / (len(artifacts) - 1)
        cold = statistics.median(bare(run, route, [each])[1] for each in artifacts[:COLD_STARTS])
    native, _ = end_to_end(settings, "native", options.models, WithoutTriage)
    triaged, _ = end_to_end(settings, arch, options.models, Run)
    kernel, cases = swept(settings, arch, "onnxruntime")
    recovered = recovery(settings, arch, artifacts[0])

    print(f"{options.models} models on {arch} under the {options.engine} engine\n")
    print("| How | Per model | Ratio |\n|---|---|---|")
    for how, seconds, ratio in (
        ("(a) A new guest for each model", cold, ""),
        ("(b) The bare runtime in one warm process", limit, f"{cold / limit:.0f} times the rate of (a)"),
        ("(c) archdiff, end to end", emulated, f"{cold / emulated:.0f} times (a), {limit / emulated:.2f} of (b)"),
        ("The same, with the triage of all failures", triaged, f"{limit / triaged:.2f} of (b)"),
        (f"One of the sweep's {cases:,} kernel cases, with triage", kernel, f"{limit / kernel:.1f} times (b)"),
        ("archdiff on native onnxruntime", native, f"{limit / native:.1f} times (b)"),
        ("A crash, and the model after it", recovered, f"1/{cold / recovered:.0f} of the time of (a)"),
    ):
        print(f"| {how} | {seconds * 1000:.1f} ms | {ratio} |")


if __name__ == "__main__":
    main()
