"""The sheet that a person fills in: writing it, and reading it back however it was sorted or saved."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jalbounds.loop.fingerprint import digest
from jalbounds.loop.study import OWN_PREFIX, Study
from jalbounds.tables.cells import as_text, distinct, fold, unprotect
from jalbounds.tables.labels import label_texts, same_label
from jalbounds.tables.read import read_table
from jalbounds.tables.table import Table, name_key
from jalbounds.tables.write import check_csv_path, write_csv

KEY, SKIP = f"{OWN_PREFIX}row", f"{OWN_PREFIX}skip"

_MOST_SHOWN = 100
_SKIPPED, _NOT_SKIPPED = ("x", "yes", "y", "true", "1", "skip"), ("", "no", "n", "false", "0")


@dataclasses.dataclass(frozen=True)
class Answers:
    """What came back in a sheet."""

    labels: dict[int, str]
    skipped: list[int]
    added_columns: list[str]
    """Columns of the person's own, such as notes, which the loop does not keep."""


def _row_key(study: Study, row: int) -> str:
    """A row's number with a check code, which a typing slip or another table's sheet does not match."""
    return f"r{row}-{digest(sorted(study.record.fingerprints.values()), study.record.target, row)[:6]}"


def _shown_columns(study: Study) -> list[int]:
    """Every column or, in a wide table, first those that a person can recognise a row by."""
    names = study.table.names
    positions = [p for p, name in enumerate(names) if p != study.position and not name.startswith(OWN_PREFIX)]
    measured = {c.name for c in study.columns if c.categories is None and (c.values[:50] % 1).any()}
    return sorted(sorted(positions, key=lambda position: names[position] in measured)[:_MOST_SHOWN])


def check_sheet_path(study: Study, path: Path) -> None:
    """Refuse to write over anything except one of this loop's sheets whose answers are all on record."""
    check_csv_path(path)
    if not path.exists():
        return
    if path.samefile(study.table.path):
        raise ValueError(f"{path} is the table itself; give the sheet another name")
    try:
        answers = read_sheet(study, path)
    except ValueError as error:
        raise ValueError(
            f"{path} exists and may hold work, so give the sheet another name ({error})"
        ) from None
    if answers.added_columns:
        raise ValueError(
            f"{path} has your column {answers.added_columns[0]!r}; give the new sheet another name"
        )
    unrecorded = any(not same_label(study.texts[row], label) for row, label in answers.labels.items())
    if unrecorded or study.still_open(answers.skipped):
        raise ValueError(
            f"{path} holds answers that are not on record; hand them in with `jalbounds label`, "
            "or give the new sheet another name"
        )


def write_sheet(study: Study, path: Path, rows: Sequence[int]) -> None:
    """Write `rows` with an empty label column."""
    table, shown = study.table, _shown_columns(study)
    cells = [as_text(table.columns[position][list(rows)]).tolist() for position in shown]
    header = [KEY, study.target, SKIP, *(table.names[position] for position in shown)]
    body = [[_row_key(study, row), "", "", *rest] for row, *rest in zip(rows, *cells, strict=True)]
    write_csv(path, [header, *body], table.separator)


def read_sheet(study: Study, path: Path) -> Answers:
    """The labels and skips in a returned sheet, by the table's row numbers."""
    sheet = read_table(path, KEY)
    if not sheet.positions(KEY):
        raise ValueError(f"{path} has no column {KEY!r}, so it is not a sheet that jalbounds wrote")
    if not sheet.positions(study.target):
        raise ValueError(f"{path} has no column {study.target!r} to take labels from")
    if sheet.separator == ";" and sheet.decimal_mark == ".":
        # We wrote those points; whoever typed the labels may use commas.
        sheet = dataclasses.replace(sheet, decimal_mark=None)
    # The table may have a second column of the target's name, which then comes later in the sheet.
    labels = label_texts(sheet, sheet.positions(study.target)[0], study.record.task)
    marks = as_text(sheet.columns[sheet.find(SKIP)]) if sheet.positions(SKIP) else [""] * len(sheet)
    added = [
        name
        for name in sheet.names
        if not (name_key(name).startswith("jalbounds") or study.table.positions(name))
    ]
    answers, lines = Answers({}, [], added), {}
    for line, (key, label, mark) in enumerate(
        zip(sheet.columns[sheet.find(KEY)], labels, marks, strict=True)
    ):
        if fold(mark) not in _SKIPPED + _NOT_SKIPPED:
            raise ValueError(
                f"in {path}, {key} has {mark!r} under {SKIP}; type x there to skip a row, "
                f"and labels under {study.target!r}"
            )
        if not label and fold(mark) in _NOT_SKIPPED:
            continue
        row = lines[line] = _row_of(study, path, str(key), label)
        if not label:
            answers.skipped.append(row)
        elif not same_label(answers.labels.setdefault(row, label), label):
            raise ValueError(f"{path} labels {key} twice, as {answers.labels[row]!r} and as {label!r}")
    _check_cells_stayed(study, sheet, lines)
    return answers


def _parse_key(study: Study, key: str) -> int | None:
    parts = re.fullmatch(r"r(\d+)-\w+", fold(key))
    row = int(parts[1]) if parts else len(study.table)
    return row if row < len(study.table) and fold(key) == _row_key(study, row) else None


def _row_of(study: Study, path: Path, key: str, label: str) -> int:
    row = _parse_key(study, key)
    if row is None:
        raise ValueError(
            f"in {path}, the answer {label or 'skip'!r} has {key!r} under {KEY}, which is no row of "
            f"{study.table.path}: that cell was edited, or the sheet belongs to another table"
        )
    return row


def _comparable(text: str) -> str:
    """A cell without what a spreadsheet changes on saving."""
    text = fold(unprotect(text))
    try:
        return f"{float(text.replace(',', '.')):.8g}"
    except ValueError:
        return text


def _check_cells_stayed(study: Study, sheet: Table, lines: dict[int, int]) -> None:
    """Catch a sort of only some columns, after which a key stands beside another row's cells.

    Spreadsheets respell cells and people correct them, so a line need not equal its row. It must only
    resemble that row at least as much as any other row that was asked for.
    """
    asked = [row for audit in study.record.audits for row in audit.asked]
    rows = list(dict.fromkeys([*lines.values(), *study.picked, *asked]))
    pairs = []
    for position in _shown_columns(study):
        found = sheet.positions(study.table.names[position])
        if len(found) == 1 and lines:
            both = [*as_text(study.table.columns[position][rows]), *as_text(sheet.columns[found[0]])]
            pairs.append(distinct(np.array(list(map(_comparable, both)), dtype=object))[1])
    if not pairs:
        return
    expected, returned = np.split(np.stack(pairs, axis=1), [len(rows)])
    place = {row: count for count, row in enumerate(rows)}
    for line, row in lines.items():
        own = np.count_nonzero(expected[place[row]] == returned[line])
        if own < len(pairs) and (agreement := (expected == returned[line]).sum(axis=1)).max() > own:
            raise ValueError(
                f"in {sheet.path}, {_row_key(study, row)} stands beside the cells of row "
                f"{rows[agreement.argmax()]}. Were only some columns sorted? Undo that, and sort whole rows"
            )
