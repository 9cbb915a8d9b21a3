"""The dataclasses of a report as JSON values, and back with every type checked."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import sys
import types
import uuid
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from archdiff.reports.results import Finding

T = TypeVar("T")

_FINDING_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


class ReportError(Exception):
    """A report cannot be read. The message names the file and the cause."""


def to_json(value: Any) -> Any:
    """Dataclasses become objects, and tuples lists."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    raise TypeError(f"a report cannot hold a {type(value).__name__}")


def from_json(cls: type[T], data: Any) -> T:
    """Ignores unknown keys, so that a field can be added without a new schema."""
    return _decode(cls, data, cls.__name__.lower())


def checked_id(finding_id: str) -> str:
    """A finding's id names a folder, so it must not be able to name any other."""
    if not _FINDING_ID.fullmatch(finding_id):
        raise ReportError(f"{_brief(finding_id)} is no finding id: an id has only letters, digits, '.', '_' and '-'")
    return finding_id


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


def write_atomically(path: Path, text: str, *, durable: bool = True) -> None:
    """Readers see the old file or the new one. A durable file also survives a loss of power."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _decode(kind: Any, data: Any, where: str) -> Any:
    if kind is Any:
        return data
    if kind in _KINDS:
        if kind is float and type(data) in (int, float) and abs(data) <= sys.float_info.max:
            return float(data)
        if kind is not float and type(data) is kind:
            return data
        raise _wrong(where, _KINDS[kind], data)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        if data not in arguments:
            raise _wrong(where, "one of " + ", ".join(arguments), data)
        return data
    if origin is types.UnionType:  # only ever `X | None`
        return None if data is None else _decode(arguments[0], data, where)
    if origin in (list, tuple):
        return origin(_decode_items(origin, arguments, data, where))
    if not isinstance(data, dict):
        raise _wrong(where, "an object", data)
    if origin is dict:
        return {key: _decode(arguments[1], item, f"{where}[{key!r}]") for key, item in data.items()}
    return _decode_dataclass(kind, data, where)


def _decode_items(origin: type, kinds: tuple[Any, ...], data: Any, where: str) -> list[Any]:
    if not isinstance(data, list):
        raise _wrong(where, "a list", data)
    if origin is list or kinds[-1] is Ellipsis:
        kinds = kinds[:1] * len(data)
    if len(data) != len(kinds):
        raise _wrong(where, f"a list of {len(kinds)}", data)
    return [_decode(kinds[index], item, f"{where}[{index}]") for index, item in enumerate(data)]


def _decode_dataclass(cls: type, data: dict[str, Any], where: str) -> Any:
    values = {}
    for name, kind, required in _fields(cls):
        if name in data:
            values[name] = _decode(kind, data[name], f"{where}.{name}")
        elif required:
            raise ReportError(f'{where} lacks "{name}"')
    if cls is Finding:
        checked_id(values["id"])
    return cls(**values)


@cache
def _fields(cls: type) -> list[tuple[str, Any, bool]]:
    kinds, missing = get_type_hints(cls), dataclasses.MISSING
    return [
        (field.name, kinds[field.name], field.default is missing and field.default_factory is missing)
        for field in dataclasses.fields(cls)
    ]


def _wrong(where: str, wanted: str, data: Any) -> ReportError:
    return ReportError(f"{where} must be {wanted}, not {_brief(data)}")


def _brief(data: Any) -> str:
    text = json.dumps(data, default=repr)
    return text if len(text) <= 60 else text[:57] + "..."
