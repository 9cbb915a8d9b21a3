"""Status 0 says that all the work that was asked for was done."""

import shutil

import pytest
from toolkit import CASES, archdiff, run_pytest

NATIVE = ["--arch", "native", "--runtime", "onnxruntime"]
RUN = ["run", *NATIVE, "--family", "empty-scale", "--examples", 6]
SUITE = ["--pyargs", "archdiff.cases"]
MODEL = CASES / "endian_raw_data"


def test_a_merge_needs_every_shard_and_counts_each_once(tmp_path):
    for number in (1, 2, 3):
        assert archdiff(tmp_path, *RUN, "--shard", f"{number}/3", "--report-dir", number).status == 0
    archdiff(tmp_path, *RUN, "--seed", 1, "--shard", "2/3", "--report-dir", "other-seed")
    shutil.copytree(tmp_path / "1", tmp_path / "copy")
    short = archdiff(tmp_path, "merge", 1, "copy", 3, "other-seed", "--report-dir", "short")
    assert short.status == 3 and "no shard 2/3 of run --arch=native" in short.output
    assert archdiff(tmp_path, "merge", 1, 3, "--report-dir", "most").status == 3
    whole = archdiff(tmp_path, "merge", "most", 2, "copy")
    assert (whole.status, whole.report["summary"]["models"]) == (0, 6), whole.output
    archdiff(tmp_path, "merge", 2, 3, "--report-dir", "rest")
    assert "would count twice" in archdiff(tmp_path, "merge", "most", "rest").output


def test_a_part_that_compared_nothing_fails_the_merge(tmp_path):
    refusing = ["run", "--arch", "native", "--runtime", "faulty", "--family", "batchnorm-first", "--examples", 2]
    assert archdiff(tmp_path, *refusing, "--report-dir", "bad", env={"FAULTS": "BatchNormalization:refuse"}).status == 3
    assert archdiff(tmp_path, *RUN, "--report-dir", "good").status == 0
    merged = archdiff(tmp_path, "merge", "good", "bad")
    assert merged.status == 3 and "nothing was compared in run --arch=native --runtime=faulty" in merged.output


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["check", MODEL, "--arch", "native", "--format", "tflite"], 2, "--format tflite"),
        (["check", MODEL, "--arch", "native", "--format", "onnx,caffe"], 2, "--format caffe"),
        (["check", MODEL, "--arch", "native", "--runtime", "onnxruntime,tflite"], 2, "--runtime tflite"),
        ([*RUN, "--format", "onnx,caffe"], 3, "--format caffe"),
        (["run", "--arch", "native", "--runtime", "onnxruntime,h5py", "--format", "onnx", "--examples", 1], 3, "h5py"),
    ],
)
def test_an_option_that_nothing_used(tmp_path, arguments, status, said):
    ran = archdiff(tmp_path, *arguments)
    assert (ran.status, said in ran.output) == (status, True), ran.output


def test_options_apply_to_a_stored_case(tmp_path):
    archdiff(tmp_path, "export", "--id", "88f72c9a", "--to", "out")
    (case,) = (tmp_path / "out").iterdir()
    ran = archdiff(tmp_path, "check", case, *NATIVE, "--format", "ort", "--optimizations", "off")
    rows = [(row["format"], row["optimized"], row["verdict"]) for row in ran.report["results"]]
    assert (ran.status, set(rows)) == (0, {("ort", False, "pass")}), ran.output


def test_both_modes_have_their_own_cells(tmp_path):
    ran = archdiff(tmp_path, *RUN, "--optimizations", "both")
    cells = [(cell["optimized"], cell["verdicts"]) for cell in ran.report["cells"]]
    assert cells == [(True, {"pass": 6}), (False, {"pass": 6})]


def test_a_cases_folder_with_no_case(tmp_path):
    (tmp_path / "empty").mkdir()
    ran = run_pytest(tmp_path, *SUITE, *NATIVE, "--cases=empty")
    assert ran.status == 2 and "holds no case" in ran.output


def test_a_conftest_that_takes_arch_does_not_make_the_suite_green(tmp_path):
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser):\n    parser.addoption('--arch')\n")
    ran = run_pytest(tmp_path, *SUITE, "--arch", "s390x")
    assert ran.status == 1 and "--archdiff-arch=s390x" in ran.output
