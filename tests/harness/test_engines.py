"""Which container engine is used, and that a user's model is loaded only inside it."""

import json
import os
import shutil
import threading
from contextlib import closing
from dataclasses import replace

import onnx.parser
import pytest
from docker.context import ContextAPI
from mock_servers import serving
from toolkit import archdiff

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings, load_settings
from archdiff.harness.config.targets import native, parse_target
from archdiff.harness.engines import endpoints, open_engine
from archdiff.harness.engines.daemon import Daemon
from archdiff.harness.engines.process import ProcessChannel
from archdiff.harness.errors import HarnessError, Unavailable, UsageError
from archdiff.harness.execution.messages import Request
from archdiff.harness.images.store import Image
from archdiff.harness.progress import Silent
from archdiff.harness.running import upkeep

ONNXRUNTIME = runtimes.runtime("onnxruntime")
HOST = parse_target(architectures.host().name, Settings())


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """An engine that is reached over the network, on a machine that has none of its own."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(endpoints, "DOCKERS_SOCKET", f"unix://{tmp_path}/none")
    monkeypatch.setattr(endpoints, "_podmans", lambda: iter(()))
    (tmp_path / "v1.41").mkdir()
    for name in ("version", "v1.41/version", "v1.41/info"):
        (tmp_path / name).write_text(json.dumps({"ApiVersion": "1.41", "Version": "20.10"}))
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with serving(tmp_path) as server:
        server.host = server.address.replace("http:", "tcp:")
        yield server


def test_a_remote_context_gets_nothing(elsewhere, monkeypatch, capsys):
    ContextAPI.create_context("production", host=elsewhere.host)
    ContextAPI.set_current_context("production")
    monkeypatch.setenv("CONTAINER_HOST", elsewhere.host)
    assert open_engine("auto", Settings(), Silent()).name == "qemu"
    with pytest.raises(HarnessError, match="cannot be reached"):
        open_engine("docker", Settings(), Silent())
    assert not elsewhere.asked and "context production is at " in capsys.readouterr().err


def test_an_engine_that_was_named_is_announced_and_is_lent_no_files(elsewhere, monkeypatch, capsys):
    monkeypatch.setenv("DOCKER_HOST", elsewhere.host)
    engine = open_engine("auto", Settings(), Silent())
    assert f"Docker 20.10 at {elsewhere.host}" in capsys.readouterr().err
    with pytest.raises(Unavailable, match="loaded only in a container"):
        engine.confined(["python3"], {}, (), ())


def test_an_ssh_address_is_refused_and_does_not_lead_to_the_qemu_engine(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://me@127.0.0.1:1")
    with pytest.raises(UsageError, match="Forward its socket"):
        open_engine("auto", Settings(), Silent())


@pytest.mark.parametrize(("ids", "user"), [(65536, "65534:65534"), (0, "0:0")])
def test_rootless_podman_is_asked_only_for_what_it_has(ids, user):
    daemon, ranges = Daemon(None, "unix://", "podman", "4"), [{"size": 1}, {"size": ids}]
    host = {"security": {"rootless": True}, "cgroupControllers": ["pids"]}
    vars(daemon)["_podmans_host"] = host | {"idMappings": {"uidmap": ranges, "gidmap": ranges}}
    assert (daemon.nobody, daemon.myself, set(daemon.limits(100))) == (user, "0:0", {"ulimits", "pids_limit"})


@pytest.fixture(params=["docker", "podman"])
def containers(request):
    return request.getfixturevalue(f"{request.param}_engine").name


def test_auto_finds_podman(podman_engine, tmp_path, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setattr(endpoints, "_dockers_context", lambda display: {"base_url": f"unix://{tmp_path}/none"})
    assert open_engine("auto", Settings(), Silent()).name == "podman"


def test_a_second_opinion_can_reach_neither_files_nor_secrets(containers, open_run, tmp_path, monkeypatch):
    (tmp_path / "private").touch()
    monkeypatch.setenv("MY_TOKEN", "secret")
    guests = open_run(engine=containers).guests
    look = f"import os; raise OSError([os.path.exists({str(tmp_path / 'private')!r}), 'MY_TOKEN' in os.environ])"

    def seen():
        return guests.session(native(), ONNXRUNTIME).call(Request("script", "", {"look.py": look.encode()})).message

    with guests.confining():
        assert "False, False" in seen() and guests.environments["onnxruntime@native"]["engine"] == containers
    assert "True, True" in seen()


@pytest.mark.guest
def test_check_loads_the_model_only_in_containers(podman_engine, tmp_path):
    """archdiff's reference lacks this op, so second opinions are asked."""
    text = '<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 3]> g (float[2] x) => (float[2] y)'
    onnx.save(onnx.parser.parse_model(text + "{y = ai.onnx.ml.Binarizer(x)}"), model := tmp_path / "model.onnx")
    ran = archdiff(tmp_path, "check", model, "--arch", HOST.name, "--engine=podman", "--threads=1")
    engines = {name: each["engine"] for name, each in ran.report["environments"].items()}
    assert any("@native" in name for name in engines) and set(engines.values()) == {"podman"}, ran.output


@pytest.mark.guest
def test_the_self_check_runs_in_a_container(docker_engine, open_run, monkeypatch):
    guests = open_run(engine="docker").guests
    image = guests.image(HOST, ONNXRUNTIME)
    monkeypatch.setattr("archdiff.harness.execution.guests.ProcessChannel", None)
    assert guests._self_check(image, HOST, ONNXRUNTIME) == image.facts["self_check"]


def test_other_users_images_are_neither_replaced_nor_pruned(containers, tmp_path):
    (tmp_path / "root/tmp").mkdir(parents=True)
    mine, theirs = (replace(load_settings(), cache=tmp_path / name, engine=containers) for name in ("mine", "theirs"))
    engines = [open_engine(containers, each, Silent()) for each in (mine, theirs)]
    image = Image(f"test-{os.getpid()}", HOST.arch, tmp_path / "root")
    try:
        their_tag = engines[1].tag(replace(image, id="1"))
        engines[0].tag(replace(image, id="2"))
        my_tag = engines[0].tag(replace(image, id="3"))
        assert [each.images() for each in engines] == [[my_tag], [their_tag]]
        assert list(upkeep.prune(mine, everything=True)) == [f"Removed {my_tag} from {containers.title()}"]
        assert engines[1].images() == [their_tag]
    finally:
        list(upkeep.prune(theirs, everything=True))


def test_a_runtime_that_cannot_start_does_not_stop_the_others(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libopencv_geometry is missing')")
    where = ("--arch=native", "--runtime=opencv,onnxruntime", "--family=reshape-pad", "--examples=1")
    ran = archdiff(tmp_path, "run", *where, env={"PYTHONPATH": str(tmp_path)})
    assert ran.status == 3 and {cell["runtime"] for cell in ran.report["cells"]} == {"onnxruntime"}, ran.output
    assert all(gap["required"] and "libopencv_geometry" in gap["reason"] for gap in ran.report["gaps"])


def test_a_program_that_is_still_open_for_writing_is_waited_for(tmp_path):
    program = shutil.copy(shutil.which("cat"), tmp_path)
    threading.Timer(0.2, os.close, [os.open(program, os.O_WRONLY)]).start()
    with closing(ProcessChannel([program], {})) as channel:
        channel.send(b"echo")
        assert channel.take(4, float("inf")) == b"echo"
