"""One release of a runtime, in place of the installed one or Debian's."""

from dataclasses import replace

import pytest
from packaging.version import Version

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings, TargetSettings
from archdiff.harness.config.targets import native, parse_target
from archdiff.harness.errors import Unavailable, UsageError
from archdiff.harness.execution import warmup
from archdiff.harness.images.releases import releases

ONNXRUNTIME = runtimes.runtime("onnxruntime")
NUMPY_1 = "1.17.3"


def target(name):
    return parse_target(name, Settings(targets={"mine": TargetSettings("s390x", image="my/image")}))


def version_that_ran(guests, place, tool=ONNXRUNTIME):
    session = guests.session(place, tool)
    (request,) = warmup.requests(tool, place.arch.name)
    assert session.call(request).outputs[0].shape == (1, 1, 2, 2)
    return session.hello["version"]


def test_a_pin_follows_to_the_control_and_concerns_one_library():
    pinned = target("aarch64:cortex-a53").pinned("onnxruntime", "1.24.1")
    assert pinned.name == "aarch64:cortex-a53" and not pinned.has_debians_runtimes
    assert pinned.control == target(architectures.host().name).pinned(ONNXRUNTIME, "1.24.1")
    assert pinned.for_tool(runtimes.converter("onnxruntime-saver")) == pinned
    assert pinned.for_tool(runtimes.runtime("opencv")) == replace(pinned, pin=None)


@pytest.mark.parametrize(
    ("name", "tool", "version", "words"),
    [
        ("native", "onnxruntime", "1.*", "is no version"),
        ("native", "onnx-writer", "1", "knows no wheel"),
        ("mine", "onnxruntime", "1.24.1", "your own build"),
    ],
)
def test_what_cannot_be_pinned(name, tool, version, words):
    with pytest.raises(UsageError, match=words):
        target(name).pinned(tool, version)


def test_releases_are_final_and_oldest_first():
    listed = list(map(Version, releases(ONNXRUNTIME, native())))
    assert Version("1.24.1") in listed and listed == sorted(listed) and not any(each.is_prerelease for each in listed)


def test_an_old_release_runs_beside_the_installed_one(open_run):
    guests = open_run().guests
    assert version_that_ran(guests, native().pinned(ONNXRUNTIME, NUMPY_1)) == NUMPY_1
    assert version_that_ran(guests, native()) != NUMPY_1
    assert guests.environments[f"onnxruntime=={NUMPY_1}@native"]["numpy"].startswith("1.")
    assert guests.environments["onnxruntime@native"]["numpy"].startswith("2.")


@pytest.mark.matrix
def test_a_release_in_an_image(open_run, engine):
    guests, pinned = open_run(engine=engine).guests, target("aarch64").pinned(ONNXRUNTIME, NUMPY_1)
    assert version_that_ran(guests, pinned) == version_that_ran(guests, pinned.control) == NUMPY_1


@pytest.mark.matrix
def test_a_release_without_a_wheel_differs_from_one_that_does_not_exist(open_run):
    guests = open_run().guests
    with pytest.raises(Unavailable, match=r"1\.24\.1 has no wheel .* on s390x"):
        guests.session(target("s390x").pinned(ONNXRUNTIME, "1.24.1"), ONNXRUNTIME)
    with pytest.raises(Unavailable, match=r"1\.10\.0 has no wheel for Python"):
        guests.session(native().pinned(ONNXRUNTIME, "1.10.0"), ONNXRUNTIME)
    with pytest.raises(UsageError, match=r"no release 1\.17\.9 .*1\.17\.3 and 1\.18\.0"):
        guests.session(native().pinned(ONNXRUNTIME, "1.17.9"), ONNXRUNTIME)
