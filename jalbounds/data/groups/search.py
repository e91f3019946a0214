"""The groups of a table: those that the user names, or else a repeated identifier, copies and near copies."""

import functools
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from jalbounds.core.checks import require, warn
from jalbounds.data.arrays import TableLike, count_rows, spaced, to_numpy
from jalbounds.data.features.columns import FREE_TEXT, OWN_PREFIX, Column, why_left_out
from jalbounds.data.features.sparse import as_sparse, check_sparse, is_reduced
from jalbounds.data.frames import Frame, columns_of, index_names, number_matrix, parsed, without_column
from jalbounds.data.groups.equal import EqualRows
from jalbounds.data.groups.identifiers import by_column, by_identifier, counts_repeats
from jalbounds.data.groups.near import near_copies, nearest_rows
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.shared import only, with_shared_cells
from jalbounds.data.groups.texts import projected, text_copies
from jalbounds.data.labels.classes import label_key
from jalbounds.data.labels.missing import is_missing
from jalbounds.data.large import LargeMatrix, Matrix, is_large, spaced_rows

GROUP = f"{OWN_PREFIX}group"
"""The column in which an export carries its loop's groups."""

__all__ = ["columns_of", "without_column"]

_COPIES = "copies and near copies of a row"
_MOST_COMPARED, _MANY_VALUES, _FEW_ENTRIES = 8192, 0.4, 3
_USUAL_VALUE = 0.1
_MOST_COMMON_ROWS, _COMMON_SHARE, _COMMON_SIZE, _NOTABLE_SHARE = 20, 0.01, 10, 0.1


def groups_of(X: TableLike, groups: TableLike | str | bool | None) -> Groups:
    """What a `groups=` argument says of `X`: an entry for each row, a column's name, False, or None."""
    rows = count_rows(X)
    if isinstance(groups, Groups):
        return groups
    if groups is None or groups is True:
        return _found_in(X)
    if groups is False or (isinstance(groups, str) and not groups):
        return Groups.of_single_rows(rows, stated=True)
    if not isinstance(groups, str | int):
        return stated_groups(groups, rows)
    named = [one for one in columns_and_index(X) if one.name == str(groups)]
    require(bool(named), f"groups names the column {groups!r}, which X does not have")
    return stated_column(named[0])


def columns_and_index(X: TableLike) -> list[Column]:
    """All that could name a row's group."""
    return [*frame.columns, *frame.index] if (frame := _as_frame(X)) else []


def stated_groups(groups: TableLike, rows: int) -> Groups:
    return Groups.of(group_keys(groups, rows), "rows with the same entry in groups", stated=True)


def group_keys(groups: TableLike, rows: int) -> np.ndarray:
    """From one name or number for each of so many rows."""
    keys = np.array(groups, object) if isinstance(groups, list | tuple) else to_numpy(groups)
    require(
        keys.shape in ((rows,), (rows, 1)),
        f"groups must have one entry for each of the {rows} rows, got shape {keys.shape}",
    )
    gaps = is_missing(keys := keys.reshape(rows))
    require(not gaps.any(), f"groups has no entry for row {gaps.argmax()}; give every row a group")
    if keys.dtype.kind not in "fiub":
        keys = np.array(list(map(functools.cache(label_key), keys.tolist())))
    return keys


def stated_column(column: Column) -> Groups:
    empty = column.gaps
    require(
        not empty.any(),
        f"the group column {column.name!r} has no value in row {empty.argmax()}; give every row a group",
    )
    return by_column(column, stated=True)


def find_in_columns(columns: Sequence[Column], rows: int, others: Sequence[Column] = ()) -> Groups:
    """In named columns, with categories and text. The `others` are no features, but may be identifiers."""
    groups, every, cells = Groups.of_single_rows(rows), np.ones(rows, bool), {}
    for exported in (column for column in (*columns, *others) if column.name == GROUP):
        groups = by_column(exported)
    entries = [entry for one in columns if not counts_repeats(one) for entry in one.entries or [one]]
    reasons = [why_left_out(column, every) for column in entries]
    for at, (column, reason) in enumerate(zip(entries, reasons, strict=True)):
        if reason == FREE_TEXT and column.gaps.mean() < 0.5:
            groups = groups.joined(_without_common_rows(text_copies(column)))
        if column.categories is not None and reason in (None, FREE_TEXT):
            # In random order, so that neighbours in the alphabet are not near each other.
            cells[at] = np.random.default_rng(0).permutation(len(column.categories) + 1)[column.values]
        elif reason is None:
            cells[at] = column.values
    x = _side_by_side(list(cells.values()), rows)

    @functools.cache
    def among(kept: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        return nearest_rows(only(x, np.array(kept)))

    def nearest(without: Column | None, apart: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
        kept = tuple(place for place, at in enumerate(cells) if entries[at] is not without)
        if len(kept) < 2:
            return None
        return among(kept) if apart is None else nearest_rows(only(x, np.array(kept)), apart)

    texts = {id(column) for column, reason in zip(entries, reasons, strict=True) if reason == FREE_TEXT}
    candidates = [
        one for one in (*columns, *others) if id(one) not in texts and not one.name.startswith(OWN_PREFIX)
    ]
    groups = by_identifier(candidates, rows, nearest).joined(groups)
    return groups.joined(find_in_matrix(x)) if cells else groups


def find_in_matrix(x: Matrix) -> Groups:
    """In numbers alone. The rows are read a block at a time."""
    groups = with_shared_cells(x, equal := EqualRows.of(x), _COPIES)
    # Noise gives a measurement many values, while a count or a category may differ freely between copies.
    sample = spaced_rows(x)
    varied = np.flatnonzero([len(np.unique(column)) > _MANY_VALUES * len(sample) for column in sample.T])
    measured = x
    if max(2, x.shape[1] / 2) <= len(varied) < x.shape[1]:
        equal = EqualRows.of(measured := only(x, varied))
    return _without_common_rows(groups.joined(near_copies(measured, equal, _COPIES)), x)


def _side_by_side(columns: list[np.ndarray], rows: int) -> LargeMatrix:
    """A matrix of these columns, of which only the rows that are read get copied."""

    def gather(positions: np.ndarray) -> np.ndarray:
        at = positions[:, 0].astype(int)
        return np.column_stack([column[at].astype(float) for column in columns])

    return LargeMatrix(np.arange(rows)[:, None], len(columns), (gather,))


def _found_in(X: TableLike) -> Groups:
    if is_reduced(X):
        return _in_sparse(as_sparse(X))
    if frame := _as_frame(X):
        return find_in_columns(frame.columns, len(frame), frame.index)
    x = X if is_large(X) else np.asarray(number_matrix(X))
    return find_in_matrix(LargeMatrix(x, x.shape[1]))


def _as_frame(X: TableLike) -> Frame | None:
    """None for a plain matrix of numbers, unless it has an index that may hold the identifier."""
    X = Frame.of(X) if index_names(X) and not is_reduced(X) else parsed(X)
    return X if isinstance(X, Frame) else None


def _in_sparse(matrix: scipy.sparse.sparray) -> Groups:
    check_sparse(matrix, "X")
    rows = scipy.sparse.csr_array(matrix, dtype=float)
    # A row of a few indicators is a few categories, which independent draws repeat.
    return Groups.of(
        find_in_matrix(projected(rows)).codes, _COPIES, alone=(rows != 0).sum(axis=1) <= _FEW_ENTRIES
    )


def _without_common_rows(groups: Groups, x: Matrix | None = None) -> Groups:
    """A stock text or a row of defaults that stands far more often than any other will come again and again.

    To count it once would hide a large part of the error on new rows. A row of `x` with values of its own is
    more likely one large subject.
    """
    sizes, rows = groups.sizes, len(groups.codes)
    common = np.flatnonzero(sizes >= max(_COMMON_SHARE * rows, _COMMON_SIZE * np.median(sizes)))
    if x is not None and len(common) <= _MOST_COMMON_ROWS:
        others = x[spaced(np.flatnonzero(~np.isin(groups.codes, common)), _MOST_COMPARED)]
        firsts = x[np.array([np.argmax(groups.codes == one) for one in common], int)]
        common = common[np.array([_holds_defaults(row, others) for row in firsts], bool)]
    if not 0 < len(common) <= _MOST_COMMON_ROWS:
        return groups
    apart = np.isin(groups.codes, common)
    if apart.mean() > _NOTABLE_SHARE:
        warn(
            f"{apart.sum():,} rows repeat {len(common)} common row(s), such as row {apart.argmax()}, and "
            "count as independent draws; if they are copies, name the groups with groups= or --group"
        )
    return Groups.of(groups.codes, groups.basis, column=groups.column, alone=apart)


def _holds_defaults(row: np.ndarray, others: np.ndarray) -> bool:
    """Whether most of its cells are 0, empty, or a value that the other rows often have."""
    is_usual = (others == row[None]).sum(axis=0) > _USUAL_VALUE * len(others)
    return bool(np.mean((row == 0) | np.isnan(row) | is_usual) >= 0.5)
