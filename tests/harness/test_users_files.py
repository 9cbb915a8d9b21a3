"""archdiff replaces and removes only what it wrote."""

import pytest
from toolkit import CASES, archdiff, run_pytest

from archdiff.reports.folder import OPENINGS

NATIVE = ["--arch", "native", "--runtime", "onnxruntime"]
RUN = ["run", *NATIVE, "--family", "empty-scale", "--examples", 2]
FAILING = ["run", "--arch", "native", "--runtime", "faulty", "--family", "batchnorm-first", "--examples", 2]
FAULT = {"FAULTS": "BatchNormalization:wrong"}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mine(path, text='{"schema": 1, "mine": true}'):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_jobs_leave_the_users_jobs_folder_alone(tmp_path):
    for name in ("notes.txt", "0/notes.txt", "5/results.json", "train/results.json"):
        mine(tmp_path / "mine/jobs" / name)
    before = files_in(tmp_path / "mine/jobs")
    for _ in range(2):
        assert archdiff(tmp_path, *RUN, "--jobs", 2, "--report-dir", "mine").status == 0
    assert files_in(tmp_path / "mine/jobs") == before


@pytest.mark.parametrize("name", [*OPENINGS, "jobs/1/summary.md"])
def test_a_file_that_is_not_ours_is_named_and_kept(tmp_path, name):
    mine(tmp_path / "mine" / name)
    before = files_in(tmp_path)
    ran = archdiff(tmp_path, *RUN, "--jobs", 2, "--report-dir", "mine")
    assert (ran.status, f"mine/{name}" in ran.output, files_in(tmp_path)) == (2, True, before), ran.output


def test_every_command_refuses(tmp_path):
    archdiff(tmp_path, *FAILING, env=FAULT)
    (case,) = tmp_path.glob("archdiff-report/findings/*")
    mine(tmp_path / "mine/summary.md", "# Minutes")
    for command in (RUN, ["check", CASES / "endian_raw_data", *NATIVE], ["merge", "archdiff-report"], ["replay", case]):
        assert archdiff(tmp_path, *command, "--report-dir", "mine", env=FAULT).status == 2
    assert run_pytest(tmp_path, "--pyargs", "archdiff.cases", *NATIVE, "--report-dir=mine").status == 2
    assert files_in(tmp_path / "mine") == {"summary.md": b"# Minutes"}


def test_notes_in_a_case_survive_and_the_working_folder_stays_clean(tmp_path):
    archdiff(tmp_path, *FAILING, env=FAULT)
    (case,) = tmp_path.glob("archdiff-report/findings/*")
    mine(case / "notes/first.txt", "looked at it")
    assert archdiff(tmp_path, *FAILING, env=FAULT).status == 1
    assert (case / "notes/first.txt").read_text() == "looked at it"
    assert [path.name for path in tmp_path.iterdir()] == ["archdiff-report"]
    (case / "case.json").unlink()
    ran = archdiff(tmp_path, *FAILING, env=FAULT)
    assert ran.status == 2 and f"did not write archdiff-report/findings/{case.name}" in ran.output
