"""Which of a table's columns go to which of a model's inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from archdiff.harness.errors import UsageError
from archdiff.harness.models.account import Account, listed
from archdiff.harness.models.spec import InputSpec
from archdiff.harness.models.tables import Table
from archdiff.reports.wording import counted


def table_inputs(
    table: Table, specs: Sequence[InputSpec], chosen: Sequence[str], account: Account
) -> dict[str, np.ndarray]:
    """By --columns in order, else by the inputs' names, else all for the one input."""
    named = {spec.name: at for spec in specs if (at := table.find(spec.name)) is not None}
    if chosen and not (len(named) == len(specs) and sorted(named.values()) == sorted(map(table.place_of, chosen))):
        places = _in_order(table, specs, list(map(table.place_of, chosen)))
    elif named and (len(specs) > 1 or _width(specs[0]) == _widths(table, list(named.values()))):
        places = {name: [at] for name, at in named.items()}
    elif len(specs) == 1:
        places = _in_order(table, specs, table.data_columns)
    else:
        raise _ambiguous(table, f"The model has the inputs {listed(spec.name for spec in specs)}")
    found = {}
    for spec in (spec for spec in specs if spec.name in places):
        matrix = table.read(places[spec.name], spec.dtype)
        found[spec.name] = _shaped(spec, matrix)
        names = listed(table.names[at] for at in places[spec.name])
        account.say(f"{spec.name} is the column{'s' * (len(places[spec.name]) > 1)} {names}, as {_word(spec)}.")
        if spec.dtype.kind == "f" and (missing := int(np.isnan(matrix).sum())):
            account.say(f"{counted(missing, 'empty cell')} of {table.path.name} became NaN.")
    used = {at for each in places.values() for at in each}
    if unused := [name or "the first" for at, name in enumerate(table.names) if at not in used]:
        account.say(f"Columns not used: {listed(unused)}.")
    return found


def _word(spec: InputSpec) -> str:
    return "text" if spec.dtype.hasobject else spec.dtype.name


def _row_shape(spec: InputSpec) -> tuple[int, ...] | None:
    """None if a row may have any length."""
    if spec.shape is None:
        return None
    axes = range(0 if len(spec.shape) == 1 and not spec.free(0) and spec.shape != (1,) else 1, len(spec.shape))
    return None if any(map(spec.free, axes)) else tuple(int(spec.shape[axis] or 0) for axis in axes)


def _width(spec: InputSpec) -> int | None:
    return None if (shape := _row_shape(spec)) is None else math.prod(shape)


def _widths(table: Table, places: Sequence[int]) -> int:
    return sum(np.size(table.columns[at][0]) for at in places)


def _in_order(table: Table, specs: Sequence[InputSpec], places: list[int]) -> dict[str, list[int]]:
    widths = [_width(spec) for spec in specs]
    if len(specs) == 1 and widths[0] in (None, _widths(table, places)):
        return {specs[0].name: places}
    if None in widths or sum(filter(None, widths)) != len(places):
        wanted = " + ".join(str(width or "any number of") for width in widths)
        raise _ambiguous(table, f"The model takes {wanted} columns, not {_widths(table, places)}")
    rest = iter(places)
    return {spec.name: [next(rest) for _ in range(width or 0)] for spec, width in zip(specs, widths, strict=True)}


def _ambiguous(table: Table, problem: str) -> UsageError:
    return UsageError(
        f"{problem}. Name the columns of {table.path} with --columns, in the model's order. "
        f"It has: {','.join(table.names):.600}."
    )


def _shaped(spec: InputSpec, matrix: np.ndarray) -> np.ndarray:
    shape = _row_shape(spec)
    return matrix.reshape(len(matrix), *shape) if shape is not None and math.prod(shape) == matrix.shape[1] else matrix
