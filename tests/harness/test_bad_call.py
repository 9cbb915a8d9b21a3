from dataclasses import replace

import numpy as np
import pytest
from framework_models import seeded_models, small_model

from archdiff.generators import formats, storage
from archdiff.generators.artifact import Inexpressible
from archdiff.generators.graph import Node
from archdiff.generators.model import Model
from archdiff.generators.ops.bad_call import MISTAKES
from archdiff.harness.config.targets import native
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.mistakes import mistaken
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.drawing import Aim
from archdiff.harness.runtimes import runtime

ONNX = FORMATS["onnx"]


def wrongly(mistake, op="Relu"):
    model = small_model((2, 3), Node("BadCall", ("x",), ("t",), {"mistake": mistake}), Node(op, ("t",), ("y",)))
    return GraphSubject(mistake, model)


def test_the_family_runs_only_when_named_and_makes_every_mistake():
    assert "bad-call" not in Aim().chosen
    artifacts = [formats.write(model, "graphdef") for model in seeded_models("bad-call", 60)]
    assert {each.mistake for each in artifacts} == {*MISTAKES}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_only_the_first_input_is_passed_wrongly(mistake):
    def kinds(inputs):
        return {name: (data.dtype, data.shape) for name, data in inputs.items()}

    right = {"a": np.ones((2, 3), np.float32), "b": np.ones(4, np.float32)}
    wrong = mistaken(right, mistake)
    assert wrong["b"] is right["b"] and kinds(wrong) != kinds(right)


def test_the_mistake_is_stored_with_the_graph_and_is_in_no_file():
    model = Model.of(storage.loads(storage.dumps(wrongly("lower-rank").graph)))
    artifact = formats.write(model, "onnx")
    assert (artifact.mistake, artifact.ops) == ("lower-rank", ("Identity", "Relu"))
    late = small_model((2,), Node("Relu", ("x",), ("t",)), Node("BadCall", ("t",), ("y",), {"mistake": "lower-rank"}))
    with pytest.raises(Inexpressible, match="first input"):
        formats.write(late, "onnx")


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_clean_error_passes(open_run, mistake):
    trial = open_run().executor.run(Route(runtime("onnxruntime"), native(), ONNX), wrongly(mistake).artifact(ONNX))
    assert (trial.verdict, trial.outcome.status) == ("pass", "error") and mistake in trial.detail


def test_a_call_that_is_taken_proves_nothing_and_a_crash_fails(open_run, faulty, monkeypatch):
    monkeypatch.setenv("FAULTS", "Tanh:segfault")
    executor = open_run().executor
    taken = executor.run(Route(runtime("opencv"), native(), ONNX), wrongly("narrower-dtype").artifact(ONNX))
    assert (taken.verdict, taken.outcome.status) == ("inconclusive", "ok")
    crashed = executor.run(Route(faulty, native(), ONNX), wrongly("unknown-name", "Tanh").artifact(ONNX))
    assert (crashed.verdict, crashed.symptom) == ("crash", "SIGSEGV")


def test_a_model_that_does_not_load_has_refused_no_call(open_run):
    artifact = replace(wrongly("unknown-name").artifact(ONNX), files={"model.onnx": b"no model"})
    trial = open_run().executor.run(Route(runtime("onnxruntime"), native(), ONNX), artifact)
    assert (trial.verdict, trial.outcome.stage) == ("error", "load")
