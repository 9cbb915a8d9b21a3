"""A target is a place where runtimes run: `native`, an architecture's image, or a build from the settings."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from archdiff.harness.config import architectures
from archdiff.harness.config.architectures import ARCHITECTURES, WASM32, Architecture
from archdiff.harness.config.distributions import WEB_RELEASE, Pin
from archdiff.harness.config.settings import Settings, TargetSettings, runtime_in
from archdiff.harness.config.userfiles import unknown
from archdiff.harness.errors import UsageError
from archdiff.harness.guest.adapter import Converter, Tool

NATIVE = "native"


@dataclass(frozen=True)
class Build:
    """Where a target's runtime comes from, if not from the stock image."""

    image: str | None = None
    rootfs: Path | None = None
    command: tuple[str, ...] = ()
    wheels: tuple[Path, ...] = ()
    packages: tuple[str, ...] = ()
    python: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    libraries: tuple[Path, ...] = ()

    @property
    def library_runtime(self) -> str:
        """The runtime that it has as a C library, if any."""
        return runtime_in(self.libraries[0]) if self.libraries else ""

    @classmethod
    def of(cls, own: TargetSettings) -> Build:
        env = tuple((name, str(value)) for name, value in own.env.items())
        return cls(own.image, own.rootfs, tuple(own.command), own.wheels, own.packages, own.python, env, own.library)


@dataclass(frozen=True)
class Target:
    name: str
    arch: Architecture
    cpu: str | None = None
    build: Build = field(default_factory=Build)
    named_control: Target | None = None
    pin: Pin | None = None
    """One runtime's release. Other tools run as they do without it."""
    self_built: bool = False
    """On `native`, whether the runtime that is installed is no published wheel."""

    @property
    def is_native(self) -> bool:
        return self.name == NATIVE

    @property
    def is_wasm(self) -> bool:
        return self.arch == WASM32

    @property
    def runs_beside_archdiff(self) -> bool:
        """Whoever names such a target lets the model into this machine."""
        return self.is_native or self.is_wasm

    @property
    def is_stock(self) -> bool:
        """Whether it runs in an image that archdiff builds."""
        return not (self.is_native or self.is_wasm or self.build.image or self.build.rootfs or self.build.command)

    @property
    def has_debians_runtimes(self) -> bool:
        return self.is_stock and not (self.build.wheels or self.build.libraries or self.pin)

    @property
    def is_own(self) -> bool:
        """Whether its runtime is the user's own build. Further Debian packages leave the stock one as it is."""
        return (self.self_built and not self.pin) or replace(self.build, packages=()) != Build()

    @property
    def takes_pins(self) -> bool:
        """Your own build is the release that it is."""
        return self.build == Build()

    @property
    def takes_debians_release(self) -> bool:
        return bool(self.pin and self.pin.debian_first)

    @property
    def is_emulated(self) -> bool:
        return not (self.build.command or self.is_wasm) and (self.cpu is not None or self.arch != architectures.host())

    @property
    def control(self) -> Target:
        """The same package versions on this machine's own CPU. No own build is its own control."""
        host, same = architectures.host(), self.on_this_machine
        return Target(host.name, host) if same.is_own and not self.named_control else same

    @property
    def on_this_machine(self) -> Target:
        """The nearest build that needs no emulation. `native` and the host's image are their own."""
        host = architectures.host()
        if self.named_control:
            return replace(self.named_control, pin=self.pin) if self.named_control.takes_pins else self.named_control
        if self.is_wasm:
            return replace(native(), pin=self.pin or Pin.of("onnxruntime", WEB_RELEASE))
        if self.arch == host and not self.build.command:
            return self.without_cpu_model
        return Target(host.name, host, pin=self.pin)

    @property
    def on_native(self) -> Target:
        """Where a compiler for this target runs. It must be of the same release."""
        return replace(native(), pin=self.pin)

    def pinned(self, tool: str | type[Tool], version: str) -> Target:
        """The same place with that release. `tool` is a runtime, its name or its wheel's name."""
        pin = Pin.of(tool, version)
        if not self.takes_pins:
            raise UsageError(f"{self.name} is your own build, so it cannot run {pin}. Use {self.arch.name} for that.")
        debian_first = self.is_stock and not self.arch.has_wheels and bool(pin.distribution.debian)
        return replace(self, pin=replace(pin, debian_first=debian_first))

    def for_tool(self, tool: type[Tool]) -> Target:
        """Without a pin that concerns another library, or a C library that a converter cannot use."""
        if self.build.libraries and issubclass(tool, Converter):
            return replace(self, build=replace(self.build, libraries=()))
        return replace(self, pin=None) if self.pin and not self.pin.covers(tool) else self

    def key_of(self, tool: type[Tool]) -> str:
        """Names a guest in reports: onnxruntime@s390x, or onnxruntime==1.24.1@aarch64."""
        pin = self.for_tool(tool).pin
        return f"{tool.name}=={pin.version}@{self.name}" if pin else f"{tool.name}@{self.name}"

    @property
    def without_cpu_model(self) -> Target:
        return replace(self, name=self.name.partition(":")[0], cpu=None)

    def on_cpu(self, cpu: str) -> Target:
        return replace(self, name=f"{self.name.partition(':')[0]}:{cpu}", cpu=cpu)


def native() -> Target:
    return Target(NATIVE, architectures.host())


def parse_target(spelling: str, settings: Settings, within: tuple[str, ...] = ()) -> Target:
    """`within` lists the targets whose control is being read, since two may name each other."""
    name, colon, cpu = (part.strip() for part in spelling.partition(":"))
    if custom := settings.targets.get(name.lower()):
        arch = architectures.host() if custom.arch.lower() == NATIVE else architectures.find(custom.arch)
        if arch is None or arch == WASM32:
            raise unknown("architecture", custom.arch, [arch.name for arch in ARCHITECTURES], f"Target {name}")
        chain = (*within, name.lower())
        named = custom.control and custom.control.lower() not in chain and parse_target(custom.control, settings, chain)
        target = Target(name.lower(), arch, custom.cpu, Build.of(custom), named or None)
    elif name.lower() == NATIVE:
        target = native()
    elif arch := architectures.find(name):
        target = Target(arch.name, arch)
    else:
        names = [NATIVE, *(arch.name for arch in (*ARCHITECTURES, WASM32)), *settings.targets]
        raise unknown("architecture", name, names)
    if not colon:
        return target
    if target.is_wasm:
        raise UsageError("wasm32 has no CPU models. Write it without the colon.")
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
