"""The commands, on the native onnxruntime."""

import json
import re
import subprocess
import sys

import pytest
from toolkit import CASES, archdiff

NATIVE = ["--arch", "native", "--runtime", "onnxruntime"]
FAULTY = ["run", "--arch", "native", "--runtime", "faulty", "--family", "batchnorm-first"]
ALWAYS_WRONG = {"FAULTS": "BatchNormalization:wrong", "ARCHDIFF_SHRINK_SECONDS": "5"}


@pytest.mark.parametrize(
    "code", ["from archdiff.harness.cli import parser; parser().format_help()", "import archdiff.harness.plugin"]
)
def test_starting_imports_nothing_heavy(code):
    listing = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not {"onnx", "numpy", "onnxruntime", "tensorflow", "cv2", "docker", "hypothesis", "rich"} & {
        *listing.split()
    }


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "--arch", "s390"], "Did you mean 's390x'? Valid: native, x86_64, s390x"),
        (["run", "--arch", "s390x", "--runtime", "torch"], "Valid: onnxruntime, tensorflow"),
        (["run", *NATIVE, "--family", "x"], "batchnorm-first"),
        (["run", *NATIVE, "--shard", "0/2"], "from 1 to N"),
        (["run"], "--arch s390x"),
        (["run", "--arch", "native:Haswell"], "real CPU"),
        (["replay", "."], "no case.json"),
        (["export", "nowhere", "--to", "x"], "no report"),
    ],
)
def test_bad_usage(tmp_path, arguments, said):
    ran = archdiff(tmp_path, *arguments)
    assert (ran.status, "Traceback" in ran.output) == (2, False)
    assert said in ran.output


def test_an_unreachable_docker_engine(tmp_path):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/no.sock"}
    ran = archdiff(tmp_path, "run", "--arch", "s390x", "--engine", "docker", env=env)
    assert ran.status == 3 and "--engine qemu" in ran.output and len(ran.output.splitlines()) == 1


@pytest.mark.guest
def test_with_no_docker_engine_qemu_is_the_default(tmp_path):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/no.sock", "ARCHDIFF_ENGINE": ""}
    ran = archdiff(tmp_path, "check", CASES / "endian_raw_data", "--arch", "s390x", env=env)
    assert (ran.status, ran.report["environments"]["onnxruntime@s390x"]["engine"]) == (0, "qemu")
    assert "Docker does not answer" in ran.output and "no sandbox" in ran.output


def test_what_cannot_run_is_no_pass(tmp_path):
    ran = archdiff(tmp_path, "run", "--arch", "s390x", "--runtime", "tensorflow")
    assert ran.status == 3
    assert [(gap["runtime"], gap["required"], bool(gap["reason"])) for gap in ran.report["gaps"]] == [
        ("tensorflow", True, True)
    ]
    assert archdiff(tmp_path, "run", *NATIVE, "--format", "caffe").status == 3


def test_doctor_gives_each_empty_cell_a_reason(tmp_path):
    ran = archdiff(tmp_path, "doctor")
    row = next(line for line in ran.output.splitlines() if line.strip().startswith("tensorflow"))
    assert ran.status == 0 and "no (1)" in row and "\n1. " in ran.output


@pytest.mark.guest
def test_doctor_runs_models_in_the_cells_that_it_is_asked_for(tmp_path):
    ran = archdiff(tmp_path, "doctor", "--run", "--markdown", "--arch", "s390x", "--runtime", "onnxruntime,tensorflow")
    assert ran.status == 0, ran.output
    assert re.search(r"\| onnxruntime \| [\d.]+: [1-8]/8 \|\n\| tensorflow \| no \(1\) \|", ran.output), ran.output


def cases_in(ran):
    return sorted(row["case"] for row in ran.report["results"])


def test_shards_and_jobs_split_the_work_and_merge_again(tmp_path):
    whole = archdiff(tmp_path, *FAULTY, "--examples", 7, "--jobs", 2, env=ALWAYS_WRONG)
    assert (whole.status, whole.report["summary"]["models"]) == (1, 7), whole.output
    assert len(set(cases_in(whole))) == 7 and len(whole.findings) == 1
    expected = cases_in(whole), whole.findings[0]["id"]
    for part in (1, 2):
        archdiff(tmp_path, *FAULTY, "--examples", 7, "--shard", f"{part}/2", "--report-dir", part, env=ALWAYS_WRONG)
    merged = archdiff(tmp_path, "merge", 1, 2)
    assert merged.status == 1 and merged.findings[0]["count"] == 7
    assert (cases_in(merged), merged.findings[0]["id"]) == expected


def test_from_a_finding_to_a_known_one_and_its_end(tmp_path):
    ran = archdiff(tmp_path, *FAULTY, "--examples", 2, env=ALWAYS_WRONG)
    (finding,) = ran.findings
    assert finding["repeat"] in ran.output and "expected" in ran.output and "BatchNormalization(" in ran.output
    repeat = finding["repeat"].split()[1:]
    assert archdiff(tmp_path, *repeat, env=ALWAYS_WRONG).status == 1
    assert archdiff(tmp_path, *repeat, env={"FAULTS": ""}).status == 0

    assert "Exported" in archdiff(tmp_path, "export", "archdiff-report", "--to", "mine").output
    (case,) = (tmp_path / "mine").iterdir()
    assert {"model.onnx", "test_data_set_0", "graph.json", "repro.py", "ISSUE.md"} <= {p.name for p in case.iterdir()}
    (case / "ISSUE.md").write_text("my notes")
    assert "--force" in archdiff(tmp_path, "export", "archdiff-report", "--to", "mine").output
    assert (case / "ISSUE.md").read_text() == "my notes"

    assert archdiff(tmp_path, "accept", finding["id"], "--reason", "planted").status == 0
    known = archdiff(tmp_path, *FAULTY, "--examples", 2, "--seed", 9, env=ALWAYS_WRONG)
    assert (known.status, known.findings[0]["known"], known.findings[0]["reason"]) == (0, True, "planted")
    assert archdiff(tmp_path, *FAULTY, "--examples", 2, "--no-known", env=ALWAYS_WRONG).status == 1
    fixed = archdiff(tmp_path, *FAULTY, "--examples", 2, env={"FAULTS": ""})
    assert [each["id"] for each in fixed.report["no_longer_seen"]] == [finding["id"]]

    manifest = json.loads((case / "case.json").read_text())
    (case / "case.json").write_text(json.dumps(manifest | {"model": {"folder": "../", "files": ["x"]}}))
    assert "unsafe file name" in archdiff(tmp_path, "replay", case).output
    (case / "case.json").write_text(json.dumps(manifest | {"version": 3}))
    assert "Upgrade archdiff" in archdiff(tmp_path, "replay", case).output


def test_a_remembered_failure_is_tried_first(tmp_path):
    env = {**ALWAYS_WRONG, "ARCHDIFF_CACHE": str(tmp_path / "cache")}
    archdiff(tmp_path, *FAULTY, "--examples", 1, "--remember", env=env)
    later = archdiff(tmp_path, *FAULTY, "--examples", 1, "--seed", 1, "--remember", env=env)
    assert [row["family"] for row in later.report["results"]] == ["remembered", "batchnorm-first"]


def test_a_case_shows_the_version_that_it_names(tmp_path):
    target = f'[targets.next]\narch = "native"\ncommand = ["nice"]\npython = "{sys.executable}"\nenv.VERSION = "9.0"\n'
    (tmp_path / "archdiff.toml").write_text(f'{target}control = "native"')
    findings = archdiff(tmp_path, *FAULTY, "--arch", "next", "--examples", 1, env=ALWAYS_WRONG).findings
    (kept,) = [each for each in findings if each["regression"]]
    case = json.loads((tmp_path / "archdiff-report/findings" / kept["id"] / "case.json").read_text())
    assert (kept["known"], kept["count"], kept["arch"], kept["version"]) == (False, 1, "next", "9.0")
    assert (case["arch"], case["finding"]["version"]) == ("next", case["environments"]["faulty@next"]["version"])
