"""Prepares a target for the user's own code: its files, its QEMU and its environment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import Unavailable, UsageError
from archdiff.harness.execution import cpus
from archdiff.harness.images import background, cache, tree
from archdiff.harness.images.store import own_rootfs
from archdiff.harness.progress import Display
from archdiff.harness.suites.additions import read_additions
from archdiff.harness.suites.images import SuiteImages, local_packages, python_version
from archdiff.harness.suites.requirements import Requirements, install_own_wheels

REPORTED = ("libc6", "python3", "python3-numpy", "python3-pytest")


@dataclass(frozen=True)
class Place:
    target: Target
    tools: Path
    root: Path | None = None
    """None for `native`, and for an image that the container engine has."""
    qemu: Sequence[str] = ()
    packages: Path | None = None
    """What pip installed."""
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def binds(self) -> list[tuple[str, str]]:
        """In archdiff's images, pip's packages are where a child with no environment finds them too."""
        if not (self.target.is_stock and self.root and self.packages):
            return []
        return [(str(self.packages), f"/{local_packages(self.root)}"), (str(self.packages / "bin"), "/usr/local/bin")]


def check_target(target: Target) -> None:
    if target.is_wasm:
        raise UsageError(
            "wasm32 has no shell and no Python, so it cannot run your code. `archdiff check` runs models there."
        )
    if target.build.command:
        raise UsageError(
            f"{target.name} is reached through a command, so it does not have your working folder. "
            f"Use --arch {target.arch.name}, or copy the folder there and run it yourself."
        )


class Places:
    def __init__(self, settings: Settings, given: Sequence[str], display: Display) -> None:
        self._display = background.Relay(display)
        self.images = SuiteImages(settings, self._display)
        self._additions = read_additions(given, self.images)
        self._requirements: dict[str, Requirements] = {}

    def sides(self, target: Target) -> tuple[Target, Target]:
        """The target and its control, which has the target's Debian packages unless the user named it."""
        control = target.control
        if not target.named_control:
            control = replace(control, build=replace(control.build, packages=target.build.packages))
        return target, control

    def prepare(self, targets: Sequence[Target]) -> list[Place]:
        """Their images are built side by side."""
        for target in targets:
            check_target(target)
            if self._additions.debian and not target.is_stock:
                raise UsageError(
                    f"--with cannot add Debian's {self._additions.debian[0]} to {target.name}, which is no image of "
                    "archdiff's. Install it there yourself."
                )
            if target.cpu:
                cpus.check(target, self.images.qemu(target.arch))
        with background.Pool(len(targets) + 2) as pool:
            stock = [target for target in targets if target.is_stock]
            jobs = [pool.submit(self._system, target) for target in stock]
            further = [pool.submit(self.images.tools)]
            further += [pool.submit(self.images.qemu, each.arch) for each in targets if each.is_emulated][:1]
            systems = {target: self._display.result(job) for target, job in zip(stock, jobs, strict=True)}
            for job in further:
                self._display.result(job)
        return [self._place(target, systems.get(target)) for target in targets]

    @cached_property
    def _tools(self) -> Path:
        return self.images.tools()

    def _system(self, target: Target) -> cache.Entry:
        return self.images.system(target.arch, [*self._additions.debian, *target.build.packages])

    def _place(self, target: Target, system: cache.Entry | None) -> Place:
        facts: dict[str, Any] = {"arch": target.name, "emulated": target.is_emulated}
        packages, root = self._installed(target), None
        if system:
            names = {*REPORTED, *(name.partition("=")[0] for name in (*self._additions.debian, *target.build.packages))}
            versions = {name: version for name, version in system.facts["packages"].items() if name in names}
            facts |= {"image": system.folder.name, "suite": system.facts["suite"], "packages": versions}
            root = self._with_libraries(target, system)
            packages = self._with_wheels(target, system, packages)
        elif target.build.rootfs:
            root = own_rootfs(target.build.rootfs, target.arch, "", None).root
        qemu = []
        if target.is_emulated:
            cpu = target.arch.qemu_cpu(target.cpu)
            qemu = [str(self.images.qemu(target.arch)), *(["-cpu", cpu] if cpu else [])]
        facts |= {"wheels": packages.facts["wheels"]} if packages else {}
        return Place(target, self._tools, root, qemu, packages.root if packages else None, facts)

    def _installed(self, target: Target) -> cache.Entry | None:
        if not self._additions.needs_pip:
            return None
        control = self.images.system(architectures.host(), [*self._additions.debian, *target.build.packages])
        if (key := control.facts["id"]) not in self._requirements:
            self._requirements[key] = Requirements(self._additions, control, self.images, self._display)
        try:
            return self._requirements[key].folder(target.arch if target.is_stock else None)
        except Unavailable as error:
            raise UsageError(f"--with: {error}") from error

    def _with_wheels(self, target: Target, system: cache.Entry, packages: cache.Entry | None) -> cache.Entry | None:
        def build(root: Path) -> dict[str, Any]:
            if packages:
                tree.mirror(packages.root, root)
            (root / "bin").mkdir(exist_ok=True)
            install_own_wheels(target.build.wheels, root, target.arch, python_version(system.root))
            self.images.compile(root)
            own = {path.name.split("-")[0]: path.name.split("-")[1] for path in target.build.wheels}
            return {"arch": target.arch.name, "wheels": (packages.facts["wheels"] if packages else {}) | own}

        if not target.build.wheels:
            return packages
        ingredients = [system.facts["id"], packages and packages.facts["id"], _stamps(target.build.wheels)]
        return self.images.kept(f"{target.arch.name}-wheels", ingredients, build)

    def _with_libraries(self, target: Target, system: cache.Entry) -> Path:
        def build(root: Path) -> dict[str, Any]:
            tree.mirror(system.root, root)
            for library in target.build.libraries:
                tree.add_library(root, target.arch, library)
            return {"arch": target.arch.name}

        if not target.build.libraries:
            return system.root
        ingredients = [system.facts["id"], _stamps(target.build.libraries)]
        return self.images.kept(f"{target.arch.name}-libraries", ingredients, build).root


def _stamps(paths: Sequence[Path]) -> list[object]:
    try:
        return [(path, (info := path.stat()).st_size, info.st_mtime_ns) for path in paths]
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Correct the target's path.") from error
