"""Releases from Debian's other suites, and images as the usual suite moves on."""

from dataclasses import replace

import pytest
from mock_servers import new_key, publish
from packaging.version import Version
from toolkit import CASES, archdiff

from archdiff.harness import runtimes
from archdiff.harness.config.distributions import release_of
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import parse_target
from archdiff.harness.errors import HarnessError, Unavailable
from archdiff.harness.execution import warmup
from archdiff.harness.execution.guests import Guests, recipe_of
from archdiff.harness.images import cache, releases, slim, wheels
from archdiff.harness.images.debian import Debian
from archdiff.harness.images.store import ImageStore, Recipe
from archdiff.harness.progress import Silent
from archdiff.harness.running import upkeep

S390X = parse_target("s390x", Settings())
ONNXRUNTIME, OPENCV = runtimes.runtime("onnxruntime"), runtimes.runtime("opencv")
BASE = dict.fromkeys(("python3", "python3-numpy", "libc-bin", "python3-ml-dtypes"), "")
SUITES = {
    "stable": {"python3-onnxruntime=1.21.0+dfsg-1": "", "python3": "", "python3-numpy": "", "libc-bin": ""},
    "forky": {**BASE, "python3-onnxruntime=1.23.2+dfsg-6.1": "", "libtensorflow-lite2.14.1": "", "libc=1": ""},
    "sid": {**BASE, "libtensorflow-lite2.9=2.9": "", "libtensorflow-lite2.20=2.20": "", "libc=2": ""},
    "experimental": {
        "python3-onnxruntime=1.27.1+dfsg-1": "Depends: libc, providers (= 9)",
        "providers=9": "",
        "libc=3": "",
        "python3-opencv=5.0.0+dfsg-1~exp1": "Depends: libc (>= 2), libopencv-dnn500, libopencv-viz500",
        "libopencv-dnn500": "Depends: libopencv-geometry500",
        "libopencv-geometry500": "",
        "libopencv-viz500": "",
    },
}


@pytest.fixture
def settings(tmp_path):
    key = new_key(tmp_path)
    for suite, packages in SUITES.items():
        publish(tmp_path, key, packages, suite)
    mirror = Settings(mirror=f"copy://{tmp_path}", keyring=tmp_path / "key.gpg", cache=tmp_path, engine="qemu")
    return mirror, key


@pytest.fixture
def store(settings, monkeypatch, tmp_path):
    """Its images hold no programs, so nothing is checked, and pip knows of no wheels."""
    monkeypatch.setattr(ImageStore, "qemu", lambda store, arch: tmp_path / "key.gpg")
    monkeypatch.setattr(ImageStore, "_qemu_entry", lambda store: cache.Entry(tmp_path, {"packages": {}}))
    monkeypatch.setattr(Guests, "_self_check", lambda *unused: {"version": "any"})
    monkeypatch.setattr(wheels, "listing", lambda *unused: wheels.Listing(frozenset(), frozenset([Version("1.26")])))
    monkeypatch.setattr(wheels, "fits", lambda *unused: False)
    return ImageStore(settings[0], Silent())


def packages_in(store, tool, version):
    return store.image(recipe_of(S390X.pinned(tool, version), tool), lambda image: {}).facts["packages"]


@pytest.mark.parametrize(
    ("version", "release"),
    [("1:5.0.0+dfsg-1~exp1+b3", "5.0.0"), ("3.16.0-7", "3.16.0"), ("1.28.0~rc1+dfsg-1", None), ("2+git2026-1", None)],
)
def test_the_release_in_a_debian_version(version, release):
    assert release_of(version) == (release and Version(release))


def test_every_suites_release_can_be_bisected_and_the_newest_is_known(store):
    assert store.releases(ONNXRUNTIME, S390X) == ["1.21.0", "1.23.2", "1.27.1"]
    assert store.newest_in_debian("python3-onnxruntime", S390X.arch) == Version("1.27.1")


def test_a_control_is_debians_build_too():
    assert S390X.pinned(ONNXRUNTIME, "1.27.1").control.takes_debians_release
    assert not parse_target("aarch64", Settings()).pinned(ONNXRUNTIME, "1.27.1").control.takes_debians_release


def test_experimental_gives_only_what_the_usual_suite_lacks(store):
    packages = packages_in(store, ONNXRUNTIME, "1.27.1")
    assert (packages["python3-onnxruntime"], packages["providers"], packages["libc"]) == ("1.27.1+dfsg-1", "9", "1")
    assert "python3-ml-dtypes" in packages and "python3-ml-dtypes" not in packages_in(store, ONNXRUNTIME, "1.21")


def test_a_module_of_opencv_keeps_the_modules_that_it_needs(store):
    packages = packages_in(store, OPENCV, "5.0.0")
    assert "libopencv-geometry500" in packages and "libopencv-viz500" not in packages
    assert not slim.is_spared("libopencv-flann500", "libopencv-geometry500")


def test_a_release_that_no_suite_has(store):
    with pytest.raises(Unavailable, match=r"no Debian suite has it.*1\.23\.2 and 1\.27\.1"):
        packages_in(store, ONNXRUNTIME, "1.26")


@pytest.mark.parametrize(("suite", "name"), [("forky", "libtensorflow-lite2.14.1"), ("sid", "libtensorflow-lite2.20")])
def test_tflites_package_is_found_under_any_version(settings, tmp_path, suite, name):
    needed, debian = runtimes.runtime("tflite").needs("s390x").debian, Debian(settings[0], Silent())
    assert list(debian.extract(S390X.arch, needed, tmp_path / "root", lambda *unused: None, suite)) == [name]


def test_a_python_that_is_too_new_for_a_wheel_gives_way_to_stables(store, settings, tmp_path, monkeypatch):
    def install(*unused):
        if outcomes.pop(0):
            return {"tensorflow": "2"}
        raise Unavailable("No wheel fits.")

    outcomes, older = [False, True], releases.DEBIANS_PYTHONS[-1].suite
    publish(tmp_path, settings[1], BASE, older)
    monkeypatch.setattr(wheels, "install", install)
    assert store.image(Recipe("tf", S390X.arch, wheels=("tensorflow",)), lambda image: {}).facts["suite"] == older


def test_refresh_replaces_an_image_only_with_a_whole_one(store, settings, tmp_path):
    def version():
        return cache.read(store.folder_of(recipe)).facts["packages"]["python3-onnxruntime"]

    recipe, (own, key) = recipe_of(S390X, ONNXRUNTIME), settings
    store.image(recipe, lambda image: {"version": "old"})
    publish(tmp_path, key, {**BASE, "python3-onnxruntime=1.30.0-1": ""})
    assert version() == "1.23.2+dfsg-6.1"
    ((line, is_fine),) = upkeep.refresh(own, [S390X], ())
    assert is_fine and line.startswith("onnxruntime on s390x: old to any") and version() == "1.30.0-1"
    publish(tmp_path, key, BASE)
    assert [is_fine for _, is_fine in upkeep.refresh(own, [S390X], ())] == [False]
    (tmp_path / "dists/forky/InRelease").unlink()
    with pytest.raises(HarnessError, match="Cannot get"):
        list(upkeep.refresh(own, [S390X], ()))
    assert version() == "1.30.0-1"


def test_prune_removes_a_pinned_release_of_other_settings(store, settings):
    packages_in(store, ONNXRUNTIME, "1.27.1")
    assert not list(upkeep.prune(settings[0], everything=False))
    (line,) = upkeep.prune(replace(settings[0], suite="sid"), everything=False)
    assert line.startswith("Removed s390x-onnxruntime-1.27.1")


@pytest.mark.matrix
@pytest.mark.parametrize("tool", [ONNXRUNTIME, OPENCV])
def test_debians_newest_release_runs_with_its_control(open_run, tool):
    guests = open_run().guests
    pinned = S390X.pinned(tool, guests.images.releases(tool, S390X)[-1])
    for place in (pinned, pinned.control):
        session = guests.session(place, tool)
        assert str(pinned.pin.version).startswith(session.hello["version"])
        assert all(session.call(request).status == "ok" for request in warmup.requests(tool, place.arch.name))
        assert guests.environments[place.key_of(tool)]["packages"][pinned.pin.distribution.debian]


@pytest.mark.matrix
def test_a_ports_finding_says_what_debians_newest_release_does(tmp_path):
    where, env = ("--arch=s390x", "--runtime=opencv", "--no-known"), {"ARCHDIFF_TRY_NEWEST": "true"}
    (finding,) = archdiff(tmp_path, "check", CASES / "endian_raw_data", *where, env=env).findings
    assert not finding["shared"] and "s390x" in finding["newest"]
