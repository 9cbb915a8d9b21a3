"""Tar archives, written and read without a tar program."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from archdiff.harness.images import background

BLOCK = 1 << 20
END = bytes(2 * tarfile.BLOCKSIZE)


def blocks(root: Path, prefix: str = ".") -> Iterator[bytes]:
    """The members for a tree, which every user may read. END must follow the last tree."""
    pending = bytearray()
    for piece in _pieces(root, prefix):
        pending += piece
        if len(pending) >= BLOCK:
            background.check()
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def _pieces(path: Path, name: str) -> Iterator[bytes]:
    info, member = path.lstat(), tarfile.TarInfo(name)
    member.mtime = int(info.st_mtime)
    member.mode = stat.S_IMODE(info.st_mode) | (0o555 if info.st_mode & 0o111 else 0o444)
    if stat.S_ISLNK(info.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
        yield member.tobuf()
    elif stat.S_ISDIR(info.st_mode):
        member.type = tarfile.DIRTYPE
        member.mode = 0o1777 if name == "./tmp" else member.mode  # Docker gives its tmpfs this mode
        yield member.tobuf()
        for child in sorted(path.iterdir()):
            yield from _pieces(child, f"{name}/{child.name}")
    elif stat.S_ISREG(info.st_mode):
        member.size = info.st_size
        yield member.tobuf()
        with path.open("rb") as file:
            yield from iter(lambda: file.read(BLOCK), b"")
        yield bytes(-member.size % tarfile.BLOCKSIZE)


class Unpacker:
    """Fills a new folder from archives, several at once too. Links come last, so nothing is written through one."""

    def __init__(self, root: Path, wanted: Callable[[str], bool] = lambda name: True) -> None:
        self._root, self._wanted = root, wanted
        self._links: list[tuple[Path, tarfile.TarInfo]] = []

    def add(self, archive: tarfile.TarFile) -> None:
        for member in archive:
            background.check()
            path = self._path(member.name)
            if not self._wanted(member.name.removeprefix("./")):
                continue
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym() or member.islnk():
                self._links.append((path, member))
            elif member.isfile() and (source := archive.extractfile(member)):
                with contextlib.suppress(FileExistsError), path.open("xb") as file:
                    shutil.copyfileobj(source, file, BLOCK)
                path.chmod(0o755 if member.mode & 0o111 else 0o644)
                os.utime(path, (member.mtime, member.mtime))  # bytecode is valid only with its source's time

    def finish(self) -> None:
        """Every link's folder exists by now, so no link can take the place of one."""
        for path, member in sorted(self._links, key=lambda link: (link[1].issym(), link[0])):
            with contextlib.suppress(FileExistsError):
                if member.issym():
                    path.symlink_to(member.linkname)
                elif (original := self._path(member.linkname)).is_file():
                    path.hardlink_to(original)

    def _path(self, name: str) -> Path:
        if name.startswith("/") or ".." in name.split("/"):
            raise tarfile.TarError(f"the name {name!r:.100} leads out of its folder")
        return self._root / name
