"""Guests that are built and started in the background."""

import os
import sys
import threading

import pytest
from toolkit import alive, containers_of, descendants, eventually

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Build, Target, native, parse_target
from archdiff.harness.errors import DoesNotStart
from archdiff.harness.execution.guests import recipe_of
from archdiff.harness.images import background, cache, programs
from archdiff.harness.progress import Display, Silent

ONNXRUNTIME = runtimes.runtime("onnxruntime")


def behind(script):
    return Target("mine", architectures.host(), build=Build(command=("sh", "-c", script, "sh"), python=sys.executable))


def test_a_prefetched_guest_is_the_one_that_is_used(open_run, tmp_path):
    guests, target = open_run().guests, behind(f'echo $$ >> {tmp_path}/started; exec "$@"')
    guests.prefetch([(target, ONNXRUNTIME)] * 2)
    eventually((tmp_path / "started").exists)
    assert not guests.environments
    assert guests.session(target, ONNXRUNTIME).channel.pid == int((tmp_path / "started").read_text())
    assert list(guests.environments) == ["onnxruntime@mine"]


def test_a_failure_waits_for_the_call_that_needs_the_guest(open_run):
    guests, target = open_run().guests, behind("echo no route to lab >&2")
    guests.prefetch([(target, ONNXRUNTIME), (native(), ONNXRUNTIME)])
    assert guests.session(native(), ONNXRUNTIME).hello["version"]
    with pytest.raises(DoesNotStart, match="no route to lab"):
        guests.session(target, ONNXRUNTIME)


def test_the_waiting_thread_shows_what_the_others_say_and_do():
    shown, seen = [], threading.Event()

    class Watching(Silent):
        def say(self, text):
            shown.append((text, threading.current_thread()))

        def task(self, title):
            self.say(title)
            seen.set()
            return super().task(title)

    def work():
        with relay.task("building"):
            assert seen.wait(600)
        relay.say("built")

    relay = background.Relay(Watching())
    with background.Pool(1) as pool:
        relay.result(pool.submit(work))
    assert shown == [("building", threading.current_thread()), ("built", threading.current_thread())]


def test_closing_ends_a_guest_that_never_answers_and_a_wait_for_a_lock(open_run, tmp_path):
    guests, s390x = open_run(cache=tmp_path, engine="qemu").guests, parse_target("s390x", Settings())
    with cache.lock_of(guests.images.folder_of(recipe_of(s390x, ONNXRUNTIME))):
        guests.prefetch([(s390x, ONNXRUNTIME), (behind(f"echo $$ > {tmp_path}/pid; exec sleep 9999"), ONNXRUNTIME)])
        pid = int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
        guests.close()
    assert not alive(pid)


def test_closing_stops_a_build_and_leaves_nothing_of_it(tmp_path):
    before = set(descendants(os.getpid()))
    with background.Pool(1) as pool:
        pool.submit(cache.ensure, tmp_path / "image", lambda root: programs.run(["sleep", "9999"]), Display())
        (pid,) = eventually(lambda: set(descendants(os.getpid())) - before)
    assert not alive(pid) and not [path for path in tmp_path.iterdir() if path.is_dir()]


@pytest.mark.guest
def test_closing_removes_a_container_that_nobody_asked_for(open_run, docker_engine):
    def containers():
        return {container["Id"] for container in containers_of(os.getpid())}

    guests, before = open_run(engine="docker").guests, containers()
    guests.prefetch([(parse_target("s390x", Settings()), ONNXRUNTIME)])
    eventually(lambda: containers() - before)
    guests.close()
    assert not containers() - before
