"""What users stored with an earlier release opens whole."""

import json
import shutil
import subprocess
import sys

import pytest
from toolkit import REPO, archdiff, chain

from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import native, parse_target
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.triage.entries import read_entries
from archdiff.harness.triage.known import KnownFindings
from archdiff.reports.codec import to_json
from archdiff.reports.store import load

RELEASED = REPO / "tests/data/released"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "project")


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_report_loses_nothing():
    stored = json.loads((RELEASED / "report/results.json").read_text())
    del stored["schema"], stored["supersedes"]
    assert len(stored["findings"]) == 6 and holds(to_json(load(RELEASED / "report")), stored)


def test_reports_and_killed_runs_merge_and_a_copy_counts_once(project):
    shutil.copytree(project / "report", project / "copy")
    alone = archdiff(project, "merge", "report", "copy")
    assert (alone.status, alone.report["summary"]["executions"]) == (1, 35), alone.output
    ran = archdiff(project, "merge", "report", "killed", "killed-jobs")
    assert ran.status == 3 and "incomplete" in ran.output
    assert {each["runtime"] for each in ran.findings} == {"opencv", "faulty"}
    assert all((project / "archdiff-report/findings" / each["id"] / "case.json").exists() for each in ran.findings)
    assert archdiff(project, "export", "archdiff-report", "--to", "out").output.count("Exported") == len(ran.findings)


@pytest.mark.parametrize("folder", ["report", "killed", "killed-jobs"])
def test_a_new_run_may_replace_an_old_one(project, folder):
    options = ["--runtime", "onnxruntime", "--family", "empty-scale", "--examples", 2, "--jobs", 2]
    ran = archdiff(project, "run", "--arch", "native", *options, "--report-dir", folder)
    assert (ran.status, load(project / folder).summary.models) == (0, 2), ran.output


def test_settings():
    settings = load_settings(RELEASED / "archdiff.toml")
    assert (settings.engine, settings.timeout, settings.memory_mb, settings.shrink_seconds) == ("qemu", 45, 2048, 10)
    assert (settings.known, settings.cases) == (RELEASED / "archdiff-known.toml", (RELEASED / "cases",))
    mainframe = parse_target("mainframe", settings)
    assert (mainframe.build.command, mainframe.control) == (("ssh", "mainframe"), native())
    assert parse_target("z", settings).build.env == (("TZ", "UTC"),)


def test_the_nightly_matrix():
    command = [sys.executable, "-m", "ci.nightly", "--plan", "--matrix", RELEASED / "matrix.toml"]
    assert subprocess.check_output(command, cwd=REPO, text=True).count('"name"') == 13


@pytest.mark.parametrize(("fault", "id"), [("Tanh:wrong", "f85217d4"), ("Relu:abort", "1eb71195")])
def test_a_known_id_still_matches_its_fault(monkeypatch, faulty, open_run, fault, id):
    monkeypatch.setenv("FAULTS", fault)
    run, subject, onnx = open_run(), chain("Neg", fault.partition(":")[0], "Floor"), FORMATS["onnx"]
    trial = run.executor.run(Route(faulty, native(), onnx), subject.artifact(onnx))
    known = KnownFindings(read_entries(RELEASED / "archdiff-known.toml"))
    assert known.marked(run.settle(subject, "test", trial), run.triage.reruns).finding.known_as == id


PLANTED = {"FAULTS": "dilations:wrong,Tanh:raise,Floor:abort", "VERSION": "1.32.0", "ARCHDIFF_SHRINK_SECONDS": "2"}
THREE_OPS = ["--arch", "native", "--runtime", "faulty", "--family", "random", "--op", "MaxPool,Tanh,Floor"]


@pytest.mark.parametrize("stored", [[], ["--no-known", "--baseline", "report"]], ids=["known", "baseline"])
def test_signatures_go_on_matching_their_faults(project, stored):
    ran = archdiff(project / "e97096c", "run", *THREE_OPS, "--examples", 12, "--seed", 3, *stored, env=PLANTED)
    takers = {(*each["ops"], each["known_as"]) for each in ran.findings if each["ops"][0] in THREE_OPS[-1].split(",")}
    assert takers == {("Tanh", "68e165d4"), ("Floor", "d548474f"), ("MaxPool", "b57452dd")}


def test_a_report_with_signatures_loses_nothing_and_its_findings_can_be_accepted(project):
    stored = json.loads((RELEASED / "e97096c/report/results.json").read_text())
    del stored["schema"], stored["supersedes"]
    assert holds(to_json(load(RELEASED / "e97096c/report")), stored)
    assert archdiff(project, "accept", "b57452dd", "--reason", "mine", "--report-dir", "e97096c/report").status == 0
    assert read_entries(project / "archdiff-known.toml")[-1].traits == ("dilations", "*")


@pytest.mark.guest
def test_a_case_of_version_2_replays(project):
    (case,) = project.glob("e97096c/cases/*")
    assert json.loads((case / "case.json").read_text())["version"] == 2
    ran = archdiff(project, "replay", case)
    assert ran.status == 1 and f"[{case.name[-8:]}]" in ran.output, ran.output


def test_a_case_with_earlier_models_replays(project):
    (case,) = project.glob("cases/faulty-*")
    assert (case / "earlier/0.frame").exists()
    ran = archdiff(project, "replay", case, env={"FAULTS": "Pad:poison,BatchNormalization:victim"})
    assert ran.status == 1 and "[ab10b9ac]" in ran.output, ran.output
    assert archdiff(project, "replay", case, env={"FAULTS": "BatchNormalization:victim"}).status == 0


@pytest.mark.guest
@pytest.mark.parametrize(("id", "format"), [("30c47425", "onnx"), ("fd76113b", "graphdef"), ("0a2a6dd1", "caffe")])
def test_a_case_replays_where_it_failed(project, id, format):
    ran = archdiff(project, "replay", *project.glob(f"cases/*-{id}"), "--report-dir", "archdiff-report")
    assert ran.status == 1, ran.output
    assert [(each["id"], each["arch"], each["format"]) for each in ran.findings] == [(id, "s390x", format)]
