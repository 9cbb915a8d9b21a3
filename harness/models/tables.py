"""CSV and Parquet files as columns of numbers or texts."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.harness.config.userfiles import read_text, unknown
from archdiff.harness.errors import UsageError
from archdiff.harness.models import limits
from archdiff.harness.models.reading import damaged, library, read_file

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")
DELIMITERS = "\t;|,"
"""The comma comes last, since a file with another may have decimal commas."""
SNIFFED_CHARACTERS = 1 << 18
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n")
TRUTH = {"true": "1", "false": "0"}
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)", re.ASCII)
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
INDEX_NAME = re.compile(r"|Unnamed: 0|__index_level_\d+__")
"""What pandas and R call the row numbers that they save."""


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    """Without a header, the columns' numbers from 1."""
    columns: Sequence[Any]
    """Texts from a CSV file, and arrays from a Parquet file."""
    lines: Sequence[int]
    """Where each row is in the file."""

    @property
    def data_columns(self) -> list[int]:
        is_index = [bool(INDEX_NAME.fullmatch(name)) and (at == 0 or bool(name)) for at, name in enumerate(self.names)]
        return [at for at in range(len(self.names)) if not is_index[at]]

    def find(self, name: str) -> int | None:
        for spell in (str, lambda text: re.sub(r"[\s_-]+", " ", text.strip().casefold())):
            found = [at for at, own in enumerate(self.names) if spell(own) == spell(name)]
            if len(found) > 1:
                raise UsageError(f"{self.path} has several columns {name!r}. Give --columns their numbers, from 1.")
            if found:
                return found[0]
        return None

    def place_of(self, name: str) -> int:
        if (found := self.find(name)) is not None:
            return found
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise unknown("column", name, self.names, f"--columns, in {self.path}")

    def is_text(self, at: int) -> bool:
        return not isinstance(self.columns[at], np.ndarray) and not all(map(_is_number, self.columns[at]))

    def read(self, places: Sequence[int], dtype: np.dtype) -> np.ndarray:
        """A matrix with a row for each of the table's."""
        return np.column_stack([self._column(at, dtype) for at in places])

    def _column(self, at: int, dtype: np.dtype) -> np.ndarray:
        cells = self.columns[at]
        if dtype.hasobject:
            return np.array(list(map(str, cells)), object)
        if not isinstance(cells, np.ndarray):
            texts = [self._number(at, row) for row in range(len(cells))]
            cells = np.array(list(map(Decimal, texts)), object) if dtype.kind in "iub" else np.array(texts, float)
        if dtype.kind in "iub":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            fits = np.vectorize(lambda x: x == x and low <= x <= high and x == int(x), [bool])(cells.astype(object))
        else:
            with np.errstate(over="ignore"):
                fits = np.isfinite(cells.astype(dtype)) == np.isfinite(cells)
        if not fits.all():
            raise self._bad(at, int(np.argwhere(~fits)[0, 0]), f"is no {dtype}. Correct it")
        return np.array(cells, dtype)

    def _number(self, at: int, row: int) -> str:
        text = _tidy(self.columns[at][row])
        if text in MISSING:
            return "nan"
        if not NUMBER.fullmatch(text):
            raise self._bad(at, row, "is no plain number. Correct it, or choose other columns with --columns")
        if "," in text and not self._has_decimal_commas:
            raise self._bad(at, row, "may have a decimal comma or a separator of thousands. Write it with neither")
        return text.replace(",", ".")

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether no number has a point, and some comma cannot be one between thousands."""
        texts = (_tidy(cell) for cells in self.columns if not isinstance(cells, np.ndarray) for cell in cells)
        marked = [text for text in texts if ("," in text or "." in text) and NUMBER.fullmatch(text)]
        return all("," in text for text in marked) and not all(map(MAYBE_THOUSANDS.fullmatch, marked))

    def _bad(self, at: int, row: int, problem: str) -> UsageError:
        place = f"{'row' if isinstance(self.lines, range) else 'line'} {self.lines[row]}, column {self.names[at]}"
        return UsageError(f"{self.path}, {place}: {str(self.columns[at][row])!r:.60} {problem}.")


def read_table(path: Path) -> Table:
    table = _csv(path) if path.suffix.lower() in TABLE_SUFFIXES[:2] else _parquet(path)
    if not (table.lines and table.data_columns):
        raise UsageError(f"{path} has no rows, and an empty batch proves nothing.")
    return table


def _tidy(cell: str) -> str:
    text = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    return TRUTH.get(text, text)


def _is_number(cell: str) -> bool:
    return _tidy(cell) in MISSING or bool(NUMBER.fullmatch(_tidy(cell)))


def _records(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [(reader.line_num, row) for row in reader if any(map(str.strip, row))]


def _usual_width(records: Sequence[tuple[int, list[str]]]) -> tuple[int, int]:
    """How many rows have it, and the width."""
    return max(((count, width) for width, count in Counter(len(row) for _, row in records).items()), default=(0, 0))


def _csv(path: Path) -> Table:
    read_file(path, limits.TABLE_BYTES)
    text = read_text(path)

    def evenness(delimiter: str) -> int:
        count, width = _usual_width(_records(text[:SNIFFED_CHARACTERS], delimiter))
        return count * (width > 1)

    try:
        delimiter = max(DELIMITERS, key=evenness)
        records = _records(text, delimiter)
        if len(records) > 1 and all(len(row) == 1 for _, row in records[:1]) and _are_decimals(records, delimiter):
            records = _records(text, DELIMITERS[0])
    except csv.Error as error:
        raise damaged(path, "CSV file", error) from error
    width = _usual_width(records)[1]
    start = next((at for at, (_, row) in enumerate(records) if not _is_title(row, width)), 0)
    records = records[start:]
    width = max((at + 1 for _, row in records for at, cell in enumerate(row[:width]) if cell.strip()), default=0)
    for line, row in records:
        if len(row) < width or any(map(str.strip, row[width:])):
            raise UsageError(f"{path}, line {line}: It has {len(row)} cells, and the others have {width}. Correct it.")
    names = [str(at + 1) for at in range(width)]
    if records and _is_header(records[0][1][:width]):
        names = [cell.strip() for cell in records.pop(0)[1][:width]]
    return Table(path, names, [[row[at] for _, row in records] for at in range(width)], [line for line, _ in records])


def _are_decimals(records: Sequence[tuple[int, list[str]]], delimiter: str) -> bool:
    """Under a header of one name, the commas of a single column split nothing."""
    return delimiter == "," and all(NUMBER.fullmatch(",".join(row).strip()) for _, row in records[1:])


def _is_title(row: Sequence[str], width: int) -> bool:
    filled = [cell for cell in row if cell.strip()]
    is_short = len(row) < width or (len(filled) == 1 and width > 1 and bool(row[0].strip()))
    return is_short and not _is_number(filled[0])


def _is_header(row: Sequence[str]) -> bool:
    """pandas numbers the columns that have no names."""
    numbered = [str(at) for at in range(len(row))]
    return not all(map(_is_number, row)) or (len(row) > 1 and list(row) in (numbered, ["", *numbered[:-1]]))


def _parquet(path: Path) -> Table:
    arrow, parquet = (library(name, "pyarrow", path) for name in ("pyarrow", "pyarrow.parquet"))
    try:
        file = parquet.ParquetFile(arrow.BufferReader(read_file(path, limits.TENSOR_BYTES)))
        groups = [file.metadata.row_group(at) for at in range(file.metadata.num_row_groups)]
        cells = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
        limits.within(max(8 * cells, sum(each.total_byte_size for each in groups)), limits.TENSOR_BYTES, str(path))
        table = file.read(use_threads=False)
        columns = list(map(_parquet_column, table.columns))
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise damaged(path, "Parquet file", error) from error
    return Table(path, table.column_names, columns, range(1, table.num_rows + 1))


def _parquet_column(column: Any) -> Any:
    """A list of numbers in each cell stands for several columns."""
    values = column.to_numpy(zero_copy_only=False)
    if values.dtype.kind in "fiub":
        return values
    if len(values) and all(isinstance(e, np.ndarray) and e.dtype.kind in "fiub" for e in values):
        return np.stack(list(values))
    return ["" if value is None else str(value) for value in column.to_pylist()]
