"""Reads the TOML files that people type: any BOM, line ending or letter case, and a misspelt name is named."""

from __future__ import annotations

import codecs
import difflib
import tomllib
from collections.abc import Iterable
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from archdiff.harness.errors import UsageError
from archdiff.reports.codec import complaint

T = TypeVar("T")


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
        return text.replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error


def unknown(what: str, name: str, valid: Iterable[str], where: str = "") -> UsageError:
    choices = list(valid)
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UsageError(f"{where}{': ' if where else ''}Unknown {what} {name!r}.{hint} Valid: {', '.join(choices)}.")


def choose(what: str, name: str, valid: Iterable[str], where: str = "") -> str:
    """The valid name that `name` spells, whatever its letter case and with "-" or "_"."""
    choices = {choice.lower().replace("_", "-"): choice for choice in valid}
    try:
        return choices[name.strip().lower().replace("_", "-")]
    except KeyError:
        raise unknown(what, name, choices.values(), where) from None


def read_typed(path: Path, cls: type[T], newest: int) -> T:
    """A TOML file as a dataclass. Its paths are relative to the file."""
    table = read_toml(path)
    for key, version in table.items():  # first, since a newer format may have keys that this release does not know
        if key.lower() == "version" and isinstance(version, int) and not 1 <= version <= newest:
            raise UsageError(f"{path}: This archdiff reads format version {newest}, not {version}. Upgrade archdiff.")
    return typed(table, cls, str(path), path.absolute().parent)


def typed(table: object, cls: type[T], where: str, base: Path, strict: bool = True) -> T:
    """Keys may be in any letter case, and one value stands for a list of one. Unless `strict`, text may be a number."""
    if not isinstance(table, dict):
        raise UsageError(f"{where}: Expected a table of keys and values, not {table!r}.")
    kinds, values = get_type_hints(cls), {}
    for spelling, value in table.items():
        key = choose("key", spelling, kinds, where)
        if key in values:
            raise UsageError(f"{where}: The key {key!r} is given twice. Remove one.")
        origin, inner = get_origin(kinds[key]), _table_in(kinds[key])
        if origin is tuple and not isinstance(value, list):
            value = [value]
        if inner and origin is tuple:
            value = [typed(each, inner, f"{where}, {key} {number}", base) for number, each in enumerate(value, 1)]
        elif inner and isinstance(value, dict):
            value = {name: typed(each, inner, f"{where}, {key[:-1]} {name}", base) for name, each in value.items()}
        values[key] = value

    def path(kind: type, name: object) -> Path:
        return base / Path(msgspec.convert(name, str)).expanduser()

    try:
        return msgspec.convert(values, cls, strict=strict, dec_hook=path)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}: {complaint(error).rstrip('.')}.") from None
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def _table_in(kind: Any) -> Any:
    """The dataclass that a list or a table holds, if any."""
    return next(filter(is_dataclass, get_args(kind)), None)
