import os
import subprocess
import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx.parser
import pytest
from framework_models import seeded_models
from toolchains import needs_node
from toolkit import CASES, alive, archdiff, chain, descendants, eventually

from archdiff.generators.artifact import Artifact, Bounded
from archdiff.harness.casefiles.pack import pack
from archdiff.harness.casefiles.rehearsal import Rehearsal
from archdiff.harness.config.distributions import WEB_RELEASE
from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import parse_target, parse_targets
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.symptoms import same_check
from archdiff.harness.images.releases import releases
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject, Subject
from archdiff.harness.runtimes import runtime
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.folder import write_case
from archdiff.reports.results import Finding

ONNX, ONNXRUNTIME = FORMATS["onnx"], runtime("onnxruntime")
WASM = parse_target("wasm32", load_settings())
ROUTE = Route(ONNXRUNTIME, WASM, ONNX)


@pytest.fixture(scope="module")
def executor(open_run):
    return open_run().executor


def artifact_of(text, expected=None, **inputs):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> m {text}')
    readings = () if expected is None else ((Bounded(expected, expected.dtype),),)
    return Artifact("onnx", {"model.onnx": model.SerializeToString()}, inputs, ("y",), readings)


def overflowing_division():
    text = "(int32[1] a, int32[1] b) => (int32[1] y) { y = Div(a, b) }"
    return artifact_of(text, a=np.array([-(2**31)], np.int32), b=np.array([-1], np.int32))


def test_its_control_is_the_wheel_of_the_same_release():
    assert WASM.control.is_native and str(WASM.control.pin) == f"onnxruntime=={WEB_RELEASE}"
    assert str(WASM.pinned(ONNXRUNTIME, "1.22.0").control.pin) == "onnxruntime==1.22.0"
    assert WASM not in parse_targets(["all"], load_settings())
    with pytest.raises(UsageError, match="no CPU models"):
        parse_target("wasm32:max", load_settings())


def test_one_check_is_known_under_both_compilers_spellings():
    clang = "FAIL : /a/helper.h:93 ort::Helper::Helper(const Shape &, bool) size == wanted was false. No."
    gcc = "FAIL : In Reshape: /b/helper.h:91 ort::Helper::Helper(const ort::Shape&) size == wanted was false."
    assert same_check(clang, gcc)
    assert not same_check(clang, gcc.replace("size == wanted", "rank > 0")) and not same_check("FAIL", "FAIL : other")


def test_what_is_missing_is_named(monkeypatch):
    assert why_missing(WASM, runtime("opencv")) == "only onnxruntime runs on wasm32"
    monkeypatch.setenv("PATH", "")
    assert "`node` is not on the PATH" in why_missing(WASM, ONNXRUNTIME)


@needs_node
@pytest.mark.parametrize(("format", "threads"), [("onnx", 1), ("onnx-external", 1), ("onnx", 2)])
def test_real_models_pass(executor, format, threads):
    route = replace(ROUTE, format=FORMATS[format], threads=threads)
    subjects = [GraphSubject("m", model) for model in seeded_models("batchnorm-first", 5)]
    assert [executor.run(route, each.artifact(route.format)).verdict for each in subjects] == ["pass"] * 5
    hello = executor.guests.session(WASM, ONNXRUNTIME).hello
    assert (hello["machine"], hello["version"]) == ("wasm32", WEB_RELEASE)


@needs_node
@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("float16", np.array([1.5, -2], np.float16)),
        ("int64", np.array([2**62 + 1, -3])),
        ("bool", np.array([True, False])),
        ("string", np.array(["é", ""], object)),
        ("float", np.zeros(0, np.float32)),
    ],
)
def test_values_cross_both_ways(executor, kind, data):
    artifact = artifact_of(f"({kind}[N] x) => ({kind}[N] y) {{ y = Identity(x) }}", x=data)
    (output,) = executor.run(ROUTE, artifact).outcome.outputs
    assert (output.dtype, output.tolist()) == (data.dtype, data.tolist())


@needs_node
def test_four_bit_integers_go_in(executor):
    text = "(int4[3] x) => (float[3] y) <float s = {2}> { y = DequantizeLinear(x, s) }"
    trial = executor.run(ROUTE, artifact_of(text, x=np.array([-8, 1, 7], ml_dtypes.int4)))
    assert trial.outcome.outputs[0].tolist() == [-16, 2, 14]


@needs_node
@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("(bfloat16[1] x) => (bfloat16[1] y) { y = Identity(x) }", np.ones(1, ml_dtypes.bfloat16)),
        ("(float[1] x) => (bfloat16[1] y) { y = Cast <to = 16> (x) }", np.ones(1, np.float32)),
        ("(int4[2] x) => (int4[2] y) { y = Transpose(x) }", np.ones(2, ml_dtypes.int4)),
        ("(float[1] x) => (seq(float[1]) y) { y = SequenceConstruct(x) }", np.ones(1, np.float32)),
        ("(float[1] x) => (optional(float[1]) y) { y = Optional <type: type_proto = float[1]> () }", np.ones(1, "f")),
    ],
)
def test_what_cannot_cross_is_unsupported(executor, text, x):
    trial = executor.run(ROUTE, artifact_of(text, x=x))
    assert (trial.verdict, trial.outcome.declined) == ("unsupported", True)  # or the control would make it a finding


@needs_node
def test_a_trap_is_a_crash_and_the_next_model_gets_a_fresh_process(executor):
    outcome = executor.run(ROUTE, overflowing_division()).outcome
    assert (outcome.status, outcome.stage, outcome.signal) == ("crash", "run", "SIGFPE")
    assert "RuntimeError" in outcome.stderr and "wasm-function[" in outcome.stderr
    assert executor.run(ROUTE, chain("Relu").artifact(ONNX)).verdict == "pass"


@needs_node
def test_a_hang_leaves_no_node_behind(open_run):
    executor = open_run(timeout=2).executor
    body = "b (int64 i, bool c, float[1] v) => (bool d, float[1] w) { d = Identity(c) w = Neg(v) }"
    text = f'(float[1] x) => (float[1] y) <bool go = {{1}}> {{ y = Loop <body = {body}> ("", go, x) }}'
    executor.start(ROUTE, "onnx")
    started = descendants(executor.guests.session(WASM, ONNXRUNTIME).channel.pid)
    assert executor.run(ROUTE, artifact_of(text, x=np.ones(1, np.float32))).verdict == "timeout"
    assert len(started) == 2 and eventually(lambda: not any(map(alive, started)))


@needs_node
def test_the_scripts_of_a_finding_run_by_themselves(executor, tmp_path):
    text, x = "(float[2] x) => (float[2] y) { y = Neg(x) }", np.array([1, 2], np.float32)
    packages = executor.guests.images.web_package(WASM.control.pin).root
    (tmp_path / "node_modules").symlink_to(packages / "node_modules")

    def ran(artifact, is_short=True):
        trial = executor.run(ROUTE, artifact)
        finding = Finding("f", trial.verdict, "runtime", [], **ROUTE.place)
        sighting = Sighting(finding, Subject("model", artifact), trial)
        files = pack(sighting, {}, Rehearsal(executor, sighting).best()[1] if is_short else None)
        assert ("repro.mjs" in files) == is_short
        write_case(tmp_path / "case", files)
        env = {**os.environ, "TMPDIR": str(tmp_path)}
        return subprocess.run([sys.executable, "case/repro.py"], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert "element 1 should be 5.0, and is -2" in ran(artifact_of(text, np.array([-1, 5], np.float32), x=x)).stderr
    assert "RuntimeError" in ran(overflowing_division()).stderr
    assert ran(overflowing_division(), is_short=False).returncode == -8


@needs_node
def test_check_answers(tmp_path):
    ran = archdiff(tmp_path, "check", CASES / "endian_external_data", "--arch", "wasm32")
    assert ran.status == 0 and [each["answer"] for each in ran.report["answers"]] == ["safe"], ran.output


@pytest.mark.matrix
@needs_node
def test_a_release_that_npm_lacks_is_a_usage_error(tmp_path):
    ran = archdiff(tmp_path, "run", "--arch", "wasm32", "--runtime", "onnxruntime==1.0.99")
    assert ran.status == 2 and "npm finds no release 1.0.99" in ran.output, ran.output


@pytest.mark.matrix
@needs_node
@pytest.mark.parametrize("release", ["1.14.0", "1.17.3", "1.19.2"])
def test_older_releases_run(executor, release):
    trial = executor.run(replace(ROUTE, target=WASM.pinned(ONNXRUNTIME, release)), chain("Relu").artifact(ONNX))
    assert (trial.verdict, trial.version) == ("pass", release), trial.detail


@pytest.mark.matrix
@needs_node
def test_bisect_chooses_among_the_final_releases_on_npm():
    listed = releases(ONNXRUNTIME, WASM)
    assert listed.index("1.9.0") < listed.index("1.22.0") < listed.index(WEB_RELEASE)
    assert not [each for each in listed if "dev" in each]
