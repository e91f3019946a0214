"""A file of ranges: a box, with a row for each input."""

import contextlib
import warnings
from pathlib import Path

import numpy as np

from jalbounds.campaign.sheets.numbers import cell_says, read_numbers, texts_of
from jalbounds.core.box import Box
from jalbounds.core.checks import require
from jalbounds.data.files.formats import WORKBOOK_SUFFIXES
from jalbounds.data.files.layout import is_footer
from jalbounds.data.files.read import read_table
from jalbounds.data.files.table import Table, name_key
from jalbounds.data.labels.classes import fold
from jalbounds.data.labels.quantities import number_text
from jalbounds.data.numerals import looks_like_number

_HEADERS = {
    "name": ("name", "input", "parameter", "variable"),
    "lower": ("lower", "min", "low", "minimum", "lower bound"),
    "upper": ("upper", "max", "high", "maximum", "upper bound"),
    "scale": ("scale",),
    "whole": ("whole", "integer"),
}
_ROLES = {header: role for role, headers in _HEADERS.items() for header in headers}
_NEEDED = {"name", "lower", "upper"}
_WORDS = {
    "scale": (("log", "logarithmic", "log10"), ("linear", "lin", "")),
    "whole": (("yes", "y", "true", "1", "1.0", "x"), ("no", "n", "false", "0", "0.0", "")),
}


def holds_ranges(table: Table, target: str | None = None, worksheet: str | None = None) -> bool:
    """Whether it has the columns of a file of ranges and no others, and `target` is none of them."""
    if target and len(table.names) <= len(_HEADERS) and sum(map(looks_like_number, table.names)) >= 2:
        # A target that is named like an input has had that input's row taken for the header.
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            table = _table(table.path, worksheet)
    with contextlib.suppress(ValueError):
        if target is not None and table.find(target) >= 0:
            return False
    roles = _roles(table)
    return set(roles) >= _NEEDED and None not in roles and len(set(roles)) == len(roles)


def why_no_ranges(table: Table) -> str:
    """A sentence to end a message with, for a table that only its other columns keep from being one."""
    roles = _roles(table)
    if not (set(roles) >= _NEEDED and None in roles):
        return ""
    return f". If it is a simulator's file of ranges, remove the column {table.names[roles.index(None)]!r}"


def read_ranges(path: Path, worksheet: str | None) -> tuple[Box, Table]:
    """The box, and the table that states it."""
    table = _table(path, worksheet)
    require(
        holds_ranges(table),
        f"as a file of ranges, {path} needs the columns name, lower and upper, and may have scale and whole; "
        f"it has {', '.join(table.names[:30])}",
    )
    at = {role: position for position, role in enumerate(_roles(table)) if role}
    names, ends = texts_of(table, at["name"]), read_numbers(table, [at["lower"], at["upper"]])
    for row, column in np.argwhere(np.column_stack([[not name for name in names], np.isnan(ends)])):
        position = at[("name", "lower", "upper")[column]]
        raise ValueError(f"{cell_says(table, row, position)}; each input needs a name and both ends")
    if len(names) > 1 and is_footer(names[-1:], [[name] for name in names[:-1]]):
        last = cell_says(table, len(names) - 1, at["name"])
        raise ValueError(f"{last}, which reads as a total; remove that row or, if it is an input, move it up")
    log, whole = (_flags(table, at[role], *_WORDS[role]) if role in at else False for role in _WORDS)
    try:
        return Box(ends[:, 0], ends[:, 1], names=names, log=log, whole=whole), table
    except ValueError as error:
        raise ValueError(f"in {path}, {error}") from None


def in_words(box: Box) -> dict[str, str]:
    """Each input's range, by its name. Two boxes are the same if these are, in whatever order."""
    parts = zip(box.names or (), box.lower.tolist(), box.upper.tolist(), box.log, box.whole, strict=False)
    return {
        name: f"from {number_text(low)} to {number_text(high)}{' (log)' * log}{' (whole)' * whole}"
        for name, low, high, log, whole in parts
    }


def _roles(table: Table) -> list[str | None]:
    return [_ROLES.get(name_key(name)) for name in table.names]


def _table(path: Path, worksheet: str | None) -> Table:
    """No row is skipped as a total, since an input may well be named `mean`."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES and worksheet is None:
        # Among several worksheets, the header tells which it is.
        for header in _HEADERS["lower"]:
            with contextlib.suppress(ValueError):
                return read_table(path, header, every_row=True)
    return read_table(path, every_row=True, worksheet=worksheet)


def _flags(table: Table, position: int, yes: tuple[str, ...], no: tuple[str, ...]) -> list[bool]:
    words = [fold(text) for text in texts_of(table, position)]
    for row, word in enumerate(words):
        if word not in yes + no:
            raise ValueError(f"{cell_says(table, row, position)}; write {yes[0]}, {no[0]} or nothing")
    return [word in yes for word in words]
