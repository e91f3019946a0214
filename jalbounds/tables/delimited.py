"""Read CSV and its relatives.

This uses Python's reader, not DuckDB's: on ragged rows, open quotes or mixed line ends DuckDB either
stops or drops cells without a word, and a dropped row would put every later label on the wrong row.
"""

import collections
import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from jalbounds.checks import warn
from jalbounds.tables import table
from jalbounds.tables.cells import TEXT
from jalbounds.tables.count import count_data_rows
from jalbounds.tables.formats import open_bytes
from jalbounds.tables.layout import Row, find_header, holds_name, is_footer, is_units_row
from jalbounds.tables.numbers import decimal_mark
from jalbounds.tables.table import FORMATS_READ, Table, check_size

# On a tie the earlier one wins, since commas also occur inside numbers.
_SEPARATORS = "\t;|,"
_HEAD_ROWS = 60
_HEAD_CHARACTERS = 2**24
_FOOTER_ROWS = 2
_BLOCK_CELLS = 20_000

NumberedRow = tuple[int, Row]
"""The line on which a row starts, and its cells."""


def read_delimited(path: Path, known_column: str | None, *, every_row: bool) -> Table:
    """Read a text table. `known_column`, a name expected in the header, helps to find that row."""
    # A row that is too long is refused while counting, in our own words.
    csv.field_size_limit(_HEAD_CHARACTERS + table.MAX_ROW_BYTES)
    separator = _find_separator(_first_lines(path), known_column)
    count_data_rows(path, separator, [], _HEAD_ROWS)  # so that the first rows are safe to parse
    with _open_text(path) as lines:
        records = _records(path, lines, separator)
        head = []
        for record in itertools.islice(records, _HEAD_ROWS):
            check_size(path, 0, sum(map(bool, record[1])))
            head.append(record)
        if not head:
            raise ValueError(f"{path} is empty")
        header, data = _split_header(path, head, known_column, every_row)
        sample = [row for _, row in data]
        titles_and_units = len(head) - len(data) - any(header)
        _check_count(path, separator, header, sample, titles_and_units, every_row)
        body: Iterator[NumberedRow] = itertools.chain(data, records)
        body = body if every_row else _without_footer(path, body, sample)
        cells = _stack(path, header, body, _counted_width(header, sample))
    # A separator at the end of each line makes a column with neither a name nor values.
    # Without a header, that could be the column of labels.
    while (
        any(map(str.strip, header))
        and not header[-1].strip()
        and not np.strings.strip(cells[-1]).astype(bool).any()
    ):
        header, cells = header[:-1], cells[:-1]
    check_size(path, len(cells[0]), len(cells))
    mark = decimal_mark(itertools.islice(itertools.chain.from_iterable(sample), 20_000))
    return Table(path, table.column_names(header), tuple(cells), separator, mark)


def _open_text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig", newline="")


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    with _open_text(path) as file:
        while len(lines) < _HEAD_ROWS and (line := file.readline(_HEAD_CHARACTERS - sum(map(len, lines)))):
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


def _records(path: Path, lines: Iterable[str], separator: str) -> Iterator[NumberedRow]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path} has a stray or unclosed quote in the row at line {line} ({error}); "
            f"correct it, unless the file is in another format. {FORMATS_READ}"
        ) from None


def _split_header(
    path: Path, head: list[NumberedRow], known_column: str | None, every_row: bool
) -> tuple[Row, list[NumberedRow]]:
    rows = [row for _, row in head]
    start, has_header = find_header(rows, known_column)
    if start:
        warn(f"{path}: the table starts at line {head[start][0]}; skipped what is above")
    if not has_header:
        return [""] * max(map(len, rows[start : start + 3])), head[start:]
    body = head[start + 1 :]
    if not body:
        check_size(path, 0, len(rows[start]) - 1)
        raise ValueError(f"{path} has a header but no data rows. {FORMATS_READ}")
    if not every_row and is_units_row(body[0][1], rows[start + 2 :]):
        warn(f"{path}: skipped line {body[0][0]}, which holds units")
        body = body[1:]
    return rows[start], body


def _counted_width(header: Row, sample: list[Row]) -> int:
    """The columns that count against the limits. A separator at the end of each line adds none."""
    last = len(header) - 1
    is_spare = any(header) and not any(cell.strip() for row in [header, *sample] for cell in row[last:])
    return len(header) - is_spare


def _check_count(
    path: Path, separator: str, header: Row, sample: list[Row], skipped: int, every_row: bool
) -> None:
    """Refuse a table that is surely past a limit, before its rows are parsed."""
    width = _counted_width(header, sample)
    check_size(path, 0, width)
    count, end = count_data_rows(path, separator, header, table.most_rows(width) + skipped + _FOOTER_ROWS)
    count -= skipped
    if count > table.most_rows(width) and not every_row:
        last = [row for _, row in _records(path, io.StringIO(end.decode(), newline=""), separator)]
        for row in reversed(last[-_FOOTER_ROWS:]):
            if not is_footer(row, [other for other in sample if other != row] or [header]):
                break
            count -= 1
    check_size(path, count, width)


def _without_footer(path: Path, records: Iterator[NumberedRow], sample: list[Row]) -> Iterator[NumberedRow]:
    last = collections.deque(itertools.islice(records, _FOOTER_ROWS + 1))
    for record in records:
        last.append(record)
        yield last.popleft()
    while len(last) > 1 and is_footer(last[-1][1], [row for row in sample if row is not last[-1][1]]):
        warn(f"{path}: skipped line {last.pop()[0]}, a total or a remark")
    yield from last


def _stack(path: Path, header: Row, records: Iterator[NumberedRow], counted_width: int) -> list[np.ndarray]:
    """One array for each column, built a block of rows at a time to bound memory."""
    width, count = len(header), 0
    short_lines, blocks = [], []
    while block := list(itertools.islice(records, _BLOCK_CELLS // width + 50)):
        rows = []
        for line, row in block:
            if row == header:
                warn(f"{path}: skipped line {line}, which repeats the header")
                continue
            if len(row) != width:
                if any(map(str.strip, row[width:])):
                    raise ValueError(
                        f"line {line} of {path} has {len(row)} cells, but the table has {width} columns; "
                        "put quotes around any cell that holds the separator, "
                        f"unless the file is in another format. {FORMATS_READ}"
                    )
                if any(header[len(row) :]):
                    short_lines.append(line)
                row = (row + [""] * width)[:width]
            rows.append(row)
        count += len(rows)
        check_size(path, count, counted_width)
        blocks.append(np.array(rows, dtype=TEXT).reshape(-1, width))
    if not count:
        raise ValueError(f"{path} has a header but no data rows")
    if short_lines:
        warn(
            f"{path}: {len(short_lines)} row(s) end early, the first at line {short_lines[0]}; "
            "their last cells count as empty"
        )
    return [np.concatenate([block[:, position] for block in blocks]) for position in range(width)]
