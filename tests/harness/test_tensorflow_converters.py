"""Generated models through TensorFlow's and Keras's converters, in this process and in guests."""

import io
from dataclasses import replace

import h5py
import numpy as np
import pytest
import tensorflow as tf
from framework_models import RISKY_FAMILIES, converted, job_of, judged, seeded_models, small_model, written
from text_models import trial, warm_executor

from archdiff.generators import formats
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.config.targets import parse_target
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.adapter import Unsupported
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.runtimes.keras_writers import H5Writer, KerasWriter
from archdiff.harness.runtimes.tensorflow import SavedModelWriter, TensorFlow, TFLiteConverter
from archdiff.harness.runtimes.tflite import TFLite

executor = pytest.fixture(scope="module")(warm_executor)

WEIGHTS = [[1.5, -2.25], [0.1, 3.0], [7.0, -0.3]]
DENSE = small_model((1, 3), Node("Gemm", ("x", "w", "b"), ("y",)), w=WEIGHTS, b=[0.7, -0.9])


def family_artifacts(format):
    return [each for family in (*RISKY_FAMILIES, "tensor-list") for each in written(seeded_models(family, 3), format)]


@pytest.mark.parametrize(
    ("source", "converter", "format", "runtime"),
    [
        ("graphdef", TFLiteConverter, "tflite", TFLite),
        ("graphdef", SavedModelWriter, "savedmodel", TensorFlow),
        ("keras-config", KerasWriter, "keras", TensorFlow),
        ("keras-config", KerasWriter, "keras-h5", TensorFlow),
    ],
)
def test_the_families_survive_a_converter(source, converter, format, runtime, tmp_path):
    artifacts = family_artifacts(source)
    assert len(artifacts) >= 9
    for index, artifact in enumerate(artifacts):
        result = converted(converter, artifact, format, tmp_path / f"written{index}")
        for optimize in (False, True):
            assert judged(runtime, result, tmp_path / f"read{index}", optimize).verdict == "pass", artifact.ops


def test_a_saved_models_weights_are_variables(tmp_path):
    artifact = converted(SavedModelWriter, formats.write(DENSE, "graphdef"), "savedmodel", tmp_path / "written")
    main = job_of(artifact, tmp_path / "read").path()
    assert main.name == "saved_model.pb"
    assert DENSE.graph.constants[0].data.tobytes() not in main.read_bytes()
    assert sorted(shape for _, shape in tf.train.list_variables(str(main.parent / "variables/variables"))) == [
        [2],
        [3, 2],
    ]


def test_keras_matches_the_weights_of_branches_that_h5py_wrote(tmp_path):
    """The short branch comes first in our graph, and last in Keras's order."""
    model = small_model(
        (1, 3),
        Node("MatMul", ("x", "w"), ("short",)),
        Node("MatMul", ("x", "v"), ("long",)),
        Node("Tanh", ("long",), ("longer",)),
        Node("Add", ("short", "longer"), ("y",)),
        w=WEIGHTS,
        v=WEIGHTS[::-1],
    )
    artifact = converted(H5Writer, formats.write(model, "keras-config"), "keras-h5", tmp_path)
    assert judged(TensorFlow, artifact, tmp_path).verdict == "pass"


def test_tflite_gives_an_output_without_elements(tmp_path):
    model = small_model((2, 3), Node("ReduceSum", ("x",), ("sum",), {"keepdims": 0}), Node("Shape", ("sum",), ("y",)))
    artifact = converted(TFLiteConverter, formats.write(model, "graphdef"), "tflite", tmp_path)
    assert judged(TFLite, artifact, tmp_path).verdict == "pass"


@pytest.mark.parametrize("arch", ["s390x", "ppc64le", "riscv64", "armv7"])
def test_a_gap_in_the_matrix_has_its_reason(arch):
    assert arch in TensorFlow.needs(arch).missing
    assert TFLite.needs(arch).debian and H5Writer.needs(arch).debian


@pytest.mark.matrix
@pytest.mark.parametrize("arch", ["x86_64", "s390x", "armv7"])
def test_tflites_c_api_runs_a_little_endian_file(executor, arch):
    assert trial(executor, "tflite", formats.write(DENSE, "graphdef"), arch, "tflite").verdict == "pass"


@pytest.mark.matrix
def test_tflites_c_api_reports_why_it_refuses_a_file(executor):
    broken = replace(formats.write(DENSE, "graphdef"), format="tflite", files={"model.tflite": b"no flatbuffer" * 4})
    refused = trial(executor, "tflite", broken, "s390x", "tflite")
    assert (refused.verdict, refused.outcome.stage) == ("error", "load")
    assert "latbuffer" in refused.detail


@pytest.mark.matrix
def test_keras_reads_the_big_endian_hdf5_of_s390x(executor):
    native, s390x = (parse_target(name, executor.settings) for name in ("native", "s390x"))
    result = executor.run(Route(TensorFlow, native, FORMATS["keras-h5"], s390x), formats.write(DENSE, "keras-config"))
    assert result.verdict == "pass"
    with h5py.File(io.BytesIO(result.written["model.h5"])) as file:
        assert file["model_weights/dense/dense/kernel"].dtype == ">f4"


def test_an_invalid_op_that_the_converter_made_up_is_no_missing_op(tmp_path):
    nodes = (Node("Cast", ("x",), ("c",), {"to": 1}), Node("Less", ("c", "zero"), ("y",)))
    graph = Graph((Input("x", np.array([[True, False]])),), (Constant("zero", np.zeros((), "f4")),), nodes, ("y",))
    with pytest.raises(Exception, match=r"tfl\.zeros_like") as raised:
        converted(TFLiteConverter, formats.write(Model.of(graph), "graphdef"), "tflite", tmp_path)
    assert not isinstance(raised.value, Unsupported)
