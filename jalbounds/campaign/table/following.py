"""Follow a loop's rows through changes to its table. Each keeps the position that it first had."""

import dataclasses

import numpy as np

from jalbounds.campaign.storage.file import RecordFile
from jalbounds.campaign.storage.fingerprint import changed_column
from jalbounds.campaign.storage.known_rows import KnownColumn, KnownRows
from jalbounds.campaign.storage.record import Record
from jalbounds.core.checks import warn
from jalbounds.data.cells import TEXT, as_text
from jalbounds.data.features.columns import OWN_PREFIX, Column, read_column
from jalbounds.data.files.table import Table, name_key
from jalbounds.data.labels.texts import label_texts, screenful
from jalbounds.data.matching import ColumnPair, changed_rows, matched_rows, unmatched, without_renumbering


def read_columns(table: Table, record: Record) -> dict[int, Column]:
    """By position, all but the target and the columns that an export added."""
    target = table.find(record.target)
    return {
        at: read_column(table, at)
        for at, name in enumerate(table.names)
        if at != target and not name.startswith(OWN_PREFIX)
    }


def change_in(columns: list[Column], rows: int, record: Record) -> str | None:
    """How a table differs from the record's; None if it has the same rows in the same order."""
    if rows != record.rows:
        return f"it had {record.rows} rows and now has {rows}"
    return changed_column(_own(record), record.sketches, columns)


def _own(record: Record) -> dict[str, str]:
    ignored = set(map(name_key, record.ignored))
    return {key: value for key, value in record.fingerprints.items() if key not in ignored}


def in_loop_order(
    table: Table, columns: dict[int, Column], record: Record, file: RecordFile, change: str
) -> Table:
    """The record's rows, deleted ones too, and then any new ones. It names labelled rows that changed."""
    known = KnownRows.read(file.beside("rows"), record) or _first_rows(table, record)
    if known is None:
        raise _refusal(
            table, file, f"{change}, and there is no {file.beside('rows').name} to find its rows by"
        )
    count, own, pairs, olds = record.rows, _own(record), [], dict[int, KnownColumn]()
    if lacking := own.keys() - {name_key(column.name) for column in columns.values()}:
        raise _refusal(table, file, f"its column {min(lacking)!r} is gone")
    for at, new in columns.items():
        same = [one for one in known.columns if name_key(one.name) == name_key(new.name)]
        earlier = sum(name_key(one.name) == name_key(new.name) for one in olds.values())
        if not (old := next(iter(same[earlier:]), None)):
            continue
        is_own = name_key(new.name) in own
        if (old.categories is None) == (new.categories is None) and len(old.entries) == len(new.entries):
            olds[at] = old
            pairs += [ColumnPair.of(old.first(count), new, is_own=is_own)] * (new.name not in record.hidden)
        elif is_own and not old.is_date:
            raise _refusal(table, file, f"its column {new.name!r} holds another kind of value")
    if not pairs:
        raise _refusal(table, file, change)
    target = table.find(record.target)
    labels = KnownColumn.of_labels(label_texts(table, target, record.missing)).first(len(table))
    label_pair = ColumnPair.of(known.labels.first(count), labels, is_own=False)
    pairs = without_renumbering(pairs, label_pair)
    places = matched_rows(pairs, label_pair)
    lost = np.setdiff1d(np.flatnonzero(places < 0), record.deleted or [])
    if 2 * len(lost) > count - len(record.deleted or []) and len(unmatched(places, len(table))):
        raise _refusal(table, file, f"{len(lost):,} of its {count:,} rows were edited or replaced")

    given = known.labels.cells(np.arange(count), np.zeros(0, TEXT), None)
    had = {row: str(given[row]) for row in np.flatnonzero(given != "").tolist()} | record.labels
    changed = changed_rows(pairs, places, np.intersect1d(lost, [*had, *record.campaign.asked]).astype(int))
    places[list(changed)] = list(changed.values())
    whole = _with_deleted(
        table, np.append(places, unmatched(places, len(table))), olds | {target: known.labels}, columns
    )
    _name(
        whole,
        target,
        {row: had[row] for row in changed if row in had},
        "changed after they were labelled. Each keeps its label; check it",
    )
    gone = {row: had[row] for row in lost.tolist() if row in had and row not in changed}
    _name(
        whole, target, gone, f"deleted, or changed beyond recognition. Their labels are kept in {file.path}"
    )
    record.deleted = np.flatnonzero(places < 0).tolist() or None
    return whole


def _first_rows(table: Table, record: Record) -> KnownRows | None:
    """Without a copy, a table can still be seen to have only grown."""
    if len(table) <= record.rows:
        return None
    first = table.take(np.arange(record.rows))
    columns = list(read_columns(first, record).values())
    labels = label_texts(first, first.find(record.target), record.missing)
    return None if change_in(columns, record.rows, record) else KnownRows.of(record.name, columns, labels)


def _refusal(table: Table, file: RecordFile, change: str) -> ValueError:
    return ValueError(
        f"{table.path} has changed since its loop began: {change}. The labels are safe in {file.path}. First "
        "undo the change or restore a copy. To make it after that, run `jalbounds export` and begin a new "
        "loop on the export"
    )


def _with_deleted(
    table: Table, places: np.ndarray, olds: dict[int, KnownColumn], columns: dict[int, Column]
) -> Table:
    """In a column that the copy lacks, a deleted row has any other row's cell."""
    whole, gone = table.take(places), np.flatnonzero(places < 0)

    def filled(cells: np.ndarray, old: KnownColumn, mark: str | None) -> np.ndarray:
        old_cells = old.cells(gone, cells, mark)
        cells = as_text(cells) if old_cells.dtype == TEXT else cells.astype(np.result_type(cells, old_cells))
        cells[gone] = old_cells
        return cells

    if not len(gone):
        return whole
    cells, entries = list(whole.columns), dict(whole.entries)
    for at, old in olds.items():
        cells[at] = filled(
            cells[at], old, table.decimal_mark or (columns[at].mark if at in columns else None)
        )
        if old.entries:
            entries[at] = [filled(*pair, None) for pair in zip(entries[at], old.entries, strict=True)]
    return dataclasses.replace(whole, columns=tuple(cells), entries=entries)


def _name(table: Table, target: int, labels: dict[int, str], what: str) -> None:
    shown = [at for at in range(len(table.names)) if at != target]
    if lines := [f"{table.described(row, shown)}, labelled {label!r}" for row, label in labels.items()]:
        warn(f"{len(lines)} labelled row(s) of {table.path} were {what}:{screenful(lines)}")
