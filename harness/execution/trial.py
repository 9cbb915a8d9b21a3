"""One artifact on one route, with its verdict."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from archdiff.generators.artifact import Artifact
from archdiff.harness.compare import Comparison, compare
from archdiff.harness.config.targets import NATIVE, Target
from archdiff.harness.execution.bad_calls import of_bad_call
from archdiff.harness.execution.messages import Outcome, Request
from archdiff.harness.execution.routes import Route, Step
from archdiff.harness.execution.symptoms import HEAP_CHECK, outline, same_check
from archdiff.harness.guest.adapter import Miss, Tool
from archdiff.harness.models.precision import computed_in
from archdiff.reports.results import FAILURES, Verdict


@dataclass(frozen=True, eq=False)
class Trial:
    route: Route
    artifact: Artifact
    request: Request
    """The last request, which holds the exact bytes that the outcome is about."""
    outcome: Outcome
    written: Mapping[str, bytes] | None
    """The files in the route's format; None if writing them failed."""
    stopped_at: Step | None = None
    """The converter that failed, if the runtime never got the model."""
    contradicted: bool = False
    """Reruns have shown that the runtime can do what it refuses here."""
    version: str = ""
    """The runtime's, if it got the model."""
    as_published: bool = False
    """The published build was seen to end so too. Until then, no manual excuses the user's own build."""

    def __post_init__(self) -> None:
        if self.outcome.placement and self.outcome.status == "ok":
            object.__setattr__(self, "artifact", computed_in(self.artifact, self.outcome.placement.precision))

    @property
    def fell_back(self) -> bool:
        """Whether the CPU did all that was meant for a device."""
        return bool(self.outcome.placement and not self.outcome.placement.on_device)

    @property
    def ran_in(self) -> tuple[Target, type[Tool]]:
        step = self.stopped_at
        return (step.target, step.converter) if step else (self.route.guest, self.route.runtime)

    @property
    def tool(self) -> type[Tool]:
        return self.ran_in[1]

    @property
    def producer(self) -> str:
        writing = self.route.writing(self.artifact.format)
        return writing.target.name if writing else NATIVE

    @cached_property
    def comparison(self) -> Comparison | None:
        if "mistake" in self.request.options and self.outcome.stage == "run":
            return of_bad_call(self.outcome)
        if self.outcome.status != "ok":
            return None
        expected, actual = self.artifact.layouts, self.outcome.runs[-1].layouts
        if expected is not None and expected != actual:
            return Comparison("mismatch", "count", detail=f"expected the layout {expected!s:.200}, got {actual!s:.200}")
        return compare(self.artifact.readings, self.outcome.outputs)

    @property
    def missed(self) -> bool:
        """Whether it gave a wrong result or raised, before any excuse."""
        return self.comparison.verdict == "mismatch" if self.comparison else self.outcome.status == "error"

    @property
    def ran_out_of_memory(self) -> bool:
        return self.outcome.status == "crash" and "memory limit" in self.outcome.message

    @cached_property
    def limit(self) -> str:
        """What the manual of the runtime or of a converter says that excuses a miss, or a result too large for memory.

        Nothing excuses any other crash, or a hang.
        """
        if self.stopped_at or not (self.missed or self.ran_out_of_memory):
            return ""
        if self.route.has_own_build and not self.as_published:
            return ""
        inputs = [data for data in self.artifact.inputs.values() if isinstance(data, np.ndarray)]
        values = [each.value for each in (*self.artifact.expected, *self.artifact.inner)]
        symptom = self.comparison.symptom if self.comparison else "error" if self.missed else "memory"
        constants = [each.data for each in self.artifact.origin[0].graph.constants] if self.artifact.origin else []
        miss = Miss(self.version, symptom, inputs, values, constants)
        tools = [self.route.runtime, *(step.converter for step in self.route.steps(self.artifact.format))]
        return next(filter(None, (tool.declared_limit(miss) for tool in tools)), "")

    @property
    def verdict(self) -> Verdict:
        return "error" if self.contradicted and not self.limit else self._manner[0]

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def passed(self) -> bool:
        return self.verdict in ("pass", "inconclusive")

    @property
    def detail(self) -> str:
        detail = self.comparison.detail if self.comparison else self.outcome.message
        if "mistake" in self.request.options and self.outcome.stage == "run":
            detail = f"{detail} (called wrongly on purpose: {self.request.options['mistake']})"
        return f"{self.limit}: {detail}" if self.limit else detail

    @cached_property
    def symptom(self) -> str:
        if self.comparison:
            return self.comparison.symptom
        return self.outcome.signal or outline(self.outcome.message, [*self.artifact.inputs, *self.artifact.outputs])

    def fails_like(self, other: Trial) -> bool:
        return other.failed and self.ends_like(other)

    def ends_like(self, other: Trial) -> bool:
        """The heap's layout decides whether glibc notices damage while loading or only later."""
        if self.route.target.is_wasm != other.route.target.is_wasm and self._manner[:2] == other._manner[:2]:
            return self.symptom == other.symptom or same_check(self.outcome.message, other.outcome.message)
        in_one_tool = (self.outcome.stage == "convert") == (other.outcome.stage == "convert")
        return self._manner == other._manner or (in_one_tool and self.broke_heap and other.broke_heap)

    @property
    def broke_heap(self) -> bool:
        return self.outcome.signal == "SIGABRT" and bool(HEAP_CHECK.search(self.outcome.stderr))

    def judged_like(self, other: Trial) -> Trial:
        """A refusal is false if the same refusal of a larger model was."""
        return replace(self, contradicted=True) if other.contradicted and self.ends_like(other) else self

    @property
    def _manner(self) -> tuple[Verdict, str, str]:
        verdict = self.comparison.verdict if self.comparison else self.outcome.status
        return "unsupported" if self.limit else verdict, self.outcome.stage, self.symptom  # type: ignore[return-value]
