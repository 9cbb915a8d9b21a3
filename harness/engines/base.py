"""What every engine offers."""

from __future__ import annotations

import select
import signal
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, cast

from archdiff.harness.images import background
from archdiff.harness.images.store import QEMU, WHEELS, Image
from archdiff.harness.images.tree import LOCALES

STDERR_TAIL = 8 << 10
HANDED_OVER_FROM = 1 << 20
"""A reply of this size is not copied out of the buffer."""
LIBRARY_VARIABLE = "ARCHDIFF_LIBRARY"
MALLOC_ENV = {
    # Fresh and freed memory gets a pattern, so that an output that is never written cannot be right by luck.
    "MALLOC_PERTURB_": "165",
    # Blocks up to 1 KiB would come from a cache that gets no pattern.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
}
GUEST_ENV = {
    **MALLOC_ENV,
    "LANG": "C.UTF-8",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # From 1.29 on, importing onnxruntime stores a device id and contacts its maker.
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
}


class ChannelLost(Exception):
    """The guest ended, or stopped answering."""


@dataclass(frozen=True)
class Launch:
    """How to start Python in an image."""

    image: Image
    arguments: Sequence[str]
    emulated: bool
    cpu: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    perf_map: bool = False
    """Whether QEMU lists the instructions that it translates."""
    library: str = ""
    """The path in the image of a runtime's C library."""

    def environment(self, root: str) -> dict[str, str]:
        """A clean environment: the host's settings, such as OPENBLAS_CORETYPE, are wrong in a guest."""
        paths = {"PYTHONPATH": f"{root}/{WHEELS}", "PATH": f"{root}/usr/bin", "PYTHONNOUSERSITE": "1"}
        if self.image.root and (self.image.root / LOCALES / "en_US.utf8").exists():
            paths["LOCPATH"] = f"{root}/{LOCALES}"  # without a chroot, glibc would look among the host's
        if self.library:
            paths[LIBRARY_VARIABLE] = f"{root}{self.library}"
        env = {**GUEST_ENV, **paths, "PYTHONDONTWRITEBYTECODE": "1", **self.env}
        if not self.emulated:
            return env
        perf_map = {"QEMU_PERFMAP": "1"} if self.perf_map else {}
        return {name: value for name, value in env.items() if name not in MALLOC_ENV} | perf_map

    def qemu(self, root: str) -> list[str]:
        return [f"{root}/{QEMU}", *self.qemu_options]

    @property
    def qemu_options(self) -> list[str]:
        """The settings for malloc are only for the guest, since they would slow QEMU down."""
        cpu = self.image.arch.qemu_cpu(self.cpu)
        variables = [f"{name}={self.env.get(name, value)}" for name, value in MALLOC_ENV.items()]
        return [*(["-cpu", cpu] if cpu else []), *(word for each in variables for word in ("-E", each))]


Confine = Callable[[Sequence[str], Mapping[str, str], Collection[Path], Collection[Path]], "Channel"]
"""Starts a command of this machine in a container, with an environment and the paths that it may read and write."""


class Engine(Protocol):
    name: str

    @property
    def confined(self) -> Confine | None: ...

    def start(self, launch: Launch) -> Channel: ...


class Channel(ABC):
    """A guest's standard streams. Nothing blocks past its deadline, and what the guest sends is bounded."""

    def __init__(self) -> None:
        self._unsent: deque[memoryview] = deque()
        self._received = bytearray()
        self._stderr = b""
        self._ended = False

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").replace(">>> ", "").strip()

    def send(self, data: bytes) -> None:
        """Writes what fits now. The rest goes while `take` waits."""
        self._unsent.append(memoryview(data))
        self._flush()

    def take(self, size: int, deadline: float) -> bytes:
        while len(self._received) < size:
            if self._ended:
                status = self._exit_status()
                fatal = next((each.name for each in signal.Signals if status in (-each, 128 + each)), None)
                raise ChannelLost(f"it died of {fatal}" if fatal else "it ended")
            if time.monotonic() > deadline:
                raise ChannelLost("it stopped answering")
            background.check()
            self._pump()
        if size == len(self._received) > HANDED_OVER_FROM:
            whole, self._received = self._received, bytearray()
            return cast(bytes, whole)
        with memoryview(self._received) as view:
            data = bytes(view[:size])
        del self._received[:size]
        return data

    def has_news(self) -> bool:
        """Whether the guest has sent something or has ended. It does not wait."""
        if not (self._received or self._ended):
            self._pump(0)
        return bool(self._received or self._ended)

    def _pump(self, milliseconds: int = 500) -> None:
        poll = select.poll()
        events = dict.fromkeys(self._readable(), select.POLLIN)
        if self._unsent:
            events[self._writable()] = events.get(self._writable(), 0) | select.POLLOUT
        for descriptor, wanted in events.items():
            poll.register(descriptor, wanted)
        for descriptor, _ in poll.poll(milliseconds):
            if events[descriptor] & select.POLLIN:
                self._read(descriptor)
        self._flush()

    def _flush(self) -> None:
        try:
            while self._unsent:
                rest = self._unsent[0][self._write(self._unsent[0][: 1 << 20]) :]
                self._unsent.popleft()
                if rest:
                    self._unsent.appendleft(rest)
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # reading will find the end, after the guest's last words

    def _exit_status(self) -> int | None:
        """Once it has ended, and where that can be known."""
        return None

    def _add_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-STDERR_TAIL:]

    @abstractmethod
    def _readable(self) -> Sequence[int]: ...

    @abstractmethod
    def _writable(self) -> int: ...

    @abstractmethod
    def _read(self, descriptor: int) -> None:
        """Moves what has come into `_received` and `_stderr`, or sets `_ended`."""

    @abstractmethod
    def _write(self, data: memoryview) -> int: ...

    @abstractmethod
    def close(self) -> None:
        """Ends the guest and everything in it."""
