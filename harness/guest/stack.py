"""Prints the native stack when the worker crashes. A guest has no debugger, so glibc unwinds it."""

from __future__ import annotations

import ctypes
import os
import signal

BEGIN, END = "<archdiff-stack>", "</archdiff-stack>"
DEPTH = 64
SA_SIGINFO, SA_RESTORER, SA_RESTART = 0x4, 0x04000000, 0x10000000
FATAL = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)
_handlers: list[object] = []


def print_on_crash(numbers: tuple[int, ...] = FATAL) -> None:
    """The handler runs Python in a damaged process and may hang, so only reruns ask for it."""
    libc = ctypes.CDLL(None)
    if _handlers or not hasattr(libc, "backtrace"):
        return
    frames = (ctypes.c_void_p * DEPTH)()
    libc.backtrace(frames, 1)  # loads the unwinder while the heap is sound

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def handler(number: int) -> None:
        libc.signal(number, None)
        os.write(2, f"\n{BEGIN}\n".encode())
        libc.backtrace_symbols_fd(frames, libc.backtrace(frames, DEPTH), 2)
        os.write(2, f"{END}\n".encode())
        os.kill(os.getpid(), number)

    _handlers.append(handler)
    for number in numbers:
        libc.signal(int(number), handler)
        ask_for_full_frame(int(number), SA_RESTART)


def ask_for_full_frame(number: int, flags: int) -> None:
    """Under QEMU, s390x unwinds only through a frame with SA_SIGINFO. Where the flags lie differs by architecture."""
    libc, action = ctypes.CDLL(None), (ctypes.c_uint32 * 64)()
    libc.sigaction(number, None, action)
    for index, word in enumerate(action):
        if word & ~SA_RESTORER == flags:
            action[index] |= SA_SIGINFO
    libc.sigaction(number, action, None)
