"""Triage of planted faults, on the native onnxruntime."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from toolkit import chain

from archdiff.generators import storage
from archdiff.generators.draw import Draw
from archdiff.generators.families import FAMILIES
from archdiff.generators.focus import Focus
from archdiff.generators.graph import Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.casefiles.pack import pack
from archdiff.harness.casefiles.stored import read_case
from archdiff.harness.checking.production import run_sets
from archdiff.harness.config.targets import native
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.symptoms import outline
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject, checked
from archdiff.harness.running.replay import run_case
from archdiff.harness.triage.reduce import reduce
from archdiff.reports.folder import write_case

ONNX = FORMATS["onnx"]


@pytest.fixture
def planted(monkeypatch, faulty, open_run):
    def plant(faults, threads=1):
        monkeypatch.setenv("FAULTS", faults)
        run, route = open_run(), Route(faulty, native(), ONNX, threads=threads)
        run.start(route, "onnx", required=True)

        def examine(subject):
            return run.settle(subject, "test", run.executor.run(route, subject.artifact(ONNX)))

        examine.run = run
        return examine

    return plant


def test_one_fault_in_many_models_is_one_finding(planted):
    examine = planted("Tanh:wrong")
    findings = [examine(chain(*ops)).finding for ops in (["Abs", "Tanh", "Neg"], ["Tanh"], ["Neg", "Floor", "Tanh"])]
    assert len({each.id for each in findings}) == 1
    assert (findings[0].ops, findings[0].cause, findings[0].stability) == (["Tanh"], "runtime", "stable")
    assert findings[0].first_wrong_node.startswith("Tanh")
    assert examine.run.recorder.report.findings[0].count == 3
    assert examine(chain("Abs", "Neg")) is None


def test_shrinking_does_not_drift_to_another_failure(planted):
    examine = planted("Abs:wrong,Tanh:abort")
    finding = examine(chain("Abs", "Tanh", "Neg")).finding
    assert (finding.verdict, finding.signal, finding.ops) == ("crash", "SIGABRT", ["Tanh"])
    assert any(frame.startswith("abort") for frame in finding.stack)


def test_two_faults_in_one_op_stay_apart(planted):
    assert planted("Tanh:wrong")(chain("Tanh")).finding.id != planted("Tanh:wrong_optimized")(chain("Tanh")).finding.id


def test_the_optimizer_is_blamed_by_a_rerun(planted):
    finding = planted("Tanh:wrong_optimized")(chain("Abs", "Tanh")).finding
    assert finding.cause == "optimizer"
    assert "With optimizations off: right." in finding.evidence


def test_a_refusal_that_only_the_optimizer_makes_is_an_error_and_replays(planted, faulty, tmp_path):
    examine = planted("Tanh:refuse_optimized,Floor:refuse")
    assert examine(chain("Floor")) is None
    sighting = examine(chain("Abs", "Tanh", "Neg"))
    assert (sighting.finding.verdict, sighting.finding.cause, sighting.finding.ops) == ("error", "optimizer", ["Tanh"])
    assert [row.verdict for row in examine.run.recorder.report.results] == ["unsupported", "error"]
    write_case(tmp_path / "case", pack(sighting, {}))
    run = planted("Tanh:refuse_optimized").run
    run_case(run, read_case(tmp_path / "case"), Route(faulty, native(), ONNX))
    assert list(run.recorder.findings) == [sighting.finding.id]


def test_a_fault_that_reductions_share_is_one_finding_and_one_of_their_own_is_not(planted):
    shared = planted("ReduceSum:wrong,ReduceMax:wrong,ReduceL1:wrong")
    assert {tuple(shared(chain(op)).finding.ops) for op in ("ReduceL1", "ReduceMax", "ReduceSum")} == {("ReduceSum",)}
    assert len(shared.run.recorder.findings) == 1
    assert planted("ReduceL1:wrong")(chain("ReduceL1")).finding.ops == ["ReduceL1"]


def test_an_error_that_follows_from_a_wrong_shape_belongs_to_that_finding(planted):
    examine = planted("Tanh:misshapen,Neg:choke")
    finding = examine(chain("Tanh", "Neg")).finding
    assert (finding.ops, finding.symptom, finding.id) == (["Tanh"], "shape", examine(chain("Tanh")).finding.id)
    assert [row.verdict for row in examine.run.recorder.report.results] == ["error", "mismatch"]


def test_an_error_that_follows_from_wrong_values_belongs_to_that_finding(planted):
    examine = planted("Tanh:wrong,Neg:choke")
    finding = examine(chain("Tanh", "Neg")).finding
    assert (finding.ops, finding.symptom, finding.id) == (["Tanh"], "values", examine(chain("Tanh")).finding.id)


@pytest.mark.parametrize(("fault", "symptom"), [("misshapen", "shape"), ("wrong", "SIGSEGV")])
def test_a_crash_counts_towards_a_wrong_shape_before_it_but_not_towards_wrong_values(planted, fault, symptom):
    assert planted(f"Tanh:{fault},Neg:stumble")(chain("Tanh", "Neg")).finding.symptom == symptom


@pytest.mark.parametrize("threads", [1, 4])
def test_an_error_that_comes_and_goes_after_a_wrong_result_belongs_to_that_finding(
    planted, monkeypatch, tmp_path, threads
):
    monkeypatch.setenv("ONCE_MARK", str(tmp_path / "turn"))
    finding = planted("Tanh:wrong,Neg:choke_by_turns", threads)(chain("Tanh", "Neg")).finding
    assert (finding.ops, finding.symptom, finding.stability) == (["Tanh"], "values", "stable")


def test_a_stray_crash_gives_way_to_the_models_wrong_shape(planted, monkeypatch, tmp_path):
    monkeypatch.setenv("ONCE_MARK", str(tmp_path / "once"))
    (tmp_path / "once").touch()
    finding = planted("Tanh:abort_once,Tanh:misshapen")(chain("Tanh")).finding
    assert (finding.symptom, finding.stability) == ("shape", "stable")


def test_a_failure_that_needs_an_earlier_model_says_so_and_replays(planted, faulty, tmp_path):
    examine = planted("Abs:poison,Tanh:victim")
    for op in ("Neg", "Abs", "Floor"):
        assert examine(chain(op)) is None
    sighting = examine(chain("Tanh"))
    assert (sighting.finding.stability, len(sighting.earlier)) == ("depends-on-earlier-models", 1)
    assert not sighting.finding.is_ports  # native is its own control
    assert examine(chain("Tanh")) is None
    write_case(tmp_path / "case", pack(sighting, {}))
    run = planted("Abs:poison,Tanh:victim").run
    run_case(run, read_case(tmp_path / "case"), Route(faulty, native(), ONNX))
    assert list(run.recorder.findings) == [sighting.finding.id]


@pytest.mark.parametrize(
    ("once", "expected"), [("raise_once", ("mismatch", "stable")), ("abort_once", ("crash", "intermittent"))]
)
def test_a_stray_error_gives_way_to_the_models_steady_failure_but_a_crash_does_not(
    planted, monkeypatch, tmp_path, once, expected
):
    monkeypatch.setenv("ONCE_MARK", str(tmp_path / "once"))
    (tmp_path / "once").touch()
    finding = planted(f"Tanh:{once},Tanh:wrong")(chain("Abs", "Tanh")).finding
    assert (finding.verdict, finding.stability) == expected


def test_a_race_is_found_though_the_first_load_does_not_show_it(faulty, open_run):
    artifact = chain("Tanh", input_name="rare_race").artifact(ONNX)
    (trial,) = run_sets(open_run().executor, Route(faulty, native(), ONNX, threads=4), [artifact], fresh=False)
    assert trial.verdict == "mismatch"


def test_a_failure_that_comes_and_goes_is_reported(planted):
    examine = planted("Tanh:flaky")
    findings = [sighting.finding for sighting in (examine(chain("Tanh")) for _ in range(60)) if sighting]
    assert any(finding.stability == "intermittent" for finding in findings)


def test_a_flaky_failure_keeps_its_trigger(planted):
    examine, data = planted("fmod:flaky"), np.array([3, 5], np.int32)
    node = Node("Mod", ("x", "x"), ("y",), {"fmod": 1})
    subject = GraphSubject("mod", Model.of(Graph((Input("x", data),), (), (node,), ("y",))))
    findings = [sighting.finding for sighting in (examine(subject) for _ in range(80)) if sighting]
    assert any(each.stability == "intermittent" and "fmod" in each.traits for each in findings)


@pytest.mark.parametrize("op", ["MaxPool", "LayerNormalization", "LSTM", "TopK", "ReduceL2", "Conv"])
def test_reducing_ends_by_itself_on_whatever_fails(op):
    for model in filter(None, (Draw("random", Focus(chain=(op,)), str(seed)).model() for seed in range(8))):
        last = next((node.outputs[-1] for node in model.graph.nodes if node.op == op), None)
        tries = itertools.count()

        def still_fails(subject, last=last, tries=tries):
            assert next(tries) < 1000, "it goes round in circles"
            return last in subject.graph.outputs

        if last and (subject := checked("any", replace(model.graph, outputs=(last,)))):
            assert not reduce(subject, still_fails).unfinished


def test_hypothesis_shrinks_a_drawn_model():
    draws = (Draw("random", Focus(), str(number)) for number in range(200))
    draw = next(each for each in draws if (model := each.model()) and len(model.graph.nodes) > 4)
    assert storage.dumps(draw.model().graph) == storage.dumps(draw.model().graph)
    assert len(draw.shrink(lambda model: True, tries=2000).graph.nodes) == 1
    assert draw.shrink(lambda model: False, tries=2000) is None


def test_a_repro_script_holds_an_outside_runtime(planted, tmp_path):
    write_case(tmp_path / "case", pack(planted("Tanh:wrong")(chain("Tanh")), {}))
    script = tmp_path / "case/repro.py"
    assert "from archdiff" not in script.read_text()
    for faults, status in (("Tanh:wrong", 1), ("", 0)):
        ran = subprocess.run([sys.executable, script], env={"FAULTS": faults}, capture_output=True, text=True)
        assert (ran.returncode, "Traceback" in ran.stderr) == (status, False), ran.stderr


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(FAMILIES["random"](Focus()))
def test_a_stored_graph_gives_the_same_file(model):
    again = Model.of(storage.loads(storage.dumps(model.graph)))
    assert GraphSubject("a", again).artifact(ONNX).files == GraphSubject("b", model).artifact(ONNX).files


def test_a_case_folder_keeps_bytes_inputs_and_bounds(planted, tmp_path):
    sighting = planted("Tanh:wrong")(chain("Tanh"))
    write_case(tmp_path / "case", pack(sighting, {}))
    stored, original = read_case(tmp_path / "case").subject.artifact(ONNX), sighting.trial.artifact
    assert stored.files == original.files
    np.testing.assert_array_equal(stored.inputs["x"], original.inputs["x"])
    np.testing.assert_array_equal(stored.readings[0][0].error, original.readings[0][0].error)


def test_an_outline_drops_the_particulars_and_keeps_the_fault():
    one = outline("/build/a/conv.cc:12 Node 'n3' has shape [1,2,3], expected 4 (t12)")
    assert one == outline("./src/conv.cc:99 Node 'relu_out' has shape [7], expected 16 (t3)")
    assert one != outline("./src/pool.cc:99 Node 'relu_out' has shape [7], expected 16 (t3)")


def test_the_small_model_does_not_depend_on_the_time_allowed(monkeypatch, faulty, open_run):
    monkeypatch.setenv("FAULTS", "Tanh:wrong")
    subject, route = chain("Abs", "Neg", "Tanh", "Floor"), Route(faulty, native(), ONNX)
    runs = [open_run(shrink_seconds=seconds) for seconds in (1e-9, 600)]
    hasty, patient = (run.settle(subject, "t", run.executor.run(route, subject.artifact(ONNX))) for run in runs)
    assert hasty.finding == patient.finding and hasty.finding.ops == ["Tanh"]
