"""Turns extracted packages into a tree that runs, doing what the packages' install scripts would have done."""

from __future__ import annotations

import locale
import os
import shutil
import stat
from pathlib import Path

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.errors import HarnessError, UsageError
from archdiff.harness.images import cache

LOCALES = "usr/lib/locale"
DOTLESS_I = ("az_", "crh_", "ku_", "tr_", "tt_")
"""Languages with letter cases of their own. They need the package locales-all."""


def make_runnable(root: Path, arch: Architecture) -> None:
    for name in ("bin", "sbin", "lib", "lib64"):
        if (root / "usr" / name).is_dir() and not os.path.lexists(root / name):
            (root / name).symlink_to(f"usr/{name}")
    for name in ("tmp", "proc", "sys", "dev", "etc"):
        (root / name).mkdir(exist_ok=True)
    # QEMU looks up on the host whatever the tree lacks.
    for name in ("ld.so.cache", "ld.so.preload"):
        (root / "etc" / name).touch()
    _complete_locales(root / LOCALES)
    _link_alternatives(root / "usr/lib" / arch.triplet)
    make_links_relative(root)


def link_java(root: Path) -> None:
    java = max(root.glob("usr/lib/jvm/java-*/bin/java")).resolve()
    (root / "usr/bin/java").symlink_to(os.path.relpath(java, (root / "usr/bin").resolve()))


def place_of(library: Path, arch: Architecture) -> str:
    return f"usr/lib/{arch.triplet}/{library.name}"


def add_library(root: Path, arch: Architecture, library: Path) -> None:
    """The loader would say of one for another architecture only that it finds no such file."""

    def kind(path: Path) -> bytes:
        with path.open("rb") as file:
            header = file.read(20)
        return header[:6] + header[18:]  # ELF's mark, word size, byte order and machine

    if kind(library) != kind(root / "usr/bin/python3"):
        raise UsageError(f"{library} is no shared library for {arch.name}. Correct the target's arch or library.")
    (root / place_of(library, arch)).unlink(missing_ok=True)
    shutil.copyfile(library, root / place_of(library, arch))


def absolute_links(root: Path) -> list[Path]:
    links = (root / name for name, info in cache.walk(root) if stat.S_ISLNK(info.st_mode))
    return [link for link in links if link.readlink().is_absolute()]


def make_links_relative(root: Path) -> None:
    """Without a chroot, an absolute link leads out of the tree and into the host's files."""
    for link in absolute_links(root):
        target = root / link.readlink().relative_to("/")
        link.unlink()
        link.symlink_to(os.path.relpath(target, link.parent))


def mirror(source: Path, root: Path) -> None:
    """Hard links where they are allowed, else copies. What cannot be read, such as etc/shadow, no guest needs."""
    for folder, _, _ in os.walk(source):
        (root / Path(folder).relative_to(source)).mkdir(parents=True, exist_ok=True)
    for name, info in cache.walk(source):
        if stat.S_ISLNK(info.st_mode):
            (root / name).symlink_to((source / name).readlink())
        elif os.access(source / name, os.R_OK):
            try:
                (root / name).hardlink_to(source / name)
            except OSError:
                shutil.copy2(source / name, root / name)


def _complete_locales(folder: Path) -> None:
    """onnxruntime's StringNormalizer takes letter cases from a locale, and most have those of C.UTF-8."""
    if not (folder / "C.utf8").is_dir():
        return
    for own in folder.iterdir():
        if own.is_dir() and not (own / "LC_COLLATE").exists():
            (own / "LC_COLLATE").symlink_to("../C.utf8/LC_COLLATE")
    names = {name.partition(".")[0] for name in locale.locale_alias.values()}
    for name in names:
        if "_" in name and not name.startswith(DOTLESS_I) and not (folder / f"{name}.utf8").exists():
            (folder / f"{name}.utf8").symlink_to("C.utf8")


def _link_alternatives(libraries: Path) -> None:
    """BLAS, LAPACK and others live in subfolders, and are found through dpkg's alternatives or absolute paths."""
    for library in sorted(libraries.glob("*/lib*.so*")):
        if not os.path.lexists(libraries / library.name):
            (libraries / library.name).symlink_to(library.relative_to(libraries))


def launcher(root: Path, arch: Architecture) -> list[str]:
    """The command prefix that runs a program of a tree for the host's architecture with that tree's libraries."""
    folders = [root / prefix / arch.triplet for prefix in ("usr/lib", "lib")]
    folders += [root / name for name in ("usr/lib64", "lib64", "usr/lib", "usr/local/lib")]
    for folder in folders:
        for loader in sorted(folder.glob("ld*.so.[0-9]")):
            if loader.resolve().is_relative_to(root.resolve()):
                return [str(loader), "--inhibit-cache", "--library-path", ":".join(map(str, folders))]
    raise HarnessError(f"{root} holds no dynamic loader for {arch.name}. Is it a root file system for {arch.name}?")
