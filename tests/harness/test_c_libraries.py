"""A target that is the user's C library, with no Python binding."""

import shutil
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from framework_models import seeded_models, written

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings, TargetSettings
from archdiff.harness.config.targets import native, parse_target
from archdiff.harness.errors import DoesNotStart, Unavailable, UsageError
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS

ONNXRUNTIME, TFLITE = runtimes.runtime("onnxruntime"), runtimes.runtime("tflite")
HOST = architectures.host().name


def own(arch, *library, **more):
    return parse_target("mine", Settings(targets={"mine": TargetSettings(arch, library=library, **more)}))


def request(graph, **inputs):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}')
    return Request("run", "onnx", {"model.onnx": model.SerializeToString()}, inputs)


@pytest.fixture(scope="module")
def run(open_run):
    return open_run()


@pytest.fixture(scope="module")
def wheels_library():
    return next(Path(find_spec("onnxruntime").origin).parent.glob("capi/libonnxruntime.so*"))


@pytest.fixture(scope="module")
def mine(wheels_library):
    return own(HOST, wheels_library, command=["env"], python=sys.executable)


def test_the_c_api_answers_as_the_binding_does(run, mine):
    through_c, binding = (run.guests.session(target, ONNXRUNTIME) for target in (mine, native()))
    assert "pybind" not in Path(f"/proc/{through_c.channel.pid}/maps").read_text()
    statuses = []
    for artifact in written(seeded_models("random", 100), "onnx"):
        asked = Request("run", "onnx", artifact.files, artifact.inputs)
        got, expected = through_c.call(asked), binding.call(asked)
        if not got.declined:
            statuses.append(got.status)
            assert got.status == expected.status, got.message
            for ours, theirs in zip(got.outputs, expected.outputs, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)
    assert statuses.count("ok") > 60


def test_strings_and_refusals(run, mine):
    call = run.guests.session(mine, ONNXRUNTIME).call
    texts = np.array([["", "größe"], ["b", "c"]], object)
    (output,) = call(request("(string[2, 2] x) => (string[2, 2] y) { y = Transpose(x) }", x=texts)).outputs
    assert output.tolist() == texts.T.tolist()
    lacking = call(request("(uint16[1] x) => (uint16[1] y) { y = Max(x, x) }", x=np.ones(1, "u2")))
    assert lacking.status == "unsupported"
    sequence = call(request("(float[1] x) => (seq(float[1]) y) { y = SequenceConstruct(x) }", x=np.ones(1, "f")))
    assert sequence.declined


def test_the_optimizer_and_its_passes_can_be_switched_off(run, mine):
    """The installed release rejects this model in its pass DivMulFusion."""
    nodes = "k = Cast <to = 1> (x)  r = Div (one, d)  y = Mul (r, k)"
    asked = request(
        f"(float[2] x) => (float[2] y) <float one = {{1}}, float d = {{4}}> {{ {nodes} }}", x=np.ones(2, "f")
    )
    call = run.guests.session(mine, ONNXRUNTIME).call
    assert call(asked).status == "error"
    assert call(replace(asked, optimize=False)).status == "ok"
    assert call(replace(asked, options={"disabled_passes": ["GeluFusion", "DivMulFusion"]})).status == "ok"


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"library": (Path("libm.so"),)}, "must be libonnxruntime.so or"),
        ({"library": (Path("libonnxruntime.so"),), "wheels": (Path("a.whl"),)}, "exclude each other"),
        ({"library": (Path("libonnxruntime.so"), Path("b.so")), "image": "mine"}, "one path on the target"),
    ],
)
def test_bad_settings(more, words):
    with pytest.raises(UsageError, match=words):
        TargetSettings("s390x", **more)


def test_no_other_runtime_stands_in_for_the_library(run, mine):
    with pytest.raises(Unavailable, match="--runtime onnxruntime"):
        run.guests.session(mine, TFLITE)
    with pytest.raises(DoesNotStart, match="/absent/libonnxruntime"):
        run.guests.session(
            own(HOST, Path("/absent/libonnxruntime.so"), command=["env"], python=sys.executable), ONNXRUNTIME
        )


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("runtime", "debians", "name", "format", "packages"),
    [
        (ONNXRUNTIME, "libonnxruntime.so.1.*", "libonnxruntime.so", "onnx", "libonnxruntime1.23"),
        (TFLITE, "libtensorflow-lite.so.*", "libtensorflowlite_c.so", "tflite", "libtensorflow-lite2.14.1"),
    ],
)
def test_a_library_for_s390x(run, tmp_path, runtime, debians, name, format, packages):
    stock = run.guests.image(parse_target("s390x", Settings()), runtime).root
    original = next(stock.glob(f"usr/lib/s390x-linux-gnu/{debians}"))
    copy = shutil.copyfile(original, tmp_path / name)
    (artifact,) = written(seeded_models("reshape-pad", 1), FORMATS[format].written)
    for target in own("s390x", copy, packages=(packages,)), own("s390x", original, rootfs=stock):
        assert run.executor.run(Route(runtime, target, FORMATS[format]), artifact).passed


@pytest.mark.matrix
def test_a_library_for_another_architecture(run, wheels_library):
    with pytest.raises(UsageError, match="no shared library for s390x"):
        run.guests.session(own("s390x", wheels_library), ONNXRUNTIME)
