"""Runs a script that the host wrote, as `python3 script.py` in its folder would."""

from __future__ import annotations

import contextlib
import io
import os
import runpy
from pathlib import Path

from archdiff.harness.guest.adapter import Job


def run_script(job: Job) -> None:
    """The script is the job's first file. What it raises is the reply."""
    path, before = job.path(), Path.cwd()
    os.chdir(job.scratch)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            runpy.run_path(str(path), run_name="__main__")
    finally:
        with contextlib.suppress(OSError):
            os.chdir(before)
