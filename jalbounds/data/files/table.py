"""A table in memory, and the limits on its size."""

import dataclasses
import difflib
import re
import textwrap
from pathlib import Path

import numpy as np

from jalbounds.data.cells import TEXT, as_text, unprotect
from jalbounds.data.labels.classes import fold

MAX_ROWS = 5_000_000
MAX_COLUMNS = 16_000
MAX_CELLS = 200_000_000
_NAMING_CELLS, _LONGEST_CELL = 3, 160
MAX_ROW_BYTES = 2**27

FORMATS_READ = (
    "jalbounds reads CSV, TSV, JSON Lines and JSON arrays of objects in UTF-8 (plain or .gz), .xlsx, "
    "Parquet and .npy"
)


def limit_passed(rows: int, columns: int) -> str | None:
    """The limit that a table of this size is past, in words; None if it is within them all."""
    for count, limit, what in (
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            return f"{limit:,} {what}"
    return None


def most_rows(columns: int) -> int:
    """How many rows a table of this width may have."""
    return min(MAX_ROWS, MAX_CELLS // columns)


def check_size(path: Path, rows: int, columns: int) -> None:
    """Refuse a table that is past a limit. Readers call this as early as they can."""
    if limit := limit_passed(rows, columns):
        raise ValueError(f"{path} has more than {limit}, which is the limit; use a part of it")


def check_row_length(path: Path, length: int, where: str, advice: str) -> None:
    """Refuse a stretch of `length` bytes in which no data row ends."""
    if length > MAX_ROW_BYTES:
        raise ValueError(f"{path} has more than {MAX_ROW_BYTES:,} bytes {where}, the limit; {advice}")


def name_key(name: str) -> str:
    """What two spellings of one column name have in common."""
    # `_x000D_` is how a workbook holds the first half of a line break.
    return re.sub(r"(?:[\s_]|(?<![^\s_])x000d(?![^\s_]))+", " ", fold(unprotect(name))).strip()


def column_names(header: list[str]) -> tuple[str, ...]:
    """The header's names, with `column0`, `column1` and so on where it has none."""
    return tuple(unprotect(name.strip()) or f"column{position}" for position, name in enumerate(header))


@dataclasses.dataclass(frozen=True)
class Table:
    """The data rows of a file. Each column is an array of text, or of numbers where the file has types."""

    path: Path
    names: tuple[str, ...]
    columns: tuple[np.ndarray, ...]
    separator: str = ","
    decimal_mark: str | None = None
    """The point or the comma, where the first rows show which of them the file uses."""
    entries: dict[int, list[np.ndarray]] = dataclasses.field(default_factory=dict)
    """By position, for a column whose text shows lists of numbers: an array for each entry of the lists."""
    unusable: dict[int, str] = dataclasses.field(default_factory=dict)
    """By position, why a column's type keeps it from being a feature."""
    dates: dict[int, str] = dataclasses.field(default_factory=dict)
    """By position, the first cell that a workbook holds as a date."""
    escaped: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)
    """By position, a workbook's cells with their escapes, of which a loop's record may hold the digest."""
    lists: frozenset[int] = frozenset()
    """The positions of the columns whose texts show lists."""
    stray_quotes: tuple[int, int] | None = None
    """The lines of two quotes that seem to have made one cell of the rows between them."""
    places: np.ndarray | None = None
    """For rows that `take` has put in another order: where each stands in the file, or -1 for nowhere."""

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, rows: np.ndarray) -> "Table":
        """These rows. For -1 there are the cells of the last, which only keep its place."""
        places = rows if self.places is None else self.places[rows]
        return dataclasses.replace(
            self,
            columns=tuple(cells[rows] for cells in self.columns),
            entries={at: [cells[rows] for cells in entries] for at, entries in self.entries.items()},
            escaped={at: cells[rows] for at, cells in self.escaped.items()},
            places=None if np.array_equal(places, np.arange(len(rows))) else places,
        )

    @property
    def file_order(self) -> np.ndarray:
        """The rows that stand in the file, as they do there."""
        if self.places is None:
            return np.arange(len(self))
        return np.argsort(self.places)[np.count_nonzero(self.places < 0) :]

    def row_name(self, row: int) -> str:
        """For a message."""
        place = row if self.places is None else self.places[row]
        return f"row {place}" if place >= 0 else f"the former row {row}"

    def described(self, row: int, positions: list[int]) -> str:
        """The row's name, with its cells in the first few of these columns."""
        cells = [
            (self.names[at], str(as_text(self.columns[at][[row]])[0])) for at in positions[:_NAMING_CELLS]
        ]
        shown = (
            f"{name}: {textwrap.shorten(cell, _LONGEST_CELL, placeholder='...')}" for name, cell in cells
        )
        return f"{self.row_name(row)} ({'; '.join(shown)})"

    def check_whole(self) -> None:
        """Refuse a table of which stray quotes have taken rows."""
        if self.stray_quotes:
            raise ValueError(
                f"{self.path} has a stray quote at line {self.stray_quotes[0]}; remove it, or put its cell "
                "in quotes and double those inside. If those lines are one text, save the table as .xlsx"
            )

    def positions(self, name: str) -> list[int]:
        """The columns of that name; other spellings count only if none is exact."""
        exact = [position for position, own in enumerate(self.names) if own == name]
        key = name_key(name)
        return exact or [position for position, own in enumerate(self.names) if name_key(own) == key]

    def find(self, name: str) -> int:
        """The position of a column given by its name, by its position from 0, or as `last`."""
        matches = self.positions(name)
        if len(matches) > 1:
            raise ValueError(
                f"{self.path} has {len(matches)} columns named {name!r}; "
                f"rename one, or give its position ({' or '.join(map(str, matches))})"
            )
        if matches:
            return matches[0]
        if name in ("last", "-1"):
            return len(self.names) - 1
        numbered = re.fullmatch(r"(?:column)?(\d+)", name)
        if numbered and int(numbered[1]) < len(self.names):
            return int(numbered[1])
        listed = ", ".join(self.names[:30]) + (f", ..., {self.names[-1]}" if len(self.names) > 30 else "")
        close = difflib.get_close_matches(name, self.names, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        # Text in a format that we do not know mostly reads as one column.
        formats = f". {FORMATS_READ}" if len(self.names) == 1 else ""
        raise ValueError(f"{self.path} has no column {name!r}.{hint} Its columns are: {listed}{formats}")


def typed_table(path: Path, names: list[str], columns: list[np.ndarray]) -> Table:
    """The table of a file that has types. Whatever is no number becomes text."""
    if not columns or not len(columns[0]):
        raise ValueError(f"{path} has no data rows")
    cells = tuple(column if column.dtype.kind in "fiu" else column.astype(TEXT) for column in columns)
    return Table(path, column_names(names), cells)
