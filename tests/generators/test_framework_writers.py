"""The GraphDef, Caffe and Keras writers, against the real readers of those formats."""

import json
import subprocess
import sys

import numpy as np
import pytest
from framework_models import RISKY_FAMILIES, converted, judged, seeded_models, small_model, written
from google.protobuf import text_format

from archdiff.generators import formats
from archdiff.generators.artifact import Inexpressible
from archdiff.generators.formats.caffe_messages import NetParameter
from archdiff.generators.formats.tf_messages import GraphDef
from archdiff.generators.graph import Node
from archdiff.generators.ops import all_ops
from archdiff.generators.probes import probe_models
from archdiff.harness.runtimes.keras_writers import H5Writer
from archdiff.harness.runtimes.onnxruntime import OnnxRuntime
from archdiff.harness.runtimes.opencv import OpenCV
from archdiff.harness.runtimes.tensorflow import TensorFlow

PAD = Node("Pad", ("x", "pads"), ("padded",))
CONV = Node("Conv", ("padded", "w"), ("y",))
PAD_CONV = {"pads": [0, 0, 1, 2, 0, 0, 1, 2], "w": np.linspace(-1, 1, 54).reshape(3, 2, 3, 3)}


def assert_right(runtime, artifacts, scratch):
    for artifact in artifacts:
        comparison = judged(runtime, artifact, scratch)
        assert comparison.verdict != "mismatch", (artifact.ops, comparison.detail)


def one_model_per_op(dialect):
    return [model for _, _, model in probe_models(dialect, 21, all_dtypes=False)]


def test_tensorflow_agrees_on_each_op(tmp_path):
    artifacts = written(one_model_per_op("tensorflow"), "graphdef")
    assert len(artifacts) >= 100
    assert_right(TensorFlow, artifacts, tmp_path)


def test_opencv_agrees_on_each_caffe_op(tmp_path):
    artifacts = written(one_model_per_op("caffe"), "caffe")
    assert len(artifacts) >= 30
    assert_right(OpenCV, artifacts, tmp_path)


def test_keras_agrees_on_each_op(tmp_path):
    artifacts = written(one_model_per_op("keras"), "keras-config")
    assert len(artifacts) >= 30
    assert_right(TensorFlow, [converted(H5Writer, each, "keras-h5", tmp_path) for each in artifacts], tmp_path)


@pytest.mark.parametrize("family", [*RISKY_FAMILIES, "tensor-list"])
def test_tensorflow_and_onnxruntime_agree_on_a_family(family, tmp_path):
    models = seeded_models(family, 15)
    assert_right(TensorFlow, [formats.write(model, "graphdef") for model in models], tmp_path)
    assert_right(OnnxRuntime, [formats.write(model, "onnx-raw") for model in models], tmp_path)


@pytest.mark.parametrize("format", ["graphdef", "caffe", "keras-config"])
def test_a_writer_writes_any_model_or_says_why_not(format):
    models = seeded_models("random", 200) + seeded_models("fusion", 100)
    assert 0 < len(written(models, format)) < len(models)


def test_the_reason_names_the_op_and_what_is_wrong():
    with pytest.raises(Inexpressible, match=r"caffe cannot write this Pad: pads that differ"):
        formats.write(small_model((1, 2, 4, 4), PAD, pads=[0, 0, 1, 0, 0, 0, 0, 0]), "caffe")


def test_an_unknown_format_gets_the_list():
    with pytest.raises(ValueError, match="graphdef, caffe"):
        formats.write(small_model((1, 2, 4, 4), PAD, CONV, **PAD_CONV), "coreml")


@pytest.mark.parametrize(("dialect", "least"), [("tensorflow", 100), ("caffe", 35), ("keras", 35)])
def test_a_dialect_lists_only_ops_that_exist(dialect, least):
    assert len(formats.dialect_ops(dialect)) >= least
    assert formats.dialect_ops(dialect) <= formats.dialect_ops("onnx") == set(all_ops())


@pytest.mark.parametrize("encoding", ["raw", "typed"])
def test_a_graphdef_has_nhwc_images_and_no_transposes(encoding, tmp_path):
    artifact = formats.write(small_model((1, 2, 4, 5), PAD, CONV, encoding=encoding, **PAD_CONV), "graphdef")
    assert artifact.ops == ("Pad", "Conv2D")
    assert (artifact.inputs["x"].shape, artifact.readings[0][0].shape) == ((1, 4, 5, 2), (1, 4, 7, 3))
    constants = [
        n.attr["value"].tensor for n in GraphDef.FromString(artifact.files["model.pb"]).node if n.op == "Const"
    ]
    assert [bool(tensor.tensor_content) for tensor in constants] == [encoding == "raw"] * 2
    assert_right(OpenCV, [artifact], tmp_path)


def caffe_layers(model):
    files = formats.write(model, "caffe").files
    assert list(files) == ["model.prototxt", "model.caffemodel"]
    described = text_format.Parse(files["model.prototxt"], NetParameter()).layer
    return list(zip(described, NetParameter.FromString(files["model.caffemodel"]).layer, strict=True))


def test_caffes_scale_truly_has_no_weights():
    """Caffe rejects a caffemodel that lists a layer with fewer blobs than the layer needs."""
    ((described, trained),) = caffe_layers(small_model((1, 2, 4, 4), Node("Scale", ("x",), ("y",))))
    assert (described.type, trained.type, list(trained.blobs)) == ("Scale", "Input", [])
    assert trained.name != described.name


def test_caffes_interp_has_a_zoom_factor_and_no_size():
    ((described, _),) = caffe_layers(small_model((1, 2, 4, 4), Node("Interp", ("x",), ("y",), {"zoom_factor": 2})))
    assert (described.type, str(described.interp_param).strip()) == ("Interp", "zoom_factor: 2")


def test_keras_gets_a_reshape_and_then_a_zero_padding():
    nodes = Node("Reshape", ("x", "sizes"), ("pixel",)), Node("Pad", ("pixel", "pads"), ("y",))
    artifact = formats.write(small_model((1, 3), *nodes, sizes=[-1, 3, 1, 1], pads=PAD_CONV["pads"]), "keras-config")
    _, reshape, padding = json.loads(artifact.files["model.json"])["config"]["layers"]
    assert artifact.ops == ("Reshape", "ZeroPadding2D")
    assert (reshape["config"]["target_shape"], padding["config"]["padding"]) == ([1, 1, 3], [[1, 1], [2, 2]])


def test_the_writers_need_no_framework():
    script = """
import sys
sys.modules.update(dict.fromkeys(("tensorflow", "keras", "h5py", "cv2")))
from archdiff.generators import draw, focus, formats
model = draw.Draw("batchnorm-first", focus.Focus(), "0").model()
print(*(formats.write(model, format).format for format in ("graphdef", "caffe", "keras-config")))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "graphdef caffe keras-config\n"
