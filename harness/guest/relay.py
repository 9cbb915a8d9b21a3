"""A runtime in another language: the worker starts a small program in it, and passes each model on in frames."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NoReturn

import numpy as np

from archdiff.harness.guest.adapter import Declined, Job, Runtime
from archdiff.harness.guest.wire import Frame, encode, read

LAUNCHER_VARIABLE = "ARCHDIFF_LAUNCHER"
"""What must stand before an image's programs, such as QEMU, as a JSON list."""
LIBRARY_VARIABLE = "ARCHDIFF_LIBRARY"
"""The folder with the runtime's packages, if archdiff fetched them."""
PR_SET_PDEATHSIG = 1
LOG_TAIL, MAX_FRAMES = 2000, 24


@dataclass(frozen=True)
class Crash:
    signal: str
    frames: Sequence[tuple[str, str]]
    """Each is a library and a function, the innermost first."""
    text: str


class Relayed(Runtime):
    """The program reads requests from its input, and writes its replies to the file that its argument names."""

    interpreter: ClassVar[str]
    program: ClassVar[str]
    """The name of its file, beside the adapter's."""
    machine: ClassVar[str] = ""
    """The architecture that the runtime was compiled for, if that is not the guest's."""

    def equip(self, source: str, folder: Path) -> None:
        """Comes before `start`, with the program's text and a folder that is removed in the end."""
        self.folder, self._log, self.crash_file = folder, folder / "log", folder / "crash.log"
        (folder / self.program).write_text(source)
        self._children: dict[int, tuple[subprocess.Popen[bytes], BinaryIO]] = {}

    def flags(self) -> list[str]:
        """For the interpreter."""
        return []

    def prepare(self, job: Job) -> None:
        """Comes before each model, for set-up that takes long once and must not count as the model's time."""

    def crash_in(self, log: str) -> Crash | None:
        """What a program that has ended left behind of a crash."""
        raise NotImplementedError

    def exception_in(self, trace: str) -> Exception:
        """For an exception as the interpreter prints it, among whatever else was printed."""
        raise NotImplementedError

    def start(self) -> str:
        self.use_process(1)
        return self._version

    def use_process(self, key: int) -> None:
        """Later requests go to that process, for a runtime that needs one for each value of a setting."""
        if is_new := key not in self._children:
            replies, write_end = os.pipe()
            child = self._spawn(self.folder / self.program, f"/dev/fd/{write_end}", pass_fds=[write_end])
            os.close(write_end)
            self._children[key] = child, os.fdopen(replies, "rb")
        self._child, self._replies = self._children[key]
        if is_new:
            hello = self._reply()[0]
            self._version, self.platform = str(hello["version"]), str(hello["platform"])

    def stop(self) -> None:
        while self._children:
            child, replies = self._children.popitem()[1]
            with contextlib.suppress(BrokenPipeError), child, replies:
                child.kill()

    def ask(self, request: Mapping[str, Any], tensors: Mapping[str, np.ndarray] | None = None) -> Frame:
        assert self._child.stdin
        os.truncate(self._log, 0)
        with contextlib.suppress(BrokenPipeError):  # reading will find out how it ended
            self._child.stdin.write(encode(request, list((tensors or {}).items())))
            self._child.stdin.flush()
        frame = header, _, _ = self._reply()
        if "declined" in header:
            raise Declined(header["declined"])
        if "error" in header:
            raise self.exception_in(f"{header['error']}\n{self._log.read_text(errors='replace')}")
        return frame

    def run_program(self, path: Path) -> None:
        """Runs another program in its language, and ends as that does."""
        os.truncate(self._log, 0)
        with self._spawn(path) as process:
            status = process.wait()
        if status:
            log = self._log.read_text(errors="replace")
            if status < 0 or self.crash_in(log):
                self._die_like(status)
            raise self.exception_in(log)

    def _spawn(self, program: Path, *arguments: str, pass_fds: Sequence[int] = ()) -> subprocess.Popen[bytes]:
        if (found := shutil.which(self.interpreter)) is None:
            raise FileNotFoundError(f"{self.name} needs `{self.interpreter}` on the PATH")
        self.crash_file.unlink(missing_ok=True)
        launcher, libc = json.loads(os.environ.get(LAUNCHER_VARIABLE, "[]")), ctypes.CDLL(None)
        with self._log.open("ab") as log:
            return subprocess.Popen(
                [*launcher, os.path.realpath(found) if launcher else found, *self.flags(), program, *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=pass_fds,
                # A hung program must not outlive a worker that is killed for it.
                preexec_fn=lambda: libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
            )

    def _reply(self) -> Frame:
        def take(size: int) -> bytes:
            if len(data := self._replies.read(size)) < size:
                self._die_like(self._child.wait())
            return data

        return read(take, sys.maxsize)

    def _die_like(self, status: int) -> NoReturn:
        """The supervisor then reports the program's end as it does any worker's, and reads the stack as glibc's."""
        log = self._log.read_text(errors="replace")
        number, last_words = max(-status, 0), log[-LOG_TAIL:]
        if crash := self.crash_in(log):
            frames = (f"{library}({re.sub('[(+ ].*', '', function)})" for library, function in crash.frames)
            lines = [crash.text, "<archdiff-stack>", *list(frames)[:MAX_FRAMES], "</archdiff-stack>", ""]
            number, last_words = getattr(signal, crash.signal), "\n".join(lines)
        elif not number:
            last_words = f"{self.exception_in(log)!r}"[:LOG_TAIL]
        os.write(2, last_words.encode())
        self.stop()
        if number:
            with contextlib.suppress(OSError):  # SIGKILL has no handler
                signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        os._exit(status)
