"""Find equal rows, and tell copies from the equal rows that independent draws give."""

import numpy as np

from jalbounds.groups.partition import Groups
from jalbounds.inputs.large import Matrix, in_blocks

_SURVEYED, _TESTED, _MOST_COLUMNS = 8192, 512, 64
_CORRELATION, _SURPRISE = 3.0, 1e-3
"""Columns are not independent, so a row may be this many times as common as their product says."""
_USUAL_INDICATOR = 0.65
_FEWEST_VALUES, _FEWEST_SHARED, _SHARED_COLUMNS, _SLACK = 12, 3, 0.6, 1.25


def hash_rows(x: Matrix) -> np.ndarray:
    """64 bits for each row. Equal rows get the same, and NaN equals NaN."""
    return np.concatenate([_hash_cells(block).sum(axis=1) for block in in_blocks(x)])


def _hash_cells(block: np.ndarray) -> np.ndarray:
    bits = np.where(np.isnan(block), np.inf, block + 0.0).astype(float).view(np.uint64)
    bits ^= np.random.default_rng(0).integers(2**63, size=(1, block.shape[1]), dtype=np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(29))


def spaced(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of `rows`, evenly spaced."""
    return rows[:: max(-(-len(rows) // most), 1)]


def exact_copies(x: Matrix, basis: str) -> Groups:
    """The sets of equal rows, unless independent draws explain most of those sets."""
    hashes = hash_rows(x)
    _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    tested = spaced(np.flatnonzero(counts > 1), _TESTED)
    if len(tested):
        rows = x[first[tested]]
        explained = _as_common_as_their_values(x, rows, counts[tested])
        if explained.mean() < 0.5 and x.shape[1] <= _MOST_COLUMNS:
            explained |= _have_near_misses(x, rows)
        if explained.mean() < 0.5:
            return Groups.of(hashes, basis)
    return Groups.of_single_rows(len(x))


def _as_common_as_their_values(x: Matrix, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Whether each of `rows` would occur `counts` times if the columns were drawn independently."""
    from scipy.special import gammainc

    sample = np.nan_to_num(x[spaced(np.arange(len(x)), _SURVEYED)].astype(float), nan=np.inf)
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


def _have_near_misses(x: Matrix, rows: np.ndarray) -> np.ndarray:
    """Whether other rows differ from each in just one cell, for two of its columns or more.

    Where columns are correlated, a common row has such neighbours. A copy has none.
    """
    cells = _hash_cells(rows)
    without_one = cells.sum(axis=1, keepdims=True) - cells
    keys, found = np.unique(without_one), []
    for block in in_blocks(x):
        theirs = _hash_cells(block)
        whole = theirs.sum(axis=1, keepdims=True)
        rest = whole - theirs
        at = np.nonzero(keys[np.minimum(np.searchsorted(keys, rest), len(keys) - 1)] == rest)
        found.append(np.unique(np.column_stack([rest[at], whole[at[0], 0]]), axis=0))
    shared, kinds = np.unique(np.unique(np.concatenate(found), axis=0)[:, 0], return_counts=True)
    return np.isin(without_one, shared[kinds > 1]).sum(axis=1) >= 2


def columns_that_repeat_together(sample: np.ndarray) -> np.ndarray:
    """Most of the columns, if they stay the same while the others change, as a subject's do over visits."""
    kinds = np.array([len(np.unique(column)) for column in sample.T])
    usual = np.median(kinds)
    alike = np.flatnonzero((kinds <= _SLACK * usual) & (_SLACK * kinds >= usual))
    fewest = max(_FEWEST_SHARED, _SHARED_COLUMNS * len(kinds))
    if len(alike) >= fewest and _FEWEST_VALUES <= usual <= len(sample) / 1.5:
        # The first may have as many values by chance.
        for first in alike[:_FEWEST_SHARED]:
            pairs = np.array([len(np.unique(hash_rows(sample[:, [first, other]]))) for other in alike])
            if fewest <= len(chosen := alike[pairs <= _SLACK * usual]) < len(kinds):
                return chosen
    return alike[:0]
