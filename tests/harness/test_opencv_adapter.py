"""OpenCV's habits are no findings, and its faults are."""

import numpy as np
import pytest
from text_models import trial, warm_executor

from archdiff.generators.formats import write
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness import runtimes
from archdiff.harness.config.targets import parse_target
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject

IMAGE = Input("x", np.linspace(-9, 200, 24, dtype=np.float32).reshape(1, 2, 3, 4))

executor = pytest.fixture(warm_executor, scope="module", name="executor")


def verdict(executor, format, node, *constants):
    artifact = write(Model.of(Graph((IMAGE,), constants, (node,), node.outputs)), format)
    return trial(executor, "opencv", artifact, format=format).verdict


@pytest.mark.parametrize(
    "node",
    [
        Node("Softmax", ("x",), ("y",)),
        Node("Concat", ("x", "x"), ("y",), {"axis": 1}),
        Node("Interp", ("x",), ("y",), {"zoom_factor": 2}),
        Node("MaxPool", ("x",), ("y",), {"kernel_shape": (2, 2)}),
    ],
    ids=lambda node: node.op,
)
def test_a_graphdef_is_fed_in_the_layout_that_its_layers_take(executor, node):
    assert verdict(executor, "graphdef", node) == "pass"


def test_a_layout_says_nothing_about_an_unconnected_part(executor):
    nodes = (Node("MaxPool", ("x",), ("y",), {"kernel_shape": (2, 2)}), Node("Softmax", ("u",), ("v",)))
    artifact = write(Model.of(Graph((IMAGE, Input("u", IMAGE.data)), (), nodes, ("y", "v"))), "graphdef")
    assert trial(executor, "opencv", artifact, format="graphdef").verdict == "pass"


def test_two_parts_that_state_no_layout_may_take_different_ones(executor):
    nodes = (Node("Concat", ("x", "x"), ("y",), {"axis": 1}), Node("Softmax", ("u",), ("v",)))
    artifact = write(Model.of(Graph((IMAGE, Input("u", IMAGE.data)), (), nodes, ("y", "v"))), "graphdef")
    assert trial(executor, "opencv", artifact, format="graphdef").verdict == "pass"


def test_an_output_may_leave_the_layout_of_the_image_that_it_came_from(executor):
    pool = Node("MaxPool", ("x",), ("p",), {"kernel_shape": (3, 4)})
    nodes = (pool, Node("Flatten", ("p",), ("f",)), Node("Reshape", ("f", "shape"), ("y",)))
    artifact = write(Model.of(Graph((IMAGE,), (Constant("shape", np.array([1, 2, 1, 1])),), nodes, ("y",))), "graphdef")
    assert trial(executor, "opencv", artifact, format="graphdef").verdict == "pass"


def test_an_image_that_the_graphdef_turns_to_nchw_comes_out_as_written(executor):
    assert verdict(executor, "graphdef", Node("Transpose", ("x",), ("y",), {"perm": (0, 1, 2, 3)})) == "pass"


def test_a_graphdef_that_is_wrong_in_every_layout_fails(executor):
    assert verdict(executor, "graphdef", Node("Transpose", ("x",), ("y",), {"perm": (0, 1, 3, 2)})) == "mismatch"


def test_uint8_is_shifted_back(executor):
    scale, zero = Constant("s", np.array(1, np.float32)), Constant("z", np.array(10, np.uint8))
    assert verdict(executor, "onnx", Node("QuantizeLinear", ("x", "s", "z"), ("y",)), scale, zero) == "pass"


@pytest.mark.guest
def test_a_refusal_of_byte_swapped_axes_is_a_finding(open_run):
    run = open_run(engine="qemu")
    route = Route(runtimes.runtime("opencv"), parse_target("s390x", run.settings), FORMATS["graphdef"])
    run.start(route, "graphdef", required=True)
    subject = GraphSubject("mean", Model.of(Graph((IMAGE,), (), (Node("GlobalAveragePool", ("x",), ("y",)),), ("y",))))
    refused = run.executor.run(route, subject.artifact(route.format))
    finding = run.settle(subject, "test", refused).finding
    assert (refused.verdict, finding.verdict, finding.cause) == ("unsupported", "error", "byte-order")


def test_a_volume_is_fed_with_its_channels_first(executor):
    data = np.linspace(-1, 1, 96, dtype=np.float32).reshape(1, 4, 2, 3, 4)
    weights = Constant("w", np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4, 1, 1, 1))
    graph = Graph((Input("x", data),), (weights,), (Node("Conv", ("x", "w"), ("y",)),), ("y",))
    assert trial(executor, "opencv", write(Model.of(graph), "graphdef"), format="graphdef").verdict == "pass"
