"""Notice when a table is no longer the one that a loop's row numbers refer to."""

import collections
import functools
import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from jalbounds.data.digests import digest
from jalbounds.data.features.columns import Column
from jalbounds.data.files.table import name_key

# What rounding to seven digits or more can do to a sketch, for each root of the number of rows.
_TOLERANCE = 5e-7
_LONGEST_KEPT_NUMBER = 1e9

Sketch = tuple[float, float, float]
"""A column's typical size, and two weighted sums of its cells."""


def fingerprints(columns: Iterable[Column]) -> dict[str, str]:
    """A digest of what each column means, so that saving the table in another style does not change it."""
    digests: dict[str, str] = {}
    for column in columns:
        if column.is_date:
            content: tuple[object, ...] = ("dates",)  # spreadsheets respell them at every save
        elif column.categories is None:
            content = (np.where(np.isnan(column.values), np.inf, _rounded(column.values)).astype("<f8"),)
        else:
            content = column.values.astype("<i8"), "\0".join(column.categories)
        key = name_key(column.name)
        digests[key] = digest(digests.get(key, ""), *content)
    return digests


def _rounded(values: np.ndarray) -> np.ndarray:
    """Drop the last digits of fractions, as a spreadsheet does. Whole numbers may be identifiers."""
    mantissa, exponent = np.frexp(values)
    shortened = np.ldexp(np.round(mantissa * 2**20), exponent - 20)
    return np.where(values == np.round(values), values, shortened) + 0.0


def sketches(columns: Sequence[Column]) -> dict[str, Sketch]:
    """For the columns that saving with fewer digits can change, numbers that it barely moves.

    No digest can do that: wherever it rounds, some cell lies at the edge.
    """
    found = {}
    for key, column in _of_numbers(columns).items():
        values = column.values[np.isfinite(column.values)]
        if not ((values != np.round(values)) | (np.abs(values) >= _LONGEST_KEPT_NUMBER)).any():
            continue
        size = float(np.median(np.abs(values[values != 0])))
        # In a column that varies only in its last digits, a sort would look like rounding.
        if _levels(values, size).std() > 100 * _TOLERANCE:
            total = _weighted_sum(column.values, size)
            found[key] = size, total.real, total.imag
    return found


def changed_column(old: dict[str, str], sketched: dict[str, Sketch], columns: Sequence[Column]) -> str | None:
    """How `columns` differ from the fingerprints `old` by more than rounding; None if they only add some."""
    new, numbers = fingerprints(columns), _of_numbers(columns)
    escaped = fingerprints(c.escaped or c for c in columns) if any(c.escaped for c in columns) else new
    for key in old:
        if key not in new:
            return f"its column {key!r} is gone"
    for key in old:
        is_same = old[key] in (new[key], escaped[key])
        if not is_same and not (key in numbers and _is_near(numbers[key], sketched.get(key))):
            return f"its rows were sorted, or column {key!r} was edited"
    return None


def _of_numbers(columns: Sequence[Column]) -> dict[str, Column]:
    keys = [name_key(column.name) for column in columns]
    counts = collections.Counter(keys)
    pairs = zip(keys, columns, strict=True)
    return {key: column for key, column in pairs if counts[key] == 1 and column.categories is None}


def _is_near(column: Column, sketch: Sketch | None) -> bool:
    if sketch is None:
        return False
    moved = _weighted_sum(column.values, sketch[0]) - complex(*sketch[1:])
    return abs(moved) <= _TOLERANCE * len(column.values) ** 0.5


def _levels(values: np.ndarray, size: float) -> np.ndarray:
    """A scale on which a change in the last digits is small for every cell, whatever its size."""
    with np.errstate(over="ignore"):
        return np.nan_to_num(np.arcsinh(values / size), nan=1000.0, posinf=2000.0, neginf=-2000.0)


def _weighted_sum(values: np.ndarray, size: float) -> complex:
    """Each row points in a direction of its own, so rounding errors cancel and an edit shows in full."""
    return complex(np.sum(_levels(values, size) * _directions(len(values))))


@functools.lru_cache(maxsize=1)
def _directions(rows: int) -> np.ndarray:
    # From a hash, since NumPy does not promise to keep its random streams.
    turns = np.frombuffer(hashlib.shake_128(b"rows").digest(4 * rows), "<u4") / 2**32
    return np.exp(2j * np.pi * turns)
