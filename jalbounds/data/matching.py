"""Find a table's rows again in a later file, which may be sorted, or have gained, lost or changed some."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jalbounds.data.features.columns import Column, why_left_out

_ROUNDING, _LONGEST_KEPT_NUMBER = 2e-7, 1e9
"""Saving with eight digits moves a number by less than this share."""
_FEWEST_MOVED, _ODDS = 3, 20
"""Rows that show a file to be sorted; and the odds against a changed row resembling a new one by chance."""


@dataclasses.dataclass(frozen=True)
class ColumnPair:
    """A column's cells in both tables, as numbers that are equal where the cells say the same."""

    exact: tuple[np.ndarray, np.ndarray]
    rounded: tuple[np.ndarray, np.ndarray]
    """Here numbers are also equal if they differ only by rounding."""
    is_identifier: bool
    is_required: bool
    """Otherwise it may change freely, and only tells equal rows apart."""
    is_counter: bool
    """Whether it counts up through the new file, and so may have been numbered afresh."""

    @classmethod
    def of(cls, old: Column, new: Column, *, is_own: bool) -> "ColumnPair":
        """Both hold numbers, or both categories. A column that `is_own` is part of what a row is."""
        count = len(old.values)
        if old.categories is None:
            values, codes = np.unique(np.append(old.values, new.values), return_inverse=True)
            kinds = _without_rounding(values)[codes]
        else:
            places = {
                name: place
                for place, name in enumerate(dict.fromkeys([*old.categories, *(new.categories or ())]))
            }
            renamed = np.array([*map(places.get, new.categories or ()), -1])[new.values]
            kinds = codes = 1 + np.append(old.values, renamed)
        is_identifier = why_left_out(old, np.ones(count, bool)) in ("identifier", "row number")
        is_counter = is_identifier and new.categories is None and bool((np.diff(new.values) == 1).all())
        parts = (codes[:count], codes[count:]), (kinds[:count], kinds[count:])
        # Spreadsheets respell dates whenever they save them.
        return cls(*parts, is_identifier, is_identifier or (is_own and not old.is_date), is_counter)


def _without_rounding(values: np.ndarray) -> np.ndarray:
    """One number for each run of sorted values that rounding could have made of one."""
    is_exact = (values == np.round(values)) & (np.abs(values) < _LONGEST_KEPT_NUMBER)
    with np.errstate(invalid="ignore"):
        is_near = (np.diff(values) <= _ROUNDING * np.abs(values[1:])) & np.isfinite(values[1:])
    return np.append(0, np.cumsum(~is_near | (is_exact[1:] & is_exact[:-1])))


def without_renumbering(pairs: list[ColumnPair], labels: ColumnPair) -> list[ColumnPair]:
    """Without a column of row numbers, if the file is better explained by those having been given afresh."""
    others = [pair for pair in pairs if not pair.is_counter]
    if len(others) in (0, len(pairs)):
        return pairs
    kept, free = (places[places >= 0] for places in (matched_rows(one, labels) for one in (pairs, others)))
    is_shifted = len(free) > len(kept) and (np.diff(free) > 0).all()
    return others if is_shifted or len(free) >= len(kept) + _FEWEST_MOVED else pairs


def matched_rows(pairs: Sequence[ColumnPair], labels: ColumnPair) -> np.ndarray:
    """Each old row's place in the new table, or -1. Equal rows keep their order, unless a cell says more."""
    places, required = (
        np.full(len(labels.exact[0]), -1),
        [pair for pair in pairs if pair.is_required] or pairs,
    )
    for columns in (
        [pair.exact for pair in (*pairs, labels)],
        [pair.rounded for pair in (*pairs, labels)],
        [pair.rounded for pair in pairs],
        [pair.rounded for pair in (*required, labels)],
        [pair.exact for pair in required],
        [pair.rounded for pair in required],
    ):
        old, new = np.flatnonzero(places < 0), unmatched(places, len(labels.exact[1]))
        if len(old) and len(new):
            ours, theirs = (
                _keys([column[side][rows] for column in columns]) for side, rows in enumerate((old, new))
            )
            _, here, there = np.intersect1d(ours, theirs, return_indices=True)
            places[old[here]] = new[there]
    return places


def unmatched(places: np.ndarray, count: int) -> np.ndarray:
    """The rows of the new table that no old one has."""
    return np.setdiff1d(np.arange(count), places)


def _keys(columns: list[np.ndarray]) -> np.ndarray:
    """A hash of each row's cells, and of how many equal rows come before it."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = _mixed(keys + column.astype(np.uint64))
    order = np.argsort(keys, kind="stable")
    earlier = np.empty(len(keys), np.uint64)
    earlier[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return _mixed(keys + earlier)


def _mixed(keys: np.ndarray) -> np.ndarray:
    keys = (keys + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (keys ^ (keys >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


def changed_rows(pairs: Sequence[ColumnPair], places: np.ndarray, wanted: np.ndarray) -> dict[int, int]:
    """The new places of those of the `wanted` old rows that have no equal there, but are plainly still there.

    Such a row has its identifier; or else stands between its old neighbours, or has most of its rare cells.
    """
    count, found = len(pairs[0].exact[1]), {}
    identifiers = [pair for pair in pairs if pair.is_identifier]
    telling = identifiers[:1] or [pair for pair in pairs if pair.is_required] or pairs
    free, around = unmatched(places, count), np.concatenate([[-1], np.where(places < 0, -9, places), [count]])
    for row in wanted[places[wanted] < 0].tolist():
        if not len(free):
            break
        agree = np.array([pair.rounded[1][free] == pair.rounded[0][row] for pair in telling])
        rarity = -np.log([np.mean(pair.rounded[0] == pair.rounded[0][row]) for pair in telling])
        is_same = agree[0]
        if not identifiers:
            is_between = (free - 1 == around[row]) & (free + 1 == around[row + 2])
            # A row at the end may as well be a new one in the place of a deleted one.
            is_between &= (row + 1 < len(places)) | (agree.mean(axis=0) >= 0.5)
            is_alike = rarity @ agree >= np.log(_ODDS * len(free) * len(places))
            is_same = (is_between & (agree.any(axis=0) | (len(telling) == 1))) | (
                is_alike & (agree.mean(axis=0) >= 0.5)
            )
        if is_same.sum() == 1:
            found[row], free = int(free[is_same][0]), free[~is_same]
    return found
