"""Targets from the settings, and runtimes from other packages."""

import shutil
import subprocess
import sys
import zipfile

import pytest
import tomli_w
from toolkit import CASES, REPO, archdiff

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.targets import parse_target
from archdiff.harness.images import tree

HOST = architectures.host().name
RIGHT = CASES / "endian_raw_data"


def check_on(folder, target, *arguments):
    (folder / "archdiff.toml").write_text(tomli_w.dumps({"targets": {"mine": target}}))
    return archdiff(folder, "check", RIGHT, "--arch", "mine", *arguments)


@pytest.mark.parametrize("prefix", [["nice"], ["sh", "-c", 'echo Welcome; exec sh -c "$*"', "like-ssh"]])
def test_a_command_prefix(tmp_path, prefix):
    ran = check_on(tmp_path, {"arch": HOST, "command": prefix, "python": sys.executable})
    assert ran.status == 0, ran.output
    assert ran.report["environments"]["onnxruntime@mine"]["engine"] == "command"


def test_a_target_that_is_not_what_it_says_fails_its_self_check(tmp_path):
    ran = check_on(tmp_path, {"arch": "s390x", "command": ["nice"], "python": sys.executable})
    assert ran.status == 3 and "failed its self-check" in ran.output and "Traceback" not in ran.output
    assert not ran.report["results"]


def test_a_command_that_fails(tmp_path):
    ran = check_on(tmp_path, {"arch": HOST, "command": ["sh", "-c", "echo no route to lab >&2"]})
    assert ran.status == 3 and "no route to lab" in ran.output


@pytest.fixture(scope="module")
def stock_image(open_run):
    run = open_run()
    return run.guests.image(parse_target("s390x", run.settings), runtimes.runtime("onnxruntime"))


@pytest.mark.guest
def test_a_root_file_system_with_absolute_links(tmp_path, stock_image):
    root = tmp_path / "root"
    tree.mirror(stock_image.root, root)
    for link in [root / "usr/bin/python3", *root.glob("usr/lib/ld*"), *root.glob("usr/lib/*/libblas.so.3")]:
        inside = link.resolve().relative_to(root)
        link.unlink()
        link.symlink_to(f"/{inside}")
    ran = check_on(tmp_path, {"arch": "s390x", "rootfs": "root"}, "--engine", "qemu")
    for mirror in stock_image.root.parents[1].glob(ran.report["environments"]["onnxruntime@mine"]["image"] + "-*/"):
        shutil.rmtree(mirror)
    assert len(tree.absolute_links(root)) == 3
    assert ran.status == 0, ran.output
    assert ran.report["environments"]["onnxruntime@mine"]["machine"] == "s390x"


@pytest.mark.guest
def test_a_docker_image(tmp_path, stock_image, docker_engine):
    ran = check_on(tmp_path, {"arch": "s390x", "image": docker_engine.tag(stock_image)}, "--engine=docker")
    assert ran.status == 0, ran.output
    missing = check_on(tmp_path, {"arch": "s390x", "image": "archdiff-tests/absent"}, "--engine=docker")
    assert missing.status == 2 and "pulls nothing" in missing.output


@pytest.mark.matrix
def test_a_wheel_replaces_debians_runtime(tmp_path):
    with zipfile.ZipFile(tmp_path / "onnxruntime-9.9-py3-none-any.whl", "w") as wheel:
        wheel.writestr("onnxruntime/__init__.py", "raise ImportError('this is my own build')")
        wheel.writestr("onnxruntime-9.9.dist-info/METADATA", "Metadata-Version: 2.1\nName: onnxruntime\nVersion: 9.9\n")
        wheel.writestr(
            "onnxruntime-9.9.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("onnxruntime-9.9.dist-info/RECORD", "")
    ran = check_on(tmp_path, {"arch": "s390x", "wheels": ["onnxruntime-9.9-py3-none-any.whl"]})
    assert ran.status == 3 and "this is my own build" in ran.output


def test_the_documented_outside_runtime(tmp_path):
    source = shutil.copytree(REPO / "docs/examples/reference_runtime", tmp_path / "source")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path / "site", source]
    subprocess.run(install, check=True)
    options = ["--arch", "native", "--runtime", "onnx-reference"]
    ran = archdiff(tmp_path, "check", RIGHT, *options, env={"PYTHONPATH": str(tmp_path / "site")})
    assert ran.status == 0, ran.output
    assert [(row["runtime"], row["verdict"]) for row in ran.report["results"]] == [("onnx-reference", "pass")]
