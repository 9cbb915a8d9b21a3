"""A real fault is reported where it starts, and not for what follows from it."""

import numpy as np
import pytest
from text_models import warm_executor

from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.config import architectures
from archdiff.harness.config.targets import parse_target
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.runtimes import runtime
from archdiff.harness.triage.known import KnownFindings
from archdiff.harness.triage.pipeline import Triage

pytestmark = pytest.mark.guest


@pytest.fixture(scope="module")
def executor():
    """Two of these models take memory up to the limit, several times over."""
    yield from warm_executor(memory_mb=1200)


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
def examine(executor):
    def examined(subject, format="onnx", arch=None, name="opencv", **more):
        target = parse_target(arch or architectures.host().name, executor.settings)
        route = Route(runtime(name), target, FORMATS[format], **more)
        triage = Triage(executor, KnownFindings())
        trial, sighting = triage.examine(subject, executor.run(route, subject.artifact(route.format)))
        return (sighting, *sighting.beside)[-1].finding if sighting else trial.verdict

    return examined


def test_a_long_vector_that_becomes_a_square_is_beyond_the_manual(examine):
    assert examine(model(values(30_000), ("Sub", "c", {}), c=values(1, 30_000))) == "unsupported"


def test_a_fault_that_shows_in_one_turn_of_a_scan_counts_towards_the_body(executor):
    """onnxruntime 1.23 misjudges some int64 beyond 2^31, and the body's own sample inputs are small."""
    small, large = np.full(8, -7), np.full((1, 8), -2557961751)
    steps = Node("Max", ("state", "item"), ("next",)), Node("Identity", ("next",), ("result",))
    body = Graph((Input("state", small), Input("item", small)), (), steps, ("next", "result"))
    scan = Node("Scan", ("start", "x"), ("last", "y"), {"body": body, "num_scan_inputs": 1, "captured": 0})
    subject = GraphSubject("scan", Model.of(Graph((Input("start", small), Input("x", large)), (), (scan,), ("y",))))
    route = Route(runtime("onnxruntime"), parse_target("x86_64", executor.settings), FORMATS["onnx"])
    triage = Triage(executor, KnownFindings())
    finding = triage.examine(subject, executor.run(route, subject.artifact(route.format)))[1].finding
    assert finding.ops == ["Max"]


def test_a_wrong_first_node_is_found_though_byte_order_makes_it_end_otherwise(examine):
    steps = ("Pad", "pads", {}), ("Conv", "w", {"pads": (1, 1, 1, 1)}), ("AveragePool", "", {"kernel_shape": (2, 2)})
    subject = model(values(2, 2, 1, 1), *steps, pads=[0, 0, 1, 1, 0, 0, 1, 1], w=values(2, 2, 3, 3))
    finding = examine(subject, "graphdef", arch="s390x")
    assert (finding.triggers[0].ops, finding.symptom) == (("Pad", "Conv"), "shape")


def test_an_lrn_may_take_its_power_through_a_logarithm(examine):
    assert examine(model(values(3, 6, 5, 7) * np.float32(1e12), ("LRN", "", {"size": 5, "alpha": 0.01}))) == "pass"


def test_an_error_counts_towards_a_first_node_that_raises_alone(examine):
    subject = model(values(9, 1), ("Div", "c", {}), ("Concat", "c", {"axis": 1}), c=values(2, 1, 1))
    finding = examine(subject, "graphdef")
    assert finding.triggers[0].ops == ("Div",)


def test_a_shape_that_cannot_be_an_output_does_not_take_its_readers_error(examine):
    subject = model(values(3, 1, 1, 2), ("Shape", "", {}), ("Gather", "last", {"axis": -1}), last=[3, 2])
    assert examine(subject).ops == ["Shape", "Gather"]


def test_a_size_that_the_control_refuses_and_the_target_allocates_is_not_the_ports_fault(examine):
    finding = examine(model(values(1, 1, 2), ("MaxPool", "", {"kernel_shape": (3,), "pads": (0, 1)})), arch="s390x")
    assert (finding.arch, finding.is_ports) == (architectures.host().name, False)


@pytest.mark.matrix
def test_a_cpu_model_is_blamed_though_this_machines_own_cpu_may_be_like_it(examine):
    subject = model(np.full((2, 4), 255, np.uint8), ("MatMulInteger", "w", {}), w=np.full((4, 2), 127, np.int8))
    finding = examine(subject, arch="x86_64:Haswell", name="onnxruntime")
    assert finding.cause == "cpu-model"


def test_a_cut_feeds_no_number_that_a_runtime_may_flush(examine):
    x = np.float32([-90, -91, -92, -1]).repeat(4).reshape(1, 1, 4, 4)
    subject = model(x, ("Exp", "", {}), ("MaxPool", "", {"kernel_shape": (2, 2)}))
    assert examine(subject.cut([1])) == "pass"


def test_a_constant_that_is_folded_wrongly_on_s390x_is_put_down_to_that_pass(examine, executor):
    graph = Graph((Input("x", values(2, 8).astype(np.float16)),), (), (Node("HardSwish", ("x",), ("y",)),), ("y",), 18)
    subject = GraphSubject("model", Model.of(graph), generated=True)
    producer = parse_target(architectures.host().name, executor.settings)
    finding = examine(subject, "onnx-optimized", "s390x", "onnxruntime", producer=producer)
    assert (finding.optimizer_pass, finding.is_ports) == ("ConstantFolding", True)


def test_a_converters_failure_is_one_fault_whichever_runtime_would_read_the_file(examine):
    subject = model(values(1), ("Max", "x zero", {}), zero=np.zeros((1, 1), np.float32))
    first, second = (examine(subject, "tflite", "native", name) for name in ("tflite", "openvino"))
    assert (first.stage, first.id) == ("convert", second.id)
