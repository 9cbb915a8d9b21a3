"""A campaign's models wait in a backlog, so that triage overtakes them and the guest has work meanwhile."""

import pytest
from toolkit import chain, eventually

from archdiff.harness.config.targets import native
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.session import WINDOW
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.triage.reruns import Reruns

ONNX = FORMATS["onnx"]


@pytest.fixture
def bench(open_run, faulty):
    executor, route = open_run().executor, Route(faulty, native(), ONNX)

    def submit(name, can_wait=True):
        return executor.submit(route, chain("Relu", input_name=name).artifact(ONNX), can_wait=can_wait)

    return executor, submit


def test_each_model_of_a_backlog_gets_its_own_verdict(bench):
    _, submit = bench
    names = ["healthy", "segfault", "wrong", "healthy", "raise"] * WINDOW
    verdicts = [each.result().verdict for each in [submit(name) for name in names]]
    assert verdicts == ["pass", "crash", "mismatch", "pass", "error"] * WINDOW


def test_a_rerun_overtakes_the_backlog_which_then_goes_on_by_itself(bench):
    executor, submit = bench
    first = submit("healthy")
    session, request = first.session, first.ticket.request
    backlog = [session.submit(request, can_wait=True) for _ in range(10 * WINDOW)]
    assert session.call(request).status == "ok"
    assert backlog[-1].outcome is None
    eventually(lambda: executor.guests.keep_busy() or backlog[-WINDOW - 1].outcome, 60)


def test_a_fresh_worker_runs_nothing_of_the_backlog(bench):
    executor, submit = bench
    poison = submit("poison").result()
    victim = submit("victim").result()
    assert victim.verdict == "mismatch"
    session = executor.guests.session(*victim.ran_in)
    backlog = [session.submit(poison.request, can_wait=True) for _ in range(10 * WINDOW)]
    assert Reruns(executor).in_fresh_worker(victim).verdict == "pass"
    assert session.wait(backlog[-1]).status == "ok"
