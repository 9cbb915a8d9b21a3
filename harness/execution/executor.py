"""Sends an artifact along a route."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from archdiff.generators.artifact import Artifact
from archdiff.harness.execution.guests import Guests
from archdiff.harness.execution.messages import Outcome, Request
from archdiff.harness.execution.routes import Route, Step
from archdiff.harness.execution.session import Session, Ticket
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import Tool

SLOW_FACTOR = 10
BYTES_PER_TIMEOUT = 2 << 20
MAX_REPLY = 4 << 30


@dataclass(frozen=True)
class Pending:
    trial: Trial
    """Complete but for its outcome."""
    session: Session
    ticket: Ticket

    def result(self) -> Trial:
        trial = replace(self.trial, outcome=self.session.wait(self.ticket))
        if trial.verdict in ("mismatch", "error") and trial.outcome.stage == "run":  # nothing excuses a crash
            request = trial.request
            if options := trial.route.runtime.other_convention(request.format, request.files):
                request = replace(request, options={**request.options, **options})
                second = replace(trial, request=request, outcome=self.session.call(request))
                return second if second.passed else trial
        return trial


class Executor:
    def __init__(self, guests: Guests) -> None:
        self.guests, self.settings = guests, guests.settings
        # A file is converted once for all its targets, and forgotten with its artifact.
        self._conversions: WeakKeyDictionary[Artifact, dict[tuple[Any, ...], Ticket]] = WeakKeyDictionary()
        self._host_tools: dict[tuple[str, ...], dict[str, Any]] = {}

    def start(self, route: Route, source: str) -> str:
        """Starts all the route's guests, and returns the version under test."""
        self.guests.session(route.target, route.runtime)
        for step in route.steps(source):
            self.guests.session(step.target, step.converter)
        return self.version(route)

    def version(self, route: Route) -> str:
        """The compiler's, if there is one."""
        step = route.preparation()
        place = (step.target, step.converter) if step else (route.target, route.runtime)
        return self.guests.session(*place).hello["version"]

    def run(self, route: Route, artifact: Artifact, trace: bool = False) -> Trial:
        """Runs it anew, converters included."""
        self._conversions.pop(artifact, None)
        return self.submit(route, artifact, trace).result()

    def submit(self, route: Route, artifact: Artifact, trace: bool = False) -> Pending:
        """Waits for the converters, but not for the runtime. Raises Unavailable if a guest cannot be had."""
        request = Request(
            "run",
            artifact.format,
            artifact.files,
            artifact.inputs,
            artifact.outputs,
            [each.value.ndim for each in artifact.expected],
            route.optimized,
            route.options,
            trace=trace,
            output_dtypes=[each.dtype.name for each in artifact.expected],
        )
        writing = route.writing(artifact.format)
        written = None if writing else artifact.files
        for step in route.steps(artifact.format):
            session = self.guests.session(step.target, step.converter)
            ticket = self._convert(session, step, route, artifact, request, for_reader=step != writing)
            outcome = session.wait(ticket)
            if outcome.status != "ok":
                return Pending(Trial(route, artifact, ticket.request, outcome, written, step), session, ticket)
            request = replace(request, format=route.format.read_as, files=outcome.files)
            written = written or outcome.files
        session = self.guests.session(route.target, route.runtime)
        request = self.bounded(request, route.runtime, artifact)
        return Pending(Trial(route, artifact, request, Outcome("ok"), written), session, session.submit(request))

    def _convert(
        self, session: Session, step: Step, route: Route, artifact: Artifact, request: Request, for_reader: bool
    ) -> Ticket:
        key = (step, route.format, route.producer, route.optimized, route.reader if for_reader else None)
        done = self._conversions.setdefault(artifact, {})
        if key not in done:
            options = {**request.options, "to": route.format.saved_as or route.format.read_as, "arch": route.reader}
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
