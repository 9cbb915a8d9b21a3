"""The scripts that go with a finding: they are run when it is saved, and the one in ISSUE.md stands alone."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from toolkit import CASES, chain

from archdiff.generators import formats
from archdiff.generators.draw import Draw
from archdiff.generators.focus import Focus
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness import runtimes
from archdiff.harness.casefiles.pack import pack, runnable_files
from archdiff.harness.casefiles.rehearsal import Rehearsal
from archdiff.harness.casefiles.standalone.building import building
from archdiff.harness.casefiles.standalone.draft import Draft, draft_of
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
    assert "attached" not in issue and all(f"## {each}\n" in issue for each in ("Versions", "Expected", "Actual"))
    script = script_in(issue)
    assert "Arrays are not equal" in outcome_of(script, tmp_path).stderr
    cured = script.replace("session =", f"{route.runtime.code_for('onnx', False, {}).splitlines()[1]}\nsession =")
    assert outcome_of(cured, tmp_path).returncode == 0


def meaning(data):
    model = onnx.ModelProto.FromString(data)
    model.ClearField("producer_name")
    for node in model.graph.node:
        node.attribute.sort(key=lambda attribute: attribute.name)
    return model.SerializeToString()


def written_by(source, folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(Draft({}, "", source, "").given_files(), {})
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("format", ["onnx", "onnx-raw", "onnx-typed", "onnx-external", "onnx-sparse"])
def test_the_script_builds_the_very_model(format, tmp_path, monkeypatch):
    models = filter(None, (Draw("random", Focus("onnx", 21), f"very/{n}").model() for n in range(25)))
    for model in models:
        files = formats.write(model, format).files
        source = building("onnx", files, has_tensorflow=False)
        built = written_by(source, tmp_path, monkeypatch)
        assert "helper.make_node" in source and meaning(built.pop("model.onnx")) == meaning(files["model.onnx"])
        assert all(built[name] == data for name, data in files.items() if name != "model.onnx")


def test_names_stay_text(tmp_path, monkeypatch):
    odd = '\'"""\n```\n\\ \u202e); raise SystemExit #'
    node = onnx.helper.make_node(odd, [odd], ["y"], odd, **{odd: odd, "lambda": 1})
    keyword = onnx.helper.make_node("Op", [], [], **{"lambda": 1})
    graph = onnx.helper.make_graph([node, keyword], odd, [onnx.helper.make_tensor_value_info(odd, 1, [odd])], [])
    files = {"model.onnx": onnx.helper.make_model(graph).SerializeToString(), "a.prototxt": f'{odd[:9]}"""\n'.encode()}
    assert written_by(building("onnx", files, has_tensorflow=False), tmp_path, monkeypatch) == files


@pytest.mark.parametrize("element", [onnx.TensorProto.FLOAT8E5M2, onnx.TensorProto.BFLOAT16, 0, None])
def test_narrow_tensors_and_damaged_files_keep_their_bytes(element, tmp_path, monkeypatch):
    tensor = onnx.TensorProto(data_type=element, dims=[2], raw_data=b"\x01\x3c")
    data = b"\xff" if element is None else onnx.ModelProto(graph={"initializer": [tensor]}).SerializeToString()
    files = {"model.onnx": data}
    assert written_by(building("onnx", files, has_tensorflow=False), tmp_path, monkeypatch) == files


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
    """The expectation is moved, so the real runtime must fail the script by just that much."""
    name, _, format = pair.partition("-")
    route = Route(runtimes.runtime(name), native(), FORMATS[format])
    if not run.start(route, route.format.written, required=False):
        pytest.skip(run.recorder.report.gaps[-1].reason)
    subject = scaled()
    artifact = subject.artifact(route.format)
    first, *others = artifact.expected
    trial = run.executor.run(route, replace(artifact, readings=((replace(first, value=first.value + 7), *others),)))
    finding = Finding("moved", trial.verdict, "runtime", [], shared=True, **route.place)
    reviewed, script = run.review.of(Sighting(finding, subject, trial))
    assert (reviewed.finding.repro, reviewed.finding.repro_misleads) == ("It fails on native.", False)
    ended = outcome_of(script_in(issue_text(reviewed.finding, {}, script)), tmp_path)
    assert re.search(r"AssertionError.*absolute difference[ a-z]*: (7\.|6\.9999)", ended.stderr, re.S), ended.stderr


def test_a_large_model_has_no_script(run):
    data = np.random.default_rng(0).normal(size=(40, 40)).astype(np.float32)
    subject = GraphSubject("large", Model.of(Graph((Input("x", data),), (), (Node("Abs", ("x",), ("y",)),), ("y",))))
    route = Route(runtimes.runtime("onnxruntime"), native(), ONNX)
    assert draft_of(run.executor.run(route, subject.artifact(ONNX))) is None
    assert draft_of(run.executor.run(route, chain("Abs").artifact(ONNX)))


@pytest.mark.parametrize("fault", ["wrong", "abort", "raise"])
def test_a_fault_that_the_usual_api_lacks_keeps_its_attachment(run, faulty, fault):
    sighting = settled(run, Route(faulty, native(), ONNX), chain("Abs", input_name=fault))
    finding = run.recorder.findings[sighting.finding.id]
    assert (finding.repro, finding.repro_misleads) == ("It fails on native.", False)
    assert "python3 repro.py" in run.recorder.cases[finding.id]["ISSUE.md"].decode()


@pytest.mark.parametrize(("script", "words"), [(b"", "it passes"), (b"import not_there", "ModuleNotFoundError")])
def test_a_script_that_misleads_is_said_to(run, faulty, script, words):
    sighting = settled(run, Route(faulty, native(), ONNX), chain("Abs", input_name="wrong"))
    finding = Rehearsal(run.executor, sighting).of_repro(runnable_files(sighting) | {"repro.py": script})
    assert finding.repro_misleads and words in finding.repro and "Do not rely" in issue_text(finding, {})


@pytest.mark.parametrize(
    ("shared", "cause", "misleads"), [(True, "runtime", False), (False, "architecture", True), (False, "device", False)]
)
def test_a_script_must_fail_on_the_control_only_if_that_shares_the_fault(run, faulty, shared, cause, misleads):
    other = replace(native(), name="other", build=replace(native().build, command=("env",), python=sys.executable))
    sighting = settled(run, Route(faulty, native(), ONNX), chain("Abs", input_name="wrong"))
    trial = replace(sighting.trial, route=Route(faulty, replace(other, named_control=native()), ONNX))
    moved = replace(sighting, trial=trial, finding=replace(sighting.finding, shared=shared, cause=cause))
    finding = Rehearsal(run.executor, moved).of_repro(runnable_files(moved))
    assert finding.repro_misleads == misleads and "the control, native" in finding.repro


def test_scripts_run_once_for_a_fault_and_never_for_a_replay(run, faulty, monkeypatch, tmp_path):
    route, rehearsed, real = Route(faulty, native(), ONNX), [], Rehearsal.of_repro
    monkeypatch.setattr(Rehearsal, "of_repro", lambda *arguments: rehearsed.append(1) or real(*arguments))
    sighting, _ = (settled(run, route, chain("Neg", input_name="exit")) for _ in range(2))
    write_case(tmp_path / "case", pack(sighting, {}))
    assert run_case(run, read_case(tmp_path / "case"), route)[1].finding.id == sighting.finding.id
    assert rehearsed == [1]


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
