import io
import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from framework_models import converted, seeded_models, small_model, written
from toolchains import needs_java
from toolkit import archdiff

from archdiff.generators.graph import Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.casefiles.standalone.judging import reports_what_was_seen
from archdiff.harness.casefiles.standalone.other_languages import program_for
from archdiff.harness.config.distributions import DL4J, Pin
from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import native, parse_target
from archdiff.harness.execution.guests import why_missing
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.plan import Matrix
from archdiff.harness.runtimes import runtime
from archdiff.harness.runtimes.keras2_writer import Keras2Writer

IMPORTERS = [("dl4j", name) for name in runtime("dl4j").formats] + [("dl4j-graphrunner", "graphdef")]
NORMALIZED = small_model(
    (1, 2, 3, 3),
    Node("BatchNormalization", ("x", "scale", "offset", "mean", "variance"), ("t",)),
    Node("Relu", ("t",), ("y",)),
    scale=[1.5, -2.0],
    offset=[0.5, 1.0],
    mean=[0.25, -1.0],
    variance=[2.0, 0.5],
)
DENSE = small_model((2, 3), Node("MatMul", ("x", "w"), ("t",)), Node("Tanh", ("t",), ("y",)), w=np.eye(3)[::-1] / 2)


@pytest.fixture(scope="module")
def executor(open_run):
    return open_run().executor


def trial_of(executor, model, format, name="dl4j", **route):
    route = Route(runtime(name), **{"target": native(), "format": FORMATS[format], **route})
    return executor.run(route, GraphSubject("m", model).artifact(route.format))


def with_names(data, count):
    """The file with that many names for the first layer's weights, as a layer with so many weights would have."""
    buffer = io.BytesIO(data)
    with h5py.File(buffer, "r+") as file:
        group = next(each for each in file["model_weights"].values() if len(each))
        group.attrs["weight_names"] = [name.encode() for name in np.resize(group.attrs["weight_names"], count)]
    return buffer.getvalue()


def test_it_runs_only_when_named(tmp_path):
    for matrix in (Matrix([native()]), Matrix([native()], all_runtimes=True)):
        assert not [each for each in matrix.runtimes_for(native()) if each.name.startswith("dl4j")]
    ran = archdiff(tmp_path, "run", "--arch", "native", "--runtime", "all,dl4j")
    assert ran.status == 2 and "leaves out dl4j" in ran.output


def test_what_is_missing_is_named(monkeypatch, tmp_path):
    assert why_missing(parse_target("s390x", load_settings()), runtime("dl4j")).startswith("DL4J runs only on")
    env = {"PATH": "", "ARCHDIFF_CACHE": str(tmp_path)}
    ran = archdiff(tmp_path, "doctor", "--markdown", "--arch", "native,x86_64", "--runtime", "dl4j", env=env)
    assert "`java` is not on the PATH" in ran.output and "`mvn` is not on the PATH" in ran.output


def test_releases_keep_mavens_spelling_and_order():
    assert str(Pin.of("dl4j-graphrunner", "1.0.0-m2.1")) == "dl4j==1.0.0-M2.1"
    assert sorted({*DL4J.maven_releases}, key=DL4J.version) == list(DL4J.maven_releases)


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5 file")
def test_the_writer_saves_what_keras_2_saves(tmp_path):
    tf_keras = pytest.importorskip("tf_keras")

    def contents(path):
        with h5py.File(path) as file:
            layers = {
                each["name"]: each["config"] for each in json.loads(file.attrs["model_config"])["config"]["layers"]
            }
            names = {name: list(group.attrs["weight_names"]) for name, group in file["model_weights"].items()}
        for config in layers.values():
            config.pop("optional", None)  # later than the version that we write
            config |= {key: np.float32(value) for key, value in config.items() if isinstance(value, float)}
        return layers, names

    models = [
        model for family in ("random", "keras-layers", "reshape-pad") for model in seeded_models(family, 8, "keras")
    ]
    artifacts = [each for each in written(models, "keras-config") if b"hard_silu" not in each.main_file]
    assert len(artifacts) > 16
    for artifact in artifacts:
        (tmp_path / "ours.h5").write_bytes(converted(Keras2Writer, artifact, "keras-h5", tmp_path).main_file)
        tf_keras.backend.clear_session()
        tf_keras.models.load_model(tmp_path / "ours.h5", compile=False).save(tmp_path / "theirs.h5")
        assert contents(tmp_path / "ours.h5") == contents(tmp_path / "theirs.h5")


@pytest.mark.parametrize(("format", "kind"), [("keras-h5", "O"), ("keras-h5-fixed", "S")])
def test_the_writer_stores_names_both_ways(tmp_path, format, kind):
    artifact = converted(Keras2Writer, written([NORMALIZED], "keras-config")[0], format, tmp_path)
    with h5py.File(io.BytesIO(artifact.main_file)) as file:
        names = file["model_weights/batchnormalization"].attrs["weight_names"]
    assert (names.dtype.kind, len(names)) == (kind, 4)


@needs_java
@pytest.mark.parametrize(("name", "format"), IMPORTERS)
def test_each_importer_runs_real_models(executor, name, format):
    assert trial_of(executor, NORMALIZED, format, name).verdict == "pass"


@needs_java
def test_a_wrong_result_comes_with_a_program_that_shows_it(executor):
    """The ONNX importer of 1.0.0-M2.1 multiplies each product of matrices by zero."""
    trial = trial_of(executor, DENSE, "onnx")
    assert trial.verdict == "mismatch" and not trial.outcome.outputs[0].any()
    assert "OnnxFrameworkImporter" in program_for(trial)[1]
    assert [reports_what_was_seen(trial, f"element 0 should be 1, and is {x}") for x in (0.0, 2.0)] == [True, False]


@needs_java
@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(2, 3), ()])
def test_values_cross_both_ways(executor, dtype, shape):
    data = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
    model = Model.of(Graph((Input("x", data),), (), (Node("Identity", ("x",), ("y",)),), ("y",)))
    assert trial_of(executor, model, "graphdef", "dl4j-graphrunner").verdict == "pass"


@needs_java
@pytest.mark.parametrize("format", ["onnx", "graphdef"])
@pytest.mark.parametrize("shape", [(), (2, 0)])
def test_an_importer_takes_scalars_and_empty_inputs(executor, format, shape):
    model = Model.of(Graph((Input("x", np.ones(shape, np.float32)),), (), (Node("Tanh", ("x",), ("y",)),), ("y",)))
    trial = trial_of(executor, model, format)
    assert trial.verdict == "pass", trial.detail


@needs_java
def test_a_missing_op_is_unsupported(executor):
    trial = trial_of(executor, seeded_models("tensor-list", 1)[0], "graphdef")
    assert trial.verdict == "unsupported" and "TensorListFromTensor" in trial.detail


@needs_java
def test_a_model_that_throws_spoils_no_later_one(executor):
    wrong = replace(GraphSubject("m", DENSE).artifact(FORMATS["keras-h5"]), inputs={"x": np.ones((2, 7), np.float32)})
    assert executor.run(Route(runtime("dl4j"), native(), FORMATS["keras-h5"]), wrong).verdict == "error"
    assert trial_of(executor, DENSE, "keras-h5").verdict == "pass"


@needs_java
def test_many_names_of_variable_length_crash_the_import_and_the_rewrite_cures_it(executor):
    right = trial_of(executor, NORMALIZED, "keras-h5")
    many = replace(right.artifact, format="keras-h5", files={"model.h5": with_names(right.written["model.h5"], 12)})
    (rewrite,) = kind_of("keras-h5").rewrites(many, dict, False)
    assert executor.run(right.route, replace(many, files=rewrite.files)).verdict == "pass"
    outcome = executor.run(right.route, many).outcome
    assert (outcome.status, outcome.stage, outcome.signal) == ("crash", "load", "SIGSEGV")
    assert "Hdf5Archive.readAttributeAsString" in outcome.stderr


@needs_java
def test_an_unknown_input_name_crashes_graphrunner_and_so_does_the_java_program(executor):
    model = small_model((2,), Node("BadCall", ("x",), ("y",), {"mistake": "unknown-name"}))
    trial = trial_of(executor, model, "graphdef", "dl4j-graphrunner")
    assert (trial.verdict, trial.outcome.stage, trial.symptom) == ("crash", "run", "SIGSEGV")
    assert "(TF_SessionRun)" in trial.outcome.stderr and "GraphRunner.runTfTensor" in trial.outcome.stderr
    called = replace(trial.artifact, inputs={"no_such_input": trial.artifact.inputs["x"]})
    name, text = program_for(replace(trial, artifact=called))
    request = replace(trial.request, type="script", files={name: text.encode()}, inputs={})
    outcome = executor.guests.session(*trial.ran_in).call(request)
    assert outcome.signal == "SIGSEGV" and "(TF_SessionRun)" in outcome.stderr


@pytest.mark.matrix
@needs_java
@pytest.mark.parametrize(("name", "format"), IMPORTERS)
def test_each_importer_runs_in_the_image(open_run, engine, name, format):
    run = open_run(engine=engine)
    assert (
        trial_of(run.executor, NORMALIZED, format, name, target=parse_target("x86_64", run.settings)).verdict == "pass"
    )
    run.close()


@pytest.mark.matrix
@needs_java
@pytest.mark.parametrize("format", ["keras-h5", "keras-h5-fixed"])
def test_it_reads_what_s390x_wrote(executor, format):
    trial = trial_of(executor, NORMALIZED, format, producer=parse_target("s390x", load_settings()))
    assert (trial.verdict, trial.producer) == ("pass", "s390x")


@pytest.mark.matrix
@needs_java
def test_an_earlier_release_runs(executor):
    trial = trial_of(executor, DENSE, "keras-h5", target=native().pinned("dl4j", "1.0.0-M2"))
    assert (trial.verdict, trial.version) == ("pass", "1.0.0-M2")
