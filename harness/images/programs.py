"""Runs the programs that build things, and never leaves them behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from archdiff.harness.errors import HarnessError


class ProgramFailed(HarnessError):
    def __init__(self, program: str, output: str) -> None:
        errors = [line for line in output.splitlines() if line.startswith(("E: ", "ERROR", "error", "Err:", "  Err"))]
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
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
            text=True,
            errors="replace",
            umask=0o022,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise HarnessError(
            f"Building images needs {argv[0]}, which Debian and Ubuntu have. "
            "On another system, run archdiff in a Debian container or copy a cache from one."
        ) from None
    with process:
        try:
            for line in process.stdout or ():
                lines.append(line)
                on_line(line)
            process.wait()
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        output = "".join(lines)
        if "No space left on device" in output or "enough free space" in output:
            raise OSError(28, "No space left on device")
        raise ProgramFailed(name or str(argv[0]), output)
