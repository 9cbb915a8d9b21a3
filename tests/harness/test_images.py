"""The cache's folders, and what happens when a build goes wrong."""

import errno
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from toolkit import archdiff

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import parse_target
from archdiff.harness.errors import HarnessError
from archdiff.harness.execution.guests import recipe_of
from archdiff.harness.execution.messages import Request
from archdiff.harness.guest import supervisor
from archdiff.harness.images import cache, programs, wheels
from archdiff.harness.images.store import ImageStore, Recipe
from archdiff.harness.progress import Silent


def fill(root):
    (root / "library").write_bytes(b"sound")
    (root / "link").symlink_to("library")
    return {}


def folders(parent):
    return [path.name for path in parent.iterdir() if path.is_dir()]


def test_two_runs_build_once(tmp_path):
    building, waiting, builds = threading.Event(), threading.Event(), []

    class Watching(Silent):
        def task(self, title):
            waiting.set()
            return super().task(title)

    def build(root):
        builds.append(root)
        building.set()
        assert waiting.wait(600)
        return fill(root)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(cache.ensure, tmp_path / "image", build, Silent())
        assert building.wait(600)
        second = cache.ensure(tmp_path / "image", build, Watching())
    assert first.result() == second and len(builds) == 1


def test_a_killed_build_leaves_no_image_and_is_cleared_away(tmp_path):
    code = (
        "import os, pathlib, sys; from archdiff.harness.images import cache;"
        "cache.ensure(pathlib.Path(sys.argv[1]), lambda root: os.kill(os.getpid(), 9), None)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "image"]).returncode == -9
    assert folders(tmp_path) and cache.read(tmp_path / "image") is None
    assert (cache.ensure(tmp_path / "image", fill, Silent()).root / "link").read_bytes() == b"sound"
    assert folders(tmp_path) == ["image"]


def overwrite(path):
    path.write_bytes(b"wrong")
    os.utime(path, (1, 1))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "root/library").unlink(),
        lambda folder: (folder / "root/library").write_bytes(b"so"),
        lambda folder: overwrite(folder / "root/library"),
        lambda folder: (folder / "manifest.json").write_text("[1"),
    ],
)
def test_a_damaged_entry_is_built_again(tmp_path, damage, capsys):
    first = cache.ensure(tmp_path / "image", fill, Silent())
    damage(first.folder)
    again = cache.ensure(tmp_path / "image", fill, Silent())
    assert again.facts["id"] != first.facts["id"] and (again.root / "library").read_bytes() == b"sound"
    assert "damaged" in capsys.readouterr().err


def test_a_copied_cache_is_not_damaged(tmp_path):
    first = cache.ensure(tmp_path / "image", fill, Silent())
    os.utime(first.root / "library", (1, 1))
    assert cache.read(first.folder) == first


def test_a_full_disk_during_a_build(tmp_path):
    def build(root):
        programs.run(["sh", "-c", "cat /proc/version > /dev/full"])

    with pytest.raises(HarnessError, match=f"{os.strerror(errno.ENOSPC)}.*archdiff images prune"):
        cache.ensure(tmp_path / "image", build, Silent())
    assert not folders(tmp_path)


def test_the_recipe_names_the_folder():
    settings, recipe = load_settings(), Recipe("a", architectures.host(), ("x",))
    variants = [
        (settings, recipe),
        (replace(settings, suite="sid"), recipe),
        (settings, replace(recipe, packages=("y",))),
    ]
    assert len({ImageStore(each, Silent()).folder_of(wanted) for each, wanted in variants}) == 3


def test_prune_removes_only_what_is_outdated_or_damaged(tmp_path):
    store = ImageStore(replace(load_settings(), cache=tmp_path), Silent())
    current = store.folder_of(recipe_of(parse_target("s390x", load_settings()), runtimes.runtime("opencv")))
    for name in (current.name, "outdated", "damaged", "locked"):
        cache.ensure(store.folder / name, lambda root: fill(root) | {"self_check": {}}, Silent())
    cache.ensure(store.folder / "tools", fill, Silent())
    (store.folder / "damaged/root/library").unlink()

    def left_by(*options):
        ran = archdiff(tmp_path, "images", "prune", "--engine=qemu", *options, env={"ARCHDIFF_CACHE": str(tmp_path)})
        assert ran.status == 0, ran.output
        return set(folders(store.folder))

    with cache.lock_of(store.folder / "locked"):
        assert left_by() == {current.name, "tools", "locked"}
    assert left_by("--all") == set()


@pytest.mark.guest
def test_an_unreachable_mirror(tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        mirror = f"http://127.0.0.1:{refusing.getsockname()[1]}/debian"
        ran = archdiff(tmp_path, "run", "--arch", "s390x", env={"ARCHDIFF_MIRROR": mirror})
    assert ran.status == 3 and "Traceback" not in ran.output
    assert ran.output.count("archdiff: ") == 1 and mirror in ran.output and "ARCHDIFF_MIRROR" in ran.output


def test_prune_keeps_the_image_of_another_packages_converter(tmp_path):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[archdiff.converters]\nmine = mine:Mine\n")
    source = "from archdiff.harness.guest.adapter import Converter\nclass Mine(Converter): name = 'mine'"
    (tmp_path / "mine.py").write_text(source)
    store = ImageStore(replace(load_settings(), cache=tmp_path), Silent())
    folder = store.folder_of(Recipe("mine", architectures.find("s390x")))
    cache.ensure(folder, lambda root: fill(root) | {"self_check": {}}, Silent())
    env = {"ARCHDIFF_CACHE": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    assert archdiff(tmp_path, "images", "prune", "--engine=qemu", env=env).status == 0 and folder.exists()


def test_the_users_pins_do_not_reach_a_guests_wheels(tmp_path, monkeypatch):
    (tmp_path / "pins.txt").write_text("six==0.0.1\n")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "pins.txt"))
    assert wheels.install(["six==1.16.0"], tmp_path / "root", [], lambda *unused: None, "any") == {"six": "1.16.0"}


def test_a_workers_memory_is_not_counted_in_pages(monkeypatch):
    """A host with pages of 64 KiB, as its /proc shows 1 GiB."""
    shown = {"statm": b"20000 16384 0", "status": b"VmSize:\t1280000 kB\nVmRSS:\t 1048576 kB\n"}
    monkeypatch.setattr(supervisor.Path, "read_bytes", lambda path: shown[path.name])
    assert supervisor._resident_bytes(1) == 1 << 30


@pytest.mark.guest
def test_the_slim_images_keep_what_the_runtimes_need(open_run):
    guests, host = open_run(engine="qemu").guests, parse_target(architectures.host().name, load_settings())
    assert guests.image(host, runtimes.runtime("opencv")).facts["bytes"] < 300e6
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]> g (string[1] x) => (string[2] y) {
            default = StringNormalizer <case_change_action = "UPPER"> (x)
            german = StringNormalizer <case_change_action = "LOWER", locale = "de_DE.UTF-8"> (x)
            y = Concat <axis = 0> (default, german)
        }""")
    request = Request("run", "onnx", {"model.onnx": model.SerializeToString()}, {"x": np.array(["Äö"], object)})
    outcome = guests.session(host, runtimes.runtime("onnxruntime")).call(request)
    assert [each.tolist() for each in outcome.outputs] == [["ÄÖ", "äö"]], outcome.message
