import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto
from text_models import text_artifact, trial, warm_executor

from archdiff.generators.formats import write
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.config.targets import native
from archdiff.harness.execution.messages import Request
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.runtimes.openvino import OpenVINO, _output_order

IMAGE = Input("x", np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 2, 4, 4))
WEIGHTS = Constant("w", np.linspace(-0.7, 0.9, 24, dtype=np.float32).reshape(3, 2, 2, 2))
TWO_OUTPUTS = text_artifact("(float[N,3] a, float unused, int32 b) => (float[N,3] y, int32 z) {y = Exp(a) z = Neg(b)}")

executor = pytest.fixture(warm_executor, scope="module", name="executor")


def written(format, *nodes, constants=()):
    graph = Graph(inputs=(IMAGE,), constants=constants, nodes=nodes, outputs=nodes[-1].outputs, opset=17)
    return write(Model.of(graph), format)


def convolution(format):
    return written(format, Node("Conv", ("x", "w"), ("c",), {}), Node("Relu", ("c",), ("y",), {}), constants=(WEIGHTS,))


@pytest.mark.parametrize(
    ("source", "format"),
    [
        ("onnx", "onnx"),
        ("onnx-external", "onnx-external"),
        ("graphdef", "graphdef"),
        pytest.param("graphdef", "savedmodel", marks=pytest.mark.matrix),
        pytest.param("graphdef", "tflite", marks=pytest.mark.matrix),
        pytest.param("caffe", "caffe", marks=pytest.mark.matrix),
    ],
)
def test_each_format_is_read(executor, source, format):
    result = trial(executor, "openvino", convolution(source), format=format)
    assert result.verdict == "pass", result.detail


def test_tensors_are_matched_by_name(executor):
    backwards = replace(TWO_OUTPUTS, outputs=("z", "y"), readings=(TWO_OUTPUTS.readings[0][::-1],))
    assert trial(executor, "openvino", replace(backwards, inputs=dict(reversed(backwards.inputs.items())))).passed


def test_an_input_that_takes_its_outputs_name_is_fed(executor):
    assert trial(executor, "openvino", text_artifact("(float[2,3] x) => (float[2,3] y) {y = Dropout(x)}")).passed


def test_a_renamed_output_does_not_swap_the_others(executor):
    ports = [SimpleNamespace(get_names=lambda names=names: names) for names in ({"b"}, {"renamed"}, {"a"})]
    assert _output_order(ports, ["a", "b", "c"]) == [2, 0, 1]
    artifact = text_artifact("(float[3] x) => (float[3] y, float[3] z) {y = Dropout(x) z = Neg(x)}")
    backwards = replace(artifact, outputs=("z", "y"), readings=(artifact.readings[0][::-1],))
    assert trial(executor, "openvino", backwards).verdict == "pass"


@pytest.mark.parametrize(("op", "attrs"), [("Abs", {}), ("MaxPool", {"kernel_shape": (2, 2)})])
def test_a_graphdefs_inner_tensor_can_be_an_output(executor, op, attrs):
    """The reader moves the Neg into the pool's layout, so no tensor that it keeps by itself is the pool's result."""
    nodes = (Node(op, ("x",), ("a",), attrs), Node("Neg", ("a",), ("b",)))
    artifact = write(Model.of(Graph((IMAGE,), (), nodes, ("a", "b"))), "graphdef")
    assert trial(executor, "openvino", artifact, format="graphdef").verdict == "pass"


def test_a_users_model_is_described(executor):
    info = executor.guests.session(native(), OpenVINO).call(Request("describe", "onnx", TWO_OUTPUTS.files)).info
    assert (info["inputs"][0], info["outputs"]) == ({"name": "a", "dtype": "float32", "shape": [None, 3]}, ["y", "z"])


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2,2] x) => (float y) {y = Det(x)}",
        "(double[2] x) => (double[2] y) {y = Exp(x)}",
        "(float[2,1,1] x) => (float[2,1,1,1] y) <float[1,3,1] w = {1,2,3}>"
        '{y = GRU<hidden_size=1, activations=["Softsign", "Relu"]>(x, w, w)}',
    ],
)
def test_a_missing_op_or_dtype_is_unsupported(executor, graph):
    assert trial(executor, "openvino", text_artifact(graph)).verdict == "unsupported"


def test_a_damaged_model_is_an_error(executor):
    assert trial(executor, "openvino", replace(TWO_OUTPUTS, files={"model.onnx": b"\xff" * 9})).verdict == "error"


def test_the_telemetry_package_is_never_loaded():
    code = "import sys; from archdiff.harness.runtimes.openvino import OpenVINO; OpenVINO().start(); "
    code += "print(*(name for name, module in sys.modules.items() if module))"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "openvino" in modules
    assert not [name for name in modules if name.startswith("openvino_telemetry")]


@pytest.mark.matrix
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_the_wheel_runs_in_a_guest(executor, arch):
    result = trial(executor, "openvino", convolution("onnx"), arch)
    assert (result.verdict, result.session.hello["machine"]) == ("pass", arch)


@pytest.mark.matrix
def test_model_optimizer_zooms_to_8_where_interp_gives_7(executor):
    artifact = written("caffe", Node("Interp", ("x",), ("y",), {"zoom_factor": 2}))
    result = trial(executor, "openvino", artifact, format="caffe")
    assert result.detail == "expected shape [1, 2, 7, 7], got [1, 2, 8, 8]"


@pytest.mark.matrix
def test_model_optimizer_accepts_a_scale_with_no_weights(executor):
    result = trial(executor, "openvino", written("caffe", Node("Scale", ("x",), ("y",), {})), format="caffe")
    assert result.verdict == "pass", result.detail


@pytest.mark.parametrize("to", ["BFLOAT16", "FLOAT8E4M3FN", "INT4", "UINT4"])
def test_an_output_of_a_narrow_type_is_read_as_that_type(executor, to):
    stored = Constant("c", np.array([[0, 1, 2], [3, 4, 7], [6, 5, 1]], np.float32))
    graph = Graph((), (stored,), (Node("Cast", ("c",), ("y",), {"to": getattr(TensorProto, to)}),), ("y",), 21)
    result = trial(executor, "openvino", write(Model.of(graph), "onnx"))
    assert result.verdict == "pass", result.detail


def test_strings_go_in_and_come_out(executor):
    words, keep = Input("x", np.array(["a", "", "größer"], object)), Constant("keep", np.array([False, True, True]))
    graph = Graph((words,), (keep,), (Node("Compress", ("x", "keep"), ("y",)),), ("y",))
    result = trial(executor, "openvino", write(Model.of(graph), "onnx"))
    assert result.verdict == "pass", result.detail


def test_a_shorter_type_hides_no_small_fault(executor):
    """It is off by less than bfloat16 and float16 allow, where the CPU has those."""
    model = Model.of(Graph((IMAGE,), (WEIGHTS,), (Node("Conv", ("x", "w"), ("y",)),), ("y",)))
    artifact = GraphSubject("conv", model).artifact(FORMATS["onnx"])
    moved = replace(artifact.expected[0], value=artifact.expected[0].value + 1e-4)
    assert trial(executor, "openvino", replace(artifact, readings=((moved,),))).verdict == "mismatch"


@pytest.mark.matrix
def test_float16_inside_an_arm_kernel_is_allowed_for(executor):
    artifact = written("onnx", Node("Softsign", ("x",), ("y",), {}))
    result = trial(executor, "openvino", artifact, "aarch64:neoverse-n1")
    assert (result.verdict, result.outcome.placement.precision) == ("pass", "float16")
