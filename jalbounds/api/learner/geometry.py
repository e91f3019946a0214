"""Prepare features for the kernel. It reads the pool's rows and no label."""

import dataclasses

import numpy as np

from jalbounds.api.learner.graph import Graph
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.core.models.mixture import WIDE, Points
from jalbounds.core.numerics import bucket
from jalbounds.data.arrays import some
from jalbounds.data.features.numbered import is_numbered
from jalbounds.data.features.scaling import Scale, moderate, tame
from jalbounds.data.large import Matrix

_MOST_ROWS, _MOST_ANCHORS = 8192, 2048
_RAMPS = 8
_FARTHEST = 10.0
# In mean absolute deviations, how far arcsinh is nearly straight. A quantity often follows a column's tail.
_STRAIGHT = {"classification": 1.0, "regression": 3.0}


@dataclasses.dataclass(frozen=True)
class Warp:
    """Draws in heavy tails with arcsinh, then standardises. Columns that share a unit keep their ratios."""

    inner: Scale
    outer: Scale | None

    @classmethod
    def of(cls, x: np.ndarray, task: str, *, each_column: bool) -> "Warp":
        x = tame(x, each_column=each_column).astype(float)
        if not each_column:
            return cls(Scale.of(x, each_column=False), None)
        moderated, power = moderate(x, axis=0)
        median = np.median(moderated, axis=0)
        spread = np.abs(moderated - median).mean(axis=0) * _STRAIGHT[task]
        inner = Scale(power, median, np.where(spread > 0, spread, 1.0))
        return cls(inner, Scale.of(np.arcsinh(inner(x))))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        limit = _FARTHEST * (x.shape[1] ** 0.5 if self.outer is None else 1)
        with np.errstate(over="ignore"):
            scaled = self.inner(x) if self.outer is None else self.outer(np.arcsinh(self.inner(x)))
        return np.clip(scaled, -limit, limit).astype(np.float32)

    def undone(self, warped: np.ndarray) -> np.ndarray:
        """The rows that give `warped`, but for clipping and rounding."""
        x, inner, outer = warped.astype(float), self.inner, self.outer
        x = x if outer is None else np.sinh((x * outer.spread + outer.centre) * outer.power)
        return (x * inner.spread + inner.centre) * inner.power


@dataclasses.dataclass(frozen=True)
class Geometry:
    """Takes rows to `Points`, padded to a few widths."""

    warp: Warp
    live: np.ndarray
    """Which columns vary in the pool, and are no categories' numbers. The others count as 0."""
    knots: np.ndarray
    """`(features, ramps + 1)`: the quantiles between which the ramps rise."""
    ramp_means: np.ndarray
    ramp_sizes: np.ndarray
    graph: Graph | None

    @classmethod
    @one_blas_thread()
    def of(cls, x: Matrix, task: str, rng: np.random.Generator, *, each_column: bool) -> "Geometry":
        sample = x[some(np.arange(len(x)), _MOST_ROWS, rng)]
        warp = Warp.of(sample, task, each_column=each_column)
        warped = warp(sample)
        live = (np.ptp(warped, axis=0) > 0) & ~is_numbered(sample)
        anchors = (warped * live)[some(np.arange(len(sample)), _MOST_ANCHORS, rng)]
        levels = np.linspace(0, 1, 1 + _RAMPS * (x.shape[1] <= WIDE))
        knots = np.quantile(anchors, levels, axis=0).T.astype(np.float32)
        ramps = _ramps(anchors, knots)
        # A column's ramps together vary as much as it does.
        sizes = anchors.std(axis=0) / np.maximum(np.sqrt(ramps.var(axis=0).sum(axis=1)), 1e-6)
        graph = Graph.of(anchors) if task == "classification" else None
        return cls(warp, live, knots, ramps.mean(axis=0), sizes, graph)

    @property
    def padded_live(self) -> np.ndarray:
        width = len(self.live)
        return np.pad(self.live, (0, min(bucket(width), -(-width // 64) * 64) - width))

    def __call__(self, x: np.ndarray, rows: int) -> Points:
        """Padded with zeros to this many `rows`."""
        columns = self.warp(x) * self.live
        ramps = (_ramps(columns, self.knots) - self.ramp_means) * self.ramp_sizes[:, None]
        kinds = [np.zeros((len(x), 0), np.float32)] * 2 if self.graph is None else self.graph(columns)
        more = (0, rows - len(x)), (0, len(self.padded_live) - len(self.live))
        graph, clusters = (np.pad(kind, [more[0], (0, 0)]) for kind in kinds)
        return Points(np.pad(columns, more), np.pad(ramps, [*more, (0, 0)]), graph, clusters)


def _ramps(columns: np.ndarray, knots: np.ndarray) -> np.ndarray:
    widths = np.diff(knots, axis=1)
    slopes = np.where(widths > 1e-5, 1 / np.maximum(widths, 1e-5), 0)
    return np.clip((columns[:, :, None] - knots[:, :-1]) * slopes, 0, 1)
