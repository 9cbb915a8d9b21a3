"""Ctrl-C, SIGTERM and a closed terminal all end a run in one way: with a report, and with nothing left running."""

from __future__ import annotations

import _thread
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
RESEND_SECONDS = 0.02


def interrupt_on_termination() -> None:
    """Makes each of the signals raise KeyboardInterrupt, and makes sure that it arrives."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    report = sys.unraisablehook

    def resend_interrupt(dropped: sys.UnraisableHookArgs) -> None:
        # Python drops what a finalizer or a garbage collector's callback raises, and Hypothesis has such a callback.
        if issubclass(dropped.exc_type, KeyboardInterrupt):
            _thread.start_new_thread(_interrupt_soon, ())  # threading's own locks may be held at this point
        else:
            report(dropped)

    sys.unraisablehook = resend_interrupt


def _interrupt_soon() -> None:
    """At once would be inside the hook, which drops it too. A real signal also ends a blocking call."""
    time.sleep(RESEND_SECONDS)
    raising = [number for number in STOP_SIGNALS if signal.getsignal(number) == signal.default_int_handler]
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
