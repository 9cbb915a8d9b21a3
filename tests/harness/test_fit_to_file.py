"""The script that goes with a finding: it is run when the case is saved, and a short one stands alone in ISSUE.md."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from toolkit import CASES, chain

from archdiff.generators.artifact import Bounded
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness import runtimes
from archdiff.harness.casefiles.pack import pack
from archdiff.harness.casefiles.rehearsal import Rehearsal
from archdiff.harness.casefiles.standalone import drafts
from archdiff.harness.casefiles.standalone.drafts import Script
from archdiff.harness.casefiles.stored import read_case
from archdiff.harness.checking.examination import Wishes
from archdiff.harness.config.targets import native
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.collect import Found, read_given
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.check import examine
from archdiff.harness.running.replay import run_case
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.folder import write_case
from archdiff.reports.issue import issue_text
from archdiff.reports.results import Finding

ONNX = FORMATS["onnx"]


@pytest.fixture(scope="module")
def run(open_run):
    return open_run(try_newest=False, shrink_seconds=0.1)


def script_in(issue):
    return re.search(r"^(`{3,})python\n(.*?)\n\1$", issue, re.M | re.S)[2]


def outcome_of(script, folder):
    assert not re.search("(import|from) archdiff", script)
    env = {**os.environ, "TMPDIR": str(folder)}
    # OpenVINO's import would send an event.
    loader = "import sys; sys.modules['openvino_telemetry'] = None; exec(sys.stdin.read())"
    return subprocess.run([sys.executable, "-c", loader], input=script, text=True, capture_output=True, env=env)


def settled(run, route, subject):
    run.start(route, route.format.written, required=True)
    return run.settle(subject, "test", run.executor.run(route, subject.artifact(route.format)))


def test_the_script_of_a_real_fault_shows_it(run, tmp_path):
    route = Route(runtimes.runtime("onnxruntime"), native(), ONNX)
    run.start(route, "onnx", required=True)
    answer = examine(run, read_given(Found("case", CASES / "int_reciprocal_mul")), [route], Wishes(cures=False))
    finding, issue = run.recorder.findings[answer.finding], run.recorder.cases[answer.finding]["ISSUE.md"].decode()
    assert (finding.repro, finding.repro_misleads) == ("It fails on native.", False)
    assert "attached" not in issue and "pass `DivMulFusion`" in issue
    script = script_in(issue)
    assert f"{script}\n".encode() == run.recorder.cases[answer.finding]["repro.py"]
    assert len(script.splitlines()) < 60 and "import onnx\n" not in script
    ended = outcome_of(script, tmp_path)
    assert ended.returncode == 1 and ended.stderr.startswith("Output 0 is wrong: element")
    cured = script.replace("session =", f"{route.runtime.code_for('onnx', False, {}).splitlines()[1]}\nsession =")
    assert outcome_of(cured, tmp_path).returncode == 0


@pytest.mark.parametrize("source", [drafts.READABLE, drafts.COMPACT])
def test_literals_give_back_every_file_and_value(source, tmp_path, monkeypatch):
    odd = '\'"""\n```\n\\ \u202e); raise SystemExit #'
    files = {"a/'b\n.onnx": b"\xff\0", "a.prototxt": f"{odd[:4]}\n".encode(), "b.prototxt": b"a: 1\\\n"}
    numbers = np.array([[0, -1.5, np.inf], [np.nan, 1e-7, 3]])
    dtypes = "float16", "float32", "float64", "complex64", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2
    arrays = [*map(numbers.astype, dtypes), np.array([2**63 - 1] * 4 + [0]), np.arange(6).astype(ml_dtypes.int4)]
    arrays += [np.array(True), np.array(1j), np.zeros((0, 3), np.uint8), np.array([odd] * 5 + ["é"], object)]
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(drafts._program("", source.files(files), f"arrays = [{', '.join(map(source.array, arrays))}]"), names)
    with names["folder"]:
        assert {name: Path(name).read_bytes() for name in files} == files
    for given, got in zip(arrays, names["arrays"], strict=True):
        assert (got.dtype, got.shape, str(got.tolist())) == (given.dtype, given.shape, str(given.tolist()))


def unary(op, data):
    return GraphSubject(op, Model.of(Graph((Input("x", data),), (), (Node(op, ("x",), ("y",)),), ("y",))))


def reviewed_with(run, subject, *readings, route=None):
    """The real runtime against readings that are made from the right one."""
    route = route or Route(runtimes.runtime("onnxruntime"), native(), ONNX)
    artifact = subject.artifact(route.format)
    first, *others = artifact.expected
    trial = run.executor.run(route, replace(artifact, readings=tuple((each(first), *others) for each in readings)))
    finding = Finding("moved", trial.verdict, "runtime", [], shared=True, **route.place)
    sighting, script = run.review.of(Sighting(finding, subject, trial))
    assert (sighting.finding.repro, sighting.finding.repro_misleads) == ("It fails on native.", False)
    return sighting, script


def moved(expected):
    return replace(expected, value=expected.value + 7)


def nearly(expected):
    """Wrong by less than another element's bound, beside an element that is left out and a NaN."""
    return Bounded(expected.value + np.array([0, 1e-3, 9, 0]), expected.dtype, np.array([1, 1e-4, np.inf, 0]))


@pytest.mark.parametrize(
    ("data", "readings", "complaint"),
    [
        (np.float32([1, 2, 3, np.nan]), [nearly], "element 1 should be 2.001, and is 2.0"),
        (np.int64([2**62]), [lambda x: replace(x, value=x.value + 1)], f"should be {2**62 + 1}, and is {2**62}"),
        (np.ones(3, ml_dtypes.bfloat16), [moved], "element 0 should be 8.0, and is 1.0"),
        (np.array(["a", "é"], object), [lambda x: replace(x, value=x.value[::-1])], "should be é, and is a"),
        (np.ones(2, "f4"), [lambda x: Bounded(np.ones((1, 2)), x.dtype)], "the shape should be [1, 2], and is [2]"),
        (np.ones(2, "f4"), [lambda x: replace(x, dtype=np.dtype("f8"))], "dtype should be float64, and is float32"),
        (np.ones(2, "f4"), [moved, lambda x: moved(moved(x))], "element 0 should be 8.0"),
        (np.linspace(0, 1, 2000, dtype="f4"), [moved], "element 0 should be 7.0"),
    ],
)
def test_a_short_script_complains_of_each_kind_of_wrong_result(run, data, readings, complaint, tmp_path, monkeypatch):
    _, script = reviewed_with(run, unary("Identity", data), *readings)
    assert script.stands_alone and len(script.text.splitlines()) < 60
    monkeypatch.chdir(tmp_path)
    names = {}
    with pytest.raises(SystemExit, match=re.escape(complaint)):
        exec(script.text, names)
    names["folder"].cleanup()


def test_sequences_and_earlier_runs_get_the_adapters_calls(run, tmp_path):
    x = Input("x", np.ones(2, "f4"), dynamic_axes=(0,), before=np.zeros(3, "f4"))
    graph = Graph((x,), (), (Node("SequenceConstruct", ("x", "x"), ("y",)),), ("y",))
    sighting, script = reviewed_with(run, GraphSubject("sequence", Model.of(graph)), moved)
    assert sighting.trial.artifact.before and sighting.trial.artifact.layouts and script.is_adapters
    write_case(tmp_path / "case", pack(sighting, {}, script))
    ended = subprocess.run([sys.executable, tmp_path / "case/repro.py"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "Output 0 is wrong: element 0 should be 8.0, and is 1.0\n")


def test_a_script_passes_a_runtime_that_follows_the_other_reading(run, tmp_path):
    _, script = reviewed_with(run, unary("Abs", np.ones(2, "f4")), moved, lambda x: moved(moved(x)))
    assert outcome_of(script.text.replace("inputs)\n", "inputs)\noutputs[0] += 14\n"), tmp_path).returncode == 0


def scaled():
    x = np.linspace(-2, 2, 24, dtype=np.float32).reshape(1, 2, 3, 4)
    weights = Constant("w", np.array([0.5, -1, 2, 3], np.float32).reshape(2, 2, 1, 1))
    return GraphSubject(
        "conv", Model.of(Graph((Input("x", x),), (weights,), (Node("Conv", ("x", "w"), ("y",)),), ("y",)))
    )


QUICK = ["onnxruntime-onnx-external", "opencv-caffe"]
SLOW = [
    *("onnxruntime-ort", "opencv-onnx", "h5py-keras-weights"),
    *("onnxruntime-onnx-optimized", "opencv-graphdef", "tflite-tflite", "tvm-onnx"),
    *(f"tensorflow-{format}" for format in ("graphdef", "savedmodel", "keras-h5", "keras")),
    *(f"openvino-{format}" for format in ("onnx", "graphdef", "savedmodel", "tflite")),
]


@pytest.mark.parametrize("pair", [*QUICK, *(pytest.param(each, marks=pytest.mark.matrix) for each in SLOW)])
def test_the_script_tells_right_from_wrong(run, pair, tmp_path):
    """The expectation is moved, so the real runtime must fail the script with the very number that it gave."""
    name, _, format = pair.partition("-")
    route = Route(runtimes.runtime(name), native(), FORMATS[format])
    if not run.start(route, route.format.written, required=False):
        pytest.skip(run.recorder.report.gaps[-1].reason)
    sighting, script = reviewed_with(run, scaled(), moved, route=route)
    ended = outcome_of(script_in(issue_text(sighting.finding, {}, script.name, script.text)), tmp_path)
    said = map(float, re.search(r"element 0 should be (\S+), and is (\S+)", ended.stderr).groups())
    seen = sighting.trial.artifact.expected[0].value.flat[0], sighting.trial.outcome.outputs[0].flat[0]
    assert script.stands_alone and list(said) == pytest.approx(seen)


def test_the_script_of_a_large_model_is_short_and_reads_its_folder(run, tmp_path):
    data = np.random.default_rng(0).normal(size=(200, 200)).astype(np.float32)
    sighting, script = reviewed_with(run, unary("Abs", data), moved)
    files = pack(sighting, {}, script)
    write_case(tmp_path / "it's a case", files)
    assert len(files["repro.py"]) < 2000 and b"python3 repro.py" in files["ISSUE.md"]
    ended = subprocess.run([sys.executable, tmp_path / "it's a case/repro.py"], capture_output=True, text=True)
    assert ended.returncode == 1 and ended.stderr.startswith("Output 0 is wrong")


@pytest.mark.parametrize("fault", ["wrong", "abort", "raise"])
def test_a_fault_that_the_usual_api_lacks_keeps_its_attachment(run, faulty, fault):
    sighting = settled(run, Route(faulty, native(), ONNX), chain("Abs", input_name=fault))
    finding = run.recorder.findings[sighting.finding.id]
    assert (finding.repro, finding.repro_misleads) == ("It fails on native.", False)
    assert "python3 repro.py" in run.recorder.cases[finding.id]["ISSUE.md"].decode()


@pytest.mark.parametrize(("script", "words"), [("", "it passes"), ("import not_there", "ModuleNotFoundError")])
def test_a_script_that_misleads_is_said_to(run, faulty, script, words):
    sighting = settled(run, Route(faulty, native(), ONNX), chain("Abs", input_name="wrong"))
    finding = Rehearsal(run.executor, sighting).of(Script(script, sighting.trial.ran_in))
    assert finding.repro_misleads and words in finding.repro and "Do not rely" in issue_text(finding, {})


@pytest.mark.parametrize(
    ("shared", "cause", "misleads"), [(True, "runtime", False), (False, "architecture", True), (False, "device", False)]
)
def test_a_script_must_fail_on_the_control_only_if_that_shares_the_fault(run, faulty, shared, cause, misleads):
    other = replace(native(), name="other", build=replace(native().build, command=("env",), python=sys.executable))
    sighting = settled(run, Route(faulty, native(), ONNX), chain("Abs", input_name="wrong"))
    trial = replace(sighting.trial, route=Route(faulty, replace(other, named_control=native()), ONNX))
    elsewhere = replace(sighting, trial=trial, finding=replace(sighting.finding, shared=shared, cause=cause))
    finding, _ = Rehearsal(run.executor, elsewhere).best()
    assert finding.repro_misleads == misleads and "the control, native" in finding.repro


def test_a_crash_is_told_from_a_control_that_only_refuses_the_model(run, faulty):
    build = replace(native().build, command=("env", "PORT=1"), python=sys.executable)
    port = replace(native(), name="port", build=build, named_control=native())
    sighting = settled(run, Route(faulty, native(), ONNX), chain("Abs", input_name="abort"))
    trial = replace(sighting.trial, route=Route(faulty, port, ONNX))
    ports = replace(sighting, trial=trial, finding=replace(sighting.finding, shared=False, cause="optimizer"))
    text = "import os\nif 'PORT' in os.environ:\n    os.abort()\nraise NotImplementedError"
    finding = Rehearsal(run.executor, ports).of(Script(text, trial.ran_in))
    assert not finding.repro_misleads and "it only ends with 'NotImplementedError" in finding.repro


def test_a_script_is_chosen_once_for_all_sightings_of_a_fault(run, faulty, monkeypatch, tmp_path):
    route, rehearsed, real = Route(faulty, native(), ONNX), [], Rehearsal.best
    monkeypatch.setattr(Rehearsal, "best", lambda *arguments: rehearsed.append(1) or real(*arguments))
    sighting, _ = (settled(run, route, chain("Neg", input_name="exit")) for _ in range(2))
    assert rehearsed == [1]
    write_case(tmp_path / "case", pack(sighting, {}))
    assert run_case(run, read_case(tmp_path / "case"), route)[1].finding.id == sighting.finding.id


def test_a_case_cannot_make_a_worker_run_a_script(run, faulty, tmp_path):
    sighting = settled(run, Route(faulty, native(), ONNX), chain("Abs", input_name="wrong"))
    assert "script" not in {each.type for each in run.guests.session(native(), faulty).history_before(None)}
    write_case(tmp_path / "case", pack(replace(sighting, earlier=[Request("script", "", {"a.py": b""})]), {}))
    with pytest.raises(UsageError, match="not about a model"):
        read_case(tmp_path / "case")


def test_a_result_that_is_read_and_is_an_output_too_says_so():
    nodes = Node("Neg", ("x",), ("t",)), Node("Abs", ("t",), ("y",))
    for outputs, note in ((("t", "y"), "t is an output too"), (("y",), "")):
        graph = Graph((Input("x", np.ones(2, np.float32)),), (), nodes, outputs)
        assert [node.detail for node in GraphSubject("model", Model.of(graph)).sketch()[1:]] == [note, ""]
