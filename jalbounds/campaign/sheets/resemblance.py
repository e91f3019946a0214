"""Whether the lines of a returned sheet still show the rows that their keys name."""

import decimal
import math
from collections.abc import Mapping, Sequence

import numpy as np

from jalbounds.data.cells import distinct, unprotect
from jalbounds.data.labels.classes import fold


def first_stray_line(
    columns: Sequence[tuple[np.ndarray, np.ndarray]], own: Mapping[int, int]
) -> tuple[int, int] | None:
    """A line that resembles another row more than its `own`, and that row.

    Each of `columns` holds the rows' cells, then the lines'. Spreadsheets respell and round cells, and
    people correct them, so a line need not equal its row.
    """
    if not columns or not own:
        return None
    count = len(columns[0][0])
    read = [_read(np.append(*pair)) for pair in columns]
    codes, values, margins = (np.stack(part, axis=1) for part in zip(*read, strict=True))

    def agreement(rows: slice, line: int) -> np.ndarray:
        near = np.abs(values[rows] - values[count + line]) <= margins[count + line]
        return (near | (codes[rows] == codes[count + line])).sum(axis=1)

    for line, row in own.items():
        (with_own,) = agreement(slice(row, row + 1), line)
        if with_own < len(columns) and (with_all := agreement(slice(count), line)).max() > with_own:
            return line, int(with_all.argmax())
    return None


def _read(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A code for each cell's text, its value, and how far a number that is shown so can lie from that."""
    texts, codes = distinct(np.array([fold(unprotect(text)) for text in cells.tolist()], dtype=object))
    values, margins = np.array([_as_shown(text) for text in texts]).T
    return codes, values[codes], margins[codes]


def _as_shown(text: str) -> tuple[float, float]:
    try:
        number = decimal.Decimal(text.replace(",", "."))
        value, last_digit = float(number), 10.0 ** int(number.as_tuple().exponent)
    except (ArithmeticError, ValueError):
        return math.nan, 0.0
    return value, last_digit / 2 + 4 * math.ulp(value)
