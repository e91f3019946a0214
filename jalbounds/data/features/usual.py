"""What a column usually holds, so that a later table's can be compared with it."""

import dataclasses
import re

import numpy as np

from jalbounds.data.features.columns import Column
from jalbounds.data.large import spaced_rows

LEVELS = (1 - np.cos(np.linspace(0, np.pi, 41))) / 2
"""Those of `Usual.quantiles`. They lie closest in the tails."""

FEWEST_KNOWN = 20
"""Fewer values say too little of what is usual."""

_COMMON, _SELDOM = 0.02, 0.05


@dataclasses.dataclass(frozen=True)
class Usual:
    """A summary of the rows that shaped the features."""

    rows: int
    empty: float
    """The share of cells."""
    low: float = 0.0
    high: float = 0.0
    count: int = 0
    """How many numbers are not 0."""
    quantiles: tuple[float, ...] = ()
    """Of those numbers. A change of unit leaves zeros alone, and in some columns they are most cells."""
    known: tuple[str, ...] = ()
    """The categories, the commonest first."""
    common: int = 0
    """How many of them hold one cell in fifty or more."""
    novel: float = 0.0
    """The share of a new table's filled cells that may be expected in other categories."""
    in_runs: bool = False
    """Whether the categories follow one another down the table, as periods and batches do."""

    @classmethod
    def of(cls, column: Column, rows: np.ndarray, most_known: int) -> "Usual":
        values = column.values[rows]
        if column.categories is None:
            return cls.of_numbers(values)
        present = values[values >= 0]
        counts = np.bincount(present)
        kinds = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), most_known)]
        # Good and Turing's estimate: new categories are as common as those that were seen once.
        unseen = np.count_nonzero(counts == 1) + len(present) - counts[kinds].sum()
        return cls(
            len(values),
            1 - len(present) / len(values),
            known=tuple(column.categories[kind] for kind in kinds),
            common=int(np.count_nonzero(counts[kinds] >= _COMMON * len(present))),
            novel=min(float(unseen / max(len(present), 1)), 1.0),
            in_runs=bool(np.count_nonzero(np.diff(present)) < 2 * len(kinds)),
        )

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> "Usual":
        present = values[np.isfinite(values)]
        others, empty = present[present != 0], 1 - len(present) / len(values)
        if not len(others):
            return cls(len(values), empty)
        ordered = np.sort(spaced_rows(others)).astype(float)
        ordered[[0, -1]] = others.min(), others.max()
        quantiles = tuple(ordered[np.round(LEVELS * (len(ordered) - 1)).astype(int)].tolist())
        return cls(len(values), empty, float(present.min()), float(present.max()), len(others), quantiles)

    @property
    def is_closed(self) -> bool:
        """Whether a new category would be a surprise."""
        return self.novel < _SELDOM

    @property
    def middle(self) -> np.ndarray:
        """The quantiles nearest to 10%, 50% and 90%."""
        return np.array(self.quantiles)[[8, 20, 32]]

    def far(self, values: np.ndarray, widths: float) -> np.ndarray:
        """Which numbers lie beyond the range by so many of its widths, or below a tenth of the least size."""
        if self.low == self.high or self.count < FEWEST_KNOWN:
            return np.zeros(len(values), bool)
        margin, values = widths * (self.high - self.low), values.astype(float, copy=False)
        far = (values < self.low - margin) | (values > self.high + margin)
        if self.low >= 0 or self.high <= 0:
            least = min(abs(self.quantiles[0]), abs(self.quantiles[-1]))
            small = np.abs(values) < least / 10
            far |= small & (values != 0) if self.low * self.high == 0 else small
        return far

    def unknown(self, column: Column) -> np.ndarray:
        """Which cells hold a category that the table did not have."""
        known = set(self.known)
        return np.array([*(name not in known for name in column.categories or []), False])[column.values]

    def continues_with(self, names: list[str]) -> bool:
        """Whether new categories look like the next periods or batches: they differ only in their digits."""
        patterns = {re.sub(r"\d", "0", name) for name in self.known}
        return self.in_runs and all(re.sub(r"\d", "0", name) in patterns for name in names)

    def share_below(self, values: np.ndarray, *, or_at: bool) -> np.ndarray:
        """Of the numbers that are not 0."""
        knots = np.array(self.quantiles)
        above = np.searchsorted(knots, values, "right" if or_at else "left")
        at = above.clip(1, len(knots) - 1)
        way = ((values - knots[at - 1]) / np.maximum(knots[at] - knots[at - 1], 1e-300)).clip(0, 1)
        shares = LEVELS[at - 1] + way * np.diff(LEVELS)[at - 1]
        return np.where(above == 0, 0.0, np.where(above == len(knots), 1.0, shares))
