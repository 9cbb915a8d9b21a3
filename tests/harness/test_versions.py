"""Releases side by side, bisection and the newest release, on real releases of onnxruntime."""

import json
import shutil
from argparse import Namespace
from dataclasses import replace

import onnx
import pytest
from toolkit import CASES, archdiff

from archdiff.harness import runtimes
from archdiff.harness.casefiles.stored import read_case
from archdiff.harness.checking.examination import Wishes
from archdiff.harness.config.targets import native
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.images import wheels
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.running import bisect as bisecting
from archdiff.harness.running.plan import select
from archdiff.harness.running.replay import on_releases
from archdiff.harness.running.suite import Plan
from archdiff.harness.triage.sighting import Sighting
from archdiff.harness.versions.newest import Newest

ONNXRUNTIME = runtimes.runtime("onnxruntime")
PADDED = CASES / "pad_then_avgpool_ceil"
RIGHT, WRONG, FIXED = "1.17.3", "1.28.0", "1.29.0"
"""For that case."""


def selected(*runtime, arch="native", **more):
    return select(Namespace(arch=[arch], runtime=list(runtime), no_known=True, **more))


@pytest.fixture(scope="module")
def side_by_side(tmp_path_factory):
    folder, releases = tmp_path_factory.mktemp("releases"), f"onnxruntime=={RIGHT},onnxruntime=={WRONG}"
    options = ("--arch=native", "--runtime", releases, "--threads=1", "--no-known")
    return archdiff(folder, "check", PADDED, *options, env={"ARCHDIFF_TRY_NEWEST": "true"})


@pytest.fixture
def case(side_by_side):
    (folder,) = (side_by_side.folder / "archdiff-report/findings").iterdir()
    return folder


def test_a_report_keeps_releases_apart(side_by_side):
    report = side_by_side.report
    answers = [(each["pin"], each["version"], each["answer"]) for each in report["answers"]]
    assert answers == [(RIGHT, RIGHT, "safe"), (WRONG, WRONG, "unsafe")] and side_by_side.status == 1
    assert {(each["pin"], each["verdict"]) for each in report["results"]} == {(RIGHT, "pass"), (WRONG, "mismatch")}
    for name in (f"onnxruntime=={RIGHT}", f"onnxruntime=={WRONG}"):
        assert f"{name}@native" in report["environments"]
        for file in ("summary.md", "report.html", "junit.xml"):
            assert name in (side_by_side.folder / "archdiff-report" / file).read_text()


def test_check_advises_the_release_that_is_right(side_by_side):
    (finding,) = side_by_side.findings
    assert finding["fixed_in_newest"] and "is right" in finding["newest"]
    assert side_by_side.report["answers"][1]["advice"].startswith("Upgrade to onnxruntime")


def test_a_case_replays_on_its_own_release(case, tmp_path):
    assert f"onnxruntime=={WRONG}@native" in json.loads((case / "case.json").read_text())["environments"]
    replayed = archdiff(tmp_path, "replay", case)
    assert replayed.status == 1 and f"onnxruntime=={WRONG}" in replayed.output
    for words, pins in ([], [WRONG]), (["onnxruntime"], [""]), ([f"onnxruntime=={RIGHT}"], [RIGHT]):
        assert [each.pin for each in on_releases(read_case(case), native(), ONNXRUNTIME, selected(*words))] == pins


def test_each_release_has_its_own_tests(tmp_path):
    plan = Plan(selected(f"onnxruntime,ONNXRuntime == {RIGHT}", f"onnxruntime==v{RIGHT}"), tmp_path, [PADDED])
    assert [label for label, _ in plan.routes] == ["onnx-onnxruntime-native", f"onnx-onnxruntime=={RIGHT}-native"]
    ids = [label for label, _ in (*plan.cells, *plan.cases)]
    assert len(ids) == len(set(ids)) and f"{PADDED.name}-onnx-onnxruntime=={RIGHT}-native" in ids


def test_only_a_converter_of_the_same_library_follows_the_pin():
    def pins(runtime, format, arch="native"):
        (route,), _ = selected(f"{runtime}==1.2", arch=arch, format=[format]).matrix.plan()
        return [str(step.target.pin) for step in route.steps(route.format.written)]

    assert pins("onnxruntime", "ort", "aarch64") == ["onnxruntime==1.2"]
    assert pins("tvm", "onnx") == ["apache-tvm==1.2"]
    route = Route(runtimes.runtime("tflite"), native().pinned("tflite", "1.2"), FORMATS["tflite"])
    assert route.writing("graphdef").target == native()


@pytest.mark.parametrize("word", ["onnxruntime>=1.20", "onnxruntime=1.20", "onnxruntime==", "all==1", "tvm==1.*"])
def test_what_names_no_release(word):
    with pytest.raises(UsageError, match=r"onnxruntime==1\.24\.1"):
        selected(word)


@pytest.fixture
def bisected(monkeypatch, tmp_path):
    """Among three releases, so that no more need to be installed."""
    monkeypatch.setattr(bisecting.ImageStore, "releases", lambda store, tool, target: [RIGHT, WRONG, FIXED])

    def bisect(path, *runtime):
        bisecting.bisect(bisecting.read_model(path, Wishes()), selected(*runtime), Wishes(), tmp_path / "report")
        return json.loads((tmp_path / "report/bisect.json").read_text())

    return bisect


def test_bisect_a_finding(bisected, case):
    result = bisected(case)
    assert (result["schema"], result["introduced_in"], result["fixed_in"]) == (1, WRONG, FIXED)


def test_bisect_a_model_whose_ir_version_is_too_new_for_the_oldest(bisected, tmp_path):
    model = onnx.load(PADDED / "model.onnx")
    model.ir_version = 10
    onnx.save(model, tmp_path / "mine.onnx")
    result = bisected(tmp_path / "mine.onnx")
    assert (result["introduced_in"], result["fixed_in"]) == (WRONG, FIXED)
    assert [each["changed"] for each in result["tried"]] == ["With IR version 8.", "", ""]


def test_a_release_that_lacks_the_opset_is_neither_good_nor_bad(bisected, tmp_path):
    folder = shutil.copytree(PADDED, tmp_path / "newer")
    model = onnx.load(folder / "model.onnx")
    model.ir_version, model.opset_import[0].version = 10, 21
    onnx.save(model, folder / "model.onnx")
    result = bisected(folder)
    assert result["tried"][0]["result"] == "skipped" and "does not load" in result["tried"][0]["detail"]
    assert result["introduced_in"] is None


def test_bisect_takes_one_release_to_start_from(bisected):
    with pytest.raises(UsageError, match="one value"):
        bisected(PADDED, f"onnxruntime=={RIGHT},onnxruntime=={WRONG}")
    with pytest.raises(UsageError, match="no final release"):
        bisected(PADDED, "onnxruntime==1.17.9")


def test_the_newest_release_is_remembered_and_needs_no_index(open_run, case, monkeypatch, tmp_path):
    stored, executor = read_case(case), open_run(try_newest=True).executor
    route = Route(ONNXRUNTIME, native().pinned(ONNXRUNTIME, WRONG), stored.format)
    trial = executor.run(route, stored.subject.artifact(stored.format))
    sighting = Sighting(replace(stored.finding, newest="", fixed_in_newest=None), stored.subject, trial)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    wheels.listing.cache_clear()
    try:
        assert Newest(executor).judged(sighting).fixed_in_newest
        offline = Newest(open_run(cache=tmp_path, try_newest=True).executor).judged(sighting)
    finally:
        wheels.listing.cache_clear()
    assert offline.fixed_in_newest is None and offline.newest.startswith("Not tried: pip could not list")
    assert not Newest(open_run(try_newest=False).executor).judged(sighting).newest
    assert not Newest(executor).judged(replace(sighting, finding=replace(sighting.finding, shared=False))).newest


@pytest.mark.matrix
def test_bisect_among_all_releases(tmp_path):
    assert archdiff(tmp_path, "bisect", PADDED).status == 0
    result = json.loads((tmp_path / "archdiff-report/bisect.json").read_text())
    assert (result["introduced_in"], result["fixed_in"]) == ("1.20.0", FIXED) and result["not_tried"]


@pytest.mark.matrix
def test_a_place_without_a_wheel_is_a_gap(tmp_path):
    ran = archdiff(tmp_path, "run", "--arch=s390x", f"--runtime=onnxruntime=={WRONG}", "--examples=1")
    (gap,) = ran.report["gaps"]
    assert ran.status == 3 and gap["pin"] == WRONG and "has no wheel" in gap["reason"]
