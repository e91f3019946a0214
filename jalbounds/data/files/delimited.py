"""Read CSV and its relatives.

This uses Python's reader, not DuckDB's: on ragged rows, open quotes or mixed line ends DuckDB either
stops or drops cells without a word, and a dropped row would put every later label on the wrong row.
"""

import collections
import csv
import dataclasses
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from jalbounds.core.checks import warn
from jalbounds.data.files import table
from jalbounds.data.files.count import count_data_rows
from jalbounds.data.files.formats import open_bytes
from jalbounds.data.files.layout import Row, holds_name, is_footer
from jalbounds.data.files.quotes import QuoteWatch
from jalbounds.data.files.rows import (
    FOOTER_ROWS,
    HEAD_ROWS,
    NumberedRow,
    counted_width,
    split_header,
    table_of_rows,
)
from jalbounds.data.files.table import FORMATS_READ, Table, check_size

# On a tie the earlier one wins, since commas also occur inside numbers.
_SEPARATORS = "\t;|,"
_HEAD_CHARACTERS = 2**24


def read_delimited(path: Path, known_column: str | None, *, every_row: bool) -> Table:
    """Read a text table. `known_column`, a name expected in the header, helps to find that row."""
    # A row that is too long is refused while counting, in our own words.
    csv.field_size_limit(_HEAD_CHARACTERS + table.MAX_ROW_BYTES)
    separator = _find_separator(_first_lines(path), known_column)
    count_data_rows(path, separator, [], HEAD_ROWS)  # so that the first rows are safe to parse
    with _open_text(path) as lines:
        watch = QuoteWatch(separator)
        records = _records(path, lines, separator, watch)
        head = []
        for record in itertools.islice(records, HEAD_ROWS):
            check_size(path, 0, sum(map(bool, record[1])))
            head.append(record)
        if not head:
            raise ValueError(f"{path} is empty")
        header, data = split_header(path, head, known_column, every_row)
        sample = [row for _, row in data]
        titles_and_units = len(head) - len(data) - any(header)
        _check_count(path, separator, header, sample, titles_and_units, every_row)
        found = table_of_rows(path, header, data, records, separator, every_row=every_row)
    # A sheet's quotes are ours, and each of its rows names itself.
    if not every_row and (stray := watch.stray(found.columns)):
        warn(f"{path}: lines {stray[0]} to {stray[1]} look like rows, but two quotes make one row of them")
        return dataclasses.replace(found, stray_quotes=stray)
    return found


def _open_text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig", newline="")


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    with _open_text(path) as file:
        while len(lines) < HEAD_ROWS and (line := file.readline(_HEAD_CHARACTERS - sum(map(len, lines)))):
            lines.append(line)
    return lines


def _find_separator(lines: list[str], known_column: str | None) -> str:
    def fit(separator: str) -> tuple[bool, float]:
        rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if any(row)]
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        if 2 * widths.total() <= len(rows) - 4 or not widths:
            return False, 0.0
        named = any(len(row) > 1 and holds_name(row[: table.MAX_COLUMNS], known_column) for row in rows[:10])
        return named, max(widths.values()) / len(rows)

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    if fits[best][1] > 0:
        return best
    return " " if fit(" ")[1] == 1 else ","


def _records(
    path: Path, lines: Iterable[str], separator: str, watch: QuoteWatch | None = None
) -> Iterator[NumberedRow]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if watch and reader.line_num > line:
                watch.see(line, reader.line_num, row)
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path} has a stray or unclosed quote in the row at line {line} ({error}); "
            f"correct it, unless the file is in another format. {FORMATS_READ}"
        ) from None


def _check_count(
    path: Path, separator: str, header: Row, sample: list[Row], skipped: int, every_row: bool
) -> None:
    """Refuse a table that is surely past a limit, before its rows are parsed."""
    width = counted_width(header, sample)
    check_size(path, 0, width)
    count, end = count_data_rows(path, separator, header, table.most_rows(width) + skipped + FOOTER_ROWS)
    count -= skipped
    if count > table.most_rows(width) and not every_row:
        last = [row for _, row in _records(path, io.StringIO(end.decode(), newline=""), separator)]
        for row in reversed(last[-FOOTER_ROWS:]):
            if not is_footer(row, [other for other in sample if other != row] or [header]):
                break
            count -= 1
    check_size(path, count, width)
