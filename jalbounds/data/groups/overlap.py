"""Find the rows of a pool that a source holds too. A model has seen their labels, so they cannot audit it."""

import zlib
from collections.abc import Sequence

import numpy as np

from jalbounds.data.features.columns import Column
from jalbounds.data.groups.equal import hash_rows
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.search import find_in_matrix
from jalbounds.data.labels.classes import label_key
from jalbounds.data.large import LargeMatrix

_DEVIATIONS, _NEARLY_ALL = 3.0, 0.95


def in_source(
    x: np.ndarray, old: np.ndarray, groups: Groups, cells: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """A mask of the rows of `x` that have a copy or a near copy in `old`.

    Features can round differently from call to call, so equal rows are found in any `cells` of both.
    `groups` are those of `x`.
    """

    def gather(positions: np.ndarray) -> np.ndarray:
        at = positions[:, 0].astype(int)
        rows, is_old = np.empty((len(at), x.shape[1]), np.result_type(x, old, np.float32)), at >= len(x)
        rows[~is_old], rows[is_old] = x[at[~is_old]], old[at[is_old] - len(x)]
        return rows

    count = len(x) + len(old)
    both = find_in_matrix(LargeMatrix(np.arange(count)[:, None], x.shape[1], (gather,)))
    return both.with_any_of(np.arange(len(x), count))[: len(x)] | _copied(*cells or (x, old), groups)


def cells_of(columns: Sequence[Column]) -> np.ndarray:
    """A matrix in which two tables' rows are equal if their cells say the same."""
    return np.column_stack(
        [column.values if column.categories is None else names_of(column) for column in columns]
    )


def names_of(column: Column) -> np.ndarray:
    """A number for each cell that depends on what it says, and not on the column's other cells."""
    names, codes = (
        np.unique(column.values, return_inverse=True)
        if column.categories is None
        else (column.categories, column.values)
    )
    return np.array([*(zlib.crc32(label_key(name).encode()) for name in names), 0], float)[codes]


def _copied(x: np.ndarray, old: np.ndarray, groups: Groups) -> np.ndarray:
    """Equal rows. Independent draws repeat rows too, but no more often than the pool does itself.

    A large source can hide copies among such repeats. So they pass only if the user has vouched for them, or
    if nearly every row repeats, which leaves a model little to learn by heart.
    """
    own, others = (hash_rows(LargeMatrix(one, one.shape[1], (_single,))) for one in (x, old))
    counts = np.unique(own, return_counts=True)[1]
    by_chance, found = counts[counts > 1].sum() / len(own), np.isin(others, own).mean()
    deviation = np.sqrt(by_chance * (1 - by_chance) * (2 / len(own) + 1 / len(others)))
    are_usual = found <= by_chance + _DEVIATIONS * deviation
    may_pass = groups.are_denied or by_chance > _NEARLY_ALL
    return np.isin(own, others) & (not (are_usual and may_pass))


def _single(rows: np.ndarray) -> np.ndarray:
    """One of the two may have been stored in single precision."""
    with np.errstate(over="ignore"):
        return rows.astype(np.float32)
