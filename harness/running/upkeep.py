"""The jobs behind `archdiff images`: building images ahead of time, renewing them, and removing old ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import Timeout

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target, parse_targets
from archdiff.harness.errors import HarnessError, Unavailable, UsageError
from archdiff.harness.execution.guests import Guests, Place, recipe_of
from archdiff.harness.execution.session import StartFailed
from archdiff.harness.guest.adapter import Runtime, Tool
from archdiff.harness.images import cache, transfer
from archdiff.harness.images.store import ImageStore
from archdiff.harness.progress import Display
from archdiff.harness.running.plan import Selection
from archdiff.harness.versions.newest import NOTES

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


def refresh(settings: Settings, targets: Sequence[Target], only: Sequence[type[Runtime]]) -> Iterator[tuple[str, bool]]:
    """Builds the cache's usual images again, with QEMU. An image stays as it is if its successor cannot be built."""
    with contextlib.closing(Guests(settings, Display())) as guests:
        store, archs = guests.images, {place.arch for target in targets for place in (target, target.control)}
        entries = {folder: entry for folder, entry in store.entries() if entry}
        store.outdated = {entry.facts["id"] for folder, entry in entries.items() if folder.name.startswith("qemu-")}
        cache.remove(settings.cache / NOTES)
        places = {
            folder: (target, tool)
            for folder, (target, tool) in _current(store, settings).items()
            if folder in entries and target.arch in archs and (not only or tool in only)
        }
        names = tuple(f"{arch.name}-system-" for arch in archs if not only)
        systems = [folder for folder in entries if folder.name.startswith(names)]
        for folder in systems:  # those of `archdiff exec`, whose packages only the next command knows
            cache.remove(folder)
            yield f"Removed {folder.name}, which is built again on its next use", True
        if not (places or systems):
            yield "There is no such image yet. Images are built on first use, from what the mirror has then.", True
        for folder, (target, tool) in places.items():
            old, name = entries[folder].facts, f"{tool.name} on {target.name}"
            store.outdated.add(old["id"])
            try:
                new = guests.image(target, tool).facts
            except (Unavailable, StartFailed) as error:
                yield f"{name}: kept, since {error}", False
                continue
            before, after = ({*each["packages"].items(), *each["wheels"].items()} for each in (old, new))
            versions = " to ".join(dict.fromkeys(each["self_check"]["version"] for each in (old, new)))
            yield f"{name}: {versions}, with {len(after - before)} of {len(after)} packages changed", True


def prune(settings: Settings, everything: bool) -> Iterator[str]:
    """Removes what is damaged or for other settings, and the images that no recipe names, with a line for each."""
    from archdiff.harness.engines.docker import tag_of

    store = ImageStore(settings, Display())
    current = {} if everything else _current(store, settings)
    kept, removed = set(), set()
    for folder, entry in store.entries():
        tags = {tag_of(folder.name, entry.facts["id"])} if entry else set()
        is_fitting = entry and not everything and entry.facts.get("made_for", store.made_for) == store.made_for
        if entry and is_fitting and (folder in current or "pin" in entry.facts or "self_check" not in entry.facts):
            kept |= tags
            continue
        try:
            with cache.lock_of(folder.with_name(folder.name.partition(".partial-")[0])).acquire(timeout=0):
                cache.remove(folder)
            removed |= tags
            yield f"Removed {folder.name}"
        except Timeout:
            yield f"Kept {folder.name}, which is being built"
    if settings.engine != "qemu":
        yield from _prune_engine(settings, kept, removed)


def _current(store: ImageStore, settings: Settings) -> dict[Path, Place]:
    """The folder of each image that these settings could ask for without naming a release."""
    tools: list[type[Tool]] = [*runtimes.all_runtimes(), *map(runtimes.converter, runtimes.converter_names())]
    targets = parse_targets([*(arch.name for arch in architectures.ARCHITECTURES), *settings.targets], settings)
    places = [(target, tool) for target in targets if target.is_stock for tool in tools]
    for target, tool in list(places):
        if issubclass(tool, Runtime) and (more := tool.device_packages(tool.listing_device)):
            places.append((replace(target, build=replace(target.build, packages=target.build.packages + more)), tool))
    found: dict[Path, Place] = {}
    for place in places:
        found.setdefault(store.folder_of(recipe_of(*place)), place)
    return found


def _prune_engine(settings: Settings, kept: set[str], removed: set[str]) -> Iterator[str]:
    """Other users' images stay. One without this cache's label goes only with the folder that it came from."""
    from archdiff.harness.engines.docker import DockerEngine

    try:
        engine = DockerEngine(settings, Display(), settings.engine)
    except HarnessError:
        return
    labelled = set(engine.images()) - kept
    for tag in sorted(labelled | removed):
        if engine.remove_image(tag):
            yield f"Removed {tag} from {engine.title}"
        elif tag in labelled:
            yield f"Kept {tag}, which is in use"
