"""A limit that a runtime declares is `unsupported`, but it excuses no crash and no fault within the limit."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from text_models import text_artifact, trial, warm_executor

from archdiff.generators.artifact import Artifact, Bounded
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.execution.messages import Outcome
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject

executor = pytest.fixture(warm_executor, scope="module", name="executor")
UNPOOL = "(float[1,1,2{0}] x, int64[1,1,2{0}] i) => (y) <int64[3] s = {{1,1,3}}> {{y = MaxUnpool{1}}}"


def of_graph(data, *nodes, **constants):
    fixed = tuple(Constant(name, np.array(value)) for name, value in constants.items())
    graph = Graph((Input("x", data),), fixed, nodes, nodes[-1].outputs)
    return GraphSubject("model", Model.of(graph)).artifact(FORMATS["onnx"])


def expecting_zeros(artifact):
    return replace(artifact, readings=(tuple(Bounded(0 * each.value, each.dtype) for each in artifact.expected),))


@pytest.mark.parametrize(
    "graph",
    [
        "(float[1,1,1] x, float[1,1,1] w) => (y) {y = RNN<hidden_size=1, layout=1>(x, w, w)}",
        "(uint8[1,1,2,2] x, uint8[2,1,1,1] w, uint8 a, uint8[2] b) => (y) {y = ConvInteger(x, w, a, b)}",
        "(uint8[2,2] x, uint8[2] a) => (y) {y = MatMulInteger(x, x, a)}",
        UNPOOL.format(",1,1,1", "<kernel_shape=[2,1,1,1]>(x, i)"),
        UNPOOL.format("", "<kernel_shape=[2], strides=[2], pads=[2,0]>(x, i)"),
        UNPOOL.format("", "<kernel_shape=[2], strides=[2]>(x, i, s)"),
        '(float[1,2] x) => (y) <float[2] s = {1,2}> {y = Resize<mode="linear", exclude_outside=1>(x, , s)}',
        "(complex64[2] x) => (complex64[2] y) {y = Identity(x)}",
    ],
)
def test_onnxruntime_refuses_honestly(executor, graph):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> graph {graph}')
    kinds = {value.name: value.type.tensor_type for value in model.graph.input}
    inputs = {
        name: np.zeros(
            [size.dim_value for size in kind.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        )
        for name, kind in kinds.items()
    }
    result = trial(executor, "onnxruntime", Artifact("onnx", {"m.onnx": model.SerializeToString()}, inputs, ("y",), ()))
    assert (result.verdict, result.outcome.declined) == ("unsupported", False), result.detail


@pytest.mark.parametrize(
    ("runtime", "graph"),
    [
        ("tvm", "(float[N,3] x) => (float[3] y) <int64[1] a = {0}> {y = Squeeze(x, a)}"),
        ("openvino", "(float[N,3,2] x) => (float[N,3,1] y) {y = GlobalLpPool(x)}"),
    ],
)
def test_a_free_axis_that_must_be_fixed_is_a_limit(executor, runtime, graph):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> graph {graph}')
    inputs = {"x": np.ones([size.dim_value or 1 for size in model.graph.input[0].type.tensor_type.shape.dim], "f")}
    result = trial(executor, runtime, Artifact("onnx", {"m.onnx": model.SerializeToString()}, inputs, ("y",), ()))
    assert result.verdict == "unsupported", result.detail


def test_the_ort_format_declares_that_it_holds_no_optional(executor):
    """The expected values come from Identity, since ONNX's reference leaves the element wrapped in a list."""
    artifact = text_artifact("(float[2] x) => (float[2] y) {y = Identity(x)}")
    graph = "(float[2] x) => (float[2] y) {o = Optional(x) y = OptionalGetElement(o)}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> graph {graph}')
    artifact = replace(artifact, files={"model.onnx": model.SerializeToString()})
    assert trial(executor, "onnxruntime", artifact).verdict == "pass"
    saved = trial(executor, "onnxruntime", artifact, format="ort")
    assert (saved.verdict, "do not support type" in saved.detail) == ("unsupported", True)


def test_openvino_is_excused_for_an_int64_beyond_32_bits_even_on_the_way(executor):
    nodes = Node("Mul", ("x", "x"), ("m",)), Node("Cast", ("m",), ("y",), {"to": 1})
    result = trial(executor, "openvino", of_graph(np.array([3, 1 << 20]), *nodes))
    assert (result.verdict, "in int32" in result.detail) == ("unsupported", True)


def test_openvino_is_not_excused_for_an_int64_that_fits(executor):
    artifact = of_graph(np.array([3, 4]), Node("Slice", ("x", "start", "end"), ("y",)), start=[1], end=[(1 << 63) - 1])
    assert trial(executor, "openvino", artifact).verdict == "pass"
    assert trial(executor, "openvino", expecting_zeros(artifact)).verdict == "mismatch"


def test_opencv_gets_what_its_manual_does_not_promise_and_may_be_right(executor):
    artifact = text_artifact("(int32[2,3] x) => (int32[2,3] y) {y = Add(x, x)}")
    assert trial(executor, "opencv", artifact).verdict == "pass"


def test_opencv_is_excused_for_an_empty_result_but_not_for_an_empty_parameter(executor):
    image = np.ones((1, 1, 2, 2), np.float32)
    empty = of_graph(image, Node("Tile", ("x", "counts"), ("y",)), counts=[1, 1, 0, 1])
    assert trial(executor, "opencv", empty).verdict == "unsupported"
    fixed = {"roi": np.zeros(0, np.float32), "scales": np.array([1, 1, 2, 2], np.float32)}
    resized = of_graph(image, Node("Resize", ("x", "roi", "scales"), ("y",)), **fixed)
    assert trial(executor, "opencv", expecting_zeros(resized)).failed


def test_opencv_is_excused_beyond_its_manual_but_not_for_a_crash(executor):
    beyond = trial(
        executor, "opencv", text_artifact("(int32[1,2] x) => (int32[1,2] y) {y = Abs(x)}", x=[[1, 2**30 + 1]])
    )
    assert (beyond.verdict, beyond.outcome.declined, "float32 only" in beyond.detail) == ("unsupported", False, True)
    assert replace(beyond, outcome=Outcome("crash", "run", signal="SIGFPE")).verdict == "crash"
    within = expecting_zeros(text_artifact("(float[1,2] x) => (float[1,2] y) {y = Abs(x)}"))
    assert not beyond.fails_like(trial(executor, "opencv", within))


def test_opencv_says_that_it_holds_no_attribute_beyond_32_bits(executor):
    graph = "(float[2,2] x) => (float[2,2] y) {c = Constant<value_int=4628577027>() f = Cast<to=1>(c) y = Add(x, f)}"
    assert trial(executor, "opencv", text_artifact(graph)).verdict == "unsupported"


@pytest.mark.parametrize(("bound", "verdict"), [(-np.inf, "unsupported"), (-1e30, "pass")])
def test_tflites_converter_is_excused_for_an_infinite_constant(executor, bound, verdict):
    pytest.importorskip("tensorflow")
    x, constant = Input("x", np.float32([1, 2, 3])), Constant("c", np.float32([bound]))
    subject = GraphSubject("model", Model.of(Graph((x,), (constant,), (Node("Min", ("c", "x"), ("y",)),), ("y",))))
    assert trial(executor, "tflite", subject.artifact(FORMATS["tflite"]), format="tflite").verdict == verdict
