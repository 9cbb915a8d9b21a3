"""Ctrl-C, SIGTERM and a closed terminal all end a run in one way: with a report, and with nothing left running."""

from __future__ import annotations

import _thread
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
RESEND_SECONDS = 0.02

_resending = threading.Lock()


def interrupt_on_termination() -> None:
    """Makes each of the signals raise KeyboardInterrupt, and makes sure that it arrives."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, _interrupt)
    sys.unraisablehook = partial(_on_dropped, sys.unraisablehook)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """What the hook itself raises is lost for good. A job meets that, as each thread of a dying parent signals it."""
    if not any(each.f_code is _on_dropped.__code__ for each, _ in traceback.walk_stack(frame)):
        raise KeyboardInterrupt
    _resend()


def _on_dropped(report: Callable[[sys.UnraisableHookArgs], object], dropped: sys.UnraisableHookArgs) -> None:
    """Python drops what a finalizer or a garbage collector's callback raises, and Hypothesis has such a callback."""
    if issubclass(dropped.exc_type, KeyboardInterrupt):
        _resend()
    else:
        report(dropped)


def _resend() -> None:
    if _resending.acquire(blocking=False):
        _thread.start_new_thread(_signal_soon, ())  # threading's own locks may be held at this point


def _signal_soon() -> None:
    """At once would be inside the hook again. A real signal also ends a blocking call."""
    time.sleep(RESEND_SECONDS)
    _resending.release()
    raising = [number for number in STOP_SIGNALS if signal.getsignal(number) is _interrupt]
    if raising and (main := threading.main_thread().ident):
        signal.pthread_kill(main, raising[0])


@contextmanager
def undisturbed() -> Iterator[None]:
    """A second Ctrl-C must not leave containers behind."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
