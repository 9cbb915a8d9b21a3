"""A file that a producer has written again is as valid as the one it was given."""

import numpy as np
import pytest

from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.config.targets import native, parse_target
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.runtimes import runtime


@pytest.mark.parametrize("producer", ["native", pytest.param("s390x", marks=pytest.mark.matrix)])
def test_weights_stay_external_and_a_shape_stays_inside(open_run, producer):
    run, weights = open_run(), np.linspace(-1, 1, 24, dtype=np.float32)
    constants = Constant("w", weights, "external"), Constant("shape", np.array([1, 2, 3, 1, 4, 1, 1, 1, 1]))
    nodes = Node("Add", ("x", "w"), ("t",)), Node("Reshape", ("t", "shape"), ("y",))
    subject = GraphSubject("model", Model.of(Graph((Input("x", weights),), constants, nodes, ("y",))))
    route = Route(runtime("onnxruntime"), native(), FORMATS["onnx"], parse_target(producer, run.settings))
    trial = run.executor.run(route, subject.artifact(route.format))
    assert trial.verdict == "pass", trial.detail
    assert trial.written["weights.bin"] == weights.astype("<f4").tobytes()
