"""Turns extracted packages into a tree that runs, doing what the packages' install scripts would have done."""

from __future__ import annotations

import os
import shutil
import stat
from pathlib import Path

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.errors import HarnessError
from archdiff.harness.images import cache

UNUSED = (
    *(f"usr/share/{name}" for name in ("doc", "man", "info", "locale", "icons", "lintian", "fonts", "proj", "gdal")),
    "usr/include",
    # They hold the build machine's names.
    "etc/hostname",
    "etc/resolv.conf",
)
LOCALES = "usr/lib/locale"


def make_runnable(root: Path, arch: Architecture) -> None:
    for name in UNUSED:
        cache.remove(root / name)
        if (root / name).is_file():
            (root / name).unlink()
    for name in ("bin", "sbin", "lib", "lib64"):
        if (root / "usr" / name).is_dir() and not os.path.lexists(root / name):
            (root / name).symlink_to(f"usr/{name}")
    for name in ("tmp", "proc", "sys", "dev", "etc"):
        (root / name).mkdir(exist_ok=True)
    # QEMU looks up on the host whatever the tree lacks.
    for name in ("ld.so.cache", "ld.so.preload"):
        (root / "etc" / name).touch()
    _keep_only_utf8_locales(root / LOCALES)
    _stand_in_for_default_locale(root / LOCALES)
    _link_alternatives(root / "usr/lib" / arch.triplet)
    make_links_relative(root)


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


def _keep_only_utf8_locales(folder: Path) -> None:
    """Locales share their files through links, so a file stays if any that is kept leads to it."""
    needed = {path.resolve() for path in folder.glob("*.utf8/**/*")}
    links = {path: path.resolve() for path in folder.glob("*.utf8/**/*") if path.is_symlink()}
    for path in [path for path in folder.rglob("*") if not path.is_dir()]:
        if path.is_symlink() or path.resolve() not in needed:
            path.unlink()
    for link, target in links.items():
        link.symlink_to(os.path.relpath(target, link.parent.resolve()))


def _stand_in_for_default_locale(folder: Path) -> None:
    """onnxruntime's StringNormalizer asks for en_US.UTF-8, whose letter cases are those of C.UTF-8."""
    if (folder / "C.utf8").is_dir() and not (folder / "en_US.utf8").exists():
        (folder / "en_US.utf8").symlink_to("C.utf8")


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
