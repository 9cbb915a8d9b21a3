"""A target is a place where runtimes run: `native`, an architecture's image, or a build from the settings."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from archdiff.harness import architectures
from archdiff.harness.architectures import ARCHITECTURES, Architecture
from archdiff.harness.errors import UsageError
from archdiff.harness.settings import Build, Settings
from archdiff.harness.userfiles import unknown

NATIVE = "native"


@dataclass(frozen=True)
class Target:
    name: str
    arch: Architecture
    cpu: str | None = None
    build: Build = field(default_factory=Build)
    control: str | None = None

    @property
    def is_native(self) -> bool:
        return self.name == NATIVE

    @property
    def is_stock(self) -> bool:
        """Whether it runs in an image that archdiff builds."""
        return not (self.is_native or self.build.image or self.build.rootfs or self.build.command)

    @property
    def is_emulated(self) -> bool:
        return not self.build.command and (self.cpu is not None or self.arch != architectures.host())

    def on_cpu(self, cpu: str) -> Target:
        return replace(self, name=f"{self.name.partition(':')[0]}:{cpu}", cpu=cpu)


def native() -> Target:
    return Target(NATIVE, architectures.host())


def control_of(target: Target, settings: Settings) -> Target:
    """The same package versions on this machine's own CPU. `native` and the host's image are their own controls."""
    if target.control:
        return parse_target(target.control, settings)
    if target.is_native or (target.arch == architectures.host() and not target.cpu and not target.build.command):
        return target
    if target.arch == architectures.host() and not target.build.command:
        return replace(target, name=target.name.partition(":")[0], cpu=None)
    return Target(architectures.host().name, architectures.host())


def parse_target(spelling: str, settings: Settings) -> Target:
    name, colon, cpu = (part.strip() for part in spelling.partition(":"))
    if custom := settings.targets.get(name.lower()):
        arch = architectures.host() if custom.arch.lower() == NATIVE else architectures.find(custom.arch)
        if arch is None:
            raise unknown("architecture", custom.arch, [arch.name for arch in ARCHITECTURES], f"Target {name}")
        target = Target(name.lower(), arch, custom.cpu, custom.build, custom.control)
    elif name.lower() == NATIVE:
        target = native()
    elif arch := architectures.find(name):
        target = Target(arch.name, arch)
    else:
        raise unknown("architecture", name, [NATIVE, *(arch.name for arch in ARCHITECTURES), *settings.targets])
    if not colon:
        return target
    if target.is_native or target.build.command:
        raise UsageError(f"{target.name} runs on a real CPU. To choose a CPU model, use {target.arch.name}:{cpu}.")
    if not re.fullmatch(r"\w[\w.,=+-]*", cpu):
        raise UsageError(f"{spelling!r} names no CPU model. Write it like x86_64:Haswell or s390x:max.")
    return target.on_cpu(cpu)


def parse_targets(lists: Iterable[str], settings: Settings) -> tuple[Target, ...]:
    """Reads comma lists. QEMU's CPU features, as in `s390x:max,vx=off`, stay with their target."""
    spellings: list[str] = []
    for item in split_lists(lists):
        if spellings and ":" in spellings[-1] and ":" not in item and ("=" in item or item[0] in "+-"):
            spellings[-1] += f",{item}"
        elif item.lower() == "all":
            spellings += [arch.name for arch in ARCHITECTURES]
        else:
            spellings.append(item)
    return tuple(dict.fromkeys(parse_target(spelling, settings) for spelling in spellings))


def split_lists(lists: Iterable[str]) -> list[str]:
    return [item.strip() for text in lists for item in text.split(",") if item.strip()]
