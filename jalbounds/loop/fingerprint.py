"""Notice when a table is no longer the one that a loop's row numbers refer to."""

import hashlib
from collections.abc import Iterable

import numpy as np

from jalbounds.tables.columns import Column
from jalbounds.tables.table import name_key


def digest(*parts: object) -> str:
    """A short hash of arrays' contents and other values' text."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.tobytes() if isinstance(part, np.ndarray) else str(part).encode())
        hashed.update(b"\0")
    return hashed.hexdigest()[:16]


def fingerprints(columns: Iterable[Column]) -> dict[str, str]:
    """A digest of what each column means, so that saving the table again does not change it."""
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
    return (
        np.where(values == np.round(values), values, np.ldexp(np.round(mantissa * 2**20), exponent - 20))
        + 0.0
    )


def describe_change(old: dict[str, str], new: dict[str, str], old_rows: int, new_rows: int) -> str | None:
    """How the table differs from the one on record; None if it only gained columns."""
    if old_rows != new_rows:
        return f"it had {old_rows} rows and now has {new_rows}"
    missing = [name for name in old if name not in new]
    if missing:
        return f"its column {missing[0]!r} is gone"
    changed = [name for name in old if new[name] != old[name]]
    return f"its rows were sorted, or column {changed[0]!r} was edited" if changed else None
