"""A guest's first process. It forks a worker, watches it, reports its death and forks the next one.

Most of the cost of emulation is QEMU's translation of code. A fork keeps the translations, so the supervisor imports
the runtime and runs the warm-up models itself where the runtime survives a fork. For the same reason an emulated
worker now and then turns into a supervisor of its own copy: a crash then loses only what was translated since.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import math
import os
import resource
import select
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from archdiff.harness.guest import asides, wire
from archdiff.harness.guest.relay import Relayed
from archdiff.harness.guest.worker import CLOSED, IDLE, RETIRED, Link, Status, Worker

TICK_MS = 100
STDERR_TAIL = 16 << 10
KEEPING = "keeping"
"""The stage of a worker that has become a supervisor."""
CHECKPOINTS = (40, 60, 100, 150, 200, 300, 400, 400, 400, 400, 400, 400)
"""After how many requests each generation of workers does so."""


def main(config: dict[str, Any]) -> None:
    has_perf_map = config["coverage"] and asides.perf_map_path(os.getpid()).exists()
    link = asides.CoveringLink(config["coverage"] == "exact") if has_perf_map else Link()
    link.send(asides.cpu_frame())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    tool = getattr(importlib.import_module(config["module"]), config["class"])()
    scratch = Path(os.environ.get("TMPDIR", "/tmp"), f"archdiff-{os.urandom(6).hex()}")
    scratch.mkdir(mode=0o700)
    if isinstance(tool, Relayed):
        tool.equip(config["program"], scratch)
    worker = Worker(tool, link, Status(), scratch / "job")
    try:
        if tool.fork_safe:
            worker.start()
            _warm_up(worker, config["warmups"])
            gc.freeze()
        checkpoints = CHECKPOINTS if tool.fork_safe and config["emulated"] else ()
        while _supervise(worker, config["memory"], checkpoints):
            shutil.rmtree(worker.scratch, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


class _Alarm(Status):
    """Ends this process at a request's deadline."""

    def set(self, stage: str, request: int = -1, deadline: float = math.inf) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0 if deadline == math.inf else deadline - time.monotonic())


def _warm_up(worker: Worker, count: int) -> None:
    """Nobody watches the supervisor, so one that hangs here would outlive a host that is killed."""
    unwatched = Worker(worker.tool, worker.link, _Alarm(), worker.scratch)
    for _ in range(count):
        unwatched.serve_one()


def _work(worker: Worker, stderr: int, memory_limit: int, checkpoints: Sequence[int]) -> NoReturn:
    try:
        os.dup2(stderr, 1)
        os.dup2(stderr, 2)
        if not worker.tool.fork_safe:
            worker.start()
        served, threads = 0, _thread_count() if checkpoints else 0
        while worker.serve_one():
            served += 1
            # A runtime's threads would be missing from the copy.
            if threads and served % checkpoints[0] == 0 and _thread_count() == threads:
                _keep(worker, memory_limit, checkpoints[1:])
                break
        if isinstance(worker.tool, Relayed):
            worker.tool.stop()  # in a container, nobody else would wait for its processes
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _thread_count() -> int:
    """0 where there is no /proc."""
    return sum(1 for _ in Path(f"/proc/{os.getpid()}/task").glob("*"))


def _keep(worker: Worker, memory_limit: int, checkpoints: Sequence[int]) -> None:
    """Forks workers from this one's state. A retirement ends them all, since it asks for a worker with no past."""
    outer, worker.status = worker.status, Status()
    outer.set(KEEPING)
    while _supervise(worker, memory_limit, checkpoints) and worker.status.get()[0] != RETIRED:
        shutil.rmtree(worker.scratch, ignore_errors=True)
    stage = worker.status.get()[0]
    outer.set(stage if stage in (RETIRED, CLOSED) else IDLE)


def _supervise(worker: Worker, memory_limit: int, checkpoints: Sequence[int]) -> bool:
    """Sees one worker through its life, and returns whether another should follow."""
    worker.status.set(IDLE)
    stderr, write_end = os.pipe()
    pid = os.fork()
    if pid == 0:
        _work(worker, write_end, memory_limit, checkpoints)
    os.close(write_end)
    wait_status, killed_for, tail = _watch(pid, stderr, worker, memory_limit)
    os.close(stderr)
    stage, request, _ = worker.status.get()
    if stage == CLOSED or killed_for == "hangup":
        return False
    if stage in (IDLE, KEEPING):
        # It died between requests or inside a frame, so nobody knows where the next frame starts.
        end = _obituary(request, stage, wait_status, killed_for, b"")["message"]
        os.write(2, tail + f"\nThe worker {end} between requests.\n".encode())
        return False
    if stage != RETIRED:
        worker.link.send(wire.encode(_obituary(request, stage, wait_status, killed_for, tail)))
    return True


def _watch(pid: int, stderr: int, worker: Worker, memory_limit: int) -> tuple[int, str, bytes]:
    poll = select.poll()
    poll.register(stderr, select.POLLIN)
    poll.register(worker.link.incoming, getattr(select, "POLLRDHUP", 0))
    tail, tail_request, killed_for = b"", -1, ""
    while True:
        events = dict(poll.poll(TICK_MS))
        stage, request, deadline = worker.status.get()
        if stage == KEEPING:  # it watches its own worker, and the hangup
            return os.waitpid(pid, 0)[1], "", b""
        if request not in (tail_request, -1):
            tail, tail_request = b"", request
        chunk = os.read(stderr, 1 << 16) if stderr in events else None
        tail = (tail + (chunk or b""))[-STDERR_TAIL:]
        if chunk == b"":
            poll.unregister(stderr)
            poll_for = 200
        else:
            poll_for = 0 if chunk and not killed_for else 1
        if (wait_status := _reap(pid, poll_for)) is not None:
            return wait_status, killed_for, tail
        if worker.link.incoming in events:
            killed_for = "hangup"
        elif time.monotonic() > deadline and worker.status.get()[:2] == (stage, request):
            killed_for = killed_for or "time"
        elif sum(map(_resident_bytes, _processes(pid, worker))) > memory_limit:
            killed_for = killed_for or "memory"
        if killed_for:
            os.kill(pid, signal.SIGKILL)


def _reap(pid: int, attempts: int) -> int | None:
    """A process closes its pipes a moment before it can be waited for."""
    for attempt in range(attempts):
        if attempt:
            time.sleep(0.002)
        ended, wait_status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return wait_status
    return None


def _processes(pid: int, worker: Worker) -> list[int]:
    """Those that hold the runtime."""
    if isinstance(worker.tool, Relayed):
        with contextlib.suppress(OSError):
            return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_bytes().split())]
    return [pid]


def _resident_bytes(pid: int) -> int:
    """QEMU ignores a guest's address-space limit, so the supervisor measures. A guest cannot know the page size."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        return int(Path(f"/proc/{pid}/status").read_bytes().partition(b"VmRSS:")[2].split()[0]) << 10
    return 0


def _obituary(request: int, stage: str, wait_status: int, killed_for: str, stderr: bytes) -> dict[str, Any]:
    reply = {"type": "reply", "id": request, "status": "crash", "stage": stage}
    reply["stderr"] = stderr.decode(errors="replace")
    if killed_for == "time":
        return {**reply, "status": "timeout", "message": "killed at the time limit"}
    if killed_for == "memory":
        return {**reply, "message": "killed at the memory limit"}
    if os.WIFSIGNALED(wait_status):
        names = {number.value: number.name for number in signal.Signals}
        name = names.get(os.WTERMSIG(wait_status), f"signal {os.WTERMSIG(wait_status)}")
        return {**reply, "signal": name, "message": f"died of {name}"}
    return {**reply, "message": f"exited with status {os.WEXITSTATUS(wait_status)}"}
