"""The answers of `archdiff check`, on this machine's own CPU."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from toolkit import CASES, REPO, archdiff

from archdiff.harness.checking.examination import Examination, Wishes
from archdiff.harness.cli import main
from archdiff.harness.config.targets import native
from archdiff.harness.models.collect import find, read_given
from archdiff.harness.models.inputs import Feed
from archdiff.harness.models.tolerance import Bar
from archdiff.harness.running.check_routes import given_routes
from archdiff.harness.running.plan import Matrix
from archdiff.harness.running.recorder import Recorder
from archdiff.reports.store import load

NATIVE = ("--arch", "native")
OPSETS = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "ai.onnx.ml" : 2]>'
SCORES = "(float[1, 5] x) => (float[1, 5] y) { t = Tanh (x) y = Softmax (t) }"


def saved(path, graph):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(f"{OPSETS} graph {graph}"), path)
    return path


@pytest.fixture(scope="module")
def answer_to(open_run):
    run = replace(open_run(), recorder=Recorder())

    def answer(path, runtimes=(), **wishes):
        (found,) = find([path])
        (routes,) = given_routes(Matrix([], runtimes, threads=(1, 4)), native(), found.format)
        return Examination(run.triage, read_given(found), routes, Wishes(**wishes)).carry_out()[0]

    return answer


def test_one_model_never_stops_the_others(tmp_path):
    saved(tmp_path / "models/<b>good.onnx", SCORES)
    saved(tmp_path / "models/lacking.onnx", "(float[2] x) => (float[2] y) { y = com.microsoft.NoSuchOp (x) }")
    (tmp_path / "models/cut.onnx").write_bytes((CASES / "endian_raw_data/model.onnx").read_bytes()[:40])
    ran = archdiff(tmp_path, "check", "models", "absent.onnx", *NATIVE)
    answers = {each["case"]: each["answer"] for each in ran.report["answers"]}
    expected = {"<b>good.onnx": "safe", "lacking.onnx": "unsafe", "cut.onnx": "undecided", "absent.onnx": "undecided"}
    assert (ran.status, answers) == (2, expected), ran.output
    assert ran.output.index("unsafe: lacking.onnx on native") < ran.output.index("runtime   ")
    folder = tmp_path / "archdiff-report"
    assert "&lt;b&gt;good.onnx on native" in (folder / "report.html").read_text()
    assert "- **unsafe** `lacking.onnx on native" in (folder / "summary.md").read_text()
    assert len(ElementTree.parse(folder / "junit.xml").findall(".//failure")) == 1
    assert archdiff(tmp_path, "merge", folder, "--report-dir", "merged").status == 2


def test_a_bug_of_ours_is_one_models_answer(tmp_path, monkeypatch):
    carry_out = Examination.carry_out
    monkeypatch.setattr(Examination, "carry_out", lambda it: 1 / 0 if it._given.name == "a.onnx" else carry_out(it))
    monkeypatch.setattr("archdiff.harness.cli.interrupt_on_termination", int)
    paths = [str(saved(tmp_path / name, SCORES)) for name in ("a.onnx", "b.onnx")]
    assert main(["check", *paths, *NATIVE, "--report-dir", str(tmp_path / "report")]) == 3
    first, second = load(tmp_path / "report").answers
    assert (first.answer, second.answer) == ("undecided", "safe") and "ZeroDivisionError" in first.reason


def test_only_the_users_own_entry_excuses_a_fault(tmp_path):
    check = ["check", CASES / "int_reciprocal_mul", *NATIVE]
    ran = archdiff(tmp_path, *check)
    assert ran.status == 1 and "disabled_optimizers=['DivMulFusion']" in ran.output
    archdiff(tmp_path, "accept", ran.findings[0]["id"], "--reason", "We switch that pass off.")
    ran = archdiff(tmp_path, *check)
    assert (ran.status, ran.report["answers"][0]["answer"]) == (0, "unsafe")


@pytest.mark.parametrize(
    ("nodes", "answer"),
    [
        ("l = Log (x) s = ReduceSum (l) y = Add (x, s)", "safe"),  # NaN unless every input is positive
        ("a = Abs (x) n = Neg (a) y = Log (n)", "undecided"),
        ("a = Abs (x) n = Neg (a) y = Relu (n)", "undecided"),
        ("y = RandomNormalLike (x)", "undecided"),
        ("r = RandomNormalLike <seed = 3.0> (x) y = Add (x, r)", "undecided"),  # nothing confirms `native`
    ],
)
def test_outputs_that_prove_nothing(tmp_path, answer_to, nodes, answer):
    path = saved(tmp_path / "model.onnx", f"(float[4, 8] x) => (float[4, 8] y) {{ {nodes} }}")
    assert answer_to(path).answer == answer


@pytest.mark.parametrize(
    "graph",
    [
        "(bfloat16[2, 3] x) => (bfloat16[3, 2] y) { y = Transpose (x) }",
        "(float[5] x) => (float8e4m3fn[5] y) { y = Cast <to = 17> (x) }",
        "(int4[5] x) => (float[5] y) <float s = {0.5}> { y = DequantizeLinear (x, s) }",
        "(string[3] x) => (string[3] y) { y = StringConcat (x, x) }",
        "(seq(float[2, 3]) x) => (float[N, 3] y) { y = ConcatFromSequence <axis = 0> (x) }",
        "(optional(float[4]) x) => (float[4] y) { y = OptionalGetElement (x) }",
    ],
)
def test_every_type_goes_in_and_out(tmp_path, answer_to, graph):
    answer = answer_to(saved(tmp_path / "model.onnx", graph))
    assert answer.answer == "safe", answer


def test_a_fault_that_the_control_shares_shows_in_a_large_model(tmp_path, answer_to, faulty):
    chain = " ".join(f"t{index + 1} = Neg (t{index})" for index in range(20))
    path = saved(tmp_path / "model.onnx", f"(float[2, 3] wrong) => (float[2, 3] t20) {{ t0 = Sin (wrong) {chain} }}")
    answer = answer_to(path, [faulty])
    assert answer.answer == "unsafe" and "gets it wrong even with optimizations off" in answer.reason


def test_the_users_bar_and_the_figures(tmp_path, answer_to, faulty):
    """The runtime adds 100 to every score, which leaves the highest where it was."""
    path = saved(tmp_path / "model.onnx", SCORES.replace("x)", "wrong)"))
    np.save(tmp_path / "batch.npy", np.random.default_rng(0).normal(size=(20, 5)).astype(np.float32))
    feed = Feed([str(tmp_path / "batch.npy")])
    bars = (Bar(), Bar(atol=99), Bar(atol=101), Bar(min_top1=1), Bar(atol=1, min_top1=0.5))
    answers = [answer_to(path, [faulty], feed=feed, bar=bar) for bar in bars]
    assert [each.answer for each in answers] == ["unsafe", "unsafe", "safe", "safe", "unsafe"]
    assert (answers[2].largest_error, answers[2].top1) == (pytest.approx(100), 1) and 0.5 < answers[2].cosine < 0.99


def test_a_cases_own_tolerances(tmp_path, answer_to):
    case = shutil.copytree(CASES / "endian_raw_data", tmp_path / "case")
    stored = case / "test_data_set_0/output_0.pb"
    onnx.save_tensor(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(onnx.load_tensor(stored)) + 1), stored)
    answer = answer_to(case)
    assert answer.answer == "unsafe" and "the stored ones may be what is wrong" in answer.reason
    (case / "data.json").write_text(json.dumps({"rtol": 0, "atol": 1.5}), "utf-8-sig")
    assert answer_to(case).answer == "safe"


def test_real_inputs_as_a_folder_a_glob_and_text(tmp_path, answer_to):
    path = saved(tmp_path / "model.onnx", SCORES)
    (tmp_path / "inputs").mkdir()
    for number in range(3):
        np.save(tmp_path / f"inputs/{number}.npy", np.arange(5, dtype=np.float32) * number)
    assert "3 given sets" in answer_to(path, feed=Feed([str(tmp_path / "inputs")])).reason
    ran = archdiff(tmp_path, "check", "--input", *tmp_path.glob("inputs/*"), path, *NATIVE)
    assert ran.status == 0 and "3 given sets" in ran.output
    text = saved(tmp_path / "text.onnx", "(string[1, 1] x) => (string[1, 1] y) { y = StringConcat (x, x) }")
    (tmp_path / "lines.txt").write_bytes("\ufeffone\r\nzwölf\r\n".encode())
    assert "2 given sets" in answer_to(text, feed=Feed([str(tmp_path / "lines.txt")])).reason


def test_a_mended_file_replaces_nothing(tmp_path, answer_to):
    folder = tmp_path / "net"
    folder.mkdir()
    path = Path(shutil.copy(REPO / "tests/data/noop_cast_reciprocal_mul/model.onnx", folder))
    before = path.read_bytes()
    answer = answer_to(folder, fix=tmp_path)
    assert (answer.mended, path.read_bytes()) == (str(tmp_path / "net-2/model.onnx"), before), answer
    assert answer_to(tmp_path / "net-2").answer == "safe"
