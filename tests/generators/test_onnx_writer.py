import numpy as np
import onnx
import pytest

from archdiff.generators.dtypes import DTYPES
from archdiff.generators.formats.onnx import write
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.generators.values import tensor_data

ENCODINGS = ("raw", "typed", "external", "sparse", "attribute")


def joined(data, opset=13, dynamic_batch=False):
    nodes = (Node("Concat", ("x", "c"), ("y",), {"axis": 0}),)
    return Model.of(Graph((Input("x", data, dynamic_batch),), (Constant("c", data),), nodes, ("y",), opset))


def stored(artifact, folder):
    for name, data in artifact.files.items():
        (folder / name).write_bytes(data)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnx.load(folder / "model.onnx", load_external_data=False).graph


def encoding_of(graph):
    if not graph.initializer:
        return "sparse" if graph.node[0].attribute[0].name == "sparse_value" else "attribute"
    (tensor,) = graph.initializer
    return "external" if tensor.external_data else "raw" if tensor.raw_data else "typed"


@pytest.mark.parametrize("shape", [(2, 3), (3, 3)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_of_every_dtype_reads_back(encoding, dtype, shape, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    data = tensor_data(shape, np.dtype(dtype), "full", seed=1)
    data[0, 1] = 0
    artifact = write(joined(data), encoding)
    assert encoding_of(stored(artifact, tmp_path)) == encoding
    assert artifact.ops == ("Concat",)
    (y,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, artifact.inputs)
    np.testing.assert_array_equal(y, np.concatenate([data, data]), strict=True)


@pytest.mark.parametrize("encoding", ["external", "sparse"])
def test_shapes_stay_where_shape_inference_can_read_them(encoding, tmp_path):
    nodes = (Node("Reshape", ("x", "c"), ("y",)),)
    graph = Graph((Input("x", np.zeros(4, "float32")),), (Constant("c", np.array([2, 2])),), nodes, ("y",))
    assert encoding_of(stored(write(Model.of(graph), encoding), tmp_path)) == "raw"


@pytest.mark.parametrize(("opset", "ir_version"), [(13, 7), (17, 8), (19, 9), (21, 10), (23, 11)])
def test_the_ir_version_is_the_lowest_for_the_opset(opset, ir_version):
    artifact = write(joined(np.zeros(2, "float32"), opset))
    assert onnx.load_from_string(artifact.files["model.onnx"]).ir_version == ir_version


def test_a_dynamic_batch_has_a_name_instead_of_a_length(tmp_path):
    graph = stored(write(joined(np.zeros((2, 3), "float32"), dynamic_batch=True)), tmp_path)
    assert [dim.WhichOneof("value") for dim in graph.input[0].type.tensor_type.shape.dim] == ["dim_param", "dim_value"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
def test_plain_data_changes_when_its_bytes_are_swapped(dtype):
    data = tensor_data((200,), np.dtype(dtype), "plain", seed=0)
    assert np.mean(data != data.byteswap()) > 0.8
