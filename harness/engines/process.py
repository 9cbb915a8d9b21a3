"""A guest that is a process on this machine: QEMU, the native Python, or a command such as ssh."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence

from archdiff.harness.engines.base import Channel
from archdiff.harness.errors import HarnessError

PIPE_SIZE = 1 << 20
GRACE_SECONDS = 1.0
BUSY_SECONDS = 10


def _started(argv: Sequence[str], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """A program that was just written is busy while another thread's fork still holds it open."""
    pipe, deadline = subprocess.PIPE, time.monotonic() + BUSY_SECONDS
    while True:
        try:
            # In a session of its own, Ctrl-C reaches only the host, which then ends the whole group.
            return subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, bufsize=0, start_new_session=True
            )
        except OSError as error:
            if error.errno != errno.ETXTBSY or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


class ProcessChannel(Channel):
    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        super().__init__()
        try:
            self._process = _started(argv, env)
        except OSError as error:
            raise HarnessError(f"Cannot start {argv[0]}: {error.strerror}.") from error
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._files = (self._process.stdin, self._process.stdout, self._process.stderr)
        self._in, self._out, self._err = (file.fileno() for file in self._files)
        self._open = [self._out, self._err]
        for file in self._files:
            os.set_blocking(file.fileno(), False)
            with contextlib.suppress(OSError):
                fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, PIPE_SIZE)

    @property
    def pid(self) -> int:
        return self._process.pid

    def _readable(self) -> Sequence[int]:
        return self._open

    def _writable(self) -> int:
        return self._in

    def _read(self, descriptor: int) -> None:
        data = os.read(descriptor, 1 << 16)
        if descriptor == self._err:
            self._add_stderr(data)
            if not data:
                self._open.remove(self._err)
            return
        self._received += data
        if not data:
            self._ended = True
            with contextlib.suppress(BlockingIOError):
                self._add_stderr(os.read(self._err, PIPE_SIZE))

    def _exit_status(self) -> int | None:
        """It is not reaped here, since `close` must still end its group."""
        deadline = time.monotonic() + GRACE_SECONDS
        while self._process.returncode is None and time.monotonic() < deadline:
            if ended := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
            time.sleep(0.01)
        return self._process.returncode

    def _write(self, data: memoryview) -> int:
        return os.write(self._in, data)

    def close(self) -> None:
        if self._process.returncode is not None:
            return
        try:
            # The end of its input tells the supervisor to clean up and leave, which hangs up its output.
            self._files[0].close()
            hangup = select.poll()
            hangup.register(self._out, 0)
            hangup.poll(GRACE_SECONDS * 1000)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            for file in self._files:
                file.close()
