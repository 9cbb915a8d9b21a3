"""Frames that a guest sends beside its replies: what its CPU can do, and the code that QEMU has translated."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import mmap
import os
import sys
from pathlib import Path
from typing import Any

from archdiff.harness.guest import wire
from archdiff.harness.guest.worker import Link

CPU, COVERAGE = "cpu", "coverage"
MAX_BYTES = 8 << 20
KEEP_VARIABLE = "ARCHDIFF_KEEP_PERF_MAP"
"""Set by a measurement from outside, which reads the file and removes it."""
MAX_PADDINGS = 64


def cpu_frame() -> bytes:
    """numpy asks the CPU as the runtimes do."""
    core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules.get("numpy.core._multiarray_umath")
    features = getattr(core, "__cpu_features__", {})
    return wire.encode({"type": CPU, "features": [name for name, present in features.items() if present]})


def perf_map_path(pid: int) -> Path:
    """QEMU knows no other place."""
    return Path(f"/tmp/perf-{pid}.map")


class CoveringLink(Link):
    """Before each frame it sends the new lines of QEMU's perf map. Forked workers share the file and its offset."""

    def __init__(self, exact: bool) -> None:
        """Unless `exact`, which costs a fifth of the speed, the last hundred lines or so come with a later frame."""
        path = perf_map_path(os.getpid())
        self._map, self._keep = os.open(path, os.O_RDWR), KEEP_VARIABLE in os.environ
        super().__init__()
        for descriptor in range(3, self._map):  # one is QEMU's, which must follow when the file is emptied
            with contextlib.suppress(OSError):
                if os.path.sameopenfile(descriptor, self._map):
                    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
        if not self._keep:
            path.unlink()
        self._loader, self._padding = _Loader(), _Padding() if exact else None

    def send(self, frame: bytes) -> None:
        size = os.fstat(self._map).st_size
        if self._padding:
            for _ in range(MAX_PADDINGS):  # QEMU holds lines back until its buffer is full
                self._padding.translate_again()
                if os.fstat(self._map).st_size != size:
                    break
        elif size == os.lseek(self._map, 0, os.SEEK_CUR):
            return super().send(frame)
        header = {"type": COVERAGE, "maps": _maps() if self._loader.has_news() else ""}
        while lines := os.read(self._map, MAX_BYTES if size > 1 << 16 else 1 << 16):
            super().send(wire.encode(header, files={"lines": lines}))
            header["maps"] = ""
        if not self._keep:
            os.ftruncate(self._map, 0)
            os.lseek(self._map, 0, os.SEEK_SET)
        return super().send(frame)


def _maps() -> str:
    return Path("/proc/self/maps").read_text(errors="replace")


class _Padding:
    """Code of no interest, in zlib. QEMU forgets its translations of a page that is made writable."""

    def __init__(self) -> None:
        self._adler32, self._mprotect = ctypes.CDLL("libz.so.1").adler32, ctypes.CDLL(None).mprotect
        self._mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        code = next(line for line in _maps().splitlines() if "/libz.so" in line and " r-xp " in line)
        self._start, self._end = (int(address, 16) for address in code.split()[0].split("-"))

    def translate_again(self) -> None:
        for more in (mmap.PROT_WRITE, 0):
            self._mprotect(self._start, self._end - self._start, mmap.PROT_READ | mmap.PROT_EXEC | more)
        self._adler32(1, bytes(40), 40)


class _Loader:
    """Counting the libraries that were loaded is far cheaper under QEMU than reading the memory map."""

    class Info(ctypes.Structure):
        """The start of dl_phdr_info."""

        _fields_ = (("pointers", ctypes.c_void_p * 3), ("count", ctypes.c_uint16), ("loads", ctypes.c_uint64))

    def __init__(self) -> None:
        self._loads = -1
        self._iterate = ctypes.CDLL(None).dl_iterate_phdr
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(self.Info))(self._note)

    def has_news(self) -> bool:
        before = self._loads
        self._iterate(self._callback, None)
        return self._loads != before

    def _note(self, info: Any) -> int:
        self._loads = info.contents.loads
        return 1  # the first library is enough
