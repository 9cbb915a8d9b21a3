"""A runtime that dies as it starts on a target. No model is safe there, unless our image is what kills it."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator
from dataclasses import replace

from archdiff.harness.checking.answers import noted, sentence
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import ArchdiffError
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.routes import Route
from archdiff.reports.results import Answer, Cause

FAULTS = (signal.SIGILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT)


def death_at_start(executor: Executor, route: Route, failure: str, blank: Answer) -> Answer | None:
    """None unless `failure`, the reason why the route did not start, is the runtime's own."""
    target = route.target
    if f"{route.runtime.name} on {target.name} did not start" not in failure:
        return None
    fault = next(
        (each.name for each in FAULTS if re.search(rf"died of {each.name}|target signal {each:d} ", failure)), ""
    )
    reason = f"{route.runtime.name} {f'dies of {fault}' if fault else 'fails'} as it starts, before it sees any model."
    answer = replace(blank, answer="unsafe", reason=reason, advice="Use a build of the runtime that was made for it.")
    for cause, other in _others(target):
        if (fault or cause == "cpu-model") and (version := _started(executor, replace(route, target=other))):
            answer = noted(replace(answer, cause=cause), "Cause", f"The cause is {cause}: it starts on {other.name}.")
            return noted(replace(answer, version=version if route.pin else ""), "Message", sentence(failure))
    return replace(answer, cause="unknown") if fault and not target.is_stock else None


def _others(target: Target) -> Iterator[tuple[Cause, Target]]:
    if target.cpu:
        yield "cpu-model", target.without_cpu_model
    if target.control not in (target, target.without_cpu_model):
        yield "architecture" if target.control.arch != target.arch else "unknown", target.control


def _started(executor: Executor, route: Route) -> str:
    try:
        return executor.guests.session(route.guest, route.runtime).hello["version"]
    except ArchdiffError:
        return ""
