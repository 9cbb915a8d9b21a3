"""Runs a model as production does: all its sets of inputs on one load, and the first of them again."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from archdiff.generators.artifact import Artifact
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial

RACE_HUNT_SECONDS = 5
"""On a busy machine threads seldom run side by side, so a race can stay hidden for hundreds of runs."""
TINY_SECONDS, EMULATION = 0.03, 10
"""A model whose repeated runs are over sooner than this has too little work to share among threads."""


def run_sets(executor: Executor, route: Route, artifacts: Sequence[Artifact], fresh: bool) -> list[Trial]:
    """A trial for each set, in order, up to one that could not run. With `fresh`, each is the first run of a load."""
    if fresh:
        alone = (executor.run(route, artifact) for artifact in artifacts)
        return [replace(each, outcome=replace(each.outcome, runs=each.outcome.runs[:1])) for each in alone]
    if route.threads == 1:
        sent = [*artifacts, artifacts[0]]
        trials = executor.run_all(route, sent)
    else:
        sent = list(artifacts)
        trials = _hunt_race(executor, route, sent)
    if len(trials) < len(sent):
        trials = _up_to_failure(executor, route, sent, trials[0])
    if len(trials) > len(artifacts):
        again = trials.pop()
        trials[0] = again if trials[0].passed and not again.passed else trials[0]
    return trials


def _hunt_race(executor: Executor, route: Route, artifacts: Sequence[Artifact]) -> list[Trial]:
    """Loads and runs the model again until it fails, or the time is up."""
    tiny = TINY_SECONDS * (EMULATION if route.target.is_emulated else 1)
    deadline = time.monotonic() + RACE_HUNT_SECONDS
    while True:
        trials = executor.run_all(route, artifacts)
        if not all(each.passed for each in trials) or trials[0].outcome.seconds < tiny or time.monotonic() > deadline:
            return trials


def _up_to_failure(executor: Executor, route: Route, artifacts: Sequence[Artifact], whole: Trial) -> list[Trial]:
    """An error ends the whole request, and does not say which set it was about."""
    good: list[Trial] = []
    bad, low, high = whole, 0, len(artifacts)
    while high - low > 1:
        middle = (low + high) // 2 if low else 1
        trials = executor.run_all(route, artifacts[:middle])
        if trials[-1].outcome.status == "ok":
            good, low = trials, middle
        else:
            bad, high = trials[-1], middle
    return [*good, bad]


def with_least_history(executor: Executor, trial: Trial) -> Trial:
    """The same failure after no earlier set, or else after a single one, if that is enough."""
    before = trial.artifact.before
    histories = [(), *((each,) for each in (*before[:1], *before[1:][-1:]) if len(before) > 1)]
    for history in histories if before else ():
        if not (shorter := executor.run(trial.route, replace(trial.artifact, before=history))).passed:
            return shorter
    return trial
