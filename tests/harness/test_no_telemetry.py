"""No runtime calls home. Each runs in an empty network namespace, whose kernel counts the attempts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from toolkit import CASES

from archdiff.harness import runtimes
from archdiff.harness.guest.adapter import Job

ALONE = ["unshare", "--user", "--map-root-user", "--net"]
MODEL = CASES / "endian_raw_data/model.onnx"
INPUTS = f"""
import os, time, onnx
graph, data = onnx.load({str(MODEL)!r}).graph, onnx.load_tensor({str(MODEL.parent / "test_data_set_0/input_0.pb")!r})
inputs = {{graph.input[0].name: onnx.numpy_helper.to_array(data)}}
"""


def traces_of(command, tmp_path):
    """The files that it left in its home, and how often it found no route."""
    if not shutil.which(ALONE[0]) or subprocess.run([*ALONE, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no network namespace")
    (home := tmp_path / "home").mkdir()
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "ARCHDIFF_CACHE": str(tmp_path / "cache")}
    shell = ["sh", "-c", '"$@" >&2 && cat /proc/net/snmp', "sh", sys.executable, *map(str, command)]
    ran = subprocess.run([*ALONE, *shell], env=env, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    counters = dict(zip(*map(str.split, ran.stdout.splitlines()[:2]), strict=True))
    return [str(path.relative_to(home)) for path in home.rglob("*") if path.is_file()], int(counters["OutNoRoutes"])


def test_the_namespace_sees_an_attempt(tmp_path):
    attempt = "import socket; socket.socket().connect_ex(('127.0.0.1', 9))"  # even its loopback is down
    assert traces_of(["-c", attempt], tmp_path)[1] > 0


@pytest.mark.parametrize(
    "runtime",
    ["onnxruntime", *(pytest.param(each, marks=pytest.mark.matrix) for each in ("openvino", "opencv", "tvm"))],
)
def test_a_check(tmp_path, runtime):
    check = ["-m", "archdiff", "check", MODEL.parent, "--arch", "native", "--runtime", runtime]
    assert traces_of(check, tmp_path) == ([], 0)


@pytest.mark.parametrize(
    "runtime", ["onnxruntime", *(pytest.param(each, marks=pytest.mark.matrix) for each in ("tflite", "tensorflow"))]
)
def test_an_adapter_as_repro_py_starts_it(tmp_path, runtime):
    code = f"from archdiff.harness import runtimes; runtimes.runtime({runtime!r})().start()"
    files, attempts = traces_of(["-c", code], tmp_path)
    assert ({*files} - {".keras/keras.json"}, attempts) == (set(), 0)


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_the_script_of_an_issue(tmp_path, runtime):
    job = Job("onnx", {str(MODEL): b""}, {"x": None}, [], [], True, Path())
    assert traces_of(["-c", INPUTS + runtimes.runtime(runtime).usage(job)], tmp_path) == ([], 0)
