"""Notice two stray quotes that make one cell of all the rows between them.

Such a file is valid CSV, so only the look of the cell's lines tells it from a text with line breaks.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np

from jalbounds.data.files.layout import Row

_MANY_LINES, _SHARE, _REFERENCE_ROWS = 10, 0.8, 20_000
_LINE_END = re.compile(r"\r\n?|\n")


@dataclasses.dataclass(frozen=True)
class _Span:
    """A row of several lines, each of which could be a row."""

    first: int
    last: int
    rows: list[Row]
    quoted: set[int]
    """The columns in which the quote opens and closes."""


class QuoteWatch:
    """Show it each row that takes several lines, and then ask for `stray`."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._spans: list[tuple[int, int, Row]] = []

    def see(self, first: int, last: int, row: Row) -> None:
        # A file with this many is one of texts with line breaks, and keeping them all would double it.
        if len(self._spans) < 1_000:
            self._spans.append((first, last, row))

    def stray(self, columns: Sequence[np.ndarray]) -> tuple[int, int] | None:
        """The lines of the first pair of stray quotes in the table that was read as these `columns`."""
        spans = [span for one in self._spans if (span := self._as_rows(*one, len(columns)))]
        if not spans:
            return None
        sample = [cells[:: len(cells) // _REFERENCE_ROWS + 1].tolist() for cells in columns]
        lines = [[cell.strip() for cell in cells if not _LINE_END.search(cell)] for cells in sample]
        kinds = [_Kind(cells) for cells in lines]
        # A program that puts quotes where they are needed leaves no stray ones.
        quotes_well = len(spans) < len(self._spans) or any(self._separator in c for one in lines for c in one)
        for span in spans:
            is_long = len(span.rows) >= _MANY_LINES
            if len(columns) == 1:
                is_stray = is_long and len(self._spans) == 1 and len(columns[0]) > _MANY_LINES
            elif quotes_well:
                is_stray = is_long and 2 * len(spans) >= len(self._spans) and _resembles(span, kinds)
            else:
                is_stray = is_long or self._separator == "\t" or _resembles(span, kinds)
            if is_stray:
                return span.first, span.last
        return None

    def _as_rows(self, first: int, last: int, row: Row, width: int) -> _Span | None:
        lines = _LINE_END.split(self._separator.join(row))
        rows = [line.split(self._separator) for line in lines if line.strip()]
        fitting = [cells for cells in rows if len(cells) >= width and not "".join(cells[width:]).strip()]
        if len(fitting) < max(_SHARE * len(rows), 2):
            return None
        opens = next(at for at, cell in enumerate(row) if _LINE_END.search(cell))
        return _Span(first, last, fitting, {opens, width - len(row) + opens})


class _Kind:
    """What a column's cells are like: a few values, or a few patterns of letters and digits, or anything."""

    def __init__(self, cells: list[str]) -> None:
        self._cells, self._values = cells, set(cells)

    @functools.cached_property
    def _patterns(self) -> set[str]:
        return set(map(_pattern, self._values))

    def holds(self, cell: str) -> bool:
        few = len(self._cells) / 4
        if len(self._values) <= few and not any(map(str.isdigit, cell)):
            return cell in self._values
        return len(self._patterns) > few or _pattern(cell) in self._patterns


def _pattern(cell: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", cell))


def _resembles(span: _Span, kinds: list[_Kind]) -> bool:
    """Whether the span's lines have cells like those of the other rows."""
    others = [at for at in range(len(kinds)) if at not in span.quoted]
    alike = sum(all(kinds[at].holds(row[at].strip()) for at in others) for row in span.rows)
    return alike >= _SHARE * len(span.rows)
