"""Transport costs, evaluated for one block of pool rows at a time."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import as_float
from jalbounds.core.pytrees import Array, Scalar, Tree, pytree
from jalbounds.core.transport.distances import distances, quick_error, underflow


@pytree
class MatrixCost:
    """The rows are the cost matrix itself."""

    def __call__(self, rows: Tree) -> jax.Array:
        return rows

    def slack(self, rows: jax.Array, matrix: jax.Array) -> jax.Array:
        return jnp.zeros(len(matrix))


@pytree
class Rows:
    """Pool rows; `slope` is set for the repaired cost only."""

    points: jax.Array
    slope: jax.Array | None = None
    ids: jax.Array | None = None


@pytree
class PointCost:
    """`d_ij`, or `cap` where `ids` are set and differ: between far groups.

    With slopes, it is the repaired cost `min(cap, slope_i·d_ij)`, and 0 where `ids` agree.
    An infinite slope costs `cap` between any two different rows, even equal ones.
    """

    sites: jax.Array
    ids: jax.Array | None = None
    cap: Scalar = jnp.inf
    quick: jax.Array | None = None
    """Whether distances come from a matrix product; None where that is not worth compiling."""

    def __call__(self, rows: Rows) -> jax.Array:
        distance = distances(rows.points, self.sites, quick=False if self.quick is None else self.quick)
        if rows.ids is None or self.ids is None:
            return distance
        same = rows.ids[:, None] == self.ids[None, :]
        if rows.slope is None:
            return jnp.where(same, distance, self.cap)
        sloped = jnp.minimum(_finite(rows.slope)[:, None] * distance, self.cap)
        cost = jnp.where(jnp.isinf(rows.slope)[:, None], self.cap, sloped)
        return jnp.where(same, 0.0, cost)

    def slack(self, rows: Rows, matrix: jax.Array) -> jax.Array:
        slope = jnp.ones(len(matrix)) if rows.slope is None else _finite(rows.slope)
        lost = slope * underflow(self.sites)
        if self.quick is None:
            return lost
        in_squares, in_distances = quick_error(rows.points, self.sites)
        error = in_squares * slope**2
        # Two roots whose squares differ by e differ by at most sqrt(e), and by at most e / either root.
        floor = jnp.maximum(jnp.maximum(matrix.min(1), jnp.sqrt(error)), jnp.finfo(error.dtype).tiny)
        return lost + jnp.where(self.quick, error / floor + slope * in_distances, 0.0)

    def quickened(self, sample: Rows, weights: jax.Array, rtol: Scalar) -> Self:
        """Use quick distances if, on this sample, their slack takes a quarter of `rtol` at most."""
        trial = dataclasses.replace(self, quick=jnp.asarray(True))
        matrix = trial(sample)
        slack, nearest = jnp.sum(weights * trial.slack(sample, matrix)), jnp.sum(weights * matrix.min(1))
        return dataclasses.replace(self, quick=2 * slack < 0.25 * rtol * nearest)

    def take(self, positions: Array) -> Self:
        """The cost to some of the sites."""
        ids = None if self.ids is None else self.ids[positions]
        return dataclasses.replace(self, sites=self.sites[positions], ids=ids)


Cost = MatrixCost | PointCost
"""Gives a block of the cost matrix and, as `slack`, how far each row's entries can lie from the truth."""


def repaired_cost(x: jax.Array, sites: jax.Array, slope: Scalar, cap: Scalar) -> tuple[PointCost, Rows]:
    """The cost from every row of `x` to the rows at positions `sites`."""
    rows = Rows(x, jnp.broadcast_to(as_float(slope), (len(x),)), jnp.arange(len(x)))
    return PointCost(x[sites], sites, cap), rows


def _finite(slope: jax.Array) -> jax.Array:
    return jnp.where(jnp.isinf(slope), 0.0, slope)
