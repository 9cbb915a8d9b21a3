"""Stage 1: is it a failure, and does it come again?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import CPU
from archdiff.harness.models.subject import Subject
from archdiff.harness.triage import byteswap
from archdiff.harness.triage.reruns import Reruns

RETRIES = 5


@dataclass(frozen=True)
class Unsteadiness:
    repeats: int
    """In how many of RETRIES fresh workers it failed again."""
    earlier: Sequence[Request] = ()
    """What a worker must run first, if it fails in none."""
    otherwise: Trial | None = None
    """How it fails in all of them, if that is in another way."""


def review_refusal(reruns: Reruns, subject: Subject, trial: Trial) -> Trial:
    """A runtime's "not supported" is an error if the same build runs the model after all."""
    control = trial.route.on_control
    may_be_swapped = trial.route.target.arch.byte_order == "big" and trial.outcome.stage != "convert"
    control_runs = may_be_swapped and (other := reruns.attempt(control, subject)) and other.passed
    if (control_runs and _runs_swapped(reruns, trial)) or _runs_unoptimized(reruns, subject, trial):
        return replace(trial, contradicted=True)
    if control_runs:
        message = f"The control on {control.target.name} runs it, but here: {trial.detail}"
        return replace(trial, outcome=replace(trial.outcome, message=message))
    return trial


def _runs_swapped(reruns: Reruns, trial: Trial) -> bool:
    """A byte-swapped parameter can look like one that the runtime lacks."""
    return any(reruns.run(trial.route, each).passed for _, each, _ in byteswap.swapped_versions(trial))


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


def was_the_machine(trial: Trial, again: Trial) -> bool:
    """A timeout or a kill that does not come again says nothing about the model."""
    was_killed = trial.outcome.signal == "SIGKILL" or trial.ran_out_of_memory
    return not again.failed and (trial.verdict == "timeout" or was_killed)


def always_fails(reruns: Reruns, trial: Trial) -> bool:
    """A hang or a large model has been seen three times by now, and each run costs much."""
    costly = trial.verdict == "timeout" or trial.artifact.nbytes > 1 << 20
    return costly or all(reruns.again(trial).fails_like(trial) for _ in range(2))


def needs_threads(reruns: Reruns, trial: Trial) -> bool:
    alone = replace(trial, route=replace(trial.route, threads=1))
    return trial.route.threads > 1 and all(reruns.in_fresh_worker(alone).passed for _ in range(RETRIES))


def unsteadiness(reruns: Reruns, trial: Trial, history: Sequence[Request]) -> Unsteadiness:
    fresh = [reruns.in_fresh_worker(trial) for _ in range(RETRIES)]
    if repeats := sum(each.fails_like(trial) for each in fresh):
        return Unsteadiness(repeats)
    otherwise = fresh[0] if all(each.fails_like(fresh[0]) for each in fresh) else None
    if not history or not reruns.in_fresh_worker(trial, history).fails_like(trial):
        return Unsteadiness(0, otherwise=otherwise)
    while len(history) > 1:
        halves = history[len(history) // 2 :], history[: len(history) // 2]
        half = next((each for each in halves if reruns.in_fresh_worker(trial, each).fails_like(trial)), None)
        if half is None:
            break
        history = half
    reruns.session(trial).retire_worker()
    return Unsteadiness(0, history, otherwise)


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
