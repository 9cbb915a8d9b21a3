"""Settings: archdiff.toml in the working folder, overridden by ARCHDIFF_* variables."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any

import platformdirs
from msgspec import Meta

from archdiff.harness.config.addresses import without_credentials
from archdiff.harness.config.options import ENGINES
from archdiff.harness.config.userfiles import choose, read_typed, typed
from archdiff.harness.errors import UsageError

VERSION = 1
FILE_NAME = "archdiff.toml"
SWITCHES = ("allow_expired", "try_newest")
ONLY_IN_THE_FILE = ("version", "cases", "targets")
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
C_LIBRARIES = {"libonnxruntime.so": "onnxruntime", "libtensorflowlite_c.so": "tflite"}


def runtime_in(library: Path) -> str:
    """By the file's name, which may have a version or Debian's spelling."""
    name = library.name.replace("tensorflow-lite", "tensorflowlite_c")
    return next((runtime for start, runtime in C_LIBRARIES.items() if name.startswith(start)), "")


@dataclass
class TargetSettings:
    arch: str = ""
    cpu: str | None = None
    control: str | None = None
    image: str | None = None
    rootfs: Path | None = None
    command: list[str] | str = ""
    wheels: tuple[Path, ...] = ()
    packages: tuple[str, ...] = ()
    library: tuple[Path, ...] = ()
    """A runtime's C library, and then any that it needs."""
    python: str | None = None
    env: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.arch:
            raise UsageError('Say which architecture it is, such as arch = "s390x".')
        sources = [name for name in ("command", "image", "rootfs") if getattr(self, name)]
        if len(sources) > 1:
            raise UsageError(f"{' and '.join(sources)} exclude each other. Keep one.")
        if sources and (self.wheels or self.packages):
            raise UsageError(f"wheels and packages are added to the stock image, so they exclude {sources[0]}.")
        if self.library and not runtime_in(self.library[0]):
            raise UsageError(
                f"library must be {' or '.join(C_LIBRARIES)}, not {self.library[0].name}. Name that one first."
            )
        if self.library and self.wheels:
            raise UsageError("library and wheels exclude each other. Keep one.")
        if sources and self.library[1:]:
            raise UsageError(
                f"With {sources[0]}, library is one path on the target. Set LD_LIBRARY_PATH in env for more."
            )
        if self.command and self.cpu:
            raise UsageError("cpu is a QEMU setting, so it excludes command.")
        try:
            self.command = shlex.split(self.command) if isinstance(self.command, str) else self.command
        except ValueError as error:
            raise UsageError(f"Cannot split command into words: {error}.") from error


@dataclass
class Settings:
    version: int = VERSION
    mirror: str | None = None
    """None is Debian's own."""
    suite: str = "forky"
    keyring: Path | None = None
    allow_expired: bool = True
    cache: Path = field(default_factory=lambda: platformdirs.user_cache_path("archdiff"))
    engine: str = "auto"
    device: str = ""
    """A comma list, for when --device is not given."""
    timeout: Positive = 30.0
    memory_mb: Annotated[int, Meta(gt=0)] = 4096
    shrink_seconds: Positive = 20.0
    try_newest: bool = True
    known: Path = Path("archdiff-known.toml")
    cases: tuple[Path, ...] = ()
    targets: dict[str, TargetSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.mirror, self.suite = self.mirror and self.mirror.strip(), self.suite.strip().lower()
        for key, word in (("mirror", self.mirror), ("suite", self.suite)):
            if word is not None and (word.startswith("-") or len(word.split()) != 1):
                raise UsageError(f"{key} must be one word or address, not {without_credentials(word)!r}.")
        if self.mirror and "://" not in self.mirror:
            raise UsageError("mirror must be an address that starts with http://, https:// or copy://.")
        self.engine = choose("engine", self.engine, ENGINES)
        if len({name.lower() for name in self.targets}) < len(self.targets):
            raise UsageError("Two targets differ only in letter case. Rename one.")
        self.targets = {name.lower(): target for name, target in self.targets.items()}


def load_settings(path: Path | None = None, folder: Path | None = None) -> Settings:
    """Reads `path`, else the file that ARCHDIFF_SETTINGS names, else archdiff.toml in `folder` if there is one."""
    folder = (folder or Path.cwd()).absolute()
    if path is None and os.environ.get("ARCHDIFF_SETTINGS"):
        path = Path(os.environ["ARCHDIFF_SETTINGS"])
    if path is None and (folder / FILE_NAME).exists():
        path = folder / FILE_NAME
    settings = read_typed(path, Settings, VERSION) if path else Settings()
    return replace(settings, **{"known": folder / settings.known, **_from_environment()})


def _from_environment() -> dict[str, Any]:
    values = {}
    for key in (each.name for each in fields(Settings) if each.name not in ONLY_IN_THE_FILE):
        variable = f"ARCHDIFF_{key.upper()}"
        if text := os.environ.get(variable, "").strip():
            text = {"yes": "true", "no": "false"}.get(text.lower(), text) if key in SWITCHES else text
            values[key] = getattr(typed({key: text}, Settings, variable, Path.cwd(), strict=False), key)
    return values
