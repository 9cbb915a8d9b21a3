"""The jobs behind `archdiff images`: building images ahead of time, and removing old ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import Timeout

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target, parse_targets
from archdiff.harness.errors import HarnessError, Unavailable, UsageError
from archdiff.harness.execution.guests import Guests, recipe_of
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.images import cache, transfer
from archdiff.harness.images.store import ImageStore
from archdiff.harness.progress import Display
from archdiff.harness.running.plan import Selection

AT_ONCE = 4
"""Each keeps two guests running until its batch is done."""


def build(selection: Selection) -> Iterator[tuple[str, bool]]:
    """A line for each image, and whether it is as it should be."""
    matrix = selection.matrix
    wanted = list(matrix.places())
    for start in range(0, len(wanted), AT_ONCE):
        batch = wanted[start : start + AT_ONCE]
        with contextlib.closing(Guests(selection.settings, Display())) as guests:
            guests.prefetch((target, runtime) for asked, runtime in batch for target in (asked, asked.control))
            for asked, runtime in batch:
                try:
                    for target in dict.fromkeys((asked, asked.control)):
                        version = guests.session(target, runtime).hello["version"]
                        yield f"{runtime.name} {version} on {target.name}: ready", True
                except Unavailable as error:
                    yield f"{runtime.name} on {asked.name}: {error}", matrix.all_runtimes


def save(settings: Settings, targets: Sequence[Target], path: Path) -> Iterator[str]:
    """All that the cache holds, or what runs on `targets` and their controls need of it."""
    archs = {place.arch.name for target in targets for place in (target, target.control)}
    entries = [entry for _, entry in ImageStore(settings, Display()).entries() if entry]
    entries = [each for each in entries if not archs or "arch" not in each.facts or each.facts["arch"] in archs]
    built = {each.facts.get("arch") for each in entries}
    lacking = sorted({target.arch.name for target in targets if target.is_stock} - built)
    if lacking or not entries:
        wanted = ",".join(lacking) or "s390x"
        raise UsageError(f"There is no image to save yet. First run `archdiff images build --arch {wanted}`.")
    transfer.save(entries, path, settings, Display())
    yield from (f"Saved {entry.folder.name}" for entry in entries)


def prune(settings: Settings, everything: bool) -> Iterator[str]:
    """Removes what is damaged and the images that no current recipe names, with a line for each."""
    store = ImageStore(settings, Display())
    current = set() if everything else _current(store, settings)
    kept = set()
    for folder, entry in store.entries():
        if entry and not everything and (folder in current or "pin" in entry.facts or "self_check" not in entry.facts):
            kept.add(f"archdiff/{folder.name.lower()}:{entry.facts['id']}")
            continue
        try:
            with cache.lock_of(folder.with_name(folder.name.partition(".partial-")[0])).acquire(timeout=0):
                cache.remove(folder)
            yield f"Removed {folder.name}"
        except Timeout:
            yield f"Kept {folder.name}, which is being built"
    if settings.engine != "qemu":
        yield from _prune_docker(settings, kept)


def _current(store: ImageStore, settings: Settings) -> set[Path]:
    tools: list[type[Tool]] = [*runtimes.all_runtimes(), *map(runtimes.converter, runtimes.converter_names())]
    targets = parse_targets([*(arch.name for arch in architectures.ARCHITECTURES), *settings.targets], settings)
    return {store.folder_of(recipe_of(target, tool)) for target in targets if target.is_stock for tool in tools}


def _prune_docker(settings: Settings, kept: set[str]) -> Iterator[str]:
    from archdiff.harness.engines.docker import DockerEngine

    try:
        engine = DockerEngine(settings, Display())
    except HarnessError:
        return
    for tag in engine.images():
        if tag not in kept:
            yield f"Removed {tag} from Docker" if engine.remove_image(tag) else f"Kept {tag}, which is in use"
