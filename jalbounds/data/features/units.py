"""Find columns of numbers that have a model's table's distribution once a unit is changed or a swap undone.

A subset, such as one class or a sorted slice, can look so in one column by chance. But it moves other columns
as well, and a wrong unit does not.
"""

import dataclasses
import itertools

import numpy as np

from jalbounds.data.features.usual import FEWEST_KNOWN, Usual
from jalbounds.data.large import spaced_rows

_FEWEST, _FEWEST_FOR_SMALL_FACTOR, _MOST_PAIRED = 10, 25, 40
_MOST_OVERLAP, _LARGE_FACTOR = 0.25, 30.0
_STEPS = (np.arange(100) + 0.5) / 100
# Miles, pounds, inches, feet, gallons, calories, weeks, tens, months, hours and ounces.
_SMALL_FACTORS = (1.609, 2.205, 2.54, 3.281, 3.785, 4.184, 7.0, 10.0, 12.0, 24.0, 25.4, 28.35)
_TEMPERATURES = {
    "Celsius in place of Fahrenheit": (1.8, 32.0),
    "Fahrenheit in place of Celsius": (1 / 1.8, -32 / 1.8),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Spread:
    """A new column's numbers that are not 0, beside the table's."""

    name: str
    usual: Usual
    count: int
    values: np.ndarray
    """Their quantiles at `_STEPS`."""

    @classmethod
    def of(cls, name: str, values: np.ndarray, usual: Usual) -> "Spread | None":
        """None if the numbers are too few to have a distribution."""
        values = values[(values != 0) & ~np.isnan(values)]
        if len(values) < _FEWEST or usual.count < FEWEST_KNOWN or usual.low == usual.high:
            return None
        ordered = np.sort(spaced_rows(values)).astype(float)
        return cls(name, usual, len(values), ordered[(_STEPS * len(ordered)).astype(int)])

    def gap(self, usual: Usual, factor: float = 1.0, offset: float = 0.0) -> float:
        """The Kolmogorov distance from `usual`, after this change of unit."""
        values = factor * self.values + offset
        # Rounding must not part a converted value from its equals in the table.
        slack = 1e-2 * np.ptp(usual.middle)
        over = usual.share_below(values - slack, or_at=False) - _STEPS
        return float(max(over.max(), (_STEPS - usual.share_below(values + slack, or_at=True)).max()))

    def noise(self, usual: Usual) -> float:
        """The distance that chance alone passes about once in twenty times."""
        return 1.36 * (1 / self.count + 1 / usual.count) ** 0.5

    @property
    def middle(self) -> np.ndarray:
        """As `Usual.middle`."""
        return self.values[[9, 50, 90]]

    @property
    def outside(self) -> float:
        """The share that lies beyond the table's range."""
        return float(np.mean((self.values < self.usual.low) | (self.values > self.usual.high)))

    @property
    def is_displaced(self) -> bool:
        """Whether the values lie where few of the table's do, and are too many to be just those."""
        usual, (low, _, high) = self.usual, self.middle[:, None]
        overlap = (usual.share_below(high, or_at=True) - usual.share_below(low, or_at=False)).item()
        crowded = 0.8 * self.count > 2 * overlap * usual.count + 5
        return self.outside > 0.2 or (overlap <= _MOST_OVERLAP and crowded)


def unit_errors(spreads: list[Spread]) -> dict[str, str]:
    """What is wrong with each column that seems to be in another unit, or in another's place."""
    gaps = {one: one.gap(one.usual) for one in spreads}
    moved = [one for one in spreads if gaps[one] > 0.05 + 1.2 * one.noise(one.usual)]
    plain = {one.name: fault for one in moved if (fault := _in_other_unit(one, plainly=True))}
    likely = {one.name: fault for one in moved if (fault := _in_other_unit(one, plainly=False))}
    far = [one for one in moved if gaps[one] > max(0.25, 2.5 * one.noise(one.usual))]
    for pair in itertools.combinations(far if len(far) <= _MOST_PAIRED else [], 2):
        if all(one.gap(other.usual) <= 0.03 + one.noise(other.usual) for one, other in (pair, pair[::-1])):
            for one, other in (pair, pair[::-1]):
                likely[one.name] = f"seems to be swapped with column {other.name!r}"
    unexplained = sum(one.name not in likely and one.name not in plain for one in moved)
    is_subset = unexplained > min(len(spreads) // 8, 2) or len(likely) > max(len(spreads) / 2, 3)
    return plain if is_subset else plain | likely


def _in_other_unit(new: Spread, *, plainly: bool) -> str | None:
    """`plainly` asks for so much that no subset is likely to show it."""
    usual, then, now = new.usual, new.usual.middle, new.middle
    if not (np.ptp(then) > 0 and np.ptp(now) > 0 and new.is_displaced):
        return None
    stretch = float(np.ptp(then) / np.ptp(now))
    ratio = float(then[1] / now[1]) if then[0] * then[2] > 0 else stretch
    size = max(ratio, 1 / ratio) if 0 < ratio < np.inf else 1.0
    sizes = [10.0 ** round(np.log10(size))] * (size > _LARGE_FACTOR)
    if not plainly:
        sizes += [size] * (size > _LARGE_FACTOR)
        sizes += _SMALL_FACTORS if new.count >= _FEWEST_FOR_SMALL_FACTOR else ()
    changes = {
        f"a unit {one:.4g} times as {'large' if ratio > 1 else 'small'}": (one if ratio > 1 else 1 / one, 0.0)
        for one in sorted(sizes, key=lambda one: abs(np.log(one / size)))[:2]
    }
    if new.outside > 0.5 or not plainly:
        changes = _TEMPERATURES | changes
    for unit, (factor, offset) in changes.items():
        # Values that have only moved on, as dates do, keep their spread.
        explains_spread = abs(np.log(stretch / factor)) < min(abs(np.log(stretch)), np.log(2))
        if explains_spread and new.gap(usual, factor, offset) <= min(0.05 + new.noise(usual), 0.35):
            return (
                f"mostly holds {now[0]:.4g} to {now[2]:.4g}, where the table has {then[0]:.4g} to "
                f"{then[2]:.4g} (is it in {unit}?)"
            )
    return None
