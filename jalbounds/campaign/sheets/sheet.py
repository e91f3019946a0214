"""The sheet that a person fills in: writing it, and reading it back however it was sorted or saved."""

import collections
import dataclasses
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from jalbounds.campaign.sheets.resemblance import first_stray_line
from jalbounds.campaign.sheets.workbook import write_workbook
from jalbounds.campaign.table.loop import Loop
from jalbounds.core.checks import warn
from jalbounds.data.cells import as_text
from jalbounds.data.digests import digest
from jalbounds.data.features.columns import FREE_TEXT, OWN_PREFIX, why_left_out
from jalbounds.data.files.read import read_table
from jalbounds.data.files.table import Table, name_key
from jalbounds.data.files.write import check_csv_path, check_unchanged, contents, write_csv
from jalbounds.data.labels.classes import fold
from jalbounds.data.labels.texts import label_texts, screenful

KEY, SKIP = f"{OWN_PREFIX}row", f"{OWN_PREFIX}skip"

_MOST_SHOWN, _LONGEST_BESIDE_TEXT = 100, 15
_SKIPPED, _NOT_SKIPPED = ("x", "yes", "y", "true", "1", "skip"), ("", "no", "n", "false", "0")


@dataclasses.dataclass(frozen=True)
class SheetAnswers:
    """What came back in a sheet."""

    labels: dict[int, str]
    skipped: list[int]
    added_columns: list[str]
    """Columns of the person's own, such as notes, which the loop does not keep."""
    decimal_mark: str | None
    cells: dict[int, str]
    """For each labelled row, words that name its cell."""


def _check_code(loop: Loop, row: int) -> str:
    """What a typing slip in a key, or another table's sheet, does not match."""
    return digest(
        loop.record.first_fingerprints or sorted(loop.record.fingerprints.values()), loop.record.target, row
    )[:6]


def _shown_columns(loop: Loop) -> list[int]:
    """Every column or, in a wide table, first those that a person can recognise a row by."""
    names = loop.table.names
    hidden = {loop.position, *(p for name in loop.record.hidden for p in loop.table.positions(name))}
    positions = [p for p, name in enumerate(names) if p not in hidden and not name.startswith(OWN_PREFIX)]
    measured = {c.name for c in loop.columns if c.categories is None and (c.values[:50] % 1).any()}
    # An embedding is a long run of measurements that are named by their number.
    stems = {name: re.sub(r"\d+", "", name) for name in measured}
    has_text = any(why_left_out(column, loop.in_pool) == FREE_TEXT for column in loop.columns)
    sizes, longest = collections.Counter(stems.values()), _LONGEST_BESIDE_TEXT if has_text else _MOST_SHOWN
    readable = [p for p in positions if sizes[stems.get(names[p], "\0")] <= longest]
    positions = readable or positions[:_LONGEST_BESIDE_TEXT]
    return sorted(sorted(positions, key=lambda position: names[position] in measured)[:_MOST_SHOWN])


def describe_row(loop: Loop, row: int) -> str:
    return loop.table.described(row, _shown_columns(loop))


def check_sheet_path(loop: Loop, path: Path) -> None:
    check_csv_path(path, ".xlsx")
    if path.resolve() == loop.file.path.resolve():
        raise ValueError(f"{path} is the loop's record; give --sheet and --loop different files")
    if path.exists() and path.samefile(loop.table.path):
        raise ValueError(f"{path} is the table itself; give the sheet another name")


def replaceable_sheet(loop: Loop, path: Path) -> bytes | None:
    """What is at `path`, which must be nothing or a sheet whose answers are all on record."""
    check_sheet_path(loop, path)
    if not path.exists():
        return None
    seen = contents(path)
    try:
        answers = read_sheet(loop, path)
    except ValueError as error:
        raise ValueError(f"{path} exists and may hold work; give the sheet another name ({error})") from None
    if answers.added_columns:
        raise ValueError(f"{path} has your column {answers.added_columns[0]!r}; give the sheet another name")
    unrecorded = any(not loop.column.holds(row, label, loop.rule) for row, label in answers.labels.items())
    if unrecorded or loop.still_open(answers.skipped):
        raise ValueError(
            f"{path} holds answers that are not on record; hand them in with `jalbounds label`, "
            "or give the new sheet another name"
        )
    return seen


def issue_sheet(loop: Loop, path: Path, rows: Sequence[int], seen: bytes | None) -> None:
    """Save the record, and write `rows`, with any labels that they have, in place of the sheet `seen`."""
    check_unchanged(path, seen)
    # The record goes first: if the sheet is then lost, a repeat writes the same open rows again.
    loop.save()
    table, shown = loop.table, _shown_columns(loop)
    keys = [f"r{row}-{_check_code(loop, row)}-{loop.record.name}" for row in rows]
    cells = [as_text(table.columns[position][list(rows)]).tolist() for position in shown]
    header = [KEY, loop.target, SKIP, *(table.names[position] for position in shown)]
    body = [
        [key, text, "", *rest]
        for key, text, *rest in zip(keys, loop.texts[list(rows)].tolist(), *cells, strict=True)
    ]
    if path.suffix.lower() == ".xlsx":
        # In alphabetical order, which hints at no answer.
        write_workbook(path, [header, *body], loop.rule.classes(loop.labels[loop.labelled]), seen)
    else:
        write_csv(path, [header, *body], table.separator, seen)
    warn_if_open(path)


def warn_if_open(path: Path) -> None:
    if any(path.with_name(name).exists() for name in (f"~${path.name}", f".~lock.{path.name}#")):
        warn(f"{path} is open in a spreadsheet; open it again for the new rows. Any labels you save count")


def rows_to_review(loop: Loop, doubted: Collection[int]) -> list[int]:
    """The training labels that sheets gave: the doubted first, and then the rarest classes, such as slips."""
    rows, counts = (
        [row for row in np.flatnonzero(loop.for_training).tolist() if row in loop.record.labels],
        loop.class_counts,
    )
    return sorted(rows, key=lambda row: (row not in doubted, counts[loop.labels[row]]))


def read_sheet(loop: Loop, path: Path, *, other_loop: bool = False) -> SheetAnswers:
    """The labels, as typed, and the skips in a returned sheet, by the table's row numbers."""
    sheet = read_table(path, KEY, every_row=True)
    if not sheet.positions(KEY):
        raise ValueError(f"{path} has no column {KEY!r}, so it is not a sheet that jalbounds wrote")
    if not sheet.positions(loop.target):
        raise ValueError(f"{path} has no column {loop.target!r} to take labels from")
    # Among semicolons we wrote any points ourselves; whoever typed the labels may use commas.
    decimal_mark = None if (sheet.separator, sheet.decimal_mark) == (";", ".") else sheet.decimal_mark
    # The table may have a second column of the target's name, which then comes later in the sheet.
    labels = label_texts(sheet, sheet.positions(loop.target)[0], loop.record.missing)
    marks = as_text(sheet.columns[sheet.find(SKIP)]) if sheet.positions(SKIP) else [""] * len(sheet)
    own = [name for name in sheet.names if name_key(name).startswith("jalbounds")]
    added = [name for name in sheet.names if name not in own and not loop.table.positions(name)]
    answers, lines, conflicts = SheetAnswers({}, [], added, decimal_mark, {}), {}, []
    for line, (key, label, mark) in enumerate(
        zip(sheet.columns[sheet.find(KEY)], labels, marks, strict=True)
    ):
        if fold(mark) not in _SKIPPED + _NOT_SKIPPED:
            raise ValueError(
                f"in {path}, {key} has {mark!r} under {SKIP}; type x there to skip a row, "
                f"and labels under {loop.target!r}"
            )
        if not label and fold(mark) in _NOT_SKIPPED:
            continue
        row = lines[line] = _row_of(loop, path, str(key), label, other_loop)
        if not label:
            answers.skipped.append(row)
            continue
        answers.cells[row] = f"{key} in {path}"
        if not loop.rule.same(answers.labels.setdefault(row, label), label):
            conflicts.append(f"{key} twice, {answers.labels[row]!r} and {label!r}")
    if conflicts:
        raise ValueError(f"{path} labels rows in two ways; delete one of each pair:{screenful(conflicts)}")
    _check_cells_stayed(loop, sheet, lines)
    return answers


def _row_of(loop: Loop, path: Path, key: str, label: str, other_loop: bool) -> int:
    parts = re.fullmatch(r"r([0-9]{1,9})-(\w+)(?:-(\w+))?", fold(key))
    if not (parts and int(parts[1]) < len(loop.table) and parts[2] == _check_code(loop, int(parts[1]))):
        raise ValueError(
            f"in {path}, the answer {label or 'skip'!r} has {key!r} under {KEY}, which is no row of "
            f"{loop.table.path}: that cell was edited, or the sheet belongs to another table"
        )
    row = int(parts[1])
    is_ours = parts[3] == loop.record.name if parts[3] else row in loop.record.unsigned
    if not (is_ours or other_loop):
        raise ValueError(
            f"{key} in {path} is from another loop than {loop.file.path}. Hand it in there, with --loop; "
            "if that loop is lost, take its labels with --other-loop"
        )
    return row


def _check_cells_stayed(loop: Loop, sheet: Table, lines: dict[int, int]) -> None:
    """Catch a sort of only some columns, after which a key stands beside another row's cells."""
    rows = list(dict.fromkeys([*lines.values(), *loop.record.campaign.asked]))
    place = {row: count for count, row in enumerate(rows)}
    columns = [
        (as_text(loop.table.columns[position][rows]), as_text(sheet.columns[found[0]]))
        for position in _shown_columns(loop)
        if len(found := sheet.positions(loop.table.names[position])) == 1
    ]
    if stray := first_stray_line(columns, {line: place[row] for line, row in lines.items()}):
        raise ValueError(
            f"in {sheet.path}, {sheet.columns[sheet.find(KEY)][stray[0]]} stands beside the cells of row "
            f"{rows[stray[1]]}. Were only some columns sorted? Undo that, and sort whole rows"
        )
