"""Find equal rows, and tell copies from the equal rows that independent draws give."""

from typing import NamedTuple

import numpy as np

from jalbounds.data.arrays import spaced
from jalbounds.data.groups.partition import Groups
from jalbounds.data.large import Matrix, in_blocks, spaced_rows

_TESTED, _MOST_COLUMNS = 512, 64
_CORRELATION, _SURPRISE = 3.0, 1e-3
"""Columns are not independent, so a row may be this many times as common as their product says."""
_USUAL_INDICATOR = 0.65


class EqualRows(NamedTuple):
    """The sets of equal rows of a matrix."""

    first: np.ndarray
    """Each set's first row."""
    sets: np.ndarray
    """Each row's set."""
    counts: np.ndarray

    @classmethod
    def of(cls, x: Matrix) -> "EqualRows":
        return cls(*np.unique(hash_rows(x), return_index=True, return_inverse=True, return_counts=True)[1:])


def hash_rows(x: Matrix) -> np.ndarray:
    """64 bits for each row. Equal rows get the same, and NaN equals NaN."""
    return np.concatenate([hash_cells(block).sum(axis=1) for block in in_blocks(x)])


def hash_cells(block: np.ndarray) -> np.ndarray:
    bits = np.where(np.isnan(block), np.inf, block + 0.0).astype(float).view(np.uint64)
    bits ^= np.random.default_rng(0).integers(2**63, size=(1, block.shape[1]), dtype=np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(29))


def exact_copies(x: Matrix, equal: EqualRows, basis: str) -> Groups:
    """The sets of equal rows, unless independent draws explain most of those sets."""
    first, sets, counts = equal
    tested = spaced(np.flatnonzero(counts > 1), _TESTED)
    if len(tested):
        rows = x[first[tested]]
        explained = _as_common_as_their_values(x, rows, counts[tested])
        if explained.mean() < 0.5 and x.shape[1] <= _MOST_COLUMNS:
            explained |= _have_near_misses(x, rows, counts[tested])
        if explained.mean() < 0.5:
            return Groups.of(sets, basis)
    return Groups.of_single_rows(len(x))


def _as_common_as_their_values(x: Matrix, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Whether each of `rows` would occur `counts` times if the columns were drawn independently."""
    from scipy.special import gammainc

    sample = np.nan_to_num(spaced_rows(x).astype(float), nan=np.inf)
    sample, rows = np.sort(sample, axis=0), np.nan_to_num(rows.astype(float), nan=np.inf)
    own, expected = counts * len(sample) / len(x), np.full(len(rows), _CORRELATION * len(x))
    for column, values in zip(sample.T, rows.T, strict=True):
        equal = np.searchsorted(column, values, "right") - np.searchsorted(column, values)
        # A value that no other row has is as likely as one step of the column's rounding.
        kinds = np.unique(column[np.isfinite(column)])
        step = 1 / (1 + np.ptp(kinds) / np.diff(kinds).min()) if len(kinds) > 1 else 1.0
        shares = np.where(equal > 1.5 * own, equal / len(sample), step)
        # Among the indicators of one categorical column, the 1 decides all the zeros.
        expected *= np.where((len(kinds) == 2) & (shares > _USUAL_INDICATOR), 1.0, shares)
    # The Poisson chance of so many repeats.
    return gammainc(counts - 1, expected) > _SURPRISE


def _have_near_misses(x: Matrix, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Whether as many rows as its `counts` differ from each in just one cell, in two of its columns or more.

    Where columns are correlated, a common row has such neighbours. A copy has only the few with a gap.
    """
    cells = hash_cells(rows)
    keys, places = np.unique(cells.sum(axis=1, keepdims=True) - cells, return_inverse=True)
    found = np.zeros(len(keys), int)
    for block in in_blocks(x):
        theirs = hash_cells(block)
        rest = (theirs.sum(axis=1, keepdims=True) - theirs).ravel()
        at = np.minimum(np.searchsorted(keys, rest), len(keys) - 1)
        found += np.bincount(at[keys[at] == rest], minlength=len(keys))
    misses = found[places.reshape(cells.shape)] - counts[:, None]
    return (np.count_nonzero(misses, axis=1) >= 2) & (misses.sum(axis=1) >= counts)
