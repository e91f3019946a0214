"""Columns of plain numbers in a file: reading them without a guess, and writing them without a loss."""

import math
from collections.abc import Sequence

import numpy as np

from jalbounds.core.checks import require
from jalbounds.data.cells import as_text, unprotect
from jalbounds.data.files.table import Table
from jalbounds.data.labels.classes import fold
from jalbounds.data.labels.quantities import number_text, parse_quantity, settle_marks

FAILED = "failed"
_FAILURES = (FAILED, "nan", "inf", "infinity")


def texts_of(table: Table, position: int) -> list[str]:
    return [unprotect(text.strip()) for text in as_text(table.columns[position]).tolist()]


def row_name(table: Table, row: int) -> str:
    return f"row {row + 1} below the header of {table.path}"


def cell_says(table: Table, row: int, position: int) -> str:
    """Words that name a cell and what it holds."""
    text = texts_of(table, position)[row]
    return f"{row_name(table, row)} has {repr(text) if text else 'nothing'} under {table.names[position]!r}"


def named_columns(table: Table, names: Sequence[str]) -> list[int]:
    """A column of its own for each name. Unlike in `Table.find`, no name stands for a position."""
    positions = []
    for name in names:
        # `T` and `t` may be two inputs, and then neither stands for the other.
        found = [
            at for at in table.positions(name) if table.names[at] == name or table.names[at] not in names
        ]
        require(bool(found), f"{table.path} has no column {name!r}; it needs {', '.join(names)}")
        require(len(found) == 1, f"{table.path} has {len(found)} columns named {name!r}; rename one")
        positions += found
    return positions


def usual_mark(table: Table) -> str:
    """A table with semicolons comes from a country that writes decimal commas, unless it shows points."""
    return table.decimal_mark or ("," if table.separator == ";" else ".")


def read_numbers(table: Table, positions: Sequence[int], *, may_fail: bool = False) -> np.ndarray:
    """`(rows, positions)`, with NaN for an empty cell and, if runs `may_fail`, inf for one that says so."""
    columns = [_column(table, position, may_fail) for position in positions]
    return np.reshape(columns, (len(positions), len(table))).T


def _column(table: Table, position: int, may_fail: bool) -> list[float]:
    texts, quantities = texts_of(table, position), {}
    for text in filter(None, dict.fromkeys(texts)):
        if (quantity := parse_quantity(text)) and not quantity.unit:
            quantities[text] = quantity
        elif not (may_fail and fold(text).lstrip("+-") in _FAILURES):
            others = f", or {FAILED!r} for a run that failed, or nothing while it is running" * may_fail
            raise ValueError(f"{cell_says(table, texts.index(text), position)}; write a plain number{others}")

    def locate(text: str) -> str:
        return f"the column {table.names[position]!r}, in {row_name(table, texts.index(text))},"

    # We write some columns and the user fills in others, so each may have its own mark.
    around = [] if any(one.mark for one in quantities.values()) else [usual_mark(table)]
    values = {"": math.nan} | settle_marks(quantities, around, locate, thousands=False, otherwise="")
    return [values.get(text, math.inf) for text in texts]


def number_cell(value: float, mark: str) -> str:
    """What `read_numbers` reads back as exactly `value`."""
    return "" if math.isnan(value) else FAILED if math.isinf(value) else number_text(value).replace(".", mark)
