"""Write .xlsx workbooks: a sheet that is pleasant to fill in, or a table. Text stays text in both."""

import bisect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.core.checks import require, warn
from jalbounds.data.cells import TEXT, as_text, means_no_value
from jalbounds.data.files.ooxml import escape
from jalbounds.data.files.write import replacing

_NARROWEST, _WIDEST, _LONGEST_TEXT = 12, 70, 32_767
_MOST_ROWS, _MOST_COLUMNS = 1_048_576, 16_384
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,9})(\.\d{0,14}[1-9])?")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9][0-9])?")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_workbook(
    path: Path,
    rows: Sequence[Sequence[str]],
    classes: Sequence[str],
    seen: bytes | None,
    *,
    first_output: int | None = None,
) -> None:
    """`rows` begin with the header. Their second column is for the labels, and offers the `classes`.

    In a sheet of runs all cells are numbers, and the columns from the position `first_output` are to fill in.
    """
    import openpyxl
    from openpyxl.styles import Alignment, Font, PatternFill
    from openpyxl.worksheet.datavalidation import DataValidation

    book = openpyxl.Workbook()
    sheet, wrapped = book.active, Alignment(wrap_text=True, vertical="top")
    sheet.title, sheet.freeze_panes = "labels" if first_output is None else "runs", "A2"
    to_fill = [2] if first_output is None else range(first_output + 1, len(rows[0]) + 1)
    for column, texts in enumerate(zip(*rows, strict=True), 1):
        for line, text in enumerate(texts, 1):
            (cell := sheet.cell(line, column)).alignment = wrapped
            if first_output is None or line == 1:
                _put(cell, text, as_text=line == 1 or column == 2)
            elif text:
                # Of a float, openpyxl would write only 16 digits.
                cell.value, cell.data_type = text, "n"
            if line > 1 and column in to_fill:
                cell.fill = PatternFill("solid", fgColor="FFF9DB")
        (title := sheet.cell(1, column)).font = Font(bold=True)
        longest = max(map(len, [*texts, *(classes if column == 2 else ())]))
        sheet.column_dimensions[title.column_letter].width = min(max(longest + 2, _NARROWEST), _WIDEST)
    if classes:
        # On a worksheet of their own: a list in the rule itself can have no comma, and only 255 characters.
        offered = book.create_sheet("classes")
        offered.sheet_state = "hidden"
        for line, name in enumerate(classes, 1):
            _put(offered.cell(line, 1), name, as_text=True)
        source = f"classes!$A$1:$A${len(classes)}"
        rule = DataValidation(type="list", formula1=source, allow_blank=True, showErrorMessage=False)
        rule.add(f"B2:B{len(rows)}")
        sheet.add_data_validation(rule)
    with replacing(path, seen) as file:
        book.save(file.buffer)
    if too_long := [row[0] for row in rows for text in row if _excess(text) > 0]:
        warn(
            f"{len(too_long)} cell(s) of {path}, the first beside {too_long[0]}, are cut at "
            f"{_LONGEST_TEXT:,} letters, the most that a workbook holds; each says so at its end"
        )


def write_table_workbook(path: Path, columns: list[tuple[str, np.ndarray]], decimal_mark: str | None) -> None:
    """Columns of numbers get numbers, and all else is text. It refuses what a workbook would cut."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    require(
        len(columns[0][1]) < _MOST_ROWS and len(columns) <= _MOST_COLUMNS,
        f"a workbook holds at most {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns; write a .csv",
    )
    texts = [as_text(cells) for _, cells in columns]
    for (name, _), cells in zip(columns, texts, strict=True):
        long = cells[np.strings.str_len(cells) > _LONGEST_TEXT // 8].tolist()
        require(
            all(_excess(one) <= 0 for one in long),
            f"{name!r} has a text that is too long for a workbook; write a .csv",
        )
    numbers = [
        _numbers(text, decimal_mark if cells.dtype == TEXT else None)
        for text, (_, cells) in zip(texts, columns, strict=True)
    ]
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("table")
    sheet.freeze_panes = "A2"

    def cell_of(text: str, number: str | None = None) -> Any:
        cell = WriteOnlyCell(sheet, number)
        if number:
            cell.data_type = "n"
        else:
            _put(cell, text, as_text=True)
        return cell

    sheet.append([cell_of(name) for name, _ in columns])
    for row in zip(*texts, strict=True):
        sheet.append(
            [
                cell_of(text, known.get(text)) if text else None
                for text, known in zip(row, numbers, strict=True)
            ]
        )
    with replacing(path, None) as file:
        book.save(file.buffer)


def _numbers(cells: np.ndarray, decimal_mark: str | None) -> dict[str, str]:
    """Each cell with a decimal point; or none if any is a code, such as `007`, or `1.10` beside `1.1`."""
    pointed = {
        text: text.replace(".", "_").replace(",", ".") if decimal_mark == "," else text
        for text in set(cells.tolist())
        if not means_no_value(text)
    }
    are_numbers = all(map(_NUMBER.fullmatch, pointed.values()))
    return pointed if are_numbers and len(set(map(float, pointed.values()))) == len(pointed) else {}


def _put(cell: Any, text: str, *, as_text: bool) -> None:
    """No text becomes a formula. In a cell with the format of text, a typed `01` or `3-4` stays as it is."""
    if not as_text and _PLAIN_NUMBER.fullmatch(text):
        cell.value = float(text)
        return
    cell.number_format = "@" if as_text or text.startswith(("=", "+", "-", "@")) else "General"
    if text:
        cell.value = escape(_NOT_IN_XML.sub(" ", _shortened(text)))
        cell.data_type = "s"


def _excess(text: str) -> int:
    """By how much a text is too long for a cell, which counts a letter beyond 16 bits twice."""
    return len(escape(text).encode("utf-16-le", "surrogatepass")) // 2 - _LONGEST_TEXT


def _shortened(text: str) -> str:
    """The text, or as much of it as a cell holds and a note of the cut."""

    def cut(kept: int) -> str:
        return f"{text[:kept]} [cut here: {len(text) - kept:,} more letters are in the table]"

    if _excess(text) <= 0:
        return text
    lengths = range(min(len(text), _LONGEST_TEXT))
    return cut(bisect.bisect_right(lengths, 0, key=lambda kept: _excess(cut(kept))) - 1)
