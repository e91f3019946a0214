"""Tell a table's header and data from the titles, units and totals around them."""

import re
import statistics

from jalbounds.data.cells import means_no_value
from jalbounds.data.files.table import name_key
from jalbounds.data.labels.classes import fold
from jalbounds.data.numerals import looks_like_number

Row = list[str]

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?")


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_word(cell: str) -> bool:
    return not means_no_value(cell) and not looks_like_number(cell)


def holds_name(row: Row, name: str | None) -> bool:
    """Whether `row` has a cell that could be the header of the column `name`."""
    return name is not None and not looks_like_number(name) and name_key(name) in map(name_key, row)


def _has_numbers(rows: list[Row], position: int) -> bool:
    """Whether numbers far outnumber words in a column."""
    cells = [row[position] for row in rows[:20] if position < len(row)]
    return sum(map(looks_like_number, cells)) > 4 * sum(map(_is_word, cells))


def find_header(head: list[Row], name: str | None) -> tuple[int, bool]:
    """The position of the table's first row among the file's first rows, and whether it is a header."""
    usual = statistics.median(map(_filled, head))
    # Titles and export details fill few cells; a header fills about as many as the data do.
    wide = [position for position, row in enumerate(head) if _filled(row) > usual / 2]
    named = [position for position in wide[:10] if holds_name(head[position], name)]
    if named:
        return max(named, key=lambda position: _filled(head[position])), True
    start = next(position for position in wide if len(head[position]) >= usual)
    first, rest = head[start], head[start + 1 :]
    if [cell for cell in first if cell] == [str(count) for count in range(max(_filled(first), 3))]:
        return start, True  # pandas numbers the columns of an array
    if any(_has_numbers(rest, position) for position in range(len(first))):
        return start, any(_is_word(cell) and _has_numbers(rest, place) for place, cell in enumerate(first))
    recurs = any(a.strip() and a == b for row in rest for a, b in zip(first, row, strict=False))
    return start, not recurs


def is_units_row(row: Row, below: list[Row]) -> bool:
    """Whether the row under the header has only units where the rows below it have numbers."""
    cells = []
    for position, cell in enumerate(row):
        if _has_numbers(below, position):
            if re.match(r"\W*\d", cell):
                return False
            cells.append(cell)
    return any(map(_is_word, cells)) and len(cells) > 1


def is_footer(row: Row, above: list[Row]) -> bool:
    """Whether the last row is a total or a remark, and so no record."""
    position, first = next((position, fold(cell)) for position, cell in enumerate(row) if cell.strip())
    if any(position < len(other) and fold(other[position]) == first for other in above):
        return False
    if _TOTAL.fullmatch(first):
        return True
    alone = _filled(row) == 1 and position == 0 and _is_word(first)
    return alone and ((len(row) == 1 and len(above[0]) > 2) or _has_numbers(above, position))
