"""The architectures that images can be built for. A new one is one more row."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from typing import Literal

from archdiff.harness.errors import HarnessError


@dataclass(frozen=True)
class Architecture:
    name: str
    debian: str
    qemu: str
    triplet: str
    byte_order: Literal["little", "big"] = "little"
    aliases: tuple[str, ...] = ()
    """Docker's and the kernel's spellings."""
    plain_cpu: str | None = None
    """A QEMU CPU model with few vector extensions. A rerun on it shows whether a fault depends on the CPU model."""
    default_cpu: str | None = None
    """Where QEMU's own default is not its most capable model."""
    has_wheels: bool = False
    """Whether the runtimes' makers publish wheels for it."""
    cpu_aliases: tuple[tuple[str, str], ...] = ()
    """Machines that QEMU cannot be in full, each with a model that has the same vector instructions."""

    def qemu_cpu(self, cpu: str | None) -> str | None:
        model, comma, features = (cpu or "").partition(",")
        return dict(self.cpu_aliases).get(model, model) + comma + features or self.default_cpu

    @property
    def spellings(self) -> tuple[str, ...]:
        return (self.name, self.debian, *self.aliases)


IBM_Z = (("z15", "max"),)
ARCHITECTURES = (
    Architecture(
        "x86_64", "amd64", "x86_64", "x86_64-linux-gnu", aliases=("x86-64", "x64"), plain_cpu="Nehalem", has_wheels=True
    ),
    Architecture("s390x", "s390x", "s390x", "s390x-linux-gnu", byte_order="big", cpu_aliases=IBM_Z),
    Architecture(
        "aarch64",
        "arm64",
        "aarch64",
        "aarch64-linux-gnu",
        aliases=("arm64/v8",),
        plain_cpu="cortex-a53",
        has_wheels=True,
    ),
    Architecture("ppc64le", "ppc64el", "ppc64le", "powerpc64le-linux-gnu", plain_cpu="power8", default_cpu="power10"),
    Architecture("riscv64", "riscv64", "riscv64", "riscv64-linux-gnu", plain_cpu="rv64"),
    Architecture("armv7", "armhf", "arm", "arm-linux-gnueabihf", aliases=("arm/v7", "arm", "armv7l", "armv8l")),
)
WASM32 = Architecture("wasm32", "wasm32", "", "", aliases=("wasm",))
"""It has no image: a JavaScript engine on this machine runs it."""


def find(spelling: str) -> Architecture | None:
    wanted = spelling.strip().lower().removeprefix("linux/")
    return next((arch for arch in (*ARCHITECTURES, WASM32) if wanted in arch.spellings), None)


def host() -> Architecture:
    arch = find(platform.machine())
    if arch is None:
        raise HarnessError(f"archdiff does not know this machine's architecture, {platform.machine()}.")
    return arch
