"""The host's end of a guest: it starts it, checks it, keeps requests in flight and starts it again when it is lost."""

from __future__ import annotations

import inspect
import json
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from archdiff.harness.config import architectures
from archdiff.harness.config.architectures import Architecture
from archdiff.harness.engines.base import Channel, ChannelLost
from archdiff.harness.errors import HarnessError
from archdiff.harness.execution.coverage import Coverage
from archdiff.harness.execution.messages import Outcome, Request, bounded_text, outcome_in
from archdiff.harness.guest import asides, wire
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.guest.relay import Relayed

READY = b"archdiff-ready\n"
# One line, so that an interactive Python can take it from its input where a command line cannot be quoted.
LOADER = (
    f"import json,os,sys;_=os.write(1,{READY!r});c=json.loads(sys.stdin.buffer.readline());"
    "exec(c['boot'],g:={});g['boot'](c)"
)
START_SECONDS = 600
SLACK_SECONDS = 30
STAGES_A_SET = 4
"""Each has the whole time limit: up to two loads and two runs."""
MAX_BANNER = 1 << 16
WINDOW = 3
"""How many requests a guest holds before the backlog waits. A rerun queues behind no more than these."""
MAX_BACKLOG = 128
HISTORY = 128
MAX_REMEMBERED_BYTES = 1 << 18


class StartFailed(HarnessError):
    pass


@dataclass(eq=False)
class Ticket:
    request: Request
    outcome: Outcome | None = None
    mishaps: int = 0
    instructions: int = 0
    """How many the guest reached for the first time, where that is counted."""


class Session:
    def __init__(
        self,
        name: str,
        tool: type[Tool],
        arch: Architecture,
        connect: Callable[[], Channel],
        memory_mb: int,
        warmups: Sequence[Request] = (),
        coverage: Coverage | None = None,
        emulated: bool = False,
    ) -> None:
        """`connect` starts a Python that runs LOADER. Nothing starts before the first request."""
        self.name, self._tool, self._arch, self._connect = name, tool, arch, connect
        self._memory_mb, self._warmups = memory_mb, warmups if tool.fork_safe else ()
        self.coverage, self.cpu_features, self._emulated = coverage, "", emulated
        self.channel: Channel | None = None
        self._hello: dict[str, str] | None = None
        self._in_flight: dict[int, Ticket] = {}
        self._backlog: deque[Ticket] = deque()
        self._backlog_held = False
        self.features: set[str] = set()
        self._fixed: list[object] | None = None
        self._sent = 0
        self._history: deque[Request | None] = deque(maxlen=HISTORY + 2 * MAX_BACKLOG)
        """None stands for a retirement."""

    @property
    def hello(self) -> dict[str, str]:
        """The guest's version, machine, byte order, Python and numpy."""
        if self._hello is None:
            self._ready()
        return self._hello or {}

    @property
    def unanswered(self) -> int:
        return len(self._in_flight) + len(self._backlog)

    def submit(self, request: Request, can_wait: bool = False) -> Ticket:
        """Returns at once, so that the host can prepare the next model while the guest works.

        A request that `can_wait` joins the backlog, which any other request overtakes.
        """
        ticket = Ticket(request)
        if can_wait:
            self._backlog.append(ticket)
            self._backlog_held = False
            self._feed()
        else:
            self._dispatch(ticket)
        return ticket

    def history_before(self, request: Request) -> list[Request]:
        """The last small requests before this one, which may have left state in the worker."""
        before = list(takewhile(lambda earlier: earlier is not request, self._history))
        on_this_worker = list(filter(None, takewhile(lambda earlier: earlier is not None, reversed(before))))
        return on_this_worker[: HISTORY + MAX_BACKLOG][::-1]

    def wait(self, ticket: Ticket) -> Outcome:
        self._backlog_held &= ticket not in self._backlog
        while ticket.outcome is None:
            self._feed()
            self._receive()
        self._feed()
        return ticket.outcome

    def keep_busy(self) -> None:
        """Takes the replies that have come, and sends more of the backlog. It does not wait for the guest."""
        while self._backlog and self._in_flight and self.channel and self.channel.has_news():
            self._receive()
        self._feed()

    def call(self, request: Request) -> Outcome:
        return self.wait(self.submit(request))

    def retire_worker(self) -> None:
        """Gives the next requests a worker that has run nothing else. The backlog waits until it is used again."""
        self._backlog_held = True
        self._send_retirement()

    def close(self) -> None:
        channel, self.channel = self.channel, None
        if channel:
            channel.close()

    def _feed(self) -> None:
        while self._backlog and not self._backlog_held and len(self._in_flight) < WINDOW:
            self._dispatch(self._backlog.popleft())

    def _dispatch(self, ticket: Ticket) -> None:
        self._ready()
        request = ticket.request
        fixed = [request.options.get(axis) for axis in getattr(self._tool, "fixed_at_first_load", ())]
        if self._fixed not in (None, fixed):
            self._send_retirement()
        self._fixed = fixed
        size = self._send(ticket)
        if size <= MAX_REMEMBERED_BYTES and request.type != "script":  # a case must hold no code to run
            self._history.append(request)

    def _send_retirement(self) -> None:
        self._history.append(None)
        if self.channel:
            self.channel.send(wire.encode({"type": "retire"}))

    def _send(self, ticket: Ticket) -> int:
        assert self.channel
        self._sent += 1
        self._in_flight[self._sent] = ticket
        frame = ticket.request.encode(self._sent)
        self.channel.send(frame)
        return len(frame)

    def _ready(self) -> Channel:
        if self.channel is None:
            try:
                self._start()
            except StartFailed:
                # Once more, in case it was killed or a warm-up model was too much for the runtime.
                self._warmups = ()
                self._start()
            waiting, self._in_flight = self._in_flight, {}
            for ticket in waiting.values():
                self._send(ticket)
        assert self.channel
        return self.channel

    def _start(self) -> None:
        channel = self.channel = self._connect()
        deadline = time.monotonic() + START_SECONDS
        if self.coverage:
            self.coverage.forget_guest()
        try:
            banner = b""
            while not banner.endswith(READY):  # a login may print first
                banner += channel.take(1, deadline)
                if len(banner) > MAX_BANNER:
                    raise ChannelLost("it printed something other than the worker's greeting")
            channel.send(self._boot_line())
            self._self_check(self._read(channel, deadline, 0)[0])
            for request in self._warmups:
                channel.send(request.encode(0))
                self._read(channel, time.monotonic() + request.timeout + SLACK_SECONDS, request.max_reply)
        except (ChannelLost, wire.WireError) as error:
            self.close()
            last_words = " | ".join(channel.stderr.splitlines()[-4:])[-700:]
            raise StartFailed(f"{self.name} did not start: {error}. {last_words}".strip()) from error
        except BaseException:
            self.close()
            raise

    def _boot_line(self) -> bytes:
        guest = {path.stem: path.read_text() for path in Path(wire.__file__).parent.glob("[a-z]*.py")}
        sources = {f"archdiff.harness.guest.{name}": text for name, text in guest.items()}
        for base in self._tool.__mro__[:-1]:
            sources[base.__module__] = inspect.getsource(sys.modules[base.__module__])
        config = {
            "boot": guest["boot"],
            "sources": sources,
            "module": self._tool.__module__,
            "class": self._tool.__name__,
            "warmups": len(self._warmups),
            "coverage": self.coverage and ("exact" if self.coverage.exact else "rough"),
            "emulated": self._emulated,
            "memory": self._memory_mb << 20,
            "program": program_of(self._tool),
        }
        return json.dumps(config).encode() + b"\n"

    def _self_check(self, header: dict[str, Any]) -> None:
        if (header.get("type"), header.get("protocol")) != ("hello", wire.PROTOCOL):
            raise wire.WireError(f"it does not speak protocol {wire.PROTOCOL}")
        keys = ("version", "machine", "byte_order", "python", "numpy", *(["platform"] if "platform" in header else []))
        hello = {key: bounded_text(header.get(key, ""))[:100] for key in keys}
        if architectures.find(hello["machine"]) != self._arch or hello["byte_order"] != self._arch.byte_order:
            raise HarnessError(
                f"{self.name} failed its self-check: it should be {self._arch.name}, {self._arch.byte_order}-endian, "
                f"and is {hello['machine']}, {hello['byte_order']}-endian. Correct the target's arch."
            )
        self._hello, listed = hello, header.get("features")
        self.features = {*map(str, listed)} if isinstance(listed, list) else set()

    def _receive(self) -> None:
        """Settles or resends the oldest request in flight."""
        channel = self._ready()
        number, ticket = next(iter(self._in_flight.items()))
        # After a crash, a runtime that cannot be forked is imported anew.
        slack = SLACK_SECONDS if self._tool.fork_safe else START_SECONDS
        sets = len(ticket.request.before) + 1
        deadline = time.monotonic() + STAGES_A_SET * sets * ticket.request.timeout + slack
        reached = self.coverage.count if self.coverage else 0
        try:
            frame = self._read(channel, deadline, ticket.request.max_reply)
            if frame[0].get("type") == "hello" and not self._tool.fork_safe:
                frame = self._after_hellos(channel, deadline, ticket.request.max_reply)
            outcome = outcome_in(frame, number, sets)
        except (ChannelLost, wire.WireError) as error:
            self._lost(number, error, channel.stderr)
            return
        del self._in_flight[number]
        ticket.instructions += self.coverage.count - reached if self.coverage else 0
        if outcome.status == "broken":
            raise HarnessError(f"{self.name} has no room for its files. Free some disk space. ({outcome.message})")
        if outcome.signal in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP") and not ticket.mishaps:
            ticket.mishaps += 1  # these come from outside, unless the same model draws one again
            self._send(ticket)
        else:
            ticket.outcome = outcome

    def _after_hellos(self, channel: Channel, deadline: float, max_reply: int) -> wire.Frame:
        while (frame := self._read(channel, deadline, max_reply))[0].get("type") == "hello":
            if time.monotonic() > deadline:
                raise ChannelLost("it stopped answering")
        return frame

    def _read(self, channel: Channel, deadline: float, max_payload: int) -> wire.Frame:
        """The next frame that is no aside."""
        limit = max(max_payload, asides.MAX_BYTES) if self.coverage else max_payload
        while True:
            frame = header, _, files = wire.read(lambda size: channel.take(size, deadline), limit)
            if header.get("type") == asides.CPU and isinstance(features := header.get("features"), list):
                self.cpu_features = bounded_text(" ".join(map(str, features)))
            elif header.get("type") == asides.COVERAGE and self.coverage:
                self.coverage.add_maps(str(header.get("maps", "")))
                self.coverage.add_lines(files.get("lines", b""))
            else:
                return frame
            if time.monotonic() > deadline:
                raise ChannelLost("it stopped answering")

    def _lost(self, number: int, error: Exception, stderr: str) -> None:
        """The next request starts another guest, which gets all that was in flight."""
        self.close()
        ticket = self._in_flight[number]
        ticket.mishaps += 1
        if ticket.mishaps < 2:
            return
        del self._in_flight[number]
        stage = "convert" if ticket.request.type == "convert" else "run"
        if name := _fault_signal(stderr):  # a corrupted heap may hold until the model is done
            ticket.outcome = Outcome("crash", stage, signal=name, message=f"died of {name}", stderr=stderr)
            return
        if isinstance(error, ChannelLost):
            raise HarnessError(
                f"{self.name} was lost twice in a row: {error}. Is something killing it, or is the machine out of "
                f"memory? {stderr[-500:]}".strip()
            ) from error
        ticket.outcome = Outcome("crash", stage, message=f"corrupted the worker's reply: {error}", stderr=stderr)


def program_of(tool: type[Tool]) -> str:
    """The text of its program in another language, if it has one."""
    if not issubclass(tool, Relayed):
        return ""
    owner = next(base for base in tool.__mro__ if "program" in vars(base))
    return Path(inspect.getfile(owner)).with_name(tool.program).read_text()


def _fault_signal(stderr: str) -> str:
    """The signal of a fault, if the supervisor's last words say that its worker died of one."""
    found = re.search(r"The worker died of (SIG(?:SEGV|ABRT|BUS|ILL|FPE)) between requests\.\s*$", stderr)
    return found[1] if found else ""
