"""Is it a failure, and does it come again?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import CPU
from archdiff.harness.models.subject import Subject
from archdiff.harness.triage.reruns import Reruns

RETRIES = 5
FLAKY_TRIES, RACE_TRIES = 20, 200


@dataclass(frozen=True)
class Flakiness:
    repeats: int
    """In how many of RETRIES fresh workers it failed again."""
    earlier: Sequence[Request] = ()
    """What a worker must run first, if it fails in none."""
    otherwise: Trial | None = None
    """How it fails in all of them, if that is in another way."""

    @property
    def sentence(self) -> str:
        if self.earlier:
            return f"It does not fail so in a fresh worker, but does after {len(self.earlier)} earlier model(s) in one."
        return f"It failed again in {self.repeats} of {RETRIES} fresh workers."


def tries_for(trial: Trial) -> int:
    """How often a flaky failure must stay away from a build before that counts as right. A race can be rare."""
    return RACE_TRIES if trial.route.threads > 1 else FLAKY_TRIES


def is_false_refusal(reruns: Reruns, subject: Subject, trial: Trial) -> bool:
    """A runtime's "not supported" is an error if its control runs the model, or it does itself without optimizing."""
    control = trial.route.on_control
    other = reruns.attempt(control, subject) if control != trial.route else None
    return bool(other and other.passed) or _runs_unoptimized(reruns, subject, trial)


def _runs_unoptimized(reruns: Reruns, subject: Subject, trial: Trial) -> bool:
    """An optimizer can make a node that has no kernel."""
    plain = trial.route.unoptimized
    if plain is None:
        return False
    if plain.target.has_debians_runtimes and plain.target.is_emulated:
        # Most refusals are honest, and the control says so without holding up the emulator.
        first = reruns.attempt(plain.on_control, subject)
        if first and first.verdict == "unsupported":
            return False
    other = reruns.attempt(plain, subject)
    return bool(other and other.passed)


def may_be_the_machine(trial: Trial) -> bool:
    return trial.verdict == "timeout" or trial.outcome.signal == "SIGKILL" or trial.ran_out_of_memory


def was_the_machine(trial: Trial, again: Trial) -> bool:
    """A timeout or a kill that does not come again says nothing about the model."""
    return may_be_the_machine(trial) and not again.failed


def always_fails(reruns: Reruns, trial: Trial) -> bool:
    """A hang or a large model has been seen three times by now, and each run costs much."""
    costly = trial.verdict == "timeout" or trial.artifact.nbytes > 1 << 20
    return costly or all(reruns.again(trial).fails_like(trial) for _ in range(2))


def needs_threads(reruns: Reruns, trial: Trial) -> bool:
    alone = replace(trial, route=replace(trial.route, threads=1))
    return trial.route.threads > 1 and all(reruns.in_fresh_worker(alone).passed for _ in range(RETRIES))


def flakiness(reruns: Reruns, trial: Trial, history: Sequence[Request]) -> Flakiness:
    fresh = [reruns.in_fresh_worker(trial) for _ in range(RETRIES)]
    if repeats := sum(each.fails_like(trial) for each in fresh):
        return Flakiness(repeats)
    otherwise = fresh[0] if all(each.fails_like(fresh[0]) for each in fresh) else None
    if not history or not reruns.in_fresh_worker(trial, history).fails_like(trial):
        return Flakiness(0, otherwise=otherwise)
    while len(history) > 1:
        halves = history[len(history) // 2 :], history[: len(history) // 2]
        half = next((each for each in halves if reruns.in_fresh_worker(trial, each).fails_like(trial)), None)
        if half is None:
            break
        history = half
    reruns.session(trial).retire_worker()
    return Flakiness(0, history, otherwise)


def control_fails_after(reruns: Reruns, subject: Subject, trial: Trial, earlier: Sequence[Request]) -> bool:
    control = trial.route.on_control if trial.route.device == CPU else trial.route.without_device
    if control == trial.route:
        return True
    if (other := reruns.attempt(control, subject)) is None:
        return False
    if trial.route.device != CPU:
        earlier = [replace(each, options=control.options, optimize=control.optimized) for each in earlier]
    fails = reruns.in_fresh_worker(other, earlier).failed
    reruns.session(other).retire_worker()
    return fails
