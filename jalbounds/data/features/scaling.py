"""Bring columns of any size, with or without outliers, to a common scale."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jalbounds.data.features.numbered import is_numbered
from jalbounds.data.large import spaced_rows

RowMap = Callable[[np.ndarray], np.ndarray]

_LARGEST_SAFE_EXPONENT, _FARTHEST = 40, 1e30
# Outliers are few, and lie beyond a gap this many times as wide as the range of the others.
_OUTLIER_GAP = 10
_MOST_OUTLIERS = 1 / 8
_SMALLEST_GROUP = 0.02
_SMALLEST_GAP = 0.2  # In standard deviations of the column.


@dataclasses.dataclass(frozen=True)
class Scale:
    """Centres columns, and gives each a variance of 1 or them all a mean variance of 1. New rows fit too."""

    power: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, *, each_column: bool = True) -> "Scale":
        numbered = is_numbered(x) & each_column
        x, power = power_scaled(x, axis=0 if each_column else None)
        # The mean of equal numbers can round, which would leave a constant column a tiny spread.
        centre = np.where(np.ptp(x, axis=0) > 0, x.mean(axis=0, dtype=float), x[0])
        centred = x - centre
        variance = np.einsum("ij,ij->j", centred, centred) / len(x)
        spread = np.sqrt(variance if each_column else variance.mean())
        if numbered.any():
            # Categories' numbers are no quantities, and the learner knows them only as they stand.
            power[:, numbered], centre[numbered], spread[numbered] = 1.0, 0.0, 1.0
        return cls(power, centre, np.where(spread > 0, spread, 1.0))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        centred = (x if (self.power == 1).all() else x / self.power) - self.centre
        return np.divide(centred, self.spread, out=centred)


@dataclasses.dataclass(frozen=True)
class Standardiser:
    """Takes rows to finite float32 on a `Scale`, with outliers clipped as in the rows that set it."""

    scale: Scale
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, *, each_column: bool = True, clips: bool = True) -> "Standardiser":
        """With neither `each_column` nor `clips`, all distances shrink by one factor, the `unit`."""
        clipped = clip_outliers(x, each_column=each_column) if clips else x
        low, high = clipped.min(axis=0), clipped.max(axis=0)
        low, high = np.where(low > x.min(axis=0), low, -np.inf), np.where(high < x.max(axis=0), high, np.inf)
        return cls(Scale.of(clipped, each_column=each_column), low, high)

    @property
    def unit(self) -> float:
        return (self.scale.spread * self.scale.power).item()

    def __call__(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.scale(np.clip(x, self.low, self.high)).astype(np.float32).clip(-_FARTHEST, _FARTHEST)


def standardise(x: np.ndarray) -> np.ndarray:
    """`x` on its own `Scale`, as float32."""
    return Scale.of(x)(x).astype(np.float32)


def power_scaled(x: np.ndarray, axis: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """`x` over a power of two along `axis`, and that power. It is 1 unless squares could leave the floats."""
    largest = np.maximum(x.max(axis=axis, keepdims=True), -x.min(axis=axis, keepdims=True))
    exponents = np.frexp(largest)[1] - 1
    powers = np.ldexp(1.0, np.where(np.abs(exponents) > _LARGEST_SAFE_EXPONENT, exponents, 0))
    return x if (powers == 1).all() else x / powers, powers


def clip_outliers(x: np.ndarray, *, each_column: bool = True) -> np.ndarray:
    """Move outliers, such as a code 99999 among ages, to one range's distance from their column's others.

    They would set the column's scale, and so hide every other difference. Unless `each_column`, the columns
    share a unit, and no range counts as narrower than the widest.
    """
    # A width that overflows is infinite, which compares as it should.
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = np.quantile(
            spaced_rows(x), [_MOST_OUTLIERS, 1 - _MOST_OUTLIERS], axis=0, method="nearest"
        )
        widths = high - low
        floor = 0.0 if each_column else widths.max()
        clipped = x
        for column in np.flatnonzero(np.ptp(x, axis=0) > _OUTLIER_GAP * np.maximum(widths, floor)):
            values = np.sort(x[:, column]).astype(float)
            least, most = -_ceiling(-values[::-1], floor), _ceiling(values, floor)
            if least > values[0] or most < values[-1]:
                clipped = x.copy() if clipped is x else clipped
                clipped[:, column] = np.clip(x[:, column], least, most)
    return clipped


def _ceiling(values: np.ndarray, floor: float) -> float:
    """Where the outliers at the top of sorted `values` go."""
    # In a column that is mostly 0, the other values are its content: only a few of those can be outliers.
    varied = len(values) if floor else 2 * np.count_nonzero(values != values[len(values) // 2])
    few = int(_MOST_OUTLIERS * min(len(values), varied))
    top = values[len(values) - few - 1 :]
    ranges = np.maximum(top[:-1] - values[few], floor)
    beyond_gap = (ranges > 0) & (np.diff(top) > _OUTLIER_GAP * ranges)
    return (top[:-1] + ranges)[beyond_gap.argmax()] if beyond_gap.any() else values[-1]


def geometry_map(x: np.ndarray, metric: str, *, each_column: bool, keep_groups: bool) -> RowMap:
    """What takes rows like `x` to centred float32 rows with a mean variance of 1 a column.

    A column that falls into separate groups has a large variance, so scaling by it would hide the groups
    among the other columns. With `keep_groups`, it is scaled by its spread within them.
    """
    steps: list[RowMap] = []

    def placed(rows: np.ndarray) -> np.ndarray:
        return functools.reduce(lambda rows, step: step(rows), steps, rows)

    if each_column:
        steps.append(Standardiser.of(x))
    if each_column and keep_groups:
        spreads = np.array([*map(_spread_within_groups, placed(spaced_rows(x)).T)], np.float32)
        steps.append(lambda rows: rows / spreads)
    if metric == "cosine":
        steps.append(_directions)
    if not each_column or len(steps) > 1:
        steps.append(Standardiser.of(placed(x), each_column=False, clips=not each_column))
    return placed


def _directions(x: np.ndarray) -> np.ndarray:
    x, _ = power_scaled(x, axis=1)
    lengths = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=float))[:, None]
    return x / np.where(lengths > 0, lengths, 1.0)


def _spread_within_groups(column: np.ndarray) -> float:
    """For a standardised column; 1 if it has no gaps, or holds codes and counts, which are all gaps."""
    values, least = np.sort(column), max(int(_SMALLEST_GROUP * len(column)), 3)
    cuts = np.flatnonzero(np.diff(values) > _SMALLEST_GAP) + 1
    cuts = cuts[(cuts >= least) & (cuts <= len(values) - least)]
    if len(cuts) == 0 or len(np.unique(values)) < len(values) / 2:
        return 1.0
    variance = sum(group.var() * len(group) for group in np.split(values, cuts)) / len(values)
    return max(float(variance) ** 0.5, 0.01)
