"""From the rows of a text table or a worksheet to a `Table`, without what stands around the data."""

import collections
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.data.cells import TEXT
from jalbounds.data.files.layout import Row, find_header, is_footer, is_units_row
from jalbounds.data.files.table import FORMATS_READ, Table, check_size, column_names
from jalbounds.data.numerals import decimal_mark, parse_numeral

HEAD_ROWS, FOOTER_ROWS = 60, 2
_BLOCK_CELLS = 20_000

NumberedRow = tuple[int, Row]
"""The line on which a row starts, and its cells."""


def table_of_rows(
    path: Path,
    header: Row,
    data: list[NumberedRow],
    rest: Iterator[NumberedRow],
    separator: str,
    *,
    every_row: bool,
) -> Table:
    """`header` and `data` are from `split_header`, and the `rest` follows them."""
    sample = [row for _, row in data]
    body: Iterator[NumberedRow] = itertools.chain(data, rest)
    body = body if every_row else _without_footer(path, body, sample)
    cells = _stack(path, header, body, counted_width(header, sample))
    # A separator at the end of each line makes a column with neither a name nor values.
    # Without a header, that could be the column of labels.
    while (
        any(map(str.strip, header))
        and not header[-1].strip()
        and not np.strings.strip(cells[-1]).astype(bool).any()
    ):
        header, cells = header[:-1], cells[:-1]
    check_size(path, len(cells[0]), len(cells))
    mark = decimal_mark(map(parse_numeral, itertools.islice(itertools.chain.from_iterable(sample), 20_000)))
    return Table(path, column_names(header), tuple(cells), separator, mark)


def split_header(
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


def counted_width(header: Row, sample: list[Row]) -> int:
    """The columns that count against the limits. A separator at the end of each line adds none."""
    last = len(header) - 1
    is_spare = any(header) and not any(cell.strip() for row in [header, *sample] for cell in row[last:])
    return len(header) - is_spare


def _without_footer(path: Path, records: Iterator[NumberedRow], sample: list[Row]) -> Iterator[NumberedRow]:
    last = collections.deque(itertools.islice(records, FOOTER_ROWS + 1))
    for record in records:
        last.append(record)
        yield last.popleft()
    while len(last) > 1 and is_footer(last[-1][1], [row for row in sample if row is not last[-1][1]]):
        warn(f"{path}: skipped line {last.pop()[0]}, a total or a remark")
    yield from last


def _stack(path: Path, header: Row, records: Iterator[NumberedRow], counted: int) -> list[np.ndarray]:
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
        check_size(path, count, counted)
        blocks.append(np.array(rows, dtype=TEXT).reshape(-1, width))
    if not count:
        raise ValueError(f"{path} has a header but no data rows")
    if short_lines:
        warn(
            f"{path}: {len(short_lines)} row(s) end early, the first at line {short_lines[0]}; "
            "their last cells count as empty"
        )
    return [np.concatenate([block[:, position] for block in blocks]) for position in range(width)]
