"""Settings: archdiff.toml in the working folder, overridden by ARCHDIFF_* variables."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from archdiff.harness.errors import UsageError
from archdiff.harness.userfiles import Kind, check_version, checked_table, choose, read_toml, texts

VERSION = 1
FILE_NAME = "archdiff.toml"
ENGINES = ("auto", "docker", "qemu")
SIMPLE_KEYS: dict[str, Kind] = {
    "mirror": str,
    "suite": str,
    "keyring": str,
    "allow_expired": bool,
    "cache": str,
    "engine": str,
    "timeout": float,
    "memory_mb": int,
    "shrink_seconds": float,
    "known": str,
}
KEYS: dict[str, Kind] = {"version": int, **SIMPLE_KEYS, "cases": list, "targets": dict}
TARGET_KEYS: dict[str, Kind] = {
    "arch": str,
    "cpu": str,
    "image": str,
    "rootfs": str,
    "command": (list, str),
    "wheels": list,
    "packages": list,
    "python": str,
    "control": str,
    "env": dict,
}
BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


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


@dataclass(frozen=True)
class TargetSettings:
    arch: str
    cpu: str | None = None
    control: str | None = None
    build: Build = Build()


@dataclass(frozen=True)
class Settings:
    mirror: str | None = None
    """None is mmdebstrap's default mirror."""
    suite: str = "forky"
    keyring: Path | None = None
    allow_expired: bool = True
    cache: Path = field(default_factory=lambda: platformdirs.user_cache_path("archdiff"))
    engine: str = "auto"
    timeout: float = 30.0
    memory_mb: int = 4096
    shrink_seconds: float = 20.0
    known: Path = Path("archdiff-known.toml")
    cases: tuple[Path, ...] = ()
    targets: Mapping[str, TargetSettings] = field(default_factory=dict)


def load_settings(path: Path | None = None, folder: Path | None = None) -> Settings:
    """Reads `path`, else the file that ARCHDIFF_SETTINGS names, else archdiff.toml in `folder` if there is one."""
    folder = (folder or Path.cwd()).absolute()
    if path is None and os.environ.get("ARCHDIFF_SETTINGS"):
        path = Path(os.environ["ARCHDIFF_SETTINGS"])
    if path is None and (folder / FILE_NAME).exists():
        path = folder / FILE_NAME
    values: dict[str, Any] = {"known": folder / Settings.known}
    if path is not None:
        table = read_toml(path)
        check_version(table, VERSION, str(path))
        values |= _resolve(checked_table(table, KEYS, str(path)), path.absolute().parent, str(path))
    values |= _resolve(_from_environment(), Path.cwd(), "ARCHDIFF_* variables")
    return Settings(**values)


def _from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, kind in SIMPLE_KEYS.items():
        variable = f"ARCHDIFF_{key.upper()}"
        if text := os.environ.get(variable, "").strip():
            try:
                values[key] = BOOLEANS[text.lower()] if kind is bool else kind(text)  # type: ignore[operator]
            except (KeyError, ValueError):
                wanted = "true or false" if kind is bool else "a number"
                raise UsageError(f"{variable} must be {wanted}, not {text!r}.") from None
    return values


def _resolve(values: dict[str, Any], base: Path, where: str) -> dict[str, Any]:
    values.pop("version", None)
    for key in values.keys() & {"keyring", "cache", "known"}:
        values[key] = _path(base, values[key])
    for key in values.keys() & {"timeout", "memory_mb", "shrink_seconds"}:
        if not 0 < values[key] < math.inf:
            raise UsageError(f"{where}: {key} must be more than 0, not {values[key]}.")
    for key in values.keys() & {"mirror", "suite"}:
        values[key] = values[key].strip()
        if not values[key] or values[key].startswith("-") or len(values[key].split()) > 1:
            raise UsageError(f"{where}: {key} must be one word or address, not {values[key]!r}.")
    if "suite" in values:
        values["suite"] = values["suite"].lower()
    if "mirror" in values and "://" not in values["mirror"]:
        raise UsageError(f"{where}: mirror must be an address that starts with http://, https:// or copy://.")
    if "engine" in values:
        values["engine"] = choose("engine", values["engine"], ENGINES, where)
    if "cases" in values:
        values["cases"] = tuple(_path(base, name) for name in texts(values["cases"], f"{where}: cases"))
    if "targets" in values:
        targets = values["targets"]
        values["targets"] = {name.lower(): _target(targets[name], base, f"{where}, target {name}") for name in targets}
        if len(values["targets"]) < len(targets):
            raise UsageError(f"{where}: Two targets differ only in letter case. Rename one.")
    return values


def _target(table: object, base: Path, where: str) -> TargetSettings:
    values = checked_table(table, TARGET_KEYS, where)
    if "arch" not in values:
        raise UsageError(f'{where}: Say which architecture it is, such as arch = "s390x".')
    sources = sorted(values.keys() & {"image", "rootfs", "command"})
    if len(sources) > 1:
        raise UsageError(f"{where}: {' and '.join(sources)} exclude each other. Keep one.")
    if sources and values.keys() & {"wheels", "packages"}:
        raise UsageError(f"{where}: wheels and packages are added to the stock image, so they exclude {sources[0]}.")
    if "command" in values and "cpu" in values:
        raise UsageError(f"{where}: cpu is a QEMU setting, so it excludes command.")
    command = values.get("command", ())
    try:
        command = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise UsageError(f"{where}: Cannot split command into words: {error}.") from error
    build = Build(
        image=values.get("image"),
        rootfs=_path(base, values["rootfs"]) if "rootfs" in values else None,
        command=texts(command, f"{where}: command"),
        wheels=tuple(_path(base, name) for name in texts(values.get("wheels", ()), f"{where}: wheels")),
        packages=texts(values.get("packages", ()), f"{where}: packages"),
        python=values.get("python"),
        env=tuple((name, str(value)) for name, value in values.get("env", {}).items()),
    )
    return TargetSettings(values["arch"], values.get("cpu"), values.get("control"), build)


def _path(base: Path, name: str) -> Path:
    return base / Path(name).expanduser()
