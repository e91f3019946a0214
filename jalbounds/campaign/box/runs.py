"""A box as a campaign's population. Its rows are the audits' draws, and then other points as they come."""

import dataclasses
import decimal

import numpy as np

from jalbounds.api.learner.runs import Runs, box_encoding
from jalbounds.campaign.population import Population
from jalbounds.core.box import Box
from jalbounds.data.groups.partition import Groups
from jalbounds.learning.interpolation import MOST_OBSERVATIONS

DRAWS = 10_000
"""So many rows are set aside for audits. Each gets its point only when it is asked for."""
_MOST_ROUNDING = 0.01
"""As a share of an input's range."""


@dataclasses.dataclass(frozen=True)
class Run:
    """What a simulator gave at a point."""

    point: np.ndarray
    """As it was told, which may be rounded."""
    values: np.ndarray
    """Flat. It is empty if the run failed."""
    gradients: np.ndarray | None
    """`(outputs, inputs)`."""

    @property
    def has_failed(self) -> bool:
        return not self.values.size

    def says_the_same(self, other: "Run") -> bool:
        """But for the digits that a sheet may have dropped."""
        return self.values.shape == other.values.shape and np.allclose(self.values, other.values, 1e-9, 0)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class BoxRuns(Population):
    """`x` holds the points as they were asked for."""

    box: Box
    runs: dict[int, Run]
    """By row, in the order in which they were told."""
    outputs: tuple[int, ...] | None
    """The shape of one run's values. None until a run has succeeded."""

    @classmethod
    def of(
        cls, box: Box, x: np.ndarray | None, runs: dict[int, Run], outputs: tuple[int, ...] | None
    ) -> "BoxRuns":
        x = np.zeros((DRAWS, box.width)) if x is None else x
        return cls(x, box_encoding(box), Groups.of_single_rows(len(x)), box=box, runs=runs, outputs=outputs)

    @property
    def room(self) -> int:
        return max(MOST_OBSERVATIONS - len(self.runs), 0)

    def with_points(self, points: np.ndarray) -> "BoxRuns":
        """At the next rows."""
        return BoxRuns.of(self.box, np.vstack([self.x, points]), self.runs, self.outputs)

    def with_draws(self, rows: list[int], key: list[int]) -> "BoxRuns":
        """Each of these rows gets a uniform point, independent of every other."""
        x = self.x.copy()
        for row in rows:
            x[row] = self.box.from_cube(np.random.default_rng([*key, row]).random((1, self.box.width)))[0]
        return dataclasses.replace(self, x=x)

    def recognised(self, point: np.ndarray, rows: list[int]) -> list[int]:
        """Those of `rows` that `point` is, but for rounding; the nearest first."""
        asked = self.x[rows]
        apart = np.abs(self.box.to_cube(asked) - self.box.to_cube(point[None]))
        # A point that was moved keeps its many digits, and one that was rounded does not.
        last_digits = [
            10.0 ** int(decimal.Decimal(repr(one)).normalize().as_tuple().exponent) for one in point.tolist()
        ]
        gap = np.abs(asked - point)
        is_rounded = (gap < last_digits) & ~np.array(self.box.whole)
        is_same = ((is_rounded | (gap <= 2e-7 * np.abs(asked))) & (apart <= _MOST_ROUNDING)).all(axis=1)
        return [rows[at] for at in np.argsort(apart.sum(axis=1), kind="stable") if is_same[at]]

    def as_runs(self, rows: list[int]) -> Runs:
        """Of these rows, with NaN for a run that failed."""
        chosen, width, count = (
            [self.runs[row] for row in rows],
            self.box.width,
            int(np.prod(self.outputs or ())),
        )
        y, slopes = np.full((len(rows), count), np.nan), None
        if any(run.gradients is not None for run in chosen):
            slopes = np.full((len(rows), count, width), np.nan)
        for at, run in enumerate(chosen):
            y[at] = np.nan if run.has_failed else run.values
            if slopes is not None and run.gradients is not None:
                slopes[at] = run.gradients
        return Runs(np.reshape([run.point for run in chosen], (-1, width)), y, self.outputs or (), slopes)
