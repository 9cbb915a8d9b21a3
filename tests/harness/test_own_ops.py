"""A finding in another format than ONNX is shown and shrunk as the file that failed."""

import numpy as np
import pytest
from spoiled_keras import SpoiledTensorFlow
from spoiled_opencv import SpoiledOpenCV
from spoiled_tflite import SpoiledTFLite

from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.casefiles.pack import pack
from archdiff.harness.casefiles.stored import read_case
from archdiff.harness.config.targets import native
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.replay import run_case
from archdiff.harness.triage import investigate
from archdiff.reports.folder import write_case

BY_FORMAT = {"graphdef": SpoiledOpenCV, "caffe": SpoiledOpenCV, "tflite": SpoiledTFLite, "keras-h5": SpoiledTensorFlow}


def padded_convolution():
    """TensorFlow has no such op, so its writers add a Pad and more."""
    data = np.linspace(-2, 2, 50, dtype=np.float32).reshape(1, 2, 5, 5)
    weights = np.linspace(-1, 1, 36, dtype=np.float32).reshape(2, 2, 3, 3)
    constants = Constant("w", weights), Constant("b", np.array([0.5, 2], np.float32))
    node = Node("Conv", ("x", "w", "b"), ("y",), {"pads": (2, 2, 2, 2)})
    return GraphSubject("conv", Model.of(Graph((Input("x", data),), constants, (node,), ("y",))))


@pytest.mark.parametrize(
    ("format", "op"),
    [
        ("graphdef", "Conv2D"),
        ("caffe", "Convolution"),
        pytest.param("tflite", "CONV_2D", marks=pytest.mark.matrix),
        pytest.param("keras-h5", "Conv2D", marks=pytest.mark.matrix),
    ],
)
def test_only_the_op_that_fails_is_left_and_the_id_stays(open_run, monkeypatch, tmp_path, format, op):
    route, subject = Route(BY_FORMAT[format], native(), FORMATS[format]), padded_convolution()

    def sighted():
        run = open_run(shrink_seconds=0.1)
        return run, run.settle(subject, "test", run.executor.run(route, subject.artifact(route.format)))

    run, sighting = sighted()
    finding = sighting.finding
    assert finding.ops == [op] == [each.op for each in finding.model if each.op not in ("input", "constant")]
    assert finding.first_wrong_node.startswith(op) and not run.recorder.findings[finding.id].repro_misleads
    write_case(tmp_path / "case", pack(sighting, {}))
    assert run_case(run, read_case(tmp_path / "case"), route)[1].finding.id == finding.id
    monkeypatch.setattr(investigate, "in_own_ops", lambda reruns, small, trial, *more: (small, trial))
    assert sighted()[1].finding.id == finding.id
