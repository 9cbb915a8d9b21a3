"""Runs a suite in one place. A crash or a hang ends one step, and a new process takes up the rest."""

from __future__ import annotations

import contextlib
import json
import queue
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from archdiff.harness.engines.base import Channel, ChannelLost
from archdiff.harness.errors import HarnessError
from archdiff.harness.guest import stack
from archdiff.harness.images import background
from archdiff.harness.suites import launcher, runner
from archdiff.harness.suites.commands import Command
from archdiff.harness.suites.pairing import counterparts, is_within, shares
from archdiff.harness.suites.places import Place
from archdiff.harness.suites.starters import Starter
from archdiff.reports.results import Outcome

START, END = "", "(the end of the session)"
"""The steps before the first collector and after the last test."""
ENV = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
STACK_SECONDS = 10
KEPT_OUTPUT = 1 << 15
NATIVE_FRAMES = 16
OUTER_FRAME = re.compile(
    r'^  File ".*/(_pytest/.*|pluggy/.*|archdiff-[^/]*/.*runner\.py)", line .*\n|^Extension modules: .*\n', re.MULTILINE
)
NATIVE_STACK = re.compile(rf"\n*{stack.BEGIN}\n(.*?)(?:{stack.END}\n|\Z)", re.DOTALL)
PYTHONS_C_STACK = re.compile(r"\n*Current thread's C stack trace.*\n(?:  .*\n)*")


@dataclass(frozen=True)
class Ended:
    """How a test or a collector ended."""

    outcome: Outcome
    output: str = ""
    seconds: float = 0.0
    cpu: float = 0.0
    arrays: Sequence[dict[str, Any]] = ()


@dataclass
class Side:
    place: Place
    starter: Starter
    arguments: Sequence[str]
    scratch: Path
    allowed: Callable[[Side, str, bool, bool], float]
    """The seconds for a step, given whether it is a test, and whether its process took over from another."""
    spare_pytest: Path | None = None
    ids: list[str] | None = None
    """None if no process got as far as listing them."""
    tests: dict[str, Ended] = field(default_factory=dict)
    steps: dict[str, Ended] = field(default_factory=dict)
    """The collectors, START and END."""
    maxfail: int = 0
    facts: dict[str, Any] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, jobs: int) -> Generator[str | None]:
        """The id of each test as it ends, and None now and then."""
        news: queue.SimpleQueue[str] = queue.SimpleQueue()
        with background.Pool(jobs) as pool:
            workers = [pool.submit(_Worker(self, number, jobs, news.put).work) for number in range(jobs)]
            while not (all(each.done() for each in workers) and news.empty()):
                for worker in (each for each in workers if each.done()):
                    worker.result()
                try:
                    yield news.get(timeout=background.TICK_SECONDS)
                except queue.Empty:
                    yield None
            for worker in workers:
                worker.result()

    @property
    def obstacles(self) -> dict[str, Ended]:
        return {id: ended for id, ended in self.steps.copy().items() if ended.outcome != "passed" and id != END}

    def obstacle_to(self, id: str) -> Ended | None:
        """What kept a test from being collected here."""
        around = [each for each in self.obstacles if is_within(id, each)]
        return self.steps[max(around, key=len)] if around else None


@dataclass
class _Step:
    id: str
    is_test: bool
    began: dict[str, Any]


def _starting() -> _Step:
    return _Step(START, False, {"at": 0})


class _Worker:
    def __init__(self, side: Side, number: int, jobs: int, tell: Callable[[str], None]) -> None:
        self._side, self._number, self._jobs, self._tell = side, number, jobs, tell
        self._left: list[str] | None = None
        self._avoided: list[str] = []
        self._has_restarted = False

    def work(self) -> None:
        while self._left != []:
            avoided = len(self._avoided)
            ended = self._one_process()
            if len(self._avoided) == avoided and not self._ran_a_test:
                for id in list(self._left or ()):
                    self._record(id, Ended("crashed", f"pytest ended before it came to this test.\n{ended}"))
                return
            self._has_restarted = self._has_restarted or self._ran_a_test

    def _one_process(self) -> str:
        side = self._side
        self._folder = folder = Path(tempfile.mkdtemp(dir=side.scratch))
        shutil.copy(runner.__file__, folder / "runner.py")
        shutil.copy(stack.__file__, folder / "archdiff_stack.py")
        if side.spare_pytest:
            shutil.copytree(side.spare_pytest, folder / "spare")
        (folder / "avoided.json").write_text(json.dumps(self._avoided))
        target = side.place.target
        python = sys.executable if target.is_native else target.build.python or "/usr/bin/python3"
        words = [python, str(folder / "runner.py"), *side.arguments]
        self._open, self._ran_a_test = [_starting()], False
        self._has_started = self._has_finished = False
        with contextlib.closing(side.starter.serve(Command(side.place, words, folder, ENV, serves=True))) as channel:
            self._follow(channel)
        return self._output(0)

    def _follow(self, channel: Channel) -> None:
        while True:
            step = self._open[-1] if self._open else _Step(END, False, self._last)
            # A process that waits between two steps may be doing anything that it did while it started.
            is_between = not self._open and not self._has_finished
            seconds = self._side.allowed(
                self._side, START if is_between else step.id, step.is_test, self._has_restarted
            )
            deadline = time.monotonic() + seconds
            try:
                (size,) = runner.LENGTH.unpack(channel.take(runner.LENGTH.size, deadline))
                self._last: dict[str, Any] = json.loads(channel.take(size, deadline))
            except ChannelLost:
                return self._lost(channel, step, seconds if time.monotonic() > deadline else None)
            self._take(self._last, channel)

    def _take(self, message: dict[str, Any], channel: Channel) -> None:
        side, kind = self._side, message["kind"]
        if kind == "finished":
            self._has_finished = True
            return
        if not self._has_started:
            self._has_started = True
            side.steps.setdefault(START, Ended("passed", cpu=message["cpu"]))
            self._open.clear()
        if kind in ("collecting", "running"):
            self._open.append(_Step(message["id"], kind == "running", message))
        elif kind == "tests":
            channel.send(json.dumps(self._assigned(message)).encode() + b"\n")
        else:
            step = self._open.pop()
            printed = self._output(step.began["at"], message["at"])
            output = "\n".join(filter(None, [printed, message["text"]]))
            seconds, cpu = (max(0, message[key] - step.began[key]) for key in ("time", "cpu"))
            arrays = [each | {"file": self._folder / each["file"]} for each in message.get("arrays", ())]
            if step.id != START or message["outcome"] != "passed":
                self._end(step, Ended(message["outcome"], output, seconds, cpu, arrays))

    def _assigned(self, message: dict[str, Any]) -> list[str]:
        """In the process's own spelling, which differs where an id holds a time or an address."""
        side = self._side
        with side.lock:
            if side.ids is None:
                side.ids, side.maxfail, side.facts = message["ids"], message["maxfail"], message["facts"]
        assert side.ids is not None
        if self._left is None:
            self._left = shares(side.ids, self._jobs)[self._number]
        own = counterparts(side.ids, message["ids"])
        self._listed_as = {theirs: id for id, theirs in own.items()}
        for id in [id for id in self._left if id not in own]:
            reason = side.obstacle_to(id) or Ended("failed", "Another process of pytest did not collect it again.")
            self._record(id, reason)
        return [own[id] for id in self._left]

    def _end(self, step: _Step, ended: Ended) -> None:
        if step.is_test:
            self._ran_a_test = True
            self._record(self._listed_as[step.id], ended)
            return
        with self._side.lock:
            if step.id not in self._side.steps or self._side.steps[step.id].outcome == "passed":
                self._side.steps[step.id] = ended

    def _record(self, id: str, ended: Ended) -> None:
        self._side.tests[id] = ended
        if self._left and id in self._left:
            self._left.remove(id)
        self._tell(id)

    def _lost(self, channel: Channel, step: _Step, waited: float | None) -> None:
        if step.id == END and self._left is None:
            step = _starting()
        has_crashed = "Fatal Python error" in self._output(step.began["at"])  # printing a stack can hang
        if waited:
            self._side.starter.signal(channel, launcher.SHOW_STACK)
            deadline = time.monotonic() + STACK_SECONDS
            with contextlib.suppress(ChannelLost):
                while channel.take(1, deadline):
                    pass
        elif not (self._folder / "log").exists():
            raise HarnessError(f"pytest does not start on {self._side.place.target.name}: {channel.stderr[-1500:]}")
        status = launcher.number_in(self._folder / "status")
        outcome: Outcome
        if waited and not has_crashed:
            outcome, said = "timeout", f"It did not end within {waited:.0f} s. --timeout allows more."
        elif not self._has_finished or status != 0:
            outcome, said = "crashed", _death(status)
        elif step.id == END:
            outcome, said = "passed", ""
        else:  # pytest refused its arguments, or was told to stop
            outcome, said = "failed", self._pytests_last_words()
        if not step.is_test and step.id not in (START, END, *self._avoided):
            self._avoided.append(step.id)
        self._end(step, Ended(outcome, f"{self._output(step.began['at'])}\n{said}".strip(), waited or 0))

    def _pytests_last_words(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            lines = (self._folder / "terminal").read_text("utf-8", "replace").splitlines()
            return "\n".join(line for line in lines if line.startswith(("!", "INTERNALERROR")))[-KEPT_OUTPUT:]
        return ""

    def _output(self, start: int, end: int | None = None) -> str:
        with contextlib.suppress(FileNotFoundError), (self._folder / "log").open("rb") as log:
            end = log.seek(0, 2) if end is None else end
            start = log.seek(max(start, end - KEPT_OUTPUT))
            return _readable(log.read(max(0, end - start)).decode(errors="replace")).strip("\n")
        return ""


def _death(status: int | None) -> str:
    if name := next((each.name for each in signal.Signals if status == 128 + each), None):
        return f"The process died of {name}."
    return "The process was killed." if status is None else f"The process ended with the status {status}."


def _readable(output: str) -> str:
    """Stacks without pytest's own frames, so that the test's are among the lines that reports show."""

    def shortened(found: re.Match[str]) -> str:
        frames = found[1].splitlines()
        # The handlers come first. They end in the kernel's frame, which has no name on x86_64.
        raised = next((index for index, line in enumerate(frames) if re.search(r"\((gsignal|raise)\+", line)), -1)
        own = next((index for index, line in enumerate(frames) if index > raised and "sigreturn" in line), raised) + 1
        return "\nNative stack:\n" + "".join(f"  {line}\n" for line in frames[own : own + NATIVE_FRAMES])

    if stack.BEGIN not in output:
        return output
    return NATIVE_STACK.sub(shortened, PYTHONS_C_STACK.sub("\n", OUTER_FRAME.sub("", output)))
