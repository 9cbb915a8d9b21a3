"""The job behind `archdiff doctor`: what each runtime can do on each target."""

from __future__ import annotations

import contextlib
import shutil
import sys
from collections import Counter
from dataclasses import dataclass, replace
from importlib.metadata import version

from archdiff.harness.config import architectures
from archdiff.harness.config.addresses import without_credentials
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import ArchdiffError
from archdiff.harness.execution.guests import packages_of, recipe_of
from archdiff.harness.guest.adapter import CPU, Runtime
from archdiff.harness.images import cache, maven, npm
from archdiff.harness.images.store import ImageStore
from archdiff.harness.progress import Display
from archdiff.harness.running.campaign import Budget, Campaign
from archdiff.harness.running.drawing import Aim
from archdiff.harness.running.plan import Matrix, Selection
from archdiff.harness.running.run import Run
from archdiff.reports.wording import one_line

MODELS = 8
FAMILIES = ("batchnorm-first", "empty-scale", "zoomed-interp", "reshape-pad")


@dataclass(frozen=True)
class Square:
    text: str = ""
    reason: str = ""
    """Why it is empty."""


def machine(settings: Settings) -> list[str]:
    from archdiff.harness.engines.daemon import connect

    try:
        containers = f"{connect(settings.engine.replace('qemu', 'auto'), Display())} answers"
    except ArchdiffError as error:
        containers = one_line(str(error), 500)
    existing = next(folder for folder in (settings.cache, *settings.cache.parents) if folder.exists())
    return [
        f"archdiff {version('archdiff')} on {architectures.host().name}, Python {sys.version.split()[0]}",
        f"Engines: {containers}; qemu is always there",
        f"Images: Debian {settings.suite} from {without_credentials(settings.mirror or 'the default mirror')}",
        f"Cache: {settings.cache}, with {shutil.disk_usage(existing).free / 1e9:.0f} GB free",
    ]


def expected(selection: Selection, target: Target, runtime: type[Runtime]) -> Square:
    routes, gaps = Matrix([target], [runtime]).plan()
    if not routes:
        return Square(reason=gaps[0].reason)
    store, entry = ImageStore(selection.settings, Display()), None
    if target.is_stock:
        entry = cache.read(store.folder_of(recipe_of(target, runtime)))
    if not entry and (pin := packages_of(target, runtime)):
        client, missing = ("npm", npm.MISSING) if target.is_wasm else ("mvn", maven.MISSING)
        if cache.read(store.web_folder(pin) if target.is_wasm else store.jars_folder(pin, target.arch)):
            return Square("on demand" if target.is_stock else str(pin.version))
        return Square("on demand") if shutil.which(client) else Square(reason=missing)
    if not target.is_stock:
        return Square("installed" if target.is_native else "your build")
    return Square(entry.facts["self_check"]["version"] if entry else "on demand")


def devices(selection: Selection, target: Target, runtime: type[Runtime], build: bool) -> str:
    """Those beside the CPU. Unless `build`, an image that is not there yet is not asked."""
    routes, _ = Matrix([target], [runtime]).plan()
    if not routes or "device" not in runtime.axes or target.is_wasm:
        return ""
    route = replace(routes[0], device=runtime.listing_device)
    with contextlib.closing(Run.open(selection.settings, Display(), selection.known)) as run:
        if target.is_stock and not (build or cache.read(run.guests.images.folder_of(recipe_of(route.guest, runtime)))):
            return "on demand"
        try:
            return ", ".join(name for name in run.executor.devices(route) if name != CPU)
        except ArchdiffError as error:
            return f"unknown: {one_line(str(error), 200)}"


def tried(selection: Selection, target: Target, runtime: type[Runtime]) -> Square:
    """The version, and how many of a few models passed in the runtime's first format."""
    routes, gaps = Matrix([target], [runtime]).plan()
    run = Run.open(selection.settings, Display(), selection.known)
    with contextlib.closing(run), run.guests.display.task(f"Running {runtime.name} on {target.name}"):
        if not (routes and run.start(routes[0], routes[0].format.written, required=False)):
            return Square(reason=[*run.recorder.report.gaps, *gaps][0].reason)
        Campaign(run, routes[:1], Aim(FAMILIES), Budget(examples=MODELS)).go()
    cells = run.recorder.report.cells
    verdicts = sum((Counter(cell.verdicts) for cell in cells), Counter[str]())
    return Square(f"{cells[0].version}: {verdicts['pass']}/{verdicts.total()}")
