"""Aiming a run with --op and --size, and steering it by the guest's coverage."""

import pytest
from toolkit import archdiff

NATIVE = ("run", "--arch", "native", "--runtime", "onnxruntime")


def test_every_model_has_one_of_the_named_ops(tmp_path):
    ran = archdiff(tmp_path, *NATIVE, "--op", "conv, MatMul", "--examples", 12)
    ops = ran.report["coverage"]["ops"]
    assert ops["Conv"] and ops["MatMul"] and ops["Conv"] + ops["MatMul"] >= 12, ran.output


def test_large_models_run_on_several_threads(tmp_path):
    ran = archdiff(tmp_path, *NATIVE, "--op", "Add", "--size", "large", "--examples", 4)
    assert any(cell["threads"] > 1 and cell["verdicts"].get("pass") for cell in ran.report["cells"]), ran.output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--op", "Convv"], "did you mean Conv"),
        (["--op", "Conv", "--family", "ml"], "follows neither"),
        (["--guide", "coverage"], "needs QEMU"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, arguments, said):
    ran = archdiff(tmp_path, *NATIVE, *arguments)
    assert ran.status == 2 and said in ran.output


@pytest.mark.guest
def test_a_guided_run_varies_and_saves_what_reached_new_code(tmp_path):
    options = ["--runtime", "onnxruntime", "--family", "batchnorm-first", "--guide", "coverage", "--examples", 60]
    report = archdiff(tmp_path, "run", "--arch", "s390x", *options, "--fail-on", "port").report
    reach = report["reach"]["onnxruntime@s390x"]
    assert report["summary"]["instructions"]["onnxruntime@s390x"] == sum(reach["libraries"].values()) > 10_000
    assert reach["growth"] == sorted(reach["growth"]) and reach["growth"][0][1] < reach["growth"][-1][1]
    assert "varied" in {cell["family"] for cell in report["cells"]}
    assert any(cell["format"] == "ort" and cell["verdicts"].get("pass") for cell in report["cells"])
