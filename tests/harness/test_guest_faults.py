"""A real s390x guest misbehaves, under each engine. Each fault gets its verdict, and the next model runs."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from toolkit import chain, descendants

from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import parse_target
from archdiff.harness.errors import HarnessError
from archdiff.harness.execution import warmup
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.session import Session
from archdiff.harness.guest.supervisor import CHECKPOINTS
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.triage.explain import native_stack
from archdiff.harness.triage.reruns import Reruns

pytestmark = pytest.mark.guest


class Guest:
    def __init__(self, run, route):
        self.executor, self.route = run.executor, route
        self.session = run.guests.session(route.target, route.runtime)

    def submit(self, fault):
        return self.executor.submit(self.route, chain("Relu", input_name=fault).artifact(self.route.format))

    def suffer(self, fault):
        """A healthy model is queued behind the faulty one, as in a run."""
        faulty, healthy = self.submit(fault), self.submit("healthy")
        trial = faulty.result()
        assert healthy.result().verdict == "pass"
        return trial


@pytest.fixture(scope="module")
def guest(engine, faulty, open_run):
    run = open_run(engine=engine, timeout=8, memory_mb=900)
    return Guest(run, Route(faulty, parse_target("s390x", run.settings), FORMATS["onnx"]))


def test_the_guest_is_big_endian(guest):
    assert (guest.session.hello["machine"], guest.session.hello["byte_order"]) == ("s390x", "big")


@pytest.mark.parametrize(
    ("fault", "verdict", "stage", "signal_name", "said"),
    [
        ("segfault", "crash", "run", "SIGSEGV", "about to read address 8"),
        ("segfault_at_load", "crash", "load", "SIGSEGV", "about to read address 8"),
        ("abort", "crash", "run", "SIGABRT", "died of SIGABRT"),
        ("exit", "crash", "run", "", "exited with status 0"),
        ("hang", "timeout", "run", "", "time limit"),
        ("garbage", "pass", "run", "", ""),
        ("raise", "error", "run", "", "ZeroDivisionError"),
        ("wrong", "mismatch", "run", "", "3 of 3 elements differ"),
        ("eat", "crash", "run", "", "memory limit"),
        ("flood", "crash", "run", "SIGABRT", "last words"),
        ("huge", "error", "run", "", "far more than expected"),
    ],
)
def test_verdict(guest, fault, verdict, stage, signal_name, said):
    trial = guest.suffer(fault)
    assert (trial.verdict, trial.outcome.stage, trial.outcome.signal) == (verdict, stage, signal_name)
    assert said in trial.detail + trial.outcome.stderr
    assert len(trial.outcome.stderr) <= 20_000


@pytest.mark.parametrize(
    ("fault", "signal_name", "said"),
    [
        ("scribble", "", "corrupted the worker's"),
        ("announce", "", "over the limit"),
        ("segfault_in_reply", "SIGSEGV", "died of SIGSEGV"),
    ],
)
def test_a_corrupted_reply_is_a_crash(engine, faulty, open_run, fault, signal_name, said):
    """In an image of this machine's architecture, since it starts the guest three times."""
    run = open_run(engine=engine)
    route = Route(faulty, parse_target(architectures.host().name, run.settings), FORMATS["onnx"])
    trial = Guest(run, route).suffer(fault)
    assert (trial.verdict, trial.outcome.stage, trial.outcome.signal) == ("crash", "run", signal_name)
    assert said in trial.detail


def test_a_crash_does_not_restart_the_guest(guest):
    guest.suffer("healthy")
    channel = guest.session.channel
    guest.suffer("segfault")
    assert guest.session.channel is channel


def test_a_crash_goes_back_to_a_checkpoint_and_a_retirement_to_the_start(guest):
    guest.session.retire_worker()
    trials = [guest.submit(name) for name in ["poison", *["healthy"] * sum(CHECKPOINTS[:2])]]
    assert all(each.result().passed for each in trials)
    assert [guest.suffer(name).verdict for name in ("segfault", "abort", "victim")] == ["crash", "crash", "mismatch"]
    guest.session.retire_worker()
    assert guest.suffer("victim").verdict == "pass"


def test_a_crash_has_a_native_stack(guest):
    stack = native_stack(Reruns(guest.executor), guest.suffer("abort"))
    assert any(frame.startswith("abort+") and "libc.so" in frame for frame in stack[:5]), stack


def test_a_full_disk_is_no_finding(guest):
    with pytest.raises(HarnessError, match="no room"):
        guest.submit("full_disk").result()
    assert guest.suffer("healthy").verdict == "pass"


def test_a_killed_guest_is_started_again(guest, engine, request):
    guest.suffer("healthy")
    channel = guest.session.channel
    if engine == "docker":
        request.getfixturevalue("docker_engine").api.kill(channel.container)
    else:
        for pid in [channel.pid, *descendants(channel.pid)]:
            os.kill(pid, signal.SIGKILL)
    assert guest.suffer("wrong").verdict == "mismatch"
    assert guest.session.channel is not channel


def test_a_container_is_confined_and_removed(docker_engine, faulty, open_run):
    run = open_run(engine="docker")
    session = run.guests.session(parse_target("s390x", run.settings), faulty)
    container = session.channel.container
    facts = docker_engine.api.inspect_container(container)
    host = facts["HostConfig"]
    assert (host["NetworkMode"], host["Privileged"], host["CapDrop"]) == ("none", False, ["ALL"])
    assert host["ReadonlyRootfs"] and host["Memory"] > 0 and host["PidsLimit"] > 0
    assert facts["Config"]["User"] == "65534:65534" and facts["Config"]["Labels"]["archdiff"] == "guest"
    run.close()
    assert not docker_engine.api.containers(all=True, filters={"id": container})


@pytest.mark.parametrize(("fault", "stage"), [("late_heap", "run"), ("late_abort", "load")])
def test_a_crash_that_the_control_has_at_another_stage_is_not_the_ports(faulty, open_run, fault, stage):
    run = open_run(engine="qemu", shrink_seconds=0)
    route = Route(faulty, parse_target("s390x", run.settings), FORMATS["onnx"])
    run.start(route, "onnx", required=True)
    # Swapping the raw constant changes nothing, so it must not pass for a cure.
    data = np.array([1.5, 2], np.float32)
    graph = Graph((Input(fault, data),), (Constant("c", data),), (Node("Add", (fault, "c"), ("y",)),), ("y",))
    subject = GraphSubject(fault, Model.of(graph))
    finding = run.settle(subject, "test", run.executor.run(route, subject.artifact(route.format))).finding
    assert (finding.signal, finding.stage, finding.cause, finding.is_ports) == ("SIGABRT", stage, "runtime", False)


@pytest.mark.parametrize(("on_control", "verdict", "is_ports"), [("wrong", "mismatch", False), ("", "error", True)])
def test_an_error_is_the_ports_only_if_the_control_is_right(faulty, open_run, on_control, verdict, is_ports):
    run = open_run(engine="qemu", shrink_seconds=0)
    route = Route(faulty, parse_target("s390x", run.settings), FORMATS["onnx"])
    run.start(route, "onnx", required=True)
    names = ("raise_on_s390x", on_control or "healthy")
    inputs = tuple(Input(name, np.array([1.5, 2], np.float32)) for name in names)
    subject = GraphSubject("sum", Model.of(Graph(inputs, (), (Node("Add", names, ("y",)),), ("y",))))
    finding = run.settle(subject, "test", run.executor.run(route, subject.artifact(route.format))).finding
    assert (finding.verdict, finding.is_ports) == (verdict, is_ports) and finding.cause != "unknown"


def test_what_a_retired_worker_ran_is_no_ones_history(open_run):
    session = open_run().guests.session(parse_target("native", Settings()), runtimes.runtime("onnxruntime"))
    old, first, second, last = (
        replace(warmup.requests(runtimes.runtime("onnxruntime"), "")[0], timeout=60 + n) for n in range(4)
    )
    session.call(old)
    session.retire_worker()
    for request in (first, second, last):
        session.call(request)
    session.retire_worker()
    assert [each.timeout for each in session.history_before(last)] == [61, 62]


def test_a_guest_that_hangs_in_its_warm_up_ends_by_itself(monkeypatch, faulty, open_run):
    """The host, which may have been killed, does not have to end it. It starts the next one with no warm-up."""
    (request,) = warmup.requests(faulty, "")
    monkeypatch.setenv("FAULTS", "BatchNormalization:hang")
    monkeypatch.setattr(warmup, "requests", lambda tool, arch: [replace(request, timeout=0.5)])
    monkeypatch.setattr(Session, "close", lambda self, close=Session.close: ends.append(self.channel) or close(self))
    ends, route = [], Route(faulty, parse_target("native", Settings()), FORMATS["onnx"])
    assert open_run().executor.run(route, chain("Relu").artifact(route.format)).passed
    assert [each._exit_status() for each in ends] == [-signal.SIGALRM]
