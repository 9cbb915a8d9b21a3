"""`archdiff check` is right about a model as production runs it, and blames a runtime only for what it did."""

import hashlib
import json
import shutil
import signal
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from skewed_runtime import Saturating, Skewed
from toolkit import REPO, archdiff

from archdiff.generators.artifact import Artifact
from archdiff.harness.checking.examination import Examination, Wishes
from archdiff.harness.checking.startup import death_at_start
from archdiff.harness.config import architectures
from archdiff.harness.config.targets import Build, Target, native
from archdiff.harness.errors import DoesNotStart, UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.collect import find, read_given
from archdiff.harness.models.confinement import OverMemoryLimit, ends_within, memory_limit
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.inputs import Feed
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.tolerance import Bar
from archdiff.harness.runtimes import runtime
from archdiff.reports.results import Answer

ANSWERS, FRAUD, DECODER = (REPO / "tests/data" / each for each in ("answers", "samples/fraud", "samples/decoder"))
TRUTH = json.loads((ANSWERS / "truth.json").read_text())
ON_NATIVE = [name for name, truth in TRUTH.items() if "native" in truth["args"] and not name.startswith(("sav", "lar"))]
FEATURES = ["amount", "hour", "age_days", "dist_km", "n_tx", "balance"]


def twin(**env):
    """This machine again, with `native` as its control."""
    build = Build(command=("nice",), python=sys.executable, env=tuple(env.items()))
    return Target("twin", architectures.host(), build=build, named_control=native())


def saved(folder, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> graph {graph}'), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.fixture(scope="module")
def run(open_run):
    return open_run(try_newest=False, shrink_seconds=1)


@pytest.fixture
def answer_to(run):
    def answer(path, tool=None, target=None, cures=False, **wishes):
        (found,) = find([path])
        route = Route(tool or runtime("onnxruntime"), target or native(), FORMATS[found.format])
        return Examination(run.triage, read_given(found), [route], Wishes(cures=cures, **wishes)).carry_out()[0]

    return answer


@pytest.mark.parametrize("name", ON_NATIVE)
def test_the_answers_on_this_machine(answer_to, name):
    words = TRUTH[name]["args"].format(dir=ANSWERS / name).split()
    options = dict(zip(words[::2], words[1::2], strict=True))
    tool = runtime(options.get("--runtime", "tflite" if name.startswith("tflite") else "onnxruntime"))
    feed = Feed([options["--input"]] if "--input" in options else ())
    if name.startswith("invalid"):
        with pytest.raises(UsageError, match="no runtime is at fault"):
            answer_to(ANSWERS / name)
    else:
        assert answer_to(ANSWERS / name, tool, feed=feed).answer in TRUTH[name]["answers"]


@pytest.mark.matrix
@pytest.mark.parametrize("name", [name for name in TRUTH if name not in ON_NATIVE])
def test_the_answers_on_guests(tmp_path, name):
    truth = TRUTH[name]
    options = truth["args"].format(dir=ANSWERS / name).split()
    ran = archdiff(tmp_path, "check", ANSWERS / name, *options, env={"ARCHDIFF_TRY_NEWEST": "true"})
    (answer,) = ran.report["answers"]
    assert answer["answer"] in truth["answers"] and answer["cause"] == truth.get("cause", answer["cause"]), ran.output
    cures = {"openvino_default_f16": "'f32'", "opencv_default_winograd": "enableWinograd(False)"}
    assert cures.get(name, "") in answer["code"]
    assert name != "import_sigill_pi4" or answer["advice"].startswith("Upgrade to onnxruntime")
    if name == "savedmodel_assets_extra":
        assert (tmp_path / answer["converted"]).read_bytes()[4:8] == b"TFL3"


@pytest.mark.matrix
def test_a_death_at_the_start_does_not_hang_docker(tmp_path, docker_engine):
    where = ["--arch", "aarch64:cortex-a72", "--runtime", "onnxruntime==1.21.0", "--engine", "docker"]
    ran = archdiff(tmp_path, "check", ANSWERS / "import_sigill_pi4", *where, env={"ARCHDIFF_TRY_NEWEST": "no"})
    assert ran.status == 1 and "dies of SIGILL as it starts" in ran.output


def test_a_death_at_the_start_is_unsafe(run):
    route = Route(Skewed, twin(DIES_OF=str(signal.SIGILL.value)), FORMATS["onnx"])
    with pytest.raises(DoesNotStart) as failure:
        run.executor.start(route, "onnx")
    answer = death_at_start(run.executor, route, str(failure.value), Answer("m", "undecided", "", **route.place))
    assert answer.answer == "unsafe" and "dies of SIGILL" in answer.reason


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """Twelve dynamically quantized layers, with an outlier that makes their steps coarse."""
    rng, nodes, stored = np.random.default_rng(0), [], {"scale": np.float32(1 / 600), "gain": np.ones(64, np.float32)}
    stored["outlier"] = np.eye(1, 64, dtype=np.float32)[0] * 12
    for at in range(12):
        stored[f"w{at}"] = rng.integers(-64, 64, (64, 64), np.int8)
        nodes += [
            helper.make_node("Add", [f"x{at}", "outlier"], [f"o{at}"]),
            helper.make_node("DynamicQuantizeLinear", [f"o{at}"], [f"q{at}", f"s{at}", f"z{at}"]),
            helper.make_node("MatMulInteger", [f"q{at}", f"w{at}", f"z{at}"], [f"i{at}"]),
            helper.make_node("Cast", [f"i{at}"], [f"f{at}"], to=1),
            helper.make_node("Mul", [f"s{at}", "scale"], [f"t{at}"]),
            helper.make_node("Mul", [f"f{at}", f"t{at}"], [f"m{at}"]),
            helper.make_node("Add", [f"m{at}", f"x{at}"], [f"r{at}"]),
            helper.make_node("LayerNormalization", [f"r{at}", "gain"], [f"x{at + 1}"]),
        ]
    ends = [[helper.make_tensor_value_info(name, 1, [32, 64])] for name in ("x0", "x12")]
    graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(np.array(v), k) for k, v in stored.items()])
    path = tmp_path_factory.mktemp("quantized") / "m.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.mark.parametrize(
    ("skew", "answer", "said"),
    [
        ("y + np.random.default_rng(0).normal(size=y.shape) * 0.01 * (name == 'x12')", "safe", "runs of single layers"),
        ("y + 0.11 * (name == 'x12')", "unsafe", ""),
        ("y * 0.5", "unsafe", ""),
    ],
)
def test_a_quantized_model_may_round_and_no_more(answer_to, quantized, skew, answer, said):
    found = answer_to(quantized, Skewed, twin(SKEW=skew))
    assert found.answer == answer and said in found.reason, found.reason


def test_a_quantized_models_control_may_be_wrong_too(tmp_path, answer_to, quantized):
    """In opset 12 our reference knows none of its nodes, and onnx.reference cannot run the whole."""
    model = onnx.load(quantized)
    model.opset_import[0].version = 12
    onnx.save(model, tmp_path / "old.onnx")
    skewed = twin(SKEW="y + 0.3")
    found = answer_to(tmp_path / "old.onnx", Skewed, replace(skewed, name="its twin", named_control=skewed))
    assert found.answer == "unsafe" and "gets it wrong even with optimizations off" in found.reason, found.reason


@pytest.mark.parametrize("bar", [Bar(), Bar(min_top1=0.5), Bar(min_cosine=0)])
def test_no_bar_excuses_a_nan(tmp_path, answer_to, bar):
    path = saved(tmp_path, "(float[8, 5] x) => (float[8, 5] y) { y = Tanh (x) }")
    assert answer_to(path, Skewed, twin(SKEW="np.where(y == y.max(), np.nan, y)"), bar=bar).answer == "unsafe"


def test_a_nan_is_not_outvoted_and_not_expected(answer_to):
    """onnx.reference overflows in the first, and every baseline in the second."""
    lossy, lost = ANSWERS / "fp16_residual_nan", ANSWERS / "fp16_nan_as_expected"
    overflowing = twin(SKEW="y * np.nan if name == 'cast78' else y")
    assert answer_to(lossy, Skewed, overflowing, feed=Feed([str(lossy / "in.npz")])).answer == "unsafe"
    finite = twin(SKEW="np.nan_to_num(y)")
    assert answer_to(lost, Skewed, finite, feed=Feed([str(lost / "in.npz")])).answer == "undecided"


def test_an_undefined_cast_is_no_fault(tmp_path, answer_to):
    path = saved(tmp_path, "(float[3] x) => (int32[3] y) { t = Abs (x) y = Cast <to = 6> (t) }")
    np.savez(tmp_path / "in.npz", x=np.array([1, 2, 3e10], np.float32))
    found = answer_to(path, Saturating, twin(SKEW="y"), feed=Feed([str(tmp_path / "in.npz")]))
    if architectures.host().name == "x86_64":
        assert found.answer == "undecided" and "3e+10, which int32 cannot hold" in found.reason
    assert found.answer != "unsafe"


def test_integers_are_made_up_until_the_model_takes_them(tmp_path, answer_to):
    path = saved(tmp_path, "(float[2, 4] x, int64[9] at) => (float[9, 4] y) { t = Tanh (x) y = Gather (t, at) }")
    assert answer_to(path).answer == "safe"


def test_what_is_made_up_beside_a_given_input_is_named(tmp_path, answer_to):
    path = saved(tmp_path, "(float[4] x, float[4] other) => (float[4] y) { y = Add (x, other) }")
    np.savez(tmp_path / "in.npz", x=np.arange(4.0))
    assert "Made up: other" in answer_to(path, feed=Feed([str(tmp_path / "in.npz")])).notes["Inputs"]


def test_a_decoder_goes_on_from_its_own_cache(answer_to):
    path = DECODER / "with_cache.onnx"
    sound = answer_to(path)
    assert sound.answer == "safe" and "8 further steps on its own cache" in sound.reason
    drifting = twin(SKEW="y * 1.0008 if name.startswith('present') else y")  # within the bounds of any one step
    assert answer_to(path, Skewed, drifting, feed=Feed([str(DECODER / "steps")])).answer == "safe"
    assert answer_to(path, Skewed, drifting).answer == "unsafe"


@pytest.mark.matrix
def test_the_advice_for_the_float16_decoder_works_on_s390x(tmp_path):
    (answer,) = archdiff(tmp_path, "check", DECODER / "float16.onnx", "--arch", "s390x").report["answers"]
    assert "disabled_optimizers=['SimplifiedLayerNormFusion']" in answer["code"] and "Upgrade" not in answer["advice"]


def test_expected_outputs_and_the_bars(tmp_path, answer_to):
    def fraud(probabilities, **bar):
        np.save(tmp_path / "right.npy", probabilities)
        feed = Feed([str(FRAUD / "rows.csv")], columns=FEATURES, expected=[str(tmp_path / "right.npy")])
        return answer_to(FRAUD / "model.onnx", feed=feed, bar=Bar(**bar))

    right = np.load(FRAUD / "xgboost_probabilities.npy").astype(float)
    assert fraud(right).answer == "safe"
    right[7] = right[7, ::-1]
    assert [fraud(right, **bar).answer for bar in ({"min_top1": 0.99}, {"min_cosine": 0.99})] == ["safe", "unsafe"]
    with pytest.raises(UsageError, match="fits no output"):
        fraud(right[:499])


@pytest.mark.guest
def test_the_evidence_for_the_fraud_sample(tmp_path):
    given = ["--input", FRAUD / "rows.csv", "--expect", FRAUD / "xgboost_probabilities.npy"]
    ran = archdiff(tmp_path, "check", FRAUD / "model.onnx", *given, "--columns", ", ".join(FEATURES), "--arch", "s390x")
    (answer,) = ran.report["answers"]
    digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in (FRAUD / "model.onnx", *given[1::2])]
    assert (ran.status, answer["rows"]) == (0, 500) and answer["largest_error"] < answer["allowed_error"], ran.output
    assert [*answer["model_sha256"].values(), *answer["input_sha256"].values()] == digests
    assert {"archdiff", "onnxruntime@s390x"} <= answer["versions"].keys() and answer["settings"]["threads"] == "1 and 4"
    for name in ("report.html", "summary.md", "junit.xml"):
        text = (tmp_path / "archdiff-report" / name).read_text()
        assert all(each in text for each in (*digests, answer["date"], "newbyteorder", "is_fraud"))
    assert "\n  Byte order: " in ran.output


def test_models_below_the_output_folders_are_checked(tmp_path):
    for place in ("fixed/mine.onnx", "archdiff-report/findings/kept.onnx"):
        (tmp_path / place).parent.mkdir(parents=True)
        shutil.copy(ANSWERS / "csv_inputs/model.onnx", tmp_path / place)
    (tmp_path / "llama.gguf").write_bytes(b"GGUF")
    ran = archdiff(tmp_path, "check", ".", "--arch", "native", "--fix", "fixed")
    assert {each["case"] for each in ran.report["answers"]} == {"mine.onnx", "kept.onnx"}
    assert ran.status == 0 and "llama.gguf is a GGUF model" in ran.output


def test_a_vast_inner_tensor_is_never_made_here():
    model = read_given(find([ANSWERS / "large_inner_tensor"])[0]).model
    artifact = Artifact("onnx", model.files, {"x": np.ones((1, 2, 8, 8), np.float32)}, model.outputs, (), model.ops)
    tracemalloc.start()
    assert kind_of("onnx").as_model(artifact) is None
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 24


def test_the_limits_on_this_process():
    assert ends_within(int, 1 << 24, 60) and not ends_within(signal.pause, 1 << 24, 1)
    hoard = []
    with pytest.raises(OverMemoryLimit), memory_limit(1):
        while len(hoard) < 2000:
            hoard.append(np.ones(1 << 17))


def test_earlier_sets_are_shared_and_whole(run):
    model = read_given(find([ANSWERS / "csv_inputs"])[0]).model
    blank = Artifact("onnx", model.files, {}, model.outputs, ())
    artifacts = [replace(blank, inputs={"x": np.full((1, 4), at, np.float32)}) for at in range(3000)]
    route = Route(runtime("onnxruntime"), native(), FORMATS["onnx"])
    tracemalloc.start()
    trials = run.executor.run_all(route, artifacts)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 3000 * 4096
    assert [each["x"][0, 0] for each in trials[40].artifact.before] == [*range(40)]


def test_winograd_is_on_and_within_its_own_bounds(tmp_path, answer_to):
    rng = np.random.default_rng(0)
    weights = (rng.uniform(-1, 1, (16, 2, 3, 3)) * (rng.random((16, 2, 3, 3)) < 0.2)).astype(np.float32)
    model = onnx.load(
        saved(tmp_path, "(float[1,2,64,64] x) => (float[1,16,62,62] y) { y = Conv <kernel_shape = [3, 3]> (x, w) }")
    )
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "m.onnx")
    found = answer_to(tmp_path / "m.onnx", runtime("opencv"))
    assert (found.answer, found.settings["precision"]) == ("safe", "float32 with Winograd")
