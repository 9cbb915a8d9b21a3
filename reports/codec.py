"""Typed JSON through msgspec, with its complaints put into plain words, and files that are replaced in one step."""

from __future__ import annotations

import json
import os
import re
import uuid
from pathlib import Path
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

to_json = msgspec.to_builtins
_KINDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table of keys and values",
}
_COMPLAINTS = (
    (r"Expected `str` matching regex.*", "is no finding id: an id has only letters, digits, '.', '_' and '-'"),
    (r"Expected `\w+` > 0.*", "must be more than 0"),
    (r"Expected `(\w+).*", lambda found: f"must be {_KINDS.get(found[1], found[1])}"),
    (r"Object missing required field `(.*)`", r'lacks "\1"'),
    (r"Invalid enum value (.*)", r"cannot be \1"),
)


class ReportError(Exception):
    """A report cannot be read or written. The message names the file and the cause."""


def from_json(cls: type[T], data: Any) -> T:
    """Ignores unknown keys, so that a field can be added without a new schema."""
    try:
        return msgspec.convert(data, cls)
    except msgspec.ValidationError as error:
        raise ReportError(complaint(error, cls.__name__.lower())) from None


def complaint(error: msgspec.ValidationError, root: str = "") -> str:
    """Such as "report.summary.models must be a whole number"."""
    text, _, path = str(error).partition(" - at `$")
    for pattern, words in _COMPLAINTS:
        text = re.sub(f"^{pattern}", words, text)  # type: ignore[call-overload]
    return f"{root}{path.rstrip('`')} {text}".lstrip(". ")


def check_version(document: Any, key: str, newest: int) -> None:
    version = document.get(key) if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ReportError(f'it has no valid "{key}" number, so archdiff did not write it')
    if version > newest:
        raise ReportError(f"it has {key} {version}, which is newer than this archdiff's {newest}; upgrade archdiff")


def parse(data: bytes) -> Any:
    try:
        return json.loads(data)  # given bytes, json skips a BOM
    except (ValueError, RecursionError) as error:
        raise ReportError(f"it is damaged, and no valid JSON ({error})") from None


def write_atomically(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """Readers see the old file or the new one. A durable file also survives a loss of power."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
