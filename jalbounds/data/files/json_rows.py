"""Read JSON Lines, or a JSON array: one object for each row, whose keys are the columns."""

import dataclasses
import functools
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.core.checks import require
from jalbounds.data.cells import TEXT
from jalbounds.data.files import table
from jalbounds.data.files.formats import LINES_SUFFIXES, OTHER_JSON, inner_suffix, open_bytes
from jalbounds.data.files.table import (
    FORMATS_READ,
    Table,
    check_row_length,
    check_size,
    name_key,
    typed_table,
)


class _Number(str):
    """A number as it was written, so that `1.10` and a long code stay what they are."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number)
_MARK = re.compile(r"\s*(\S?)\s*")
_CHUNK = 2**20


def read_json(path: Path, known_column: str | None, *, is_array: bool) -> Table:
    """A key that a row lacks is an empty cell. A list of numbers gives a column for each entry."""
    columns: dict[str, list[Any]] = {}
    rows = entries = 0
    known = known_column and name_key(known_column)
    with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig") as file:
        for row in (_array if is_array else _lines)(path, file):
            for name, value in row.items():
                cells = columns.setdefault(name, [])
                is_vector = isinstance(value, list) and name_key(name) != known
                cells += [None] * (rows - len(cells)) + [_compact(value) if is_vector else value]
                entries += len(value) if isinstance(value, list) else 0
            rows += 1
            check_size(path, rows, len(columns) + entries // rows)
    if rows == 1 and not is_array and inner_suffix(path) not in LINES_SUFFIXES and _wraps_a_table(row):
        raise ValueError(f"{path} is {OTHER_JSON}; save the table in another format. {FORMATS_READ}")
    names: list[str] = []
    found: list[np.ndarray] = []
    unusable, of_lists = {}, set()
    for name, cells in columns.items():
        cells += [None] * (rows - len(cells))
        lists = [cell for cell in cells if isinstance(cell, np.ndarray)]
        if lists and len(lists) + sum(cell is None for cell in cells) == rows:
            check_size(path, rows, len(names) + (width := max(map(len, lists))))
            block = np.full((width, rows), np.nan)
            for at, cell in enumerate(cells):
                block[: 0 if cell is None else len(cell), at] = () if cell is None else cell
            names, found = names + [f"{name}[{entry}]" for entry in range(width)], found + list(block)
            continue
        if any(isinstance(cell, dict) for cell in cells):
            unusable[len(names)] = "objects"
        if lists or any(isinstance(cell, list) for cell in cells):
            of_lists.add(len(names))
        names.append(name)
        found.append(np.array(list(map(_text, cells)), TEXT))
    read = typed_table(path, names, found)
    return dataclasses.replace(read, decimal_mark=".", unusable=unusable, lists=frozenset(of_lists))


def _wraps_a_table(row: dict[str, Any]) -> bool:
    """Whether a file's only object holds all its rows or columns, and so is no row itself."""
    nested = [value for value in row.values() if isinstance(value, list | dict)]
    return len(nested) == len(row) or any(isinstance(one, list | dict) for value in nested for one in value)


def _lines(path: Path, file: io.TextIOWrapper) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(iter(functools.partial(file.readline, table.MAX_ROW_BYTES + 1), ""), 1):
        check_row_length(path, len(line), f"in line {number}", "put one row in each line")
        if not line.strip():
            continue
        try:
            row = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            row = error
        yield _as_object(row, f"line {number} of {path}")


def _array(path: Path, file: io.TextIOWrapper) -> Iterator[dict[str, Any]]:
    """An array's objects, read a piece at a time so that a file past a limit is refused early."""
    text, at, number = "", 0, 1
    while True:
        mark, error = _MARK.match(text, at), None
        assert mark is not None
        if mark[1] == ("," if number > 1 else "["):
            try:
                row, at = _DECODER.raw_decode(text, mark.end())
            except (ValueError, RecursionError) as caught:
                error = caught
            else:
                yield _as_object(row, f"entry {number} of {path}")
                number += 1
                continue
        # The piece may end in the midst of an entry, or of the spaces around it.
        if (error or mark.end() == len(text)) and (more := file.read(max(_CHUNK, len(text) - at))):
            check_row_length(path, len(text) - at, f"in entry {number}", "shorten or correct it")
            text, at = text[at:] + more, 0
            continue
        if error:
            _as_object(error, f"entry {number} of {path}")
        require(mark[1] == "]", f"after entry {number - 1} of {path}, a comma is missing or it is cut short")
        return require(mark.end() == len(text), f"{path} goes on after its array; put all rows in one")


def _as_object(row: Any, place: str) -> dict[str, Any]:
    if not isinstance(row, dict):
        cause = f" ({getattr(row, 'msg', 'it is nested too deeply')})" if isinstance(row, Exception) else ""
        raise ValueError(f"{place} is not one JSON object{cause}, as each row must be. {FORMATS_READ}")
    return row


def _compact(entries: list[Any]) -> Any:
    are_numbers = entries and all(isinstance(entry, _Number) for entry in entries)
    return np.array(entries, float) if are_numbers else entries


def _text(cell: Any) -> str:
    if cell is None or isinstance(cell, str):
        # Half of a surrogate pair, as a cut-off emoji leaves it, is no text.
        return "" if cell in (None, "NaN") else cell.encode(errors="replace").decode()
    return json.dumps(cell, default=np.ndarray.tolist)
