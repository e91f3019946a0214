"""Read a feature's column as numbers. Unlike a label, a cell that is in doubt is guessed at."""

import collections
import contextlib
import dataclasses
import math

import numpy as np

from jalbounds.data.cells import distinct, means_no_value
from jalbounds.data.numerals import Numeral, decimal_mark, parse_numeral


@dataclasses.dataclass(frozen=True)
class Numbers:
    """A column read as numbers."""

    values: np.ndarray
    """NaN where the cell is missing or is text."""
    is_text: np.ndarray
    mark: str | None = None


def read_numbers(cells: np.ndarray, mark: str | None, name: str) -> Numbers:
    """Read a column. `mark` is the table's decimal mark, used where the column's own cells leave it open."""
    if cells.dtype.kind in "fiub":
        return Numbers(cells.astype(float), np.zeros(len(cells), bool))
    with contextlib.suppress(ValueError):
        return Numbers(_plain_numbers(cells, mark), np.zeros(len(cells), bool), mark)
    texts, codes = distinct(cells)
    numerals = list(map(parse_numeral, texts))
    mark = decimal_mark(numerals) or mark
    # Only one unit can be dropped: 2 kg and 500 g are not 2 and 500.
    units = collections.Counter(one.unit for one in numerals if one and one.unit)
    allowed = {"", *dict(units.most_common(1))}
    values = np.array(
        [
            _value(one, text, mark, name) if one and one.unit in allowed else _infinity(text)
            for text, one in zip(texts, numerals, strict=True)
        ]
    )
    is_text = np.isnan(values) & ~np.array([means_no_value(text) for text in texts])
    return Numbers(values[codes], is_text[codes], mark)


def _plain_numbers(cells: np.ndarray, mark: str | None) -> np.ndarray:
    """Convert a whole column at once, which is ten times faster; raise `ValueError` if it needs more care."""
    if (np.strings.find(cells[:100], "_") >= 0).any():
        raise ValueError("Python would read the code 2024_01 as a number")
    if mark == ",":
        if (np.strings.find(cells, ".") >= 0).any():
            raise ValueError("points may separate thousands")
        cells = np.strings.replace(cells, ",", ".")
    with contextlib.suppress(ValueError):
        return cells.astype(float)
    short = np.flatnonzero(np.strings.str_len(cells) <= 4)
    texts, codes = distinct(cells[short])
    filled = cells.copy()
    filled[short[np.array([means_no_value(text) for text in texts], bool)[codes]]] = "nan"
    return filled.astype(float)


def _infinity(text: str) -> float:
    return math.inf if text.strip().lstrip("+-").lower() in ("inf", "infinity", "∞") else math.nan


def _value(numeral: Numeral, text: str, mark: str | None, name: str) -> float:
    if numeral.doubtful == "," and mark is None:
        raise ValueError(
            f"{text.strip()!r} in column {name!r} could be {numeral.as_thousands:.15g} or "
            f"{numeral.value:.15g}; save the file with a decimal point and no thousands separators"
        )
    return numeral.value if mark in (None, numeral.doubtful) else numeral.as_thousands
