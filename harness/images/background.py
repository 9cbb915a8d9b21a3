"""Work on other threads, which ends soon after its owner stops waiting for it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from archdiff.harness.progress import Display, Update

TICK_SECONDS = 0.1
T = TypeVar("T")
_thread = threading.local()


class Stopped(BaseException):
    """What KeyboardInterrupt is to the main thread."""


def _stop_signals() -> tuple[threading.Event, ...]:
    return getattr(_thread, "stop_signals", ())


def check() -> None:
    """Whatever takes long calls this often. Outside a pool it does nothing."""
    if any(signal.is_set() for signal in _stop_signals()):
        raise Stopped


class Pool(ThreadPoolExecutor):
    """Leaving it stops the work that is left, and that of any pool inside it."""

    def __init__(self, threads: int) -> None:
        self._stop = threading.Event()
        signals = (*_stop_signals(), self._stop)
        super().__init__(threads, initializer=setattr, initargs=(_thread, "stop_signals", signals))

    def close(self) -> None:
        self._stop.set()
        self.shutdown(cancel_futures=True)

    def __exit__(self, *unused: Any) -> None:
        self.close()


@dataclass(eq=False)
class _Task:
    title: str
    text: str = ""
    fraction: float | None = None

    def update(self, text: str, fraction: float | None) -> None:
        self.text, self.fraction = text, fraction


class Relay(Display):
    """A display belongs to one thread. What pools have to say is kept until that thread waits for them."""

    def __init__(self, display: Display) -> None:
        super().__init__()
        self._display, self._notes, self._tasks = display, deque[str](), list[_Task]()

    def say(self, text: str) -> None:
        self._notes.append(text)
        self.pass_on_notes()

    @contextmanager
    def task(self, title: str) -> Iterator[Update]:
        if not _stop_signals():
            with self._display.task(title) as update:
                yield update
            return
        self._tasks.append(task := _Task(title))
        try:
            yield task.update
        finally:
            self._tasks.remove(task)

    def result(self, future: Future[T]) -> T:
        """Waits, and shows the oldest work in progress meanwhile."""

        def wait_while(condition: Callable[[], object]) -> Iterator[None]:
            while condition() and not wait([future], TICK_SECONDS).done:
                self.pass_on_notes()
                yield

        for _ in wait_while(lambda: not _stop_signals()):
            for task in self._tasks[:1]:
                with self._display.task(task.title) as update:
                    for _ in wait_while(lambda: task in self._tasks):  # noqa: B023
                        update(task.text, task.fraction)
        self.pass_on_notes()
        return future.result()

    def pass_on_notes(self) -> None:
        while self._notes and not _stop_signals():
            self._display.say(self._notes.popleft())
