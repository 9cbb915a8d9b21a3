"""Models that were written after public bug reports, each with its right answer in truth.json."""

import json
from collections import defaultdict

import pytest
from toolkit import REPO, archdiff

from archdiff.harness.config import architectures

pytestmark = pytest.mark.guest
DATA = REPO / "tests/data"
TRUTH = json.loads((DATA / "signoff/truth.json").read_text())
BY_ARGUMENTS = defaultdict(list)
for name, truth in TRUTH.items():
    BY_ARGUMENTS[truth["args"]].append(name)
MENDED = {"bf16_folded_table", "newer_ir", "tflite_buffer_offsets"}


def marked(arguments):
    is_heavy = "aarch64" in arguments or ("x86_64" in arguments and architectures.host().name != "x86_64")
    return pytest.param(arguments, marks=[pytest.mark.matrix] * is_heavy)


@pytest.mark.parametrize("arguments", [marked(each) for each in BY_ARGUMENTS])
def test_each_gets_its_right_answer(tmp_path, arguments):
    names = BY_ARGUMENTS[arguments]
    ran = archdiff(
        tmp_path, "check", *(DATA / "signoff" / name for name in names), *arguments.split(), "--fix", "fixed"
    )
    answers = {each["case"]: each for each in ran.report["answers"]}
    for name in names:
        answer, truth = answers[name], TRUTH[name]
        assert answer["answer"] in truth["answers"] and answer["cause"] == truth.get("cause", answer["cause"]), answer
        assert bool(answer["mended"]) == (name in MENDED), answer
    assert ran.status == any(TRUTH[name]["answers"] == ["unsafe"] for name in names)
    assert "random_noise" not in names or "noisy" in answers["random_noise"]["reason"]
    assert "scatternd_add_threads" not in names or "intra_op_num_threads = 1" in ran.output


def test_a_known_fault_is_no_excuse_and_is_mended(tmp_path):
    where = ["--arch", "s390x", "--runtime", "opencv"]
    ran = archdiff(tmp_path, "check", DATA / "mendable", *where, "--fix", "fixed")
    assert ran.status == 1 and all(each["known"] for each in ran.findings), ran.output
    assert [(each["answer"], each["cause"], each["mended"]) for each in ran.report["answers"]] == [
        ("unsafe", "byte-order", "fixed/conv_relu_bn/model.onnx"),
        ("unsafe", "byte-order", "fixed/graphdef_pad_conv/model.pb"),
    ]
    assert [each["ops"] for each in ran.findings] == [["Conv"], ["Pad"]]
    again = archdiff(tmp_path, "check", "fixed", *where)
    assert again.status == 0, again.output


def test_a_keras_file_goes_to_s390x_as_tflite(tmp_path):
    ran = archdiff(tmp_path, "check", DATA / "signoff/keras2_h5", "--arch", "s390x", "--engine", "auto")
    (answer,) = ran.report["answers"]
    assert (ran.status, answer["runtime"]) == (0, "tflite") and "went there as tflite" in answer["reason"], ran.output
