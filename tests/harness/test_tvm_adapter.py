import json
import platform
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from framework_models import job_of, judged
from text_models import text_artifact, trial, warm_executor
from toolkit import eventually

from archdiff.generators.formats import write
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.compare import compare
from archdiff.harness.config.targets import native
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.runtimes.tvm import ARCHS, TVM
from archdiff.harness.runtimes.tvm_compiler import TARGETS, TVMCompiler

BRANCHES = """(bool c, float[2] x) => (float[2] y) {
    y = If(c) <then_branch = a () => (float[2] p) {p = Neg(x)}, else_branch = b () => (float[2] q) {q = Exp(x)}>}"""
MODELS = {
    "kernels-and-workspace": text_artifact("""(float[1,1,4,4] x) => (float[1,4] y, float[1,1,4,4] r)
        <float[1,1,2,2] w = {1.5, -2, 0.25, 3}, int64[2] s = {1, 4}>
        {r = Relu(x) c = Conv <strides = [2, 2]> (r, w) f = Reshape(c, s) y = Softmax(f)}"""),
    "constants-of-each-width": text_artifact("""(int8[2] a, int16[2] b, int32 c, int64[2] d, double[2] e)
        => (int8[2] p, int16[2] q, int32 r, int64[2] s, double[2] t, bool[2] u)
        <int8[2] i = {1, 2}, int16[2] j = {1, 258}, int32 k = {16909060}, int64[2] l = {1, 4294967298},
         double[2] m = {1.5, -0.1}>
        {p = Add(a, i) q = Add(b, j) r = Add(c, k) s = Add(d, l) t = Mul(e, m) u = Less(e, m)}"""),
    "symbolic-sizes": text_artifact("""(float[N,2,2] x) => (float[N,4] y, int64[3] z)
        <int64[2] s = {-1, 4}> {t = Tanh(x) y = Reshape(t, s) z = Shape(x)}"""),
    "size-from-data": text_artifact("(float[3] x, int64[2] s) => (float[A,B] y) {y = Expand(x, s)}", s=[2, 3]),
    "no-kernel": text_artifact("(float[2] x) => (float[2] y) {y = Identity(x)}"),
    "empty": text_artifact("(float[0,2] x) => (float[0,2] y) {y = Relu(x)}"),
    "scan": text_artifact("(float[3,4] x) => (float[3,4] y) <int64 a = {1}> {y = CumSum(x, a)}"),
    "then": text_artifact(BRANCHES, c=True),
    "else": text_artifact(BRANCHES, c=False),
}
TOP_K = text_artifact("(float[5] x) => (float[2] v, int64[2] i) <int64[1] k = {2}> {v, i = TopK(x, k)}")

executor = pytest.fixture(warm_executor, scope="module", name="executor")


def plan_of(executor, artifact, optimize=True):
    """What a guest of this machine's architecture would get. It needs no image."""
    options = {"arch": platform.machine()}
    if packages := TVMCompiler.host_packages("native"):
        options["host_tools"] = executor.guests.images.host_tools(packages)
    request = Request("convert", "onnx", artifact.files, optimize=optimize, options=options)
    outcome = executor.guests.session(native(), TVMCompiler).call(request)
    assert outcome.status == "ok", outcome.message
    return dict(outcome.files)


def family_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(descendant for child in children for descendant in family_of(child))]


def follow(executor, files, artifact):
    return executor.guests.session(native(), TVM).call(Request("run", "onnx", files, artifact.inputs, artifact.outputs))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", ["kernels-and-workspace", "symbolic-sizes", "no-kernel"])
def test_the_virtual_machine_runs_natively(executor, name, optimize):
    result = trial(executor, "tvm", MODELS[name], optimize=optimize)
    assert result.verdict == "pass", result.detail


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_a_plan_gives_the_references_answer(executor, name, optimize):
    outcome = follow(executor, plan_of(executor, MODELS[name], optimize), MODELS[name])
    assert outcome.status == "ok", outcome.message
    assert compare(MODELS[name].readings, outcome.outputs).verdict == "pass"


def test_only_optimizations_fuse(executor):
    chain = text_artifact("(float[4] x) => (float[4] y) {e = Exp(x) y = Neg(e)}")
    libraries = [trial(executor, "tvm", chain, optimize=mode).request.files["executable.so"] for mode in (True, False)]
    assert [b"__tvm_ffi_fused_" in library for library in libraries] == [True, False]


def test_constants_travel_little_endian(executor):
    artifact = text_artifact("(int32[2] x) => (int32[2] y) <int32[2] k = {1, 16909060}> {y = Add(x, k)}")
    assert plan_of(executor, artifact)["constants.bin"] == bytes([1, 0, 0, 0, 4, 3, 2, 1])


def test_outputs_come_in_the_order_asked_for(executor):
    artifact = MODELS["kernels-and-workspace"]
    backwards = replace(artifact, outputs=artifact.outputs[::-1], readings=(artifact.readings[0][::-1],))
    assert trial(executor, "tvm", backwards).verdict == "pass"


def test_a_missing_op_is_unsupported(executor):
    result = trial(executor, "tvm", text_artifact("(float[2,2] x) => (float y) {y = Det(x)}"))
    assert (result.verdict, result.outcome.stage) == ("unsupported", "convert")


def test_a_power_of_integers_is_a_limit_that_it_states(executor):
    artifact = text_artifact("(int32[2] x) => (int32[2] y) <int32[2] k = {1, 2}> {y = Pow(x, k)}")
    assert trial(executor, "tvm", artifact).verdict == "unsupported"


def test_a_sparse_constant_is_unsupported(executor):
    model = Model.of(
        Graph(
            inputs=(Input("x", np.ones(2, np.float32)),),
            constants=(Constant("k", np.array([0, 2], np.float32)),),
            nodes=(Node("Add", ("x", "k"), ("y",), {}),),
            outputs=("y",),
            opset=17,
        )
    )
    assert trial(executor, "tvm", write(model, "onnx-sparse")).detail == "TVM cannot parse a sparse tensor"


def test_a_damaged_model_is_an_error(executor):
    assert trial(executor, "tvm", replace(TOP_K, files={"model.onnx": b"\xff" * 9})).verdict == "error"


def test_what_needs_tvms_runtime_library_runs_only_natively(executor):
    assert trial(executor, "tvm", TOP_K).verdict == "pass"
    outcome = follow(executor, plan_of(executor, TOP_K), TOP_K)
    assert outcome.status == "unsupported"
    assert "tvm.contrib.sort.topk" in outcome.message


def test_a_kernels_own_error_comes_through(executor):
    artifact = text_artifact("(float[4] x) => (float[4] y) {y = Exp(x)}")
    files = plan_of(executor, artifact)
    wrong = replace(artifact, inputs={"x": np.ones(5, np.float32)})
    assert "match_cast error" in follow(executor, files, wrong).message
    plan = json.loads(files["plan.json"])
    plan["body"][1] = [step for step in plan["body"][1] if step[1][1] != "vm.builtin.match_shape"]
    outcome = follow(executor, files | {"plan.json": json.dumps(plan).encode()}, wrong)
    assert outcome.status == "error"
    assert "shape[0]" in outcome.message


def test_no_models_library_stays_loaded(executor):
    artifact = MODELS["kernels-and-workspace"]
    for files in (trial(executor, "tvm", artifact).request.files, plan_of(executor, artifact)):
        assert [follow(executor, files, artifact).status for _ in range(5)] == ["ok"] * 5
    supervisor = executor.guests.session(native(), TVM).channel.pid
    mappings = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in family_of(supervisor))
    assert "libtvm_ffi" in mappings
    assert not re.findall(r".*\.so \(deleted\)", mappings)


def test_the_runtime_and_the_compiler_agree_on_architectures():
    assert set(ARCHS) == set(TARGETS)
    assert TVM.needs("armv7").missing


@pytest.mark.matrix
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("arch", ARCHS)
def test_cross_compiled_kernels_run_in_a_guest(executor, arch, name, optimize):
    result = trial(executor, "tvm", MODELS[name], arch, optimize=optimize)
    assert result.verdict == "pass", result.detail
    assert result.session.hello["machine"] == arch


def test_a_kernel_for_constant_folding_is_compiled_once_and_serves_other_values(tmp_path):
    compiler, kernels = TVMCompiler(), []
    compiler.start()
    for values in ("{1, 2}", "{3, 4}"):
        artifact = text_artifact(f"(float[2] x) => (float[2] y) <float[2] c = {values}> {{e = Exp(c) y = Add(x, e)}}")
        job = replace(job_of(artifact, tmp_path, optimize=True), options={"arch": "native"})
        assert judged(TVM, replace(artifact, files=compiler.convert(job)), tmp_path).verdict == "pass"
        kernels.append([id(kernel) for _, kernel in compiler.folding_kernels._kernels.values()])
    assert len(kernels[0]) == 1
    assert kernels[0] == kernels[1]


def test_an_attribute_that_the_importer_ignores_is_the_converters_fault(open_run):
    image, sizes = np.arange(32, dtype=np.float32).reshape(1, 1, 4, 8) ** 2, np.array([1, 1, 2, 3])
    node = Node("Resize", ("x", "", "", "sizes"), ("y",), {"mode": "linear", "antialias": 1})
    graph = Graph((Input("x", image),), (Constant("sizes", sizes),), (node,), ("y",), 18)
    subject, run = GraphSubject("antialias", Model.of(graph)), open_run(shrink_seconds=0.1, try_newest=False)
    route = Route(TVM, native(), FORMATS["onnx"])
    _, sighting = run.triage.examine(subject, run.executor.run(route, subject.artifact(route.format)))
    assert sighting.finding.cause == "converter"
    assert any("without antialias" in sentence for sentence in sighting.finding.evidence)


def test_a_sequence_comes_out_as_one(executor):
    x = Input("x", np.linspace(-1, 1, 6, dtype=np.float32).reshape(3, 2))
    nodes = Node("Neg", ("x",), ("n",)), Node("SequenceConstruct", ("x", "n"), ("y",))
    result = trial(executor, "tvm", write(Model.of(Graph((x,), (), nodes, ("y",))), "onnx"))
    assert result.verdict == "pass", result.detail


def test_strings_are_a_type_that_it_lacks(executor):
    graph = Graph((Input("x", np.array(["a", "b"], object)),), (), (Node("Identity", ("x",), ("y",)),), ("y",))
    assert trial(executor, "tvm", write(Model.of(graph), "onnx")).verdict == "unsupported"


def test_two_compilers_work_ahead_and_each_model_is_compiled_once(executor):
    route = Route(TVM, native(), FORMATS["onnx"])
    guests, first = executor.guests, executor.guests.session(native(), TVMCompiler)
    eventually(lambda: guests.least_busy(native(), TVMCompiler) is not first, 120)
    compilers = first, guests.least_busy(native(), TVMCompiler)
    artifacts = [replace(each) for each in MODELS.values()]
    assert all(executor.convert_ahead(route, each) for each in artifacts)
    assert all(each.unanswered for each in compilers)
    assert sum(each.unanswered for each in compilers) == len(artifacts)
    assert {executor.submit(route, each).result().verdict for each in artifacts} == {"pass"}
    assert not any(each.unanswered for each in compilers)
