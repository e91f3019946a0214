"""Read JSON Lines: one object in each line, whose keys are the columns."""

import dataclasses
import functools
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.tables import table
from jalbounds.tables.cells import TEXT
from jalbounds.tables.formats import open_bytes
from jalbounds.tables.table import Table, check_row_length, check_size, typed_table


class _Number(str):
    """A number as it was written, so that `1.10` and a long code stay what they are."""


def read_json_lines(path: Path) -> Table:
    """A key that a line lacks is an empty cell. A list of numbers gives a column for each entry."""
    columns: dict[str, list[Any]] = {}
    rows = entries = 0
    with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(functools.partial(file.readline, table.MAX_ROW_BYTES + 1), ""), 1):
            check_row_length(path, len(line), f"in line {number}", "put one row in each line")
            if not line.strip():
                continue
            for name, value in _parsed(path, number, line).items():
                cells = columns.setdefault(name, [])
                cells += [None] * (rows - len(cells)) + [_compact(value)]
                entries += len(value) if isinstance(value, list) else 0
            rows += 1
            check_size(path, rows, len(columns) + entries // rows)
    names: list[str] = []
    found: list[np.ndarray] = []
    unusable = {}
    for name, cells in columns.items():
        cells += [None] * (rows - len(cells))
        lists = [cell for cell in cells if isinstance(cell, np.ndarray)]
        if lists and len(lists) + sum(cell is None for cell in cells) == rows:
            check_size(path, rows, len(names) + (width := max(map(len, lists))))
            block = np.full((width, rows), np.nan)
            for row, cell in enumerate(cells):
                block[: 0 if cell is None else len(cell), row] = () if cell is None else cell
            names, found = names + [f"{name}[{entry}]" for entry in range(width)], found + list(block)
            continue
        if any(isinstance(cell, dict) for cell in cells):
            unusable[len(names)] = "objects"
        names.append(name)
        found.append(np.array(list(map(_text, cells)), TEXT))
    return dataclasses.replace(typed_table(path, names, found), decimal_mark=".", unusable=unusable)


def _parsed(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        row = json.loads(line, parse_int=_Number, parse_float=_Number, parse_constant=_Number)
    except (ValueError, RecursionError) as error:
        row = getattr(error, "msg", "it is nested too deeply")
    if not isinstance(row, dict):
        cause = f" ({row})" if type(row) is str else ""
        raise ValueError(
            f"line {number} of {path} is not one JSON object{cause}; JSON Lines has one in each line"
        )
    return row


def _compact(value: Any) -> Any:
    is_vector = isinstance(value, list) and value and all(isinstance(entry, _Number) for entry in value)
    return np.array(value, float) if is_vector else value


def _text(cell: Any) -> str:
    if cell is None or isinstance(cell, str):
        # Half of a surrogate pair, as a cut-off emoji leaves it, is no text.
        return "" if cell in (None, "NaN") else cell.encode(errors="replace").decode()
    return json.dumps(cell, default=np.ndarray.tolist)
