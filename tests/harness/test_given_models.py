"""`archdiff check` on the user's own files."""

import shutil
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from toolkit import CASES, archdiff

from archdiff.generators import formats
from archdiff.generators.artifact import Artifact, Bounded
from archdiff.generators.draw import Draw
from archdiff.generators.focus import Focus
from archdiff.harness.checking.examination import Wishes
from archdiff.harness.compare import compare
from archdiff.harness.config import architectures
from archdiff.harness.config.targets import Build, Target, native
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.models import limits, tolerance
from archdiff.harness.models.collect import Found, find, read_given
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.inputs import Feed, given_sets
from archdiff.harness.models.made_up import Style, completed
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.check import examine
from archdiff.harness.running.check_routes import given_routes
from archdiff.harness.running.plan import Matrix
from archdiff.harness.runtimes import runtime
from archdiff.reports.folder import write_case

MODEL = CASES / "int_reciprocal_mul/model.onnx"
EMBEDDING = """
<ir_version: 8, opset_import: ["" : 17]>
embed (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, length, 1] y)
<float[3, 1] table = {1, 2, 3}> { y = Gather (table, input_ids) }
"""


def read(path):
    return read_given(Found(path.name, path))


def sets_of(path, **feed):
    specs, feed = read(path).model.inputs, Feed(**feed)
    return [completed(specs, each, feed, Style()) for each in given_sets(specs, feed.files) or [{}]]


def feed_of(path, **feed):
    (inputs,) = sets_of(path, **feed)
    return inputs


@pytest.fixture
def embedding(tmp_path):
    onnx.save(onnx.parser.parse_model(EMBEDDING), tmp_path / "embed.onnx")
    return tmp_path / "embed.onnx"


def test_made_up_inputs_are_sensible(embedding):
    inputs = feed_of(embedding, shapes=["input_ids=2,50"])
    assert inputs["attention_mask"].shape == (2, 50) and inputs["attention_mask"].all()
    assert set(inputs["input_ids"].ravel()) == {0, 1, 2}
    assert feed_of(embedding, shapes=["length=7"])["input_ids"].shape == (1, 7)


def test_inputs_from_each_kind_of_file(embedding, tmp_path):
    ids = np.array([[2, 1]], ">i8")
    np.savez(tmp_path / "a.npz", input_ids=ids)
    np.save(tmp_path / "a.npy", ids)
    onnx.save_tensor(numpy_helper.from_array(ids.astype(np.int64), "input_ids"), tmp_path / "a.pb")
    for file in (tmp_path / "a.npz", tmp_path / "a.npy", f"input_ids={tmp_path}/a.npy", tmp_path / "a.pb"):
        inputs = feed_of(embedding, files=[str(file)])
        assert inputs["input_ids"].tolist() == [[2, 1]] and inputs["attention_mask"].shape == (1, 2)


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"input_id": np.zeros((1, 2), np.int64)}, "Did you mean 'input_ids'"),
        ({"input_ids": np.zeros((1, 2), np.int32)}, "must be int64"),
        ({"input_ids": np.zeros((1, 2, 1, 2), np.int64)}, "must have the shape"),
        ({"input_ids": np.array([{}], object)}, "pickled"),
    ],
)
def test_wrong_inputs(embedding, tmp_path, arrays, said):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UsageError, match=said):
        feed_of(embedding, files=[str(tmp_path / "a.npz")])


def test_limits_refuse_before_reading(embedding, tmp_path):
    with pytest.raises(UsageError, match="limit"):
        feed_of(embedding, shapes=["input_ids=100000,100000"])
    with (tmp_path / "vast.onnx").open("wb") as file:
        file.truncate(limits.PROTOBUF_BYTES + 1)
    with pytest.raises(UsageError, match="limit"):
        read(tmp_path / "vast.onnx")


@pytest.mark.parametrize("suffix", [".onnx", ".ort", ".tflite", ".pb", ".h5", ".keras", ".prototxt"])
@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\x0a\xff", "truncated|UTF-8"),
    ],
)
def test_files_that_are_no_model(tmp_path, suffix, content, said):
    (tmp_path / f"model{suffix}").write_bytes(content)
    with pytest.raises(UsageError, match=said):
        read(tmp_path / f"model{suffix}")


def test_every_truncation_is_refused(tmp_path):
    data = MODEL.read_bytes()
    for length in range(len(data)):
        (tmp_path / "cut.onnx").write_bytes(data[:length])
        with pytest.raises(UsageError, match="truncated"):
            read(tmp_path / "cut.onnx")


def test_external_data_must_be_whole_and_in_the_folder(tmp_path):
    folder = shutil.copytree(CASES / "endian_external_data", tmp_path / "case")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    entries = [entry for tensor in model.graph.initializer for entry in tensor.external_data if entry.key == "location"]
    weights = folder / entries[0].value
    outside = shutil.move(weights, tmp_path / "outside")
    for prepare, said in (
        (int, "missing"),
        (lambda: weights.write_bytes(b"1"), "truncated"),
        (lambda: (weights.unlink(), weights.symlink_to(outside)), "outside its folder"),
    ):
        prepare()
        with pytest.raises(UsageError, match=said):
            read(folder)
    for location in ("../outside", str(outside)):
        entries[0].value = location
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        ran = archdiff(tmp_path, "check", folder, "--arch", "s390x")
        assert ran.status == 2 and "outside its folder" in ran.output


def test_a_folder_with_no_model(tmp_path):
    assert "no model" in find([tmp_path])[0].problem


def test_no_model_is_passed_over(tmp_path):
    shutil.copytree(MODEL.parent, tmp_path / "case")
    places = ["input_net.onnx", "output.onnx", "a/b/c/d/e/f/deep.onnx", "case/older/beneath.onnx", "case/other.onnx"]
    for place in places:
        (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(MODEL, tmp_path / place)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert {each.path for each in find([tmp_path])} == {tmp_path / each for each in ("case", *places)}


def test_a_target_is_not_its_own_baseline(tmp_path):
    model = Draw("reshape-pad", Focus("caffe", 13), "0").model()
    write_case(tmp_path / "net", formats.write(model, "caffe").files)
    ran = archdiff(tmp_path, "check", "net", "--arch", "native", "--runtime", "opencv")
    assert ran.status == 3 and "its own baseline" in ran.output


@pytest.mark.parametrize(
    ("format", "reader"),
    [
        *[(each, "tensorflow") for each in ("savedmodel", "keras-h5", "keras", "graphdef")],
        *[("ort", "onnxruntime"), ("tflite", "tflite"), ("caffe", "opencv")],
    ],
)
def test_every_kind_of_file_is_fed_and_run(tmp_path, shared_run, format, reader):
    route = Route(runtime(reader), native(), FORMATS[format])
    subject = GraphSubject("model", next(filter(None, plain_models(route.format))))
    write_case(tmp_path / "net", shared_run.executor.run(route, subject.artifact(route.format)).written)
    (found,) = find([tmp_path / "net"])
    (routes,) = given_routes(Matrix([]), twin_of_native(), found.format)
    assert examine(shared_run, read_given(found), routes, Wishes()).answer == "safe"
    row = shared_run.recorder.report.results[-1]
    assert (row.runtime, row.format, row.verdict) == (reader, format, "pass"), row.detail


@pytest.fixture(scope="module")
def shared_run(open_run):
    return open_run()


def twin_of_native():
    """Another target, so that `native` can be its baseline."""
    build = Build(command=("nice",), python=sys.executable)
    return Target("twin", architectures.host(), build=build, named_control=native())


def plain_models(format):
    for seed in range(200):
        model = Draw("batchnorm-first", Focus(format.dialect, 13), str(seed)).model()
        yield model if len(model.graph.nodes) == 1 else None


def buried(pattern):
    """The pattern between 50 nodes before and 48 after, with an op that our reference does not know."""
    graph, nodes = pattern.graph, []
    source, result = graph.input[0].name, graph.output[0].name
    ops = ["Neg", "Tanh", "Softsign", "Sin", "Erf"]
    for index in range(50):
        nodes.append(helper.make_node(ops[index % 5], [f"a{index}"], [f"a{index + 1}" if index < 49 else source]))
    nodes += [*graph.node, helper.make_node("Gelu", [result], ["b1"], domain="com.microsoft")]
    nodes += [helper.make_node("Neg", [f"b{index}"], [f"b{index + 1}"]) for index in range(1, 48)]
    graph.input[0].name, graph.output[0].name = "a0", "b48"
    whole = helper.make_graph(nodes, "buried", graph.input, graph.output, graph.initializer)
    opsets = [*pattern.opset_import, helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=pattern.ir_version)


@pytest.mark.guest
def test_a_buried_fault_is_cut_out(tmp_path):
    model = buried(onnx.load(CASES / "pad_then_avgpool_ceil/model.onnx"))
    assert len(model.graph.node) == 100
    onnx.save(model, tmp_path / "big.onnx")
    ran = archdiff(tmp_path, "check", "big.onnx", "--arch", "s390x", "--no-known")
    assert ran.status == 1, ran.output
    assert [(each["ops"], each["optimizer_pass"]) for each in ran.findings] == [(["Pad", "AveragePool"], "Pad_Fusion")]


def test_a_crash_needs_no_baseline(tmp_path):
    model = buried(onnx.load(CASES / "pad_then_avgpool_ceil/model.onnx"))
    onnx.save(model, tmp_path / "big.onnx")
    options = ["--arch", "native", "--runtime", "faulty"]
    ran = archdiff(tmp_path, "check", "big.onnx", *options, env={"FAULTS": "Erf:segfault_at_load"})
    assert (ran.status, [each["signal"] for each in ran.findings]) == (1, ["SIGSEGV"]), ran.output


def test_the_tolerance_for_unknown_ops():
    right = np.array([1.0, 2.0, 0.0, -1e9], np.float32)

    def verdict(actual, reading=None):
        return compare(
            [reading or tolerance.Tolerance().expecting(Artifact("", {}, {}, (), ()), [right], None).expected], [actual]
        ).verdict

    assert verdict(right * np.float32(1.0001)) == "pass"
    assert verdict(right + np.array([0, 0, 0.1, 0], np.float32)) == "mismatch"
    index = np.array([3, 5])
    widened = tolerance.widened_by((Bounded(index, index.dtype),), [index], [[np.array([3, 6])]])
    assert (verdict(np.array([3, 6]), widened), verdict(np.array([4, 5]), widened)) == ("pass", "mismatch")
