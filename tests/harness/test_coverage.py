"""The instructions that emulated guests reach."""

import os
import re
import signal

import numpy as np
import onnx.parser
import pytest

from archdiff.harness import runtimes
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import native, parse_target
from archdiff.harness.execution.coverage import Coverage
from archdiff.harness.execution.messages import Request
from archdiff.harness.guest.asides import perf_map_path

ONNXRUNTIME = runtimes.runtime("onnxruntime")
S390X = parse_target("s390x", Settings())


def request(op):
    text = f'<ir_version: 7, opset_import: ["" : 13]> g (float[4] x) => (float[4] y) {{ y = {op}(x) }}'
    files = {"model.onnx": onnx.parser.parse_model(text).SerializeToString()}
    return Request("run", "onnx", files, {"x": np.ones(4, np.float32)}, ["y"])


def test_addresses_are_relative_and_only_the_runtimes():
    coverage = Coverage(re.compile("mine"))
    for base in (0x1000, 0x5000):
        coverage.forget_guest()
        coverage.add_maps(
            f"{base:x}-{base + 0x100:x} r--p 00000000 fe:00 1   /images/mine/usr/lib/libmine.so.1\n"
            f"{base + 0x100:x}-{base + 0x200:x} r-xp 00000100 fe:00 1   /images/mine/usr/lib/libmine.so.1\n"
            "9000-a000 r-xp 00000000 fe:00 2   /images/mine/usr/lib/libc.so.6\n"
        )
        coverage.add_lines(b"7f 4 guest-0x9004\n7f 4 gu7f 4 guest-0x%x\n7f 4 guest-0x%x" % (base, base // 16 + 0x10))
        coverage.add_lines(b"8\n")
        assert coverage.take_new() == ({"libmine.so.1": {0x108}} if base == 0x1000 else {})


@pytest.mark.guest
@pytest.mark.parametrize("engine", ["docker", pytest.param("qemu", marks=pytest.mark.matrix)], indirect=True)
def test_new_code_is_reported_once_with_the_model_that_reached_it(open_run, engine):
    guests = open_run(engine=engine).guests
    guests.coverage = True
    session = guests.session(S390X, ONNXRUNTIME)

    def new_in(op):
        assert session.call(request(op)).status == "ok"
        return sum(map(len, guests.reached(S390X, ONNXRUNTIME).values()))

    at_start = guests.reached(S390X, ONNXRUNTIME)
    assert all("onnxruntime" in name for name in at_start) and sum(map(len, at_start.values())) > 100_000
    assert new_in("Softplus") > 100 and new_in("Softplus") < 100
    session.retire_worker()
    assert new_in("Softplus") < 100 and new_in("Erf") > 100
    if engine == "qemu":
        assert not perf_map_path(session.channel.pid).exists()
        os.kill(session.channel.pid, signal.SIGKILL)
        session.close()
        assert new_in("Erf") < 1000 and new_in("Tanh") > 100
    guests.close()


def test_a_guest_that_is_not_emulated_has_no_coverage(open_run):
    guests = open_run().guests
    guests.coverage = True
    assert guests.session(native(), ONNXRUNTIME).call(request("Erf")).status == "ok"
    assert guests.reached(native(), ONNXRUNTIME) == {}
