"""Limits on the memory and the time that this process spends on a user's model. Guests have their supervisor."""

from __future__ import annotations

import contextlib
import mmap
import os
import resource
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

TICK_SECONDS = 0.05
LEAST_ROOM = 256 << 20
"""A limit that was meant for a small guest may be less than what archdiff's libraries take."""


class OverMemoryLimit(MemoryError):
    pass


def _memory() -> tuple[int, int]:
    """The bytes that are mapped, and those that are resident."""
    mapped, resident = Path("/proc/self/statm").read_bytes().split()[:2]
    return int(mapped) * mmap.PAGESIZE, int(resident) * mmap.PAGESIZE


def ends_within(work: Callable[[], object], room: int, seconds: int) -> bool:
    """Tries it in a copy of this process, since nothing can stop one call of numpy. An error is an end too."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # a stuck copy dies of its alarm
        pid = os.fork()
    if pid == 0:
        status = 0
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(seconds)
            os.closerange(0, 1 << 10)  # it must not hold a guest's pipes or a lock
            resource.setrlimit(resource.RLIMIT_AS, (_memory()[0] + room, resource.getrlimit(resource.RLIMIT_AS)[1]))
            work()
        except MemoryError:
            status = 1
        finally:
            os._exit(status)
    return os.waitpid(pid, 0)[1] == 0


@contextlib.contextmanager
def memory_limit(megabytes: int) -> Iterator[None]:
    """Raises OverMemoryLimit in the block, once. An rlimit would be inherited by the guests."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    limit = max(megabytes << 20, _memory()[1] + LEAST_ROOM)

    def look(*_: object) -> None:
        if _memory()[1] > limit:
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise OverMemoryLimit

    earlier = signal.signal(signal.SIGPROF, look)
    signal.setitimer(signal.ITIMER_PROF, TICK_SECONDS, TICK_SECONDS)  # it ticks only while this process works
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)
