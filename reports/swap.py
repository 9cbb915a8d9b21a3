"""Puts a whole folder in place in one step, so that a full disk or a signal leaves the old one or the new one."""

from __future__ import annotations

import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

AT_FDCWD, RENAME_EXCHANGE = -100, 2
SCRATCH_PREFIX = ".archdiff-"


def write_folder(folder: Path, files: Mapping[str, bytes], kept: Iterable[Path] = ()) -> None:
    """`kept` are the entries below `folder` that stay, parents first. They are copied, so never missing from it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=folder.parent, prefix=SCRATCH_PREFIX))
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        for path in kept:
            _copy(path, new / path.relative_to(folder))
        for name, data in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(data)
        if not folder.exists():
            new.rename(folder)
        elif not _exchanged(new, folder):
            folder.rename(old)
            new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(scratch, ignore_errors=True)


def _copy(source: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        copy.mkdir(exist_ok=True)
        return
    try:
        os.link(source, copy, follow_symlinks=False)
    except OSError:  # the file system has no hard links
        shutil.copy2(source, copy, follow_symlinks=False)


def _exchanged(one: Path, other: Path) -> bool:
    """False where the C library or the file system cannot, as on NFS."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(AT_FDCWD, bytes(one), AT_FDCWD, bytes(other), RENAME_EXCHANGE) == 0
