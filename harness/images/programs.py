"""Runs the programs that build things, and never leaves them behind."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from archdiff.harness.config.addresses import without_credentials
from archdiff.harness.errors import HarnessError
from archdiff.harness.images import background


class ProgramFailed(HarnessError):
    def __init__(self, program: str, output: str) -> None:
        errors = [line for line in output.splitlines() if line.startswith(("ERROR", "error"))]
        self.output = output
        self.gist = " ".join(errors[:3] or output.splitlines()[-3:])[:900]
        super().__init__(f"{program} failed: {self.gist}")


def run(
    argv: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] = lambda line: None,
    name: str = "",
) -> None:
    lines: deque[str] = deque(maxlen=200)
    with subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
        umask=0o022,
        start_new_session=True,
    ) as process:
        try:
            assert process.stdout
            for line in map(without_credentials, _lines(process.stdout.fileno())):
                lines.append(line)
                on_line(line)
            process.wait()
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        output = "".join(lines)
        if "No space left on device" in output:
            raise OSError(28, "No space left on device")
        raise ProgramFailed(name or str(argv[0]), output)


def _lines(descriptor: int) -> Iterator[str]:
    """It never blocks for long, so that a silent program can be stopped."""
    poll, rest = select.poll(), b""
    poll.register(descriptor, select.POLLIN)
    while True:
        background.check()
        if poll.poll(1000 * background.TICK_SECONDS):
            data = os.read(descriptor, 1 << 16)
            *whole, rest = (rest + data).split(b"\n")
            yield from (f"{line.decode(errors='replace')}\n" for line in (whole if data else filter(None, [rest])))
            if not data:
                return
