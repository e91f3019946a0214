"""Linear functions of a few columns, from which sums of trees may start.

Least squares blurs a sharp, straight boundary, and trees can only follow it in steps.
"""

import functools

import jax
import jax.numpy as jnp

from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.numerics import matmul, top_rows
from jalbounds.core.pytrees import Array, pytree

_COLUMNS, _STEPS, _RIDGE = 32, 24, 1e-4


@pytree
class LinearSums:
    """One function for each sum. Beyond the labelled rows' range, a column counts as at its end."""

    columns: Array
    low: Array
    span: Array
    slopes: Array
    """`(sums, columns + 1, outputs)`, on columns that are scaled to [-½, ½] and then a constant."""

    @classmethod
    def fit(
        cls, likelihood: Likelihood, x: Array, y: Array, learns: jax.Array, shares: jax.Array
    ) -> "LinearSums":
        """Each to the rows that it `learns`. A slope's prior variance follows its column's share."""
        columns, real = top_rows(shares, min(_COLUMNS, len(shares))), learns.any(axis=0)
        some = jnp.where(real[:, None], x[:, columns], x[real.argmax(), columns][None, :])
        low, span = some.min(axis=0), jnp.ptp(some, axis=0)
        span, ridge = jnp.where(span > 0, span, 1.0), _RIDGE / jnp.append(shares[columns] + 1e-9, 1.0)
        newton = functools.partial(_newton, likelihood, _features(some, low, span), y, ridge)
        return cls(columns.astype(float), low, span, jax.lax.map(newton, learns))

    def __call__(self, x: Array) -> jax.Array:
        """`(sums, rows, outputs)`."""
        some = jnp.asarray(x)[:, self.columns.astype(int)]
        return matmul(_features(some, self.low, self.span)[None], self.slopes)


def _features(x: jax.Array, low: Array, span: Array) -> jax.Array:
    scaled = jnp.clip((x - low[None, :]) / span[None, :], 0.0, 1.0) - 0.5
    return jnp.pad(scaled, [(0, 0), (0, 1)], constant_values=1)


def _newton(likelihood: Likelihood, x: jax.Array, y: Array, ridge: jax.Array, learns: jax.Array) -> jax.Array:
    """Each output takes half of its own step, since the others move too."""

    def step(_: int, slopes: jax.Array) -> jax.Array:
        falls, curvatures = (
            part * learns[:, None] for part in likelihood.newton(matmul(x, slopes), y, learns)
        )
        hessians = jax.lax.map(lambda own: matmul(x.T, x * own[:, None]) + jnp.diag(ridge), curvatures.T)
        falls = matmul(x.T, falls) - ridge[:, None] * slopes
        return slopes + jnp.linalg.solve(hessians, falls.T[:, :, None])[:, :, 0].T / 2

    return jax.lax.fori_loop(0, _STEPS, step, jnp.zeros((x.shape[1], likelihood.targets(y[:1]).shape[1])))
