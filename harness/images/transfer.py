"""Carries the cache's images to a machine with no network, as one .tar.gz file."""

from __future__ import annotations

import gzip
import json
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings
from archdiff.harness.errors import UsageError
from archdiff.harness.images import archives, cache
from archdiff.harness.images.store import LAYOUT, ImageStore
from archdiff.harness.progress import Display

VERSION = 1
INDEX = "archdiff-images.json"
"""The archive's first member."""
FOLDER_NAME = re.compile(r"\w[\w.+-]*")


def save(entries: Sequence[cache.Entry], path: Path, settings: Settings, display: Display) -> None:
    if path.exists() and not _is_ours(path):
        raise UsageError(f"{path} exists and is no archive of images. Name another file.")
    index = {"version": VERSION, "made_for": _made_for(settings), "images": [each.folder.name for each in entries]}
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".archdiff-") as name:
            scratch = Path(name)
            (scratch / INDEX).write_text(json.dumps(index))
            with gzip.open(scratch / "archive", "wb", 1) as file, display.task(f"Writing {path}") as update:
                file.writelines(archives.blocks(scratch / INDEX, INDEX))
                for number, entry in enumerate(entries):
                    update(entry.folder.name, number / len(entries))
                    file.writelines(archives.blocks(entry.folder, entry.folder.name))
                file.write(archives.END)
            (scratch / "archive").replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}. Name another place.") from error


def load(path: Path, settings: Settings, display: Display) -> Iterator[str]:
    """A line for each image. One that the cache has already stays as it is."""
    folder = ImageStore(settings, display).folder
    folder.mkdir(parents=True, exist_ok=True)
    with cache.lock_of(folder / "load"), tempfile.TemporaryDirectory(dir=folder, prefix="load.partial-") as name:
        scratch = Path(name)
        with display.task(f"Reading {path}"):
            images = _unpack(path, scratch, settings)
        for image in images:
            with cache.locked(folder / image, display):
                if cache.read(folder / image):
                    yield f"Kept {image}, which is here already"
                    continue
                cache.remove(folder / image)
                (scratch / image).rename(folder / image)
            yield f"Loaded {image}"


def _unpack(path: Path, scratch: Path, settings: Settings) -> list[str]:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Name one that `archdiff images save` wrote.")
    try:
        with tarfile.open(path, "r:gz") as archive:
            index = _index(archive)
            _check_fit(path, index, settings)
            unpacker = archives.Unpacker(scratch)
            unpacker.add(archive)
            unpacker.finish()
        for image in index["images"]:
            if not (FOLDER_NAME.fullmatch(image) and cache.read(scratch / image, every_byte=True)):
                raise ValueError(f"{image} fails its checksums")
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged, or no archive of images ({error}). Copy or write it again with `archdiff images save`."
        ) from error
    return list(index["images"])


def _index(archive: tarfile.TarFile) -> dict[str, Any]:
    first = archive.next()
    if not (first and first.name == INDEX and first.isfile() and (file := archive.extractfile(first))):
        raise ValueError(f"it does not start with {INDEX}")
    return dict(json.load(file))


def _is_ours(path: Path) -> bool:
    try:
        with tarfile.open(path, "r:gz") as archive:
            return "images" in _index(archive)
    except (tarfile.TarError, OSError, zlib.error, EOFError, ValueError, TypeError):
        return False


def _made_for(settings: Settings) -> dict[str, object]:
    """An image's name depends on these. A mirror's address may hold a password, so only its checksum is stored."""
    mirror = zlib.crc32((settings.mirror or "").encode())
    return {"layout": LAYOUT, "host": architectures.host().name, "suite": settings.suite, "mirror": mirror}


def _check_fit(path: Path, index: dict[str, Any], settings: Settings) -> None:
    if index["version"] != VERSION or index["made_for"]["layout"] != LAYOUT:
        raise UsageError(f"{path} comes from another release of archdiff. Use the same one on both machines.")
    theirs, ours = index["made_for"], _made_for(settings)
    fixes = {
        "host": f"was saved on {theirs['host']}, and its QEMU runs only there. Save it on {ours['host']}.",
        "suite": f"holds Debian {theirs['suite']}. Set ARCHDIFF_SUITE to that.",
        "mirror": "was saved with another mirror setting, so no run would find its images. Use the same one here.",
    }
    for key, fix in fixes.items():
        if theirs[key] != ours[key]:
            raise UsageError(f"{path} {fix}")
