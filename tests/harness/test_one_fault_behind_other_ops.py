"""Debian's OpenCV 4.10 shows some faults through any op. Each is one finding, and only a rerun may say so."""

from dataclasses import replace

import numpy as np
import pytest
from text_models import warm_executor

from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.generators.workarounds import WORKAROUNDS
from archdiff.harness.config import architectures
from archdiff.harness.config.targets import parse_target
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject, checked
from archdiff.harness.runtimes import runtime
from archdiff.harness.triage.known import KnownFindings
from archdiff.harness.triage.pipeline import Triage

pytestmark = pytest.mark.guest
executor = pytest.fixture(warm_executor, scope="module", name="executor")


def values(*shape):
    return np.random.default_rng(0).uniform(-2, 2, shape).astype(np.float32)


def model(x, *steps, **constants):
    """Each step is an op, its further operands and its attributes. It reads the result of the step before."""
    names = ["x", *(f"t{index}" for index in range(len(steps)))]
    nodes = tuple(
        Node(op, (names[index], *operands.split()), (names[index + 1],), attrs)
        for index, (op, operands, attrs) in enumerate(steps)
    )
    stored = tuple(Constant(name, np.asarray(data)) for name, data in constants.items())
    leaves = ((x,), stored) if isinstance(x, Input) else ((Input("x", x),), stored)
    return GraphSubject("model", Model.of(Graph(*leaves, nodes, (names[-1],)).pruned()), generated=True)


@pytest.fixture
def examine(executor, tmp_path):
    def examined(subject, format="onnx", arch=None, name="opencv", **more):
        target = parse_target(arch or architectures.host().name, executor.settings)
        route = Route(runtime(name), target, FORMATS[format], **more)
        triage = Triage(executor, KnownFindings.load(tmp_path / "none.toml"))
        trial, sighting = triage.examine(subject, executor.run(route, subject.artifact(route.format)))
        return sighting.finding if sighting else trial.verdict

    return examined


TO_VECTOR = ("ReduceMax", "", {"axes": (0, 2), "keepdims": 0})
READERS = {
    "LogSoftmax": model(values(3, 4, 5), TO_VECTOR, ("LogSoftmax", "", {})),
    "Mod": model(values(3, 4, 5), TO_VECTOR, ("Mod", "c", {"fmod": 1}), c=values(4)),
    "Concat": model(values(3, 4, 5), TO_VECTOR, ("Concat", "c", {"axis": 0}), c=values(2)),
}
ROW = model(values(1, 2, 6), ("Conv", "w", {"kernel_shape": (3,), "pads": (0, 2)}), w=values(2, 2, 3))


@pytest.mark.parametrize("reader", READERS)
def test_a_vector_is_one_fault_whichever_op_reads_it(examine, reader):
    finding = examine(READERS[reader])
    assert (finding.id, "a computed vector" in finding.further_traits) == ("3817e193", True)


@pytest.mark.parametrize("after", [("ReduceMax", "", {"axes": (1,)}), ("Unsqueeze", "axes", {})])
def test_an_einsum_with_no_arrow_is_one_fault_whichever_op_reads_it(examine, after):
    subject = model(values(3, 2), ("Einsum", "", {"equation": "ji"}), after, axes=[2])
    assert examine(subject).id == "e122ce99"


def test_a_tiled_vector_is_known_on_s390x_however_it_ends(examine):
    assert examine(model(values(3, 4, 5), TO_VECTOR, ("Tile", "twice", {}), twice=[2]), arch="s390x").known


def test_a_window_over_one_axis_is_right_over_an_image_of_one_row(examine):
    finding = examine(ROW)
    assert (finding.id, "one spatial axis" in finding.further_traits) == ("902d603f", True)


@pytest.mark.parametrize(
    ("trait", "subject"), [*(("a computed vector", each) for each in READERS.values()), ("one spatial axis", ROW)]
)
def test_a_workaround_is_a_valid_model_of_the_same_numbers(trait, subject):
    (expected,) = subject.artifact(FORMATS["onnx"]).expected
    others = [checked("other", graph) for graph in WORKAROUNDS[trait](subject.model)]
    assert others
    for other in others:
        np.testing.assert_allclose(other.artifact(FORMATS["onnx"]).expected[0].value.ravel(), expected.value.ravel())


@pytest.mark.parametrize("after", [("Mul", "scale", {}), ("ReduceSum", "axis", {})])
def test_a_softmax_in_the_wrong_layout_is_one_fault_beside_any_neighbour(examine, after):
    constants = {"scale": values(3)} if after[0] == "Mul" else {"axis": [2]}
    subject = model(values(1, 1, 8, 3), ("Softmax", "", {}), after, **constants)
    assert examine(subject, "graphdef").id == "2d5a40d7"


def test_integers_that_only_a_node_can_supply_are_not_needed(examine):
    bounds = {"starts": [-1], "ends": [-(1 << 63)], "axes": [1], "steps": [-1]}
    subject = model(values(2, 1), ("Less", "c", {}), ("Slice", " ".join(bounds), {}), c=values(2, 1), **bounds)
    assert examine(subject).ops == ["Slice"]


def test_a_first_set_of_inputs_that_fails_by_itself_is_not_put_down_to_the_rerun(examine):
    x = Input("x", values(1, 2, 2, 2), dynamic_axes=(2, 3), before=values(1, 2, 1, 3))
    finding = examine(model(x, ("Pad", "pads", {"mode": "edge"}), pads=[0, 0, 2, 1, 0, 0, 0, 0]))
    assert (finding.id, finding.cause) == ("9168bdab", "runtime")


def test_a_long_vector_that_becomes_a_square_is_beyond_the_manual(examine):
    assert examine(model(values(30_000), ("Sub", "c", {}), c=values(1, 30_000))) == "unsupported"


def test_a_fault_that_needs_no_constants_loses_the_node_that_only_keeps_an_input(examine):
    constants = Constant("a", values(3, 2, 3, 17)), Constant("b", values(3, 1, 17, 17))
    nodes = Node("Abs", ("x",), ("t",)), Node("MatMul", ("a", "b"), ("y",))
    graph = Graph((Input("x", values(2, 2)),), constants, nodes, ("t", "y"))
    finding = examine(GraphSubject("model", Model.of(graph), generated=True))
    assert (finding.id, finding.ops) == ("50f2dddc", ["MatMul"])


def test_a_fault_that_shows_in_one_turn_of_a_scan_counts_towards_the_body(executor, tmp_path):
    """onnxruntime 1.23 misjudges some int64 beyond 2^31, and the body's own sample inputs are small."""
    small, large = np.full(8, -7), np.full((1, 8), -2557961751)
    steps = Node("Max", ("state", "item"), ("next",)), Node("Identity", ("next",), ("result",))
    body = Graph((Input("state", small), Input("item", small)), (), steps, ("next", "result"))
    scan = Node("Scan", ("start", "x"), ("last", "y"), {"body": body, "num_scan_inputs": 1, "captured": 0})
    subject = GraphSubject("scan", Model.of(Graph((Input("start", small), Input("x", large)), (), (scan,), ("y",))))
    route = Route(runtime("onnxruntime"), parse_target("x86_64", executor.settings), FORMATS["onnx"])
    triage = Triage(executor, KnownFindings.load(tmp_path / "none.toml"))
    finding = triage.examine(subject, executor.run(route, subject.artifact(route.format)))[1].finding
    assert (finding.id, finding.ops) == ("3c5542c2", ["Max"])


def test_one_reader_may_need_a_vector_as_a_column_and_the_next_as_a_row(examine):
    steps = ("ReduceSum", "first", {"keepdims": 0}), ("Slice", "first end", {}), ("Pow", "c", {})
    subject = model(values(5, 5), *steps, first=[0], end=[3], c=np.float32([2, 2, 1]))
    assert examine(subject).id == "3817e193"


def test_a_wrong_first_node_is_found_though_byte_order_makes_it_end_otherwise(examine):
    steps = ("Pad", "pads", {}), ("Conv", "w", {"pads": (1, 1, 1, 1)}), ("AveragePool", "", {"kernel_shape": (2, 2)})
    subject = model(values(2, 2, 1, 1), *steps, pads=[0, 0, 1, 1, 0, 0, 1, 1], w=values(2, 2, 3, 3))
    finding = examine(subject, "graphdef", arch="s390x")
    assert (finding.id, finding.symptom) == ("c4b56448", "shape")


def test_an_lrn_may_take_its_power_through_a_logarithm(examine):
    assert examine(model(values(3, 6, 5, 7) * np.float32(1e12), ("LRN", "", {"size": 5, "alpha": 0.01}))) == "pass"


def test_a_division_by_a_wrong_zero_counts_towards_the_node_that_made_it(examine):
    nodes = Node("MaxPool", ("x",), ("t", "at"), {"kernel_shape": (2, 2)}), Node("Mod", ("one", "at"), ("y",))
    x = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)
    x[0, 1, 0, 0] = 99  # its index is 4, but 0 within its channel
    graph = Graph((Input("x", x),), (Constant("one", np.array(1)),), nodes, ("y",))
    assert examine(GraphSubject("model", Model.of(graph), generated=True)).id == "d149c905"


def test_an_optimizer_that_only_removes_an_idle_node_is_not_blamed(examine):
    subject = model(values(2, 5), ("Cast", "", {"to": 7}), ("Identity", "", {}), ("Cast", "", {"to": 9}))
    finding = examine(subject, name="onnxruntime")
    assert (finding.id, finding.ops, finding.cause) == ("be51d5f3", ["Cast", "Cast"], "runtime")


def test_a_node_that_fails_alone_loses_the_neighbours_that_only_change_its_message(examine):
    pool = ("MaxPool", "", {"kernel_shape": (3, 3), "dilations": (3, 2), "auto_pad": "SAME_UPPER"})
    subject = model(values(2, 4, 3, 1), *[("Abs", "", {})] * 2, pool, ("Abs", "", {}))
    finding = examine(subject, name="onnxruntime")
    assert (finding.id, finding.ops) == ("f2ba3e49", ["MaxPool"])


def test_a_fusion_is_blamed_though_the_opset_has_no_kernels_for_its_parts(examine):
    steps = ("DequantizeLinear", "wide", {}), ("Softmax", "", {}), ("QuantizeLinear", "step zero", {})
    grid = {"wide": np.float32(0.0371), "step": np.float32(0.113), "zero": np.int8(0)}
    graph = replace(model(np.ones((2, 1), np.int8), *steps, **grid).graph, opset=23)
    finding = examine(GraphSubject("model", Model.of(graph), generated=True), name="onnxruntime")
    assert (finding.id, finding.cause) == ("714ecdd4", "optimizer")


def test_a_wrong_dtype_counts_towards_the_nodes_that_are_wrong_in_float32_too(examine):
    steps = ("QuantizeLinear", "one zero", {}), ("MaxPool", "", {"kernel_shape": (3, 1)}), ("Max", "c", {})
    constants = {"one": np.float32(1), "zero": np.int8(0), "c": (values(1, 2, 3, 3) * 9).astype(np.int8)}
    assert examine(model(values(2, 2, 3, 3) * 9, *steps, **constants)).ops == ["Max"]


def test_a_division_needs_computed_integers_though_its_divisor_is_int64(examine):
    subject = model(values(4, 3, 2, 2), ("ArgMax", "", {}), ("Div", "c", {}), c=np.full((1, 3, 2, 2), 7))
    finding = examine(subject)
    assert (finding.id, "computed integers" in finding.further_traits) == ("c78fe6e5", True)


def test_a_crash_in_a_folded_node_is_that_nodes_crash(examine):
    steps = ("Shape", "", {}), ("Equal", "c", {}), ("NonZero", "", {}), ("OneHot", "depth pair", {})
    finding = examine(model(values(1, 8), *steps, c=-4, depth=[3], pair=[7, 4]), name="onnxruntime")
    assert (finding.id, finding.ops) == ("cc972be3", ["OneHot"])


def test_an_error_counts_towards_a_first_node_that_raises_alone(examine):
    subject = model(values(9, 1), ("Div", "c", {}), ("Concat", "c", {"axis": 1}), c=values(2, 1, 1))
    finding = examine(subject, "graphdef")
    assert (finding.known, finding.graph_ops) == (True, ["Div"])


def test_a_shape_that_cannot_be_an_output_does_not_take_its_readers_error(examine):
    subject = model(values(3, 1, 1, 2), ("Shape", "", {}), ("Gather", "last", {"axis": -1}), last=[3, 2])
    assert examine(subject).id == "510eb5cb"


def test_an_output_too_large_to_send_is_a_wrong_shape(examine):
    resize = Node("Resize", ("x", "", "twice"), ("y",), {"mode": "linear"})
    graph = Graph((Input("x", values(516, 64)),), (Constant("twice", np.float32([2, 2])),), (resize,), ("y",))
    finding = examine(GraphSubject("model", Model.of(graph), generated=True), "graphdef")
    assert (finding.id, "far more than expected" in finding.symptom) == ("2fbe15f2", True)


def test_a_size_that_the_control_refuses_and_the_target_allocates_is_not_the_ports_fault(examine):
    finding = examine(model(values(1, 1, 2), ("MaxPool", "", {"kernel_shape": (3,), "pads": (0, 1)})), arch="s390x")
    assert (finding.id, finding.is_ports) == ("b86fe958", False)


@pytest.mark.matrix
def test_a_cpu_model_is_blamed_though_this_machines_own_cpu_may_be_like_it(examine):
    subject = model(np.full((2, 4), 255, np.uint8), ("MatMulInteger", "w", {}), w=np.full((4, 2), 127, np.int8))
    finding = examine(subject, arch="x86_64:Haswell", name="onnxruntime")
    assert (finding.id, finding.cause) == ("9de9f368", "cpu-model")


def test_a_negative_size_is_a_wrong_shape(examine):
    conv = ("Conv", "w", {"kernel_shape": (5, 5), "auto_pad": "SAME_UPPER"})
    subject = model(values(1, 1, 2, 2), ("Pad", "pads", {}), conv, pads=[0] * 8, w=values(3, 1, 5, 5))
    finding = examine(subject, "graphdef")
    assert (finding.id, "s >= N" in finding.symptom) == ("c4b56448", True)


def test_a_crash_that_ends_otherwise_in_a_fresh_worker_is_told_by_what_it_needs(examine):
    nodes = (Node("Gather", ("c", "indices"), ("t",), {"axis": 3}), Node("Add", ("x", "t"), ("y",)))
    constants = (Constant("c", values(1, 3, 3, 9)), Constant("indices", np.array([8, 2, -2])))
    graph = Graph((Input("x", values(1, 3, 3, 3)),), constants, nodes, ("y",))
    finding = examine(GraphSubject("model", Model.of(graph), generated=True))
    assert finding == "pass" or finding.known  # what lies past the constant decides whether it fails


def test_a_constant_that_does_not_load_is_told_though_an_input_meets_a_second_fault(examine):
    graph = Graph((), (Constant("c", values(1, 2, 2, 2)),), (Node("Squeeze", ("c",), ("y",)),), ("y",))
    assert examine(GraphSubject("model", Model.of(graph), generated=True)).id == "01d34903"


def test_a_cut_feeds_no_number_that_a_runtime_may_flush(examine):
    x = np.float32([-90, -91, -92, -1]).repeat(4).reshape(1, 1, 4, 4)
    subject = model(x, ("Exp", "", {}), ("MaxPool", "", {"kernel_shape": (2, 2)}))
    assert examine(subject.cut([1])) == "pass"


def test_a_constant_that_is_folded_wrongly_on_s390x_is_put_down_to_that_pass(examine, executor):
    graph = Graph((Input("x", values(2, 8).astype(np.float16)),), (), (Node("HardSwish", ("x",), ("y",)),), ("y",), 18)
    subject = GraphSubject("model", Model.of(graph), generated=True)
    producer = parse_target(architectures.host().name, executor.settings)
    finding = examine(subject, "onnx-optimized", "s390x", "onnxruntime", producer=producer)
    assert (finding.id, finding.optimizer_pass, finding.is_ports) == ("9060d69a", "ConstantFolding", True)


def test_what_an_optimizer_breaks_for_the_cpu_too_is_no_fault_of_the_device(examine):
    subject = model(values(3, 9), ("Transpose", "", {"perm": (0, 1)}), ("Gemm", "w", {}), w=values(9, 2))
    finding = examine(subject, name="onnxruntime", device="dnnl")
    assert (finding.id, finding.device, finding.optimizer_pass) == ("d87acd05", "cpu", "GemmTransposeFusion")


def test_a_converters_failure_is_one_fault_whichever_runtime_would_read_the_file(examine):
    subject = model(values(1), ("Max", "x zero", {}), zero=np.zeros((1, 1), np.float32))
    first, second = (examine(subject, "tflite", "native", name) for name in ("tflite", "openvino"))
    assert (first.stage, first.id) == ("convert", second.id)
