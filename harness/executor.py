"""Sends an artifact along a route, and gives the verdict on what came back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from archdiff.generators.artifact import Artifact
from archdiff.harness.compare import Comparison, compare
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.guests import Guests
from archdiff.harness.routes import Route, Step
from archdiff.harness.session import Outcome, Request, Session, Ticket
from archdiff.harness.symptoms import outline
from archdiff.harness.targets import NATIVE
from archdiff.reports.results import FAILURES, Verdict

SLOW_FACTOR = 10
BYTES_PER_TIMEOUT = 2 << 20
MAX_REPLY = 4 << 30


@dataclass(frozen=True, eq=False)
class Trial:
    """One artifact on one route."""

    route: Route
    artifact: Artifact
    outcome: Outcome
    producer: str
    written: Mapping[str, bytes] | None
    """The files in the route's format; None if writing them failed."""
    request: Request
    """The last request, which holds the exact bytes that the outcome is about."""
    tool: type[Tool]
    session: Session

    @cached_property
    def comparison(self) -> Comparison | None:
        return compare(self.artifact.readings, self.outcome.outputs) if self.outcome.status == "ok" else None

    @property
    def verdict(self) -> Verdict:
        refusal = self.route.false_refusal
        if refusal and self.outcome.status == "unsupported" and self.symptom == refusal:
            return "error"
        return self.comparison.verdict if self.comparison else self.outcome.status  # type: ignore[return-value]

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def passed(self) -> bool:
        return self.verdict in ("pass", "inconclusive")

    @property
    def detail(self) -> str:
        return self.comparison.detail if self.comparison else self.outcome.message

    @cached_property
    def symptom(self) -> str:
        if self.comparison:
            return self.comparison.symptom
        return self.outcome.signal or outline(self.outcome.message, [*self.artifact.inputs, *self.artifact.outputs])

    def fails_like(self, other: Trial) -> bool:
        return self.failed and self.ends_like(other)

    def ends_like(self, other: Trial) -> bool:
        return self._manner == other._manner

    @property
    def _manner(self) -> tuple[str, str, str]:
        return self.verdict, self.outcome.stage, self.symptom


@dataclass(frozen=True)
class Pending:
    trial: Trial
    """Complete but for its outcome."""
    ticket: Ticket

    def result(self) -> Trial:
        trial = replace(self.trial, outcome=self.trial.session.wait(self.ticket))
        if trial.verdict in ("mismatch", "error") and trial.outcome.stage == "run":  # nothing excuses a crash
            request = trial.request
            if options := trial.route.runtime.other_convention(request.format, request.files):
                request = replace(request, options={**request.options, **options})
                second = replace(trial, request=request, outcome=trial.session.call(request))
                return second if second.passed else trial
        return trial


class Executor:
    def __init__(self, guests: Guests) -> None:
        self.guests, self.settings = guests, guests.settings
        # A file is converted once for all its targets, and forgotten with its artifact.
        self._conversions: WeakKeyDictionary[Artifact, dict[tuple[Any, ...], Ticket]] = WeakKeyDictionary()
        self._host_tools: dict[tuple[str, ...], dict[str, Any]] = {}

    def start(self, route: Route, source: str) -> str:
        """Starts all the route's guests, and returns the version under test: the compiler's, if there is one."""
        version = self.guests.session(route.target, route.runtime).hello["version"]
        if step := route.writing(source, self.settings):
            self.guests.session(step.target, step.converter)
        if step := route.preparation():
            version = self.guests.session(step.target, step.converter).hello["version"]
        return version

    def run(self, route: Route, artifact: Artifact, *, trace: bool = False, **options: Any) -> Trial:
        """Runs it anew, converters included."""
        self._conversions.pop(artifact, None)
        return self.submit(route, artifact, trace=trace, **options).result()

    def submit(self, route: Route, artifact: Artifact, *, trace: bool = False, **options: Any) -> Pending:
        """Waits for the converters, but not for the runtime. Raises Unavailable if a guest cannot be had."""
        ranks = [each.value.ndim for each in artifact.expected]
        request = Request(
            "run", artifact.format, artifact.files, artifact.inputs, artifact.outputs, ranks, route.optimize, options
        )
        request = replace(request, trace=trace, output_dtypes=[each.dtype.name for each in artifact.expected])
        writing = route.writing(artifact.format, self.settings)
        producer = writing.target.name if writing else NATIVE
        written = None if writing else artifact.files
        for step in filter(None, (writing, route.preparation())):
            session = self.guests.session(step.target, step.converter)
            ticket = self._convert(session, step, route, artifact, request, for_reader=step is not writing)
            outcome = session.wait(ticket)
            if outcome.status != "ok":
                trial = Trial(route, artifact, outcome, producer, written, ticket.request, step.converter, session)
                return Pending(trial, ticket)
            request = replace(request, format=route.format.read_as, files=outcome.files)
            written = written or outcome.files
        session = self.guests.session(route.target, route.runtime)
        request = self.bounded(request, route.runtime, artifact)
        trial = Trial(route, artifact, Outcome("ok"), producer, written, request, route.runtime, session)
        return Pending(trial, session.submit(request))

    def _convert(
        self, session: Session, step: Step, route: Route, artifact: Artifact, request: Request, for_reader: bool
    ) -> Ticket:
        key = (step, route.format, route.producer, route.optimize, route.reader if for_reader else None)
        done = self._conversions.setdefault(artifact, {})
        if key not in done:
            to = "keras-h5" if route.format.read_as == "keras-weights" else route.format.read_as
            options = {**request.options, "to": to, "arch": route.reader}
            if packages := step.converter.host_packages(route.reader):
                if packages not in self._host_tools:
                    self._host_tools[packages] = self.guests.images.host_tools(packages)
                options["host_tools"] = self._host_tools[packages]
            request = self.bounded(replace(request, type="convert", options=options), step.converter, artifact)
            done[key] = session.submit(request)
        return done[key]

    def bounded(self, request: Request, tool: type[Tool], artifact: Artifact) -> Request:
        """The limits on time and on the reply grow with the model."""
        size = sum(map(len, request.files.values())) + sum(data.nbytes for data in request.inputs.values())
        timeout = self.settings.timeout * ((SLOW_FACTOR if tool.slow else 1) + size // BYTES_PER_TIMEOUT)
        if not artifact.readings:
            return replace(request, timeout=timeout, max_reply=MAX_REPLY)
        expected = size + sum(each.value.nbytes for each in artifact.expected)
        return replace(request, timeout=timeout, max_reply=min(request.max_reply + 8 * expected, MAX_REPLY))
