"""Folders in the cache: built once under a lock, moved into place whole, and checked for damage before use."""

from __future__ import annotations

import json
import os
import shutil
import stat
import uuid
import zlib
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from archdiff.harness.errors import HarnessError
from archdiff.harness.images import background
from archdiff.harness.progress import Display

MANIFEST = "manifest.json"
VERSION = 1


@dataclass(frozen=True)
class Entry:
    folder: Path
    facts: dict[str, Any]
    """What the builder recorded, with "id" (new for each build), "built" and "bytes"."""

    @property
    def root(self) -> Path:
        return self.folder / "root"


def ensure(
    folder: Path, build: Callable[[Path], dict[str, Any]], display: Display, outdated: Container[str] = ()
) -> Entry:
    """The entry in `folder`. If it is missing, damaged or `outdated`, `build` fills a root and gives its facts."""

    def current() -> Entry | None:
        return entry if (entry := read(folder)) and entry.facts["id"] not in outdated else None

    if entry := current():
        return entry
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder, display):
            return current() or _build(folder, build, display)
    except OSError as error:
        raise HarnessError(
            f"Cannot build {folder.name} in {folder.parent}: {error.strerror or error}. "
            "Make room with `archdiff images prune`, or set ARCHDIFF_CACHE to another folder."
        ) from error


def lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f"{folder.name}.lock"))


@contextmanager
def locked(folder: Path, display: Display) -> Iterator[None]:
    lock = lock_of(folder)

    def acquired(seconds: float) -> bool:
        background.check()
        with suppress(Timeout):
            lock.acquire(timeout=seconds)
        return lock.is_locked

    try:
        if not acquired(0):
            with display.task(f"Waiting for {folder.name}, which is being built"):
                while not acquired(background.TICK_SECONDS):
                    pass
        yield
    finally:
        lock.release()


def _build(folder: Path, build: Callable[[Path], dict[str, Any]], display: Display) -> Entry:
    if folder.exists() and not read(folder):
        display.say(f"The cached {folder.name} is damaged, and will be built again.")
        remove(folder)
    # Each attempt has its own name: the tools of a killed run may still be writing to its folder.
    for leftover in folder.parent.glob(f"{folder.name}.partial-*"):
        remove(leftover)
    partial = folder.with_name(f"{folder.name}.partial-{uuid.uuid4().hex[:8]}")
    try:
        (partial / "root").mkdir(parents=True)
        facts = build(partial / "root")
        files = {name: [*stamp(info), _checksum(partial / "root" / name)] for name, info in walk(partial / "root")}
        facts |= {
            "id": uuid.uuid4().hex[:12],
            "built": datetime.now(UTC).isoformat(timespec="seconds"),
            "bytes": sum(size for size, _, _ in files.values()),
        }
        (partial / MANIFEST).write_text(json.dumps({"version": VERSION, "facts": facts, "files": files}))
        remove(folder)  # an outdated one stays until its successor is whole
        partial.rename(folder)
    finally:
        remove(partial)
    return Entry(folder, facts)


def read(folder: Path, every_byte: bool = False) -> Entry | None:
    """None if the entry is missing or damaged. Unless `every_byte`, only files whose size or time changed are read."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] != VERSION or not {"id", "built", "bytes"} <= manifest["facts"].keys():
            return None
        root = str(folder / "root")
        for name, (size, mtime, checksum) in manifest["files"].items():
            changed = stamp(os.lstat(f"{root}/{name}")) != (size, mtime)
            if (changed or every_byte) and _checksum(Path(root, name)) != checksum:
                return None
        return Entry(folder, manifest["facts"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Every file and link below `root`, by its relative name."""
    for folder, folders, files in os.walk(root):
        prefix = folder[len(str(root)) + 1 :]
        for name in sorted(files + folders):
            info = os.lstat(f"{folder}/{name}")
            if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
                yield f"{prefix}/{name}" if prefix else name, info


def stamp(info: os.stat_result) -> tuple[int, int]:
    return info.st_size, int(info.st_mtime)


def _checksum(path: Path) -> int:
    if path.is_symlink():
        return zlib.crc32(os.fsencode(path.readlink()))
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
