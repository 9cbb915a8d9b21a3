"""Serves requests with one tool. It notes its stage in shared memory, where the supervisor finds it after a crash."""

from __future__ import annotations

import errno
import importlib.util
import mmap
import os
import shutil
import struct
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.harness.guest import wire
from archdiff.harness.guest.adapter import Declined, Job, Unsupported
from archdiff.harness.guest.relay import Relayed
from archdiff.harness.guest.runs import runs

IDLE, CLOSED, RETIRED = "idle", "closed", "retired"
MAX_MESSAGE = 4000
PREPARE_SECONDS = 600
MAX_REQUEST = 1 << 33


class Status:
    """The request that the worker is on, its stage and its deadline."""

    LAYOUT = struct.Struct("=qd8s")

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, self.LAYOUT.size)

    def set(self, stage: str, request: int = -1, deadline: float = float("inf")) -> None:
        self._memory[:] = self.LAYOUT.pack(request, deadline, stage.encode())

    def get(self) -> tuple[str, int, float]:
        request, deadline, stage = self.LAYOUT.unpack(self._memory[:])
        return stage.rstrip(b"\0").decode(errors="replace"), request, deadline


class Link:
    """The pipes to the host. Reads are unbuffered, so the next worker goes on exactly where a dead one stopped."""

    def __init__(self) -> None:
        self.incoming, self.outgoing = os.dup(0), os.dup(1)
        # Whatever a runtime prints or reads must not touch the protocol.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def take(self, size: int) -> bytes:
        chunks = []
        while size:
            chunks.append(os.read(self.incoming, min(size, 1 << 20)))
            if not chunks[-1]:
                raise EOFError
            size -= len(chunks[-1])
        return b"".join(chunks)

    def send(self, frame: bytes) -> None:
        rest = memoryview(frame)
        while rest:
            rest = rest[os.write(self.outgoing, rest) :]


class Worker:
    def __init__(self, tool: Any, link: Link, status: Status, scratch: Path) -> None:
        self.tool, self.link, self.status, self.scratch = tool, link, status, scratch

    def start(self) -> None:
        hello = {
            "type": "hello",
            "protocol": wire.PROTOCOL,
            "version": str(self.tool.start()),
            "machine": os.uname().machine,
            "byte_order": sys.byteorder,
            "python": sys.version.split()[0],
            "numpy": np.__version__,
            "features": ["sets", "script", "devices", *(["narrow"] if importlib.util.find_spec("ml_dtypes") else [])],
        }
        if isinstance(self.tool, Relayed):
            hello |= {"machine": self.tool.machine or hello["machine"], "platform": self.tool.platform}
        self.link.send(wire.encode(hello))

    def serve_one(self) -> bool:
        """Returns whether this worker should go on."""
        try:
            request, tensors, files = wire.read(self.link.take, MAX_REQUEST)
        except EOFError:
            self.status.set(CLOSED)
            return False
        if request["type"] == "retire":
            self.status.set(RETIRED)
            return False
        *before, inputs = wire.input_sets(request, tensors)
        job = Job(
            request["format"],
            files,
            inputs,
            request["outputs"],
            request["output_ranks"],
            request["optimize"],
            self.scratch,
            request["options"],
            request["output_dtypes"],
        )
        reply = self._answer(request, job, before)
        # Time spent waiting for the host to read is not the runtime's.
        self.status.set(IDLE)
        if os.access(self.scratch, os.F_OK):
            shutil.rmtree(self.scratch, ignore_errors=True)
        self.link.send(reply)
        return True

    def _answer(self, request: dict[str, Any], job: Job, before: list[dict[str, Any]]) -> bytes:
        started = time.monotonic()
        reply: dict[str, Any] = {"type": "reply", "id": request["id"], "status": "ok"}

        def enter(stage: str, seconds: float = request["timeout"]) -> None:
            reply["stage"] = stage
            self.status.set(stage, request["id"], time.monotonic() + seconds)

        outputs: wire.Tensors = ()
        files = None
        try:
            if isinstance(self.tool, Relayed) and request["type"] == "run":
                enter("load", PREPARE_SECONDS)
                self.tool.prepare(job)
                started = time.monotonic()
            enter("convert" if request["type"] == "convert" else "load")
            if request.get("trace"):
                from archdiff.harness.guest import stack

                stack.print_on_crash()
            if request["type"] == "convert":
                files = self.tool.convert(job)
            elif request["type"] == "script" and not next(iter(job.files)).endswith(".py"):
                self.tool.run_program(job.path())
            elif request["type"] == "script":
                from archdiff.harness.guest.scripts import run_script

                try:
                    run_script(job)
                finally:
                    self.tool.start()  # the script has set the library up in its own way
            elif request["type"] == "describe":
                reply["info"] = self.tool.describe(job)
            elif request["type"] == "devices":
                reply["info"] = list(self.tool.devices())
            else:
                done = list(runs(self.tool, job, before, enter, lambda where: reply.update(placement=vars(where))))
                outputs = [("", array) for _, _, arrays in done for array in arrays]
                reply["runs"] = [[index, layouts, len(arrays)] for index, layouts, arrays in done]
            size = sum(array.nbytes for _, array in outputs) + sum(map(len, (files or {}).values()))
            if size > request["max_reply"]:
                raise OverflowError(f"the outputs hold {size} bytes, {wire.TOO_LARGE}")
            reply["seconds"] = time.monotonic() - started
            return wire.encode(reply, outputs, files)
        except (Unsupported, wire.WireError) as error:
            declined = isinstance(error, Declined | wire.WireError)
            reply.update(status="unsupported", message=_shorten(str(error)), declined=declined)
        except (Exception, SystemExit) as error:
            no_room = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
            message = _shorten(f"{type(error).__name__}: {error}")
            reply.update(status="broken" if no_room else "error", message=message)
        reply["seconds"] = time.monotonic() - started
        return wire.encode(reply)


def _shorten(text: str) -> str:
    half = MAX_MESSAGE // 2
    return text.strip() if len(text) <= MAX_MESSAGE else f"{text[:half]} ... {text[-half:]}".strip()
