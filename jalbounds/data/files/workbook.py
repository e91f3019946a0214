"""Read an .xlsx workbook's cells as its user sees them."""

import contextlib
import dataclasses
import datetime
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.data.cells import TEXT
from jalbounds.data.files import table
from jalbounds.data.files.layout import holds_name
from jalbounds.data.files.ooxml import load_workbook, unescape
from jalbounds.data.files.rows import HEAD_ROWS, NumberedRow, split_header, table_of_rows
from jalbounds.data.files.table import Table, check_row_length, check_size, name_key

_MOST_BYTES = 2**31
"""Once unpacked; and of the cells' text, which a workbook may share between cells."""
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+(\d+):[A-Z]+(\d+))"')
_HIDDEN = re.compile(rb'[<:]row(?=[^>]* (?:hidden="(?:1|true)"|ht="0(?:\.0*)?"))[^>]* r="(\d+)"')
_IN_NAMES = re.compile("_x000D_|_x005F_")


def read_workbook(path: Path, known_column: str | None, worksheet: str | None, *, every_row: bool) -> Table:
    """Read the worksheet of that name; by default the only one, or the only one that has `known_column`."""
    with _opened(path, results=True) as (book, shares_texts):
        sheet = _chosen(path, book, known_column, worksheet)
        merged, hidden, has_formulas = _scan(path, sheet._worksheet_path)
        dates: dict[int, list[int]] = {}
        rows = list(_rows(path, sheet, dates))
        if has_formulas:
            _check_results(path, sheet)
    if not rows:
        raise ValueError(f"{path} is empty")
    used = sorted({position for _, row in rows for position, cell in enumerate(row) if cell})
    check_size(path, len(rows) - HEAD_ROWS, len(used))
    rows = [(line, [row[at] if at < len(row) else "" for at in used]) for line, row in rows]
    header, data = split_header(path, rows[:HEAD_ROWS], known_column, every_row)
    for cells, top, bottom in merged:
        if bottom > top and bottom >= data[0][0] and top <= rows[-1][0]:
            raise ValueError(
                f"{path} has the cells {cells} merged across rows; unmerge them, and fill in each"
            )
    found = table_of_rows(path, header, data, iter(rows[HEAD_ROWS:]), ",", every_row=every_row)
    dated = {used.index(at): [line for line in lines if line >= data[0][0]] for at, lines in dates.items()}
    # They stay, since a loop goes by row number and a filter may be changed at any time.
    if unseen := [line for line, _ in rows if line in hidden and line >= data[0][0]]:
        warn(
            f"{path} has {len(unseen):,} hidden row(s), the first at line {unseen[0]}; they are read like "
            "the others" + ". To leave them out, delete them before a loop begins" * (not every_row)
        )
    first_dates = {at: _cell_name(used[at], lines[0]) for at, lines in dated.items() if lines}
    return dataclasses.replace(_unescaped(found, shares_texts), dates=first_dates)


def _unescaped(found: Table, shares_texts: bool) -> Table:
    """This comes last, so that escapes never decide which lines count as rows."""
    columns, escaped = list(found.columns), {}
    for position, cells in enumerate(found.columns):
        if (rows := np.strings.find(cells, "_x") >= 0).any():
            columns[position] = cells.copy()
            columns[position][rows] = np.array([unescape(text) for text in cells[rows].tolist()], TEXT)
            escaped[position] = np.strings.replace(cells, "x005F_", "") if shares_texts else cells
    # A record holds the columns' names, so only those escapes go that `name_key` sees through.
    names = [_IN_NAMES.sub(lambda one: unescape(one[0]), name).strip() for name in found.names]
    return dataclasses.replace(found, names=tuple(names), columns=tuple(columns), escaped=escaped)


@contextlib.contextmanager
def _opened(path: Path, *, results: bool) -> Iterator[tuple[Any, bool]]:
    """What `load_workbook` gives. With `results`, a formula reads as what it last gave."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MOST_BYTES:
                raise ValueError(f"{path} unpacks to more than {_MOST_BYTES:,} bytes, the limit")
            for part in archive.infolist():
                if part.file_size > table.MAX_ROW_BYTES and part.filename.endswith(".xml"):
                    _scan(path, part.filename)
        with warnings.catch_warnings():
            # Of styles and extensions that it would drop on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            book, shares_texts = load_workbook(path, results=results)
            with contextlib.closing(book):
                yield book, shares_texts
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, OSError) as error:
        raise ValueError(
            f"{path} is not a readable .xlsx workbook ({error}): it is cut short, has a password, or is "
            "another format under that name; open it, and save it again as .xlsx"
        ) from None


def _scan(path: Path, part: str) -> tuple[list[tuple[str, int, int]], set[int], bool]:
    """Check a part's size before it is parsed. Return its merged cells, hidden lines, and use of formulas."""
    hidden: set[int] = set()
    merged, has_formulas, rows, cells, unended, end = [], False, 0, 0, 0, b""
    with zipfile.ZipFile(path) as archive, archive.open(part) as file:
        while chunk := file.read(2**20):
            ends = chunk.count(b"row>")
            rows, cells = rows + ends, cells + chunk.count(b"</c>")
            unended = 0 if ends or b"si>" in chunk else unended + len(chunk)
            check_row_length(path, unended, "in one row, once unpacked", "use a part of it")
            check_size(path, rows - HEAD_ROWS, max(cells // (rows + 1), 1))
            text, end = end + chunk, chunk[-512:]
            hidden.update(map(int, _HIDDEN.findall(text)))
            merged += [(found[1].decode(), int(found[2]), int(found[3])) for found in _MERGED.finditer(text)]
            has_formulas = has_formulas or re.search(rb"[<:]f[ >]", text) is not None
    return merged, hidden, has_formulas


def _chosen(path: Path, book: Any, known_column: str | None, worksheet: str | None) -> Any:
    if worksheet is not None:
        sheets = book.worksheets
        found = [sheet for sheet in sheets if name_key(sheet.title) == name_key(worksheet)]
    else:
        shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets
        heads = {sheet: [row for _, row in itertools.islice(_rows(path, sheet, {}), 10)] for sheet in shown}
        sheets = [sheet for sheet in shown if heads[sheet]] or shown[:1]
        found = [
            sheet for sheet in sheets if any(holds_name(row, known_column) for row in heads[sheet])
        ] or sheets
    if len(found) != 1:
        cause = "several worksheets" if found else f"no worksheet {worksheet!r}"
        names = ", ".join(repr(sheet.title) for sheet in found or sheets)
        raise ValueError(f"{path} has {cause}; name one of {names} with --worksheet")
    return found[0]


def _cells(path: Path, sheet: Any) -> Iterator[tuple[int, tuple]]:
    # The size that a worksheet states of itself may be wrong.
    sheet.reset_dimensions()
    for line, cells in enumerate(sheet.iter_rows(), 1):
        check_size(path, line - HEAD_ROWS, 1)
        yield line, cells


def _rows(path: Path, sheet: Any, dates: dict[int, list[int]]) -> Iterator[NumberedRow]:
    """The rows that are not blank. `dates` is given, for each column, the lines that hold one."""
    size = 0
    for line, cells in _cells(path, sheet):
        row = ["" if cell.value is None else _as_shown(cell) for cell in cells]
        if (size := size + sum(map(len, row)) + 8 * len(row)) > _MOST_BYTES:
            raise ValueError(
                f"{path} holds more than {_MOST_BYTES:,} bytes of text, the limit; use a part of it"
            )
        if any(map(str.strip, row)):
            for position in (at for at, cell in enumerate(cells) if cell.data_type == "d"):
                dates.setdefault(position, []).append(line)
            yield line, row


def _as_shown(cell: Any) -> str:
    """With a number's leading zeros and per cent sign, but never with fewer digits than it has."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if not isinstance(value, int | float):
        return str(value)
    if re.fullmatch(r"[0#.,]+ ?%", form := cell.number_format or ""):
        return f"{100 * value:.15g}%"
    if zeros := re.fullmatch(r"(0+)(?:\.(0+))?", form):
        places = len(zeros[2] or "")
        padded = f"{value:0{len(zeros[1]) + places + bool(places)}.{places}f}"
        if float(padded) == value:
            return padded
    return repr(value).removesuffix(".0")


def _check_results(path: Path, sheet: Any) -> None:
    """A program that writes formulas stores no result with them, or 0 for each."""
    with zipfile.ZipFile(path) as archive:
        stale = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    with _opened(path, results=False) as (book, _):
        lines = zip(_cells(path, book[sheet.title]), _cells(path, sheet), strict=True)
        pairs = (pair for (_, written), (_, read) in lines for pair in zip(written, read, strict=True))
        results = {cell.coordinate: result for cell, result in pairs if cell.data_type == "f"}
    missing = [name for name, result in results.items() if result.value is None and result.data_type == "n"]
    if missing := missing or list(results) * (stale and all(one.value == 0 for one in results.values())):
        raise ValueError(
            f"the formula in cell {missing[0]} of {path} has no stored result; open the file in a "
            "spreadsheet, and save it"
        )


def _cell_name(position: int, line: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(position + 1)}{line}"
