"""Reads the TOML files that people type: any BOM, line ending or letter case, and a misspelt name is named."""

from __future__ import annotations

import codecs
import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from archdiff.harness.errors import UsageError

Kind = type | tuple[type, ...]
KIND_NAMES = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}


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


def checked_table(table: object, kinds: Mapping[str, Kind], where: str) -> dict[str, Any]:
    """The table with its keys spelt as in `kinds`, and each value of its kind. One text stands for a list of one."""
    if not isinstance(table, dict):
        raise UsageError(f"{where}: Expected a table of keys and values, not {table!r}.")
    checked: dict[str, Any] = {}
    for spelling, value in table.items():
        key = choose("key", spelling, kinds, where)
        kind = kinds[key]
        if key in checked:
            raise UsageError(f"{where}: The key {key!r} is given twice. Remove one.")
        if kind is list and isinstance(value, str | dict):
            value = [value]
        if kind is float and type(value) is int:
            value = float(value)
        allowed = kind if isinstance(kind, tuple) else (kind,)
        if type(value) not in allowed:
            raise UsageError(f"{where}: {key} must be {KIND_NAMES.get(allowed[0], 'a table')}, not {value!r}.")
        checked[key] = value
    return checked


def texts(values: Iterable[object], what: str) -> tuple[str, ...]:
    for value in values:
        if not isinstance(value, str):
            raise UsageError(f"{what} must hold text in quotes, not {value!r}.")
    return tuple(map(str, values))


def check_version(table: Mapping[str, Any], newest: int, where: str) -> None:
    """Comes before the other checks, since a newer format may have keys that this release does not know."""
    for key, version in table.items():
        if key.lower() == "version" and isinstance(version, int) and not 1 <= version <= newest:
            raise UsageError(f"{where}: This archdiff reads format version {newest}, not {version}. Upgrade archdiff.")
