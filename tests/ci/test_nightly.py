import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from sample_reports import cell, finding, report

from archdiff.harness.config.architectures import ARCHITECTURES
from archdiff.harness.runtimes import RUNTIMES, runtime
from archdiff.reports.results import Gap, Report
from archdiff.reports.store import Journal, load, save

REPOSITORY = Path(__file__).parents[2]
sys.path.append(str(REPOSITORY))
from ci import nightly as driver  # noqa: E402

TWO_SHARDS = 'version = 1\nseconds = 60\n[[entry]]\narch = "s390x"\nshards = 2\nrequired = ["opencv"]\n'


def nightly(*arguments, python=()):
    command = [sys.executable, *python, "-m", "ci.nightly", *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


def plan(*arguments):
    """With -S, since the workflow plans before it installs anything."""
    planned = nightly("--plan", *arguments, python=["-S"])
    assert planned.returncode == 0, planned.stderr
    outputs = dict(line.split("=", 1) for line in planned.stdout.splitlines())
    return outputs | {"jobs": [job["name"] for job in json.loads(outputs["jobs"])]}


def with_sweep_and_cases(part):
    for step in ("sweep", "cases"):
        save(Report(cells=[cell(runtime="h5py", pass_=1)]), part.with_name(f"{part.name}-{step}"))


@pytest.fixture
def merge(tmp_path):
    def merge():
        for part in list(tmp_path.glob("parts/s390x-?")):
            with_sweep_and_cases(part)
        (tmp_path / "matrix.toml").write_text(TWO_SHARDS)
        status = nightly("--merge", "--matrix", tmp_path / "matrix.toml", "--report-dir", tmp_path).returncode
        return status, load(tmp_path)

    return merge


def test_the_matrix_has_every_architecture_and_each_night_a_new_seed():
    first, second = plan(), plan("--arch=", "--runtime=")
    assert {"native-1", "wasm32-1", *(f"{arch.name}-1" for arch in ARCHITECTURES)} <= set(first["jobs"])
    assert first["jobs"] == second["jobs"]
    assert first["seed"] != second["seed"]
    assert plan("--seed", 0)["seed"] == "0"


@pytest.mark.parametrize("name", RUNTIMES)
def test_the_matrix_requires_a_runtime_only_where_it_exists(name):
    jobs = plan("--runtime", name, "--shards", 1)["jobs"]
    assert jobs
    assert not [arch for arch in ARCHITECTURES if f"{arch.name}-1" in jobs and runtime(name).needs(arch.name).missing]


def test_a_night_can_be_narrowed():
    assert plan("--arch", "s390x,armv7", "--runtime", "tvm")["jobs"] == ["s390x-1", "s390x-2"]
    both_ways = ["x86_64-1", "s390x-1", "x86_64-from-s390x-1", "s390x-from-x86_64-1"]
    others = ["s390x-dnnl-1", "x86_64-opencl-1", "x86_64-from-s390x-dl4j-1"]
    assert plan("--arch", "s390x,x86_64", "--shards", 1)["jobs"] == [*both_ways, *others]
    assert plan("--arch", "native,wasm32", "--runtime", "dl4j-graphrunner")["jobs"] == [
        "native-dl4j-1",
        "native-bad-call-1",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--arch sparc", "unknown architecture 'sparc'; choose from native, "),
        ("--runtime caffe2", "unknown runtime 'caffe2'; choose from onnxruntime, "),
        ("--arch armv7 --runtime tensorflow", "no entry has tensorflow on armv7"),
        ("--job s390x-9", "unknown job"),
        ("--time 0", "--time"),
    ],
)
def test_bad_usage_is_named(arguments, message):
    refused = nightly(*arguments.split())
    assert refused.returncode == 2
    assert message in refused.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO_SHARDS.replace("shards", "shard"), "unknown key 'shard'"),
        (TWO_SHARDS.replace("shards = 2", "shards = 0"), "shards cannot be 0"),
        (TWO_SHARDS.replace('["opencv"]', "[]"), "required is missing"),
        (TWO_SHARDS.replace("version = 1", "version = 2"), "version must be 1"),
        (TWO_SHARDS + '[[entry]]\narch = "s390x"\nrequired = ["tvm"]', "both make the job s390x-1"),
        ("[[", "matrix.toml: "),
    ],
    ids=range(6),
)
def test_a_bad_matrix_is_named(tmp_path, text, message):
    (tmp_path / "matrix.toml").write_text(text)
    refused = nightly("--plan", "--matrix", tmp_path / "matrix.toml")
    assert refused.returncode == 2
    assert message in refused.stderr


def test_known_findings_and_optional_gaps_pass(tmp_path, merge):
    for shard in (1, 2):
        save(
            report(finding(known=True, case=str(shard)), gaps=[Gap("no wheel", arch="s390x", runtime="openvino")]),
            tmp_path / f"parts/s390x-{shard}",
        )
    status, merged = merge()
    assert (status, merged.findings[0].count, merged.summary.seeds) == (0, 2, [7])
    assert {"report.html", "summary.md", "junit.xml"} <= {path.name for path in tmp_path.iterdir()}


def test_a_job_with_no_report_fails_the_night(tmp_path, merge):
    save(report(), tmp_path / "parts/s390x-1")
    status, merged = merge()
    assert (status, [(gap.runtime, gap.required) for gap in merged.gaps]) == (3, [("opencv", True)])
    assert "s390x-2 left no report" in merged.gaps[0].reason


def test_a_night_with_no_jobs_still_gives_a_report(merge):
    status, merged = merge()
    assert (status, len(merged.gaps)) == (3, 2)


def test_a_required_cell_that_compared_nothing_fails_the_night(tmp_path, merge):
    for shard in (1, 2):
        save(report(cells=[cell(unsupported=4), cell(runtime="tvm", pass_=4)]), tmp_path / f"parts/s390x-{shard}")
    status, merged = merge()
    assert (status, [(gap.runtime, gap.required) for gap in merged.gaps]) == (3, [("opencv", True)])


def test_a_killed_job_counts_but_fails_the_night(tmp_path, merge):
    save(report(), tmp_path / "parts/s390x-1")
    journal = Journal(tmp_path / "parts/s390x-2")
    journal.checkpoint(report())
    journal.close()
    status, merged = merge()
    assert (status, merged.summary.models, merged.gaps) == (3, 20, [])


def steps_of(tmp_path, monkeypatch, job, seed):
    """The commands that a job starts."""
    started = []
    monkeypatch.setattr(driver, "_command", lambda *words: started.append(words) or 0)
    assert driver.main(["--job", job, "--seed", str(seed), "--report-dir", str(tmp_path)]) == 0
    return started


def test_a_job_draws_models_sweeps_and_replays_every_case(tmp_path, monkeypatch):
    run, sweep, cases = steps_of(tmp_path, monkeypatch, "s390x-2", 3)
    assert (run[1], sweep[1], cases[0]) == ("run", "sweep", "pytest") and "--all-cases" in cases
    assert [each[1] for each in steps_of(tmp_path, monkeypatch, "aarch64-dl4j-1", 3)] == ["run"]
    assert all({"--arch=s390x", "--shard=2/2", "--seed=3"} <= {*each} for each in (run, sweep, cases))


def test_a_job_that_lost_its_sweep_fails_the_night(tmp_path, merge):
    for shard in (1, 2):
        save(report(), tmp_path / f"parts/s390x-{shard}")
    assert merge()[0] == 0
    (tmp_path / "parts/s390x-2-sweep/results.json").unlink()
    assert nightly("--merge", "--matrix", tmp_path / "matrix.toml", "--report-dir", tmp_path).returncode == 3


def test_a_night_that_is_run_again_is_not_its_own_baseline(tmp_path, merge, monkeypatch):
    def night(seed, id):
        for shard in (1, 2):
            part = report(finding(id))
            part.summary.seeds = [seed]
            save(part, tmp_path / f"parts/s390x-{shard}")
        merge()

    def excused(seed):
        steps = steps_of(tmp_path, monkeypatch, "native-1", seed)
        (named,) = {"".join(word for word in each if word.startswith("--baseline=")) for each in steps}
        return [each.id for each in load(named.partition("=")[2]).findings] if named else []

    night(1, "first")
    assert (excused(1), excused(2)) == ([], ["first"])
    for _ in range(2):
        night(2, "second")
        assert (excused(2), excused(3)) == (["first"], ["second"])


def test_a_cpu_model_keeps_its_features_and_a_release_its_runtime():
    sve = "aarch64:max,sme=off,sve-default-vector-length=16"
    assert len(plan("--arch", f"armv7,{sve}", "--runtime", "onnxruntime")["jobs"]) == 2


NATIVE = ("--arch", "native", "--runtime", "onnxruntime", "--shards", 1)


def test_a_short_night_runs_and_records_its_seed(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHDIFF_CACHE", str(tmp_path / "cache"))
    save(report(finding("last-night")), tmp_path / "parts/native-1/jobs/0")
    entry = 'arch = "native"\nrequired = ["onnxruntime"]\nfamily = "reshape-pad"'
    (tmp_path / "matrix.toml").write_text(f"version = 1\nseconds = 60\n[[entry]]\n{entry}")
    night = nightly(*NATIVE, "--matrix", tmp_path / "matrix.toml", "--time", 1, "--seed", 5, "--report-dir", tmp_path)
    merged = load(tmp_path)
    assert night.returncode == int(any(not entry.known for entry in merged.findings)), night.stdout + night.stderr
    assert (merged.summary.seeds, merged.summary.complete) == ([5], True)
    assert "last-night" not in [entry.id for entry in merged.findings]


@pytest.mark.matrix
def test_a_night_has_the_map_and_every_case(tmp_path):
    night = nightly(*NATIVE, "--time", 1, "--report-dir", tmp_path)
    merged = load(tmp_path)
    assert night.returncode in (0, 1) and merged.kernels, night.stdout + night.stderr
    assert len([each for each in merged.findings if each.known]) > 20


def test_a_new_finding_fails_the_night_and_is_exported(tmp_path):
    """The case expects a wrong answer, from an op that has no reference here to overrule it."""
    data = tmp_path / "case/test_data_set_0"
    data.mkdir(parents=True)
    text = '<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 3]> g (float[2] x) => (float[2] y)'
    onnx.save(onnx.parser.parse_model(text + "{y = ai.onnx.ml.Binarizer(x)}"), tmp_path / "case/model.onnx")
    for name in ("input_0.pb", "output_0.pb"):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([-3, 3])), data / name)
    check = ["check", str(data.parent), *NATIVE[:4], "--report-dir", str(tmp_path / "night/parts/native-1")]
    assert subprocess.run([Path(sys.executable).with_name("archdiff"), *check], capture_output=True).returncode == 1
    with_sweep_and_cases(tmp_path / "night/parts/native-1")
    for _ in range(2):  # the second night replaces the first one's cases
        assert nightly("--merge", *NATIVE, "--report-dir", tmp_path / "night").returncode == 1
    (case,) = (tmp_path / "night/new-cases").iterdir()
    assert case.name.endswith(load(tmp_path / "night").findings[0].id)
    assert (case / "repro.py").is_file()
