"""archdiff images"""

from __future__ import annotations

import contextlib
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import Timeout
from rich.console import Console
from rich.table import Table
from rich.text import Text

from archdiff.harness import architectures, runtimes
from archdiff.harness.errors import HarnessError, Unavailable
from archdiff.harness.guests import Guests, recipe_of
from archdiff.harness.images import cache
from archdiff.harness.images.store import ImageStore
from archdiff.harness.progress import Display
from archdiff.harness.selection import select
from archdiff.harness.settings import Settings, load_settings
from archdiff.harness.targets import control_of, parse_targets

if TYPE_CHECKING:
    from archdiff.harness.guest.adapter import Tool


def images(arguments: Namespace) -> int:
    if arguments.action == "build":
        return _build(arguments)
    settings = load_settings(arguments.settings)
    store = ImageStore(settings, Display())
    if arguments.action == "prune":
        _prune(store, settings, arguments)
    else:
        _list(store)
    return 0


def _build(arguments: Namespace) -> int:
    selection = select(arguments)
    guests, status = Guests(selection.settings, Display()), 0
    with contextlib.closing(guests):
        for asked in selection.matrix.targets:
            for runtime in selection.matrix.runtimes_for(asked):
                try:
                    for target in dict.fromkeys((asked, control_of(asked, selection.settings))):
                        print(
                            f"{runtime.name} {guests.session(target, runtime).hello['version']} on {target.name}: ready"
                        )
                except Unavailable as error:
                    print(f"{runtime.name} on {asked.name}: {error}")
                    status = status if selection.matrix.all_runtimes else error.exit_status
                guests.close()
    return status


def _list(store: ImageStore) -> None:
    table = Table("Name", "Version", "Size", "Built", box=None)
    for folder, entry in store.entries():
        facts = entry.facts if entry else {}
        version = facts.get("self_check", {}).get("version", "")
        state = [f"{facts['bytes'] / 1e6:.0f} MB", facts["built"][:10]] if entry else ["", "incomplete or damaged"]
        table.add_row(*map(Text, (folder.name, version, *state)))
    Console(highlight=False).print(table if table.rows else "No images yet. They are built on first use.")
    print(f"In {store.folder}")


def _prune(store: ImageStore, settings: Settings, arguments: Namespace) -> None:
    """Removes what is damaged and the images that no current recipe names, or with --all everything."""
    current = set() if arguments.all else _current(store, settings)
    kept = set()
    for folder, entry in store.entries():
        if entry and not arguments.all and (folder in current or "self_check" not in entry.facts):
            kept.add(f"archdiff/{folder.name.lower()}:{entry.facts['id']}")
            continue
        try:
            with cache.lock_of(folder.with_name(folder.name.partition(".partial-")[0])).acquire(timeout=0):
                cache.remove(folder)
            print(f"Removed {folder.name}")
        except Timeout:
            print(f"Kept {folder.name}, which is being built")
    if (arguments.engine or settings.engine) != "qemu":
        _prune_docker(settings, kept)


def _current(store: ImageStore, settings: Settings) -> set[Path]:
    tools: list[type[Tool]] = [*map(runtimes.runtime, runtimes.runtime_names())]
    tools += map(runtimes.converter, runtimes.CONVERTERS)
    targets = parse_targets([*(arch.name for arch in architectures.ARCHITECTURES), *settings.targets], settings)
    return {store.folder_of(recipe_of(target, tool)) for target in targets if target.is_stock for tool in tools}


def _prune_docker(settings: Settings, kept: set[str]) -> None:
    from archdiff.harness.engines.docker import DockerEngine

    try:
        engine = DockerEngine(settings, Display())
    except HarnessError:
        return
    for tag in engine.images():
        if tag not in kept:
            print(f"Removed {tag} from Docker" if engine.remove_image(tag) else f"Kept {tag}, which is in use")
