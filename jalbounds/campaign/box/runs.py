"""A box as a campaign's population. Its rows are the audits' draws, and then other points as they come."""

import dataclasses

import numpy as np

from jalbounds.api.learner.runs import Runs, box_encoding
from jalbounds.campaign.population import Population
from jalbounds.core.box import Box
from jalbounds.data.groups.partition import Groups
from jalbounds.learning.interpolation import MOST_OBSERVATIONS

DRAWS = 10_000
"""So many rows are set aside for audits. Each gets its point only when it is asked for."""


@dataclasses.dataclass(frozen=True)
class Result:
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


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class BoxRuns(Population):
    """`x` holds the points as they were asked for."""

    box: Box
    runs: dict[int, Result]
    """By row, in the order in which they were told."""
    outputs: tuple[int, ...] | None
    """The shape of one run's values. None until a run has succeeded."""
    held_back: frozenset[int] = frozenset()
    """Open rows that are not given out yet. Were one point out twice, the order of its results would decide
    which row each answers, and failures tend to come last."""

    @classmethod
    def of(
        cls, box: Box, x: np.ndarray | None, runs: dict[int, Result], outputs: tuple[int, ...] | None
    ) -> "BoxRuns":
        x = np.zeros((DRAWS, box.width)) if x is None else x
        return cls(x, box_encoding(box), Groups.of_single_rows(len(x)), box=box, runs=runs, outputs=outputs)

    @property
    def room(self) -> int:
        return max(MOST_OBSERVATIONS - len(self.runs), 0)

    def with_points(self, points: np.ndarray) -> "BoxRuns":
        """At the next rows."""
        x = np.vstack([self.x, points])
        return dataclasses.replace(self, x=x, groups=Groups.of_single_rows(len(x)))

    def with_draws(self, rows: list[int], key: list[int]) -> "BoxRuns":
        """Each of these rows gets a uniform point, independent of every other."""
        x = self.x.copy()
        for row in rows:
            x[row] = self.box.from_cube(np.random.default_rng([*key, row]).random((1, self.box.width)))[0]
        return dataclasses.replace(self, x=x)

    def given_out(self, open_: list[int]) -> list[int]:
        """Of the open rows, those whose points the user has."""
        return [row for row in open_ if row not in self.held_back]

    def can_give_out(self, open_: list[int]) -> list[int]:
        """Of the open rows, one for each point: that which is out already, or else the first."""
        first: dict[bytes, int] = {}
        for row in sorted(open_, key=self.held_back.__contains__):
            first.setdefault(self.x[row].tobytes(), row)
        return [row for row in open_ if first[self.x[row].tobytes()] == row]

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
