"""Files that TensorFlow and Keras made themselves, as users bring them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from framework_models import started

from archdiff.harness.guest.adapter import Job, Unsupported
from archdiff.harness.runtimes.tensorflow import TensorFlow, TFLiteConverter
from archdiff.harness.runtimes.tflite import TFLite

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


@pytest.fixture
def job(tmp_path):
    def make(format, files, inputs=None, outputs=(), **options):
        return Job(format, files, inputs or {}, outputs, (), True, tmp_path / "scratch", options)

    return make


def run(tool_class, job):
    runtime = started(tool_class)
    return runtime.run(runtime.load(job), job)


def frozen(build, dtype=tf.float32):
    with tf.Graph().as_default() as graph:
        build(tf.compat.v1.placeholder(dtype, (None, 3), name="x"))
    return {"model.pb": graph.as_graph_def().SerializeToString()}


def saved(function, folder):
    module = tf.Module()
    module.weight = tf.Variable([1.0, 2.0, 3.0])
    signature = [tf.TensorSpec((None, 3), name="x")]
    module.call = tf.function(lambda x: function(module, x), input_signature=signature, autograph=False)
    tf.saved_model.save(module, str(folder), signatures=module.call)
    paths = [folder / "saved_model.pb", *(folder / "variables").iterdir()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def keras_files(model, path):
    model.save(path)
    return {"upload": path.read_bytes()}


def test_a_frozen_graph_is_described_and_gives_all_its_outputs(job):
    files = frozen(lambda x: (tf.nn.relu(x, name="positive"), tf.negative(x, name="negated")))
    assert started(TensorFlow).describe(job("graphdef", files)) == {
        "inputs": [{"name": "x", "dtype": "float32", "shape": [None, 3]}],
        "outputs": ["positive", "negated"],
    }
    np.testing.assert_array_equal(run(TensorFlow, job("graphdef", files, {"x": X})), [np.maximum(X, 0), -X])


def test_a_tf2_saved_model_runs_with_its_variables(job, tmp_path):
    files = saved(lambda module, x: {"scaled": x * module.weight}, tmp_path / "saved")
    assert started(TensorFlow).describe(job("savedmodel", files)) == {
        "inputs": [{"name": "x", "dtype": "float32", "shape": [None, 3]}],
        "outputs": ["scaled"],
    }
    np.testing.assert_array_equal(run(TensorFlow, job("savedmodel", files, {"x": X})), [X * [1, 2, 3]])


@pytest.mark.parametrize(("format", "ending"), [("keras", "keras"), ("keras-h5", "h5")])
def test_a_sequential_keras_model_runs(job, tmp_path, format, ending):
    layers = [keras.Input((3,), name="x"), keras.layers.Dropout(0.5), keras.layers.Dense(2, name="head")]
    model = keras.Sequential(layers)
    files = keras_files(model, tmp_path / f"model.{ending}")
    assert started(TensorFlow).describe(job(format, files)) == {
        "inputs": [{"name": "x", "dtype": "float32", "shape": [None, 3]}],
        "outputs": ["head"],
    }
    np.testing.assert_allclose(run(TensorFlow, job(format, files, {"x": X}))[0], model(X), atol=1e-6)


def test_a_tflite_file_is_described_and_takes_another_batch_size(job, tmp_path):
    saved(lambda module, x: x * module.weight, tmp_path / "saved")
    files = {"model.tflite": tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert()}
    (described,) = started(TFLite).describe(job("tflite", files))["inputs"]
    assert (described["dtype"], described["shape"]) == ("float32", [None, 3])
    np.testing.assert_array_equal(run(TFLite, job("tflite", files, {described["name"]: X})), [X * [1, 2, 3]])


@pytest.mark.parametrize(("format", "ending"), [("keras", "keras"), ("keras-h5", "h5")])
def test_a_lambda_layer_is_refused(job, tmp_path, format, ending):
    inner = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x * 2)])
    files = keras_files(keras.Sequential([keras.Input((3,)), inner]), tmp_path / f"model.{ending}")
    with pytest.raises(Unsupported, match="Lambda layer"):
        started(TensorFlow).load(job(format, files))


def test_a_python_call_in_a_frozen_graph_is_refused(job):
    files = frozen(lambda x: tf.numpy_function(np.abs, [x], tf.float32, name="y"))
    with pytest.raises(Unsupported, match="PyFunc"):
        started(TensorFlow).load(job("graphdef", files))


def test_a_write_inside_a_saved_model_function_is_refused(job, tmp_path):
    def writes(module, x):
        tf.io.write_file(str(tmp_path / "written"), "text")
        return x

    with pytest.raises(Unsupported, match="WriteFile"):
        run(TensorFlow, job("savedmodel", saved(writes, tmp_path / "saved"), {"x": X}))
    assert not (tmp_path / "written").exists()


def test_a_missing_kernel_is_unsupported(job):
    files = frozen(lambda x: tf.raw_ops.Reciprocal(x=x), tf.int8)
    with pytest.raises(Unsupported, match="OpKernel"):
        run(TensorFlow, job("graphdef", files, {"x": X.astype(np.int8)}))


def test_an_op_that_tflite_lacks_is_unsupported(job):
    files = frozen(lambda x: tf.raw_ops.BesselI0e(x=x, name="y"))
    with pytest.raises(Unsupported, match="BesselI0e"):
        started(TFLiteConverter).convert(job("graphdef", files, {"x": X}, ("y",), to="tflite"))


def test_a_broken_file_is_an_error_and_not_unsupported(job):
    with pytest.raises(ValueError, match="no nodes"):
        started(TensorFlow).load(job("graphdef", {"model.pb": b""}))
    with pytest.raises(ValueError):
        started(TFLite).load(job("tflite", {"model.tflite": b"not a flatbuffer"}))


def test_a_frozen_graph_that_reads_a_checkpoint_is_refused(job):
    files = frozen(
        lambda x: tf.raw_ops.RestoreV2(prefix="other", tensor_names=["w"], shape_and_slices=[""], dtypes=[x.dtype])
    )
    with pytest.raises(Unsupported, match="RestoreV2"):
        run(TensorFlow, job("graphdef", files, {"x": X}))


@pytest.mark.parametrize("is_its_own", [True, False])
def test_a_saved_models_table_is_read_only_from_its_assets(job, tmp_path, is_its_own):
    (words := tmp_path / "words.txt").write_text("-2\n1\n")
    module, index = tf.Module(), tf.lookup.TextFileIndex
    reader = tf.lookup.TextFileInitializer(str(words), tf.int64, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
    module.table = tf.lookup.StaticHashTable(reader, -1)
    if not is_its_own:
        reader._filename = str(words)
        del reader._self_unconditional_checkpoint_dependencies[:]
    signature = [tf.TensorSpec((None, 3), name="x")]
    module.call = tf.function(lambda x: module.table.lookup(tf.cast(x, tf.int64)), signature, autograph=False)
    tf.saved_model.save(module, str(folder := tmp_path / "saved"), signatures=module.call)
    paths = [folder / "saved_model.pb", *folder.glob("*/*")]
    loading = job("savedmodel", {str(path.relative_to(folder)): path.read_bytes() for path in paths}, {"x": X})
    if is_its_own:
        assert run(TensorFlow, loading)[0].tolist() == [[0, -1, -1], [1, -1, -1]]
    else:
        with pytest.raises(Unsupported, match=r"words\.txt.*outside the model"):
            run(TensorFlow, loading)
