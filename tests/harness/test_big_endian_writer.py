"""onnxruntime 1.23 saves wrong tensors on s390x. That is one fault of the writer, whatever op reads them."""

import numpy as np
import pytest
from text_models import warm_executor

from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.config.targets import parse_target
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.runtimes import runtime
from archdiff.harness.triage.known import KnownFindings
from archdiff.harness.triage.pipeline import Triage
from archdiff.reports.wording import title

pytestmark = pytest.mark.guest
executor = pytest.fixture(warm_executor, scope="module", name="executor")


@pytest.mark.parametrize(("op", "dtype"), [("Add", np.uint32), ("Mod", np.uint16)])
def test_the_writer_is_blamed_under_one_title(executor, op, dtype):
    data, s390x = np.arange(1, 82).astype(dtype), parse_target("s390x", executor.settings)
    graph = Graph((Input("x", data[::-1].copy()),), (Constant("c", data),), (Node(op, ("x", "c"), ("y",)),), ("y",))
    subject = GraphSubject("model", Model.of(graph), generated=True)
    route, known = Route(runtime("onnxruntime"), s390x, FORMATS["ort"], s390x), KnownFindings(marks_upstreams=True)
    trial = executor.run(route, subject.artifact(route.format))
    finding = Triage(executor, known).examine(subject, trial)[1].finding
    assert (finding.known_as, finding.is_ports) == ("9fb403ae", True)
    assert title(finding) == "onnxruntime on s390x: tensors that are written big-endian in ort"


def test_a_saver_that_misreads_the_model_has_the_readers_fault(executor):
    s390x, data = parse_target("s390x", executor.settings), np.float32([1.5, -2])
    nodes = (Node("Neg", ("c",), ("t",)), Node("Add", ("x", "t"), ("y",)))
    graph = Graph((Input("x", data * 3),), (Constant("c", data, "sparse"),), nodes, ("y",))
    subject = GraphSubject("model", Model.of(graph), generated=True)
    route = Route(runtime("onnxruntime"), s390x.control, FORMATS["onnx-optimized"], s390x)
    trial = executor.run(route, subject.artifact(route.format))
    finding = Triage(executor, KnownFindings(marks_upstreams=True)).examine(subject, trial)[1].finding
    assert (finding.known_as, finding.arch, finding.format) == ("e82d22a8", "s390x", "onnx")
