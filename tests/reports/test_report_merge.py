import copy
import json
import shlex

import pytest
from sample_reports import cell, finding, kernel, report, result

from archdiff.reports.merge import merge, merge_folders
from archdiff.reports.results import Gap, Report, SuiteTest, Summary, Unseen
from archdiff.reports.status import exit_reason, exit_status
from archdiff.reports.store import save


def test_one_fault_in_two_parts_is_one_finding_with_the_smallest_model():
    large = finding(ops=["Conv", "Relu"], count=2, arch="ppc64le", archs=["ppc64le"])
    parts = [report(large, coverage={"ops": {"Conv": 1}}), report(finding(count=3), coverage={"ops": {"Conv": 2}})]
    before = copy.deepcopy(parts)
    merged = merge(parts)
    assert merged.findings == [finding(count=5, archs=["ppc64le", "s390x"])]
    assert [(entry.verdicts, entry.findings) for entry in merged.cells] == [
        ({"pass": 10, "mismatch": 5}, {"3f2a9c": 5})
    ]
    assert (merged.coverage, merged.summary) == ({"ops": {"Conv": 3}}, Summary(20, 40, 3.0, [7]))
    assert parts == before


def test_a_finding_that_is_new_in_any_part_is_new():
    merged = merge([report(finding(known=True, reason="only 4.10")), report(finding(ops=["Conv", "Relu"]))])
    assert exit_status(merged) == 1


def test_no_longer_seen_means_that_no_part_saw_it():
    unseen = [Unseen("3f2a9c", "opencv", "swap"), Unseen("gone", "opencv", "fixed")]
    parts = [report(no_longer_seen=unseen), report(finding(known=True), no_longer_seen=unseen[1:])]
    assert merge(parts).no_longer_seen == unseen[1:]


def test_trouble_in_one_part_shows_in_the_whole():
    gaps = [Gap("no image", arch="s390x", runtime="tvm", required=required) for required in (False, True, False)]
    merged = merge([report(gaps=gaps), report(summary=Summary(complete=False, error="disk full"))])
    assert (merged.gaps, merged.summary.complete, merged.summary.error) == ([gaps[1]], False, "disk full")


def test_the_rows_of_one_kernel_are_joined_under_the_worst_status():
    wrong = kernel(status="wrong-here", cases=3, wrong=2, detail="swapped", findings=["a"], failing=["x", "y"])
    shared = kernel(status="wrong-everywhere", wrong=1, detail="rounds", failing=["y", "z"], was="right")
    apart = [kernel(dtype="int8"), kernel(arch="ppc64le"), kernel(optimized=False)]
    merged = merge([Report(kernels=[kernel(status="untested"), shared, *apart]), Report(kernels=[wrong, kernel()])])
    whole = {"cases": 5, "wrong": 3, "detail": "swapped", "findings": ["a"], "failing": ["y", "z", "x"], "was": "right"}
    assert merged.kernels == [kernel(status="wrong-here", **whole), *apart]


def test_parts_with_only_kernels_or_only_tests_make_a_complete_merge(tmp_path):
    save(Report(kernels=[kernel()]), tmp_path / "a")
    save(suite("passed", "passed"), tmp_path / "b")
    assert exit_status(merge_folders([tmp_path / "a", tmp_path / "b"], tmp_path / "out")) == 0


def suite(outcome, on_control, **changes):
    return Report(tests=[SuiteTest("test_a.py::test_b", "s390x", outcome, on_control, **changes)])


def saved_with_case(folder, entry, text):
    save(report(entry), folder)
    (folder / "findings" / entry.id).mkdir(parents=True)
    (folder / "findings" / entry.id / "model.onnx").write_text(text)
    manifest = {"finding": {"id": entry.id}, "model": {"files": ["model.onnx"]}}
    (folder / "findings" / entry.id / "case.json").write_text(json.dumps(manifest))
    return folder


def test_the_kept_case_is_copied_and_repeat_points_to_the_copy(tmp_path):
    large = saved_with_case(tmp_path / "a", finding(ops=["Conv", "Relu"]), "large")
    small = saved_with_case(tmp_path / "b", finding(), "small")
    (small / "findings/3f2a9c/link").symlink_to(large / "results.json")
    destination = saved_with_case(tmp_path / "last night's", finding(), "stale")
    (kept,) = merge_folders([large, small, tmp_path / "a/../b"], destination).findings
    case = destination / "findings/3f2a9c"
    assert (kept.count, shlex.split(kept.repeat)) == (2, ["archdiff", "replay", str(case)])
    assert {path.name: path.read_text() for path in case.glob("[lm]*")} == {"model.onnx": "small"}


def test_a_folder_can_be_merged_into_itself(tmp_path):
    merge_folders([saved_with_case(tmp_path, finding(), "mine")], tmp_path)
    assert (tmp_path / "findings/3f2a9c/model.onnx").read_text() == "mine"


def test_the_cases_of_a_killed_runs_jobs_are_found(tmp_path):
    saved_with_case(tmp_path / "run/jobs/1", finding(), "from a job")
    assert not merge_folders([tmp_path / "run"], tmp_path / "out").summary.complete
    assert (tmp_path / "out/findings/3f2a9c/model.onnx").read_text() == "from a job"


@pytest.mark.parametrize(
    ("sample", "status", "reason"),
    [
        (report(), 0, "No new findings."),
        (report(finding(known=True)), 0, "No new findings (1 known)."),
        (report(gaps=[Gap("no wheel", arch="s390x", runtime="openvino")]), 0, "No new findings."),
        (Report(results=[result(verdict="pass", finding=None)]), 0, "No new findings."),
        (report(finding()), 1, "1 new finding."),
        (report(finding(), summary=Summary(complete=False)), 3, "incomplete; it has 1 new finding."),
        (report(summary=Summary(error="Disk full.")), 3, "error: Disk full."),
        (
            report(finding(), gaps=[Gap("no image", arch="s390x", runtime="tvm", required=True)]),
            3,
            "lacks results for tvm on s390x",
        ),
        (report(cells=[cell(unsupported=9, inconclusive=1)]), 3, "Nothing was compared"),
        (Report(kernels=[kernel(status="wrong-everywhere")]), 0, "No new findings."),
        (Report(kernels=[kernel(status="unsupported")]), 3, "Nothing was compared"),
        (suite("failed", "failed"), 0, "Every test ended as on the control."),
        (suite("crashed", "passed"), 1, "1 test ended differently"),
        (suite("skipped", "passed"), 1, "1 test ended differently"),
        (suite("failed", "passed", known=True), 0, "No new differences (1 known)."),
        (suite("skipped", "skipped"), 3, "No test ran"),
        (Report(), 3, "Nothing was compared"),
    ],
)
def test_exit_status(sample, status, reason):
    assert exit_status(sample) == status
    assert reason in exit_reason(sample)
