"""Write a sheet as an .xlsx workbook that is pleasant to fill in."""

import bisect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jalbounds.core.checks import warn
from jalbounds.data.files.ooxml import escape
from jalbounds.data.files.write import replacing

_NARROWEST, _WIDEST, _LONGEST_TEXT = 12, 70, 32_767
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,9})(\.\d{0,14}[1-9])?")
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
