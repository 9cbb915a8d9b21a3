"""Sends an artifact along a route."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from archdiff.generators.artifact import Artifact
from archdiff.harness.execution import devices
from archdiff.harness.execution.guests import Guests
from archdiff.harness.execution.messages import Outcome, Request
from archdiff.harness.execution.routes import Route, Step
from archdiff.harness.execution.session import Session, Ticket
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.adapter import CPU, Placement, Tool
from archdiff.harness.guest.values import Value, is_narrow
from archdiff.harness.models.precision import SHORTER, WINOGRAD

SLOW_FACTOR = 10
HASTE, HASTY_SECONDS = 20, 5
BYTES_PER_TIMEOUT = 2 << 20
EMULATION_FACTOR = 500
MAX_REPLY = 4 << 30
SETS_A_LOAD = 20_000
"""More might not fit into a request's header."""
SHORT_HISTORY = 16
Conversion = tuple[Session, Ticket]


@dataclass(frozen=True)
class Prefix(Sequence[Mapping[str, Value]]):
    """The first sets, without a copy: one for each set would take quadratic memory."""

    sets: tuple[Mapping[str, Value], ...]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.length)[index]
        return tuple(self.sets[each] for each in chosen) if isinstance(chosen, range) else self.sets[chosen]


@dataclass(frozen=True)
class Pending:
    trial: Trial
    """Complete but for its outcome."""
    session: Session
    ticket: Ticket

    def result(self) -> Trial:
        trial = self._judged(self.trial.request, self.session.wait(self.ticket))
        if trial.missed and trial.outcome.stage == "run":  # nothing excuses a crash
            first, artifact = trial.request, trial.artifact
            ranks = {name: data.ndim for name, data in artifact.inputs.items() if isinstance(data, np.ndarray)}
            ranks |= {name: each.value.ndim for name, each in zip(artifact.outputs, artifact.expected, strict=False)}
            for options in trial.route.runtime.other_conventions(first.format, first.files, ranks):
                request = replace(first, options={**first.options, **options})
                if (other := self._judged(request, self.session.call(request))).passed:
                    return other
        return self._in_float32(trial) or trial

    def _in_float32(self, trial: Trial) -> Trial | None:
        """A shorter type's bounds hide small faults, so a generated model that is within them runs once more."""
        if not (trial.passed and trial.artifact.origin and trial.artifact.precision in SHORTER):
            return None
        if trial.route.device != CPU or "precision" not in trial.route.runtime.axes:
            return None
        request = replace(trial.request, optimize=False)
        return other if (other := self._judged(request, self.session.call(request))).failed else None

    def _judged(self, request: Request, outcome: Outcome) -> Trial:
        outcome = devices.unless_fallen_back(outcome, self.trial.route.device)
        trial = replace(self.trial, request=request, outcome=outcome)
        if _may_use_winograd(trial):
            trial = replace(trial, outcome=replace(outcome, placement=Placement(1, 1, WINOGRAD)))
        return _worst(trial)


def _may_use_winograd(trial: Trial) -> bool:
    route, has_convolution = trial.route, any("conv" in op.lower() for op in trial.artifact.ops)
    is_on = route.optimized and "Winograd" in {*route.runtime.passes} - {*route.disabled_passes}
    return is_on and has_convolution and trial.outcome.status == "ok" and not trial.outcome.placement


def _worst(trial: Trial) -> Trial:
    """On several threads one set of inputs can give several results. Any wrong one counts."""
    runs = trial.outcome.runs
    for run in (each for each in runs[:-1] if each.set == runs[-1].set):
        if (other := replace(trial, outcome=replace(trial.outcome, runs=[*runs, run]))).failed:
            return other
    return trial


class Executor:
    def __init__(self, guests: Guests) -> None:
        self.guests, self.settings = guests, guests.settings
        self.is_hasty = False
        """Whether requests get only a part of their time limit, as triage's tries do."""
        # A file is converted once for all its targets, and forgotten with its artifact.
        self._conversions: WeakKeyDictionary[Artifact, dict[tuple[Any, ...], Conversion]] = WeakKeyDictionary()
        self._devices: dict[Session, list[str]] = {}
        self._host_tools: dict[tuple[str, ...], dict[str, Any]] = {}

    def start(self, route: Route, source: str) -> str:
        """Starts all the route's guests, and returns the version under test."""
        session = self.guests.session(route.guest, route.runtime)
        if route.device != CPU:
            devices.refuse_absent(route.device, route.runtime, session.name, self.devices(route))
        for step in route.steps(source):
            self.guests.session(step.target, step.converter)
        return self.version(route)

    def devices(self, route: Route) -> list[str]:
        session = self.guests.session(route.guest, route.runtime)
        if session not in self._devices:
            self._devices[session] = devices.listed(session)
        return self._devices[session]

    def version(self, route: Route) -> str:
        """The compiler's, if there is one."""
        step = route.preparation()
        place = (step.target, step.converter) if step else (route.guest, route.runtime)
        return self.guests.session(*place).hello["version"]

    def run(self, route: Route, artifact: Artifact, trace: bool = False) -> Trial:
        """Runs it anew, converters included."""
        self._conversions.pop(artifact, None)
        return self.submit(route, artifact, trace).result()

    def run_all(self, route: Route, artifacts: Sequence[Artifact]) -> list[Trial]:
        """Runs one model's sets of inputs on one load. If that ends early, the last set's trial is the only one."""
        if len(artifacts) > 1 and not route.runtime.reusable:
            return [self.run(route, artifact) for artifact in artifacts]
        if len(artifacts) > SETS_A_LOAD:
            first = self.run_all(route, artifacts[:SETS_A_LOAD])
            rest = self.run_all(route, artifacts[SETS_A_LOAD:]) if len(first) == SETS_A_LOAD else []
            return first + rest if len(first + rest) == len(artifacts) else rest or first
        sets = tuple(artifact.inputs for artifact in artifacts)
        room = sum(map(_reply_bytes, artifacts[:-1]))
        whole = self.submit(route, replace(artifacts[-1], before=sets[:-1]), room=room).result()
        if whole.outcome.declined and not whole.fell_back and len(artifacts) > 1:
            return [self.run(route, artifact) for artifact in artifacts]
        if whole.outcome.status != "ok":
            return [whole]
        trials, runs = [], defaultdict(list)
        for run in whole.outcome.runs:
            runs[run.set].append(run)
        for index, alone in enumerate(artifacts):
            artifact = replace(alone, before=cast(Any, Prefix(sets, index)) if index > SHORT_HISTORY else sets[:index])
            request = replace(whole.request, inputs=artifact.inputs, before=artifact.before)
            outcome = replace(whole.outcome, runs=runs[index])
            trials.append(_worst(replace(whole, artifact=artifact, request=request, outcome=outcome)))
        return trials

    def written(self, route: Route, artifact: Artifact) -> Mapping[str, bytes] | Trial:
        """The files in the route's format, or else the trial in which its writer failed. The runtime is not asked."""
        if (step := route.writing(artifact.format)) is None:
            return artifact.files
        request = Request("convert", artifact.format, artifact.files, artifact.inputs, artifact.outputs)
        session, ticket = self._convert(step, route, artifact, request)
        outcome = session.wait(ticket)
        return outcome.files if outcome.status == "ok" else Trial(route, artifact, ticket.request, outcome, None, step)

    def convert_ahead(self, route: Route, artifact: Artifact) -> bool:
        """Hands it to the route's first converter if that is slow, and does not wait. `submit` finds the result."""
        step = next(iter(route.steps(artifact.format)), None)
        if step is None or not step.converter.slow:
            return False
        self._convert(step, route, artifact, _run_request(route, artifact), can_wait=True)
        return True

    def submit(
        self, route: Route, artifact: Artifact, trace: bool = False, room: int = 0, can_wait: bool = False
    ) -> Pending:
        """Waits for the converters, but not for the runtime. Raises Unavailable if a guest cannot be had."""
        request = _run_request(route, artifact, trace)
        writing = route.writing(artifact.format)
        written = None if writing else artifact.files
        for step in route.steps(artifact.format):
            session, ticket = self._convert(step, route, artifact, request)
            outcome = session.wait(ticket)
            if outcome.status != "ok":
                return Pending(Trial(route, artifact, ticket.request, outcome, written, step), session, ticket)
            request = replace(request, format=route.format.read_as, files=outcome.files)
            written = written or outcome.files
        session = self.guests.session(route.guest, route.runtime)
        request = self.bounded(request, route.runtime, artifact, room)
        ticket = _declined(request, session, route) or session.submit(request, can_wait)
        self.guests.keep_busy()
        trial = Trial(route, artifact, request, Outcome("ok"), written, version=session.hello["version"])
        return Pending(trial, session, ticket)

    def _convert(
        self, step: Step, route: Route, artifact: Artifact, request: Request, can_wait: bool = False
    ) -> Conversion:
        for_reader = step != route.writing(artifact.format)
        key = (step, route.format, route.producer, route.optimized, route.reader if for_reader else None)
        done = self._conversions.setdefault(artifact, {})
        if key not in done:
            options = {name: value for name, value in request.options.items() if name != "device"}
            options |= {"to": route.format.saved_as or route.format.read_as, "arch": route.reader}
            if packages := step.converter.host_packages(route.reader):
                if packages not in self._host_tools:
                    self._host_tools[packages] = self.guests.images.host_tools(packages)
                options["host_tools"] = self._host_tools[packages]
            tensors = {name: data for name, data in request.inputs.items() if _is_plain(data)}
            request = replace(request, type="convert", options=options, inputs=tensors, before=())
            request = self.bounded(request, step.converter, artifact)
            session = (self.guests.least_busy if can_wait else self.guests.session)(step.target, step.converter)
            done[key] = session, session.submit(request, can_wait)
        return done[key]

    def bounded(self, request: Request, tool: type[Tool], artifact: Artifact, room: int = 0) -> Request:
        """The limits on time and on the reply grow with the model."""
        size = artifact.nbytes if request.files is artifact.files else sum(map(len, request.files.values()))
        timeout = self.settings.timeout * ((SLOW_FACTOR if tool.slow else 1) + size // BYTES_PER_TIMEOUT)
        room = max(room, len(artifact.before) * _reply_bytes(artifact)) + _reply_bytes(artifact) + 8 * size
        timeout = min(timeout, max(timeout / HASTE, HASTY_SECONDS)) if self.is_hasty else timeout
        timeout = max(timeout, EMULATION_FACTOR * artifact.seconds)
        return replace(request, timeout=timeout, max_reply=min(request.max_reply + room, MAX_REPLY))


def _run_request(route: Route, artifact: Artifact, trace: bool = False) -> Request:
    tensors = () if artifact.layouts else artifact.expected
    return Request(
        "run",
        artifact.format,
        artifact.files,
        artifact.inputs,
        artifact.outputs,
        [each.value.ndim for each in tensors],
        route.optimized,
        # A worker asks in which precision a model ran only if a device is named.
        ({"device": CPU} if "precision" in route.runtime.axes else {}) | route.options | artifact.options,
        trace=trace,
        output_dtypes=[each.dtype.name for each in tensors],
        before=artifact.before,
    )


def _reply_bytes(artifact: Artifact) -> int:
    return 8 * sum(each.value.nbytes for each in artifact.expected) if artifact.readings else MAX_REPLY


def _is_plain(value: Value) -> bool:
    return isinstance(value, np.ndarray) and not is_narrow(value.dtype)


def _declined(request: Request, session: Session, route: Route) -> Ticket | None:
    """A settled ticket if the request holds what the adapter or the worker cannot take."""
    if all(map(_is_plain, request.inputs.values())) and not request.before:
        return None
    if not (route.runtime.takes_any_value or all(map(_is_plain, request.inputs.values()))):
        reason = f"archdiff can feed {route.runtime.name} only tensors of numpy's own types"
    elif lacking := request.features - session.features:
        reason = f"{session.name} " + ("needs the package ml_dtypes" if "narrow" in lacking else "runs only tensors")
    else:
        return None
    return Ticket(request, Outcome("unsupported", "load", message=reason, declined=True))
