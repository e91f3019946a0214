"""Compare new rows with a model's table: columns in other units or spellings, and single odd rows.

A subset, such as one class or a sorted slice, can differ much from the whole table. So a difference alone is
no mismatch: the values must lie far outside the table's, or fit them once a change of unit is undone.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.data.cells import TEXT
from jalbounds.data.features.columns import Column
from jalbounds.data.features.units import Spread, unit_errors
from jalbounds.data.features.usual import FEWEST_KNOWN, Usual

# Fewer new rows say too little about a whole column.
_FEWEST_NEW = 5
_WIDTHS_FOR_EXTREME, _ODD_BY_CHANCE, _NEAR_ZERO = 20, 0.015, 0.03
_WIDTHS_FOR_FAULT, _MOST_NAMED = 3, 5


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """How new rows differ from a model's table."""

    rows: int
    faults: dict[str, str]
    """What is wrong with each column that differs as a whole."""
    odd: dict[str, np.ndarray]
    """For each column that has any, the rows whose value is unlike all of the table's."""

    @property
    def odd_rows(self) -> np.ndarray:
        return np.unique(np.concatenate([np.zeros(0, int), *self.odd.values()]))

    @property
    def marks(self) -> np.ndarray:
        """For each row, the names of its odd columns."""
        marks = np.zeros(self.rows, TEXT)
        for name, rows in self.odd.items():
            marks[rows] = np.where(marks[rows] == "", name, np.strings.add(marks[rows], f"; {name}"))
        return marks

    def report(self, source: str, option: str, *, allowed: bool) -> None:
        """Refuse the faults unless they are `allowed` by this `option`, and point out the rest."""
        if self.faults:
            faults = [f"column {name!r} {fault}" for name, fault in self.faults.items()]
            more = f"; and {len(faults) - _MOST_NAMED} more columns differ" * (len(faults) > _MOST_NAMED)
            said = f"{source} does not match the model's table: {'; '.join(faults[:_MOST_NAMED])}{more}"
            if not allowed:
                raise ValueError(f"{said}. Correct that or, to predict all the same, pass {option}")
            warn(f"{said}. The predictions may be far off")
        elif self.odd:
            name, rows = min(self.odd.items(), key=lambda pair: pair[1][0])
            warn(
                f"{len(self.odd_rows):,} of {self.rows:,} rows hold a value unlike any in the model's table, "
                f"such as row {rows[0]} in column {name!r}; their predictions may be far off"
            )


def compare(columns: Sequence[Column], usuals: Sequence[Usual | None]) -> Mismatch:
    """Each new column, beside what the model's table held."""
    faults, odd, spreads, is_extreme = {}, {}, list[Spread](), False
    # Values near the largest float overflow, and then compare as they should.
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        for column, usual in zip(columns, usuals, strict=True):
            if usual is None or usual.rows < FEWEST_KNOWN:
                continue
            if column.categories is None:
                strange = usual.far(column.values, 1)
                spreads += filter(None, [Spread.of(column.name, column.values, usual)])
                fault = _far_off(column.values, usual) if strange.any() else None
            else:
                unknown = usual.unknown(column)
                strange, fault = unknown & (usual.is_closed), _spelled_otherwise(column, unknown, usual)
            empty = column.gaps
            if len(empty) >= _FEWEST_NEW and empty.mean() >= max(0.8, usual.empty + 0.6):
                fault = f"is empty in {empty.mean():.0%} of the rows, against {usual.empty:.0%} in the table"
            if fault:
                faults[column.name] = fault
            if strange.any():
                odd[column.name] = np.flatnonzero(strange)
                is_extreme |= column.categories is not None or _is_extreme(column.values[strange], usual)
        found = Mismatch(len(columns[0].values) if columns else 0, faults | unit_errors(spreads), odd)
    # Any sample has a few rows in a column's long tail.
    by_chance = not is_extreme and len(found.odd_rows) <= _ODD_BY_CHANCE * found.rows
    return dataclasses.replace(found, odd={}) if by_chance else found


def _is_extreme(odd: np.ndarray, usual: Usual) -> bool:
    """A column that comes near 0 gives a still smaller value now and then, and that is no mistake."""
    sizes, margin = np.abs(usual.quantiles), _WIDTHS_FOR_EXTREME * (usual.high - usual.low)
    tiny = (
        (odd != 0)
        & (np.abs(odd) < sizes.min() / _WIDTHS_FOR_EXTREME)
        & (sizes.min() > _NEAR_ZERO * np.median(sizes))
    )
    return bool((tiny | (odd < usual.low - margin) | (odd > usual.high + margin)).any())


def _far_off(values: np.ndarray, usual: Usual) -> str | None:
    far = usual.far(values, _WIDTHS_FOR_FAULT)
    count, filled = np.count_nonzero(far), np.count_nonzero(far | ((values != 0) & ~np.isnan(values)))
    if count < max(_FEWEST_NEW, len(values) / 20) or count <= filled / 2:
        return None
    return (
        f"holds values such as {np.quantile(values[far], 0.5, method='nearest'):.6g}, where the table has "
        f"{usual.low:.6g} to {usual.high:.6g} (is it in another unit?)"
    )


def _spelled_otherwise(column: Column, unknown: np.ndarray, usual: Usual) -> str | None:
    names, filled = column.categories or [], np.count_nonzero(column.values >= 0)
    new = [names[kind] for kind in np.unique(column.values[unknown])]
    # One new category may be a new month or a new shop.
    if filled < _FEWEST_NEW or len(new) < 2 or usual.novel > 0.6 or usual.continues_with(new):
        return None
    share, gone = np.count_nonzero(unknown) / filled, set(usual.known[: usual.common]) - set(names)
    most_cells = share > (1 + usual.novel) / 2 and (filled >= 4 * _FEWEST_NEW or usual.is_closed)
    most_kinds = min(len(new), len(gone)) > usual.common / 2 and share > 0.1 + 2 * usual.novel
    if not (most_cells or (most_kinds and filled >= 4 * _FEWEST_NEW)):
        return None
    now, then = (", ".join(repr(name[:40]) for name in some[:3]) for some in (new, usual.known))
    return f"has unknown categories in {share:.0%} of its cells, such as {now}, where the table has {then}"
