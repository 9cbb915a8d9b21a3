"""archdiff images"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import parse_targets
from archdiff.harness.errors import Unavailable, UsageError
from archdiff.harness.images import transfer
from archdiff.harness.images.store import ImageStore
from archdiff.harness.progress import Display
from archdiff.harness.running import upkeep
from archdiff.harness.running.plan import select


def images(arguments: Namespace) -> int:
    status, settings = 0, load_settings(arguments.settings)
    path = vars(arguments).get("file")
    if bool(path) != (arguments.action in ("save", "load")):
        raise UsageError("save and load take a file and the others none, as in `archdiff images save images.tar.gz`.")
    if path:
        targets = parse_targets(arguments.arch or (), settings)
        saving = arguments.action == "save"
        for line in upkeep.save(settings, targets, path) if saving else transfer.load(path, settings, Display()):
            print(line)
    elif arguments.action in ("build", "refresh"):
        for line, fine in upkeep.build(select(arguments)) if arguments.action == "build" else _refresh(arguments):
            print(line)
            status = status if fine else Unavailable.exit_status
    elif arguments.action == "prune":
        for line in upkeep.prune(replace(settings, engine=arguments.engine or settings.engine), arguments.all):
            print(line)
    else:
        _list(ImageStore(settings, Display()))
    return status


def _refresh(arguments: Namespace) -> Iterator[tuple[str, bool]]:
    selection = select(arguments, default_arch="all")
    if selection.matrix.pins:
        raise UsageError("A named release stays as it is. Refresh without one, or `archdiff images prune --all`.")
    return upkeep.refresh(selection.settings, selection.matrix.targets, selection.matrix.runtimes)


def _list(store: ImageStore) -> None:
    table = Table("Name", "Version", "Size", "Built", box=None)
    for folder, entry in store.entries():
        facts = entry.facts if entry else {}
        version = facts.get("self_check", {}).get("version", "")
        state = [f"{facts['bytes'] / 1e6:.0f} MB", facts["built"][:10]] if entry else ["", "incomplete or damaged"]
        table.add_row(*map(Text, (folder.name, version, *state)))
    Console(highlight=False).print(table if table.rows else "No images yet. They are built on first use.")
    print(f"In {store.folder}")
