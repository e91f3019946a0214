"""Coordinates in which a source's rows can be compared with a pool's. No label is read.

Each population is centred and whitened by itself, which undoes a change of level or contrast. What is left
is a rotation, and the bound's gradient finds that.
"""

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import matmul, safe_norm, safe_sqrt
from jalbounds.core.pytrees import Array, pytree

DIMENSIONS = 48
_WHITENING, _RIDGE = 0.75, 0.1
_POWER_ITERATIONS = 4
_CLOSEST_SHARE, _LEAST_GAIN = 0.02, 1.05


@pytree
class Coordinates:
    """Takes one population's rows to a few whitened dimensions."""

    centre: Array
    axes: Array
    inverse: Array

    def __call__(self, x: Array) -> jax.Array:
        return matmul(x.reshape(len(x), -1).astype(float) - self.centre[None, :], self.axes)

    def rows(self, coordinates: jax.Array) -> jax.Array:
        """The flat rows that have these coordinates."""
        return matmul(coordinates, self.inverse) + self.centre[None, :]


def cosines(left: Array, right: Array) -> jax.Array:
    """Between each pair of rows. One less this is the distance that the plan goes by."""
    both = map(jnp.asarray, (left, right))
    left, right = (one / jnp.maximum(safe_norm(one, axis=1), 1e-20)[:, None] for one in both)
    return matmul(left, right.T)


@jax.jit
def fit_coordinates(key: jax.Array, source: Array, pool: Array) -> tuple[Coordinates, Coordinates]:
    """From a sample of each. Both use the leading principal directions of the two together."""
    samples = [x.reshape(len(x), -1).astype(float) for x in (source, pool)]
    centred = [x - x.mean(0, keepdims=True) for x in samples]
    sizes = [jnp.maximum(safe_sqrt(jnp.mean(x**2)), 1e-20) for x in centred]
    scaled = [x / (size * len(x) ** 0.5) for x, size in zip(centred, sizes, strict=True)]
    basis = _leading_directions(key, jnp.concatenate(scaled))

    def of(which: int) -> Coordinates:
        whitening, undone = _whitening(matmul(scaled[which], basis))
        size = sizes[which]
        return Coordinates(
            samples[which].mean(0), matmul(basis, whitening) / size, matmul(undone, basis.T) * size
        )

    return of(0), of(1)


@jax.jit
def rows_have_changed(source: Array, pool: Array, of_source: Coordinates, of_pool: Coordinates) -> jax.Array:
    """Whether the closest pairs of rows lie closer once aligned. If populations overlap, they do not.

    The mean distance would not tell, since equal moments always lower it.
    """

    def closest(sites: jax.Array) -> jax.Array:
        distances = 1 - cosines(of_pool(pool), sites)
        return jnp.quantile(distances.min(0), _CLOSEST_SHARE) + jnp.quantile(distances.min(1), _CLOSEST_SHARE)

    return _LEAST_GAIN * closest(of_source(source)) < closest(of_pool(source))


def rotation(angles: Array) -> jax.Array:
    """Cayley's map from any square matrix to a rotation. Zeros give the identity."""
    skew, identity = angles - angles.T, jnp.eye(len(angles))
    return jnp.linalg.solve(identity - skew, identity + skew)


def _leading_directions(key: jax.Array, x: jax.Array) -> jax.Array:
    if x.shape[1] <= DIMENSIONS:
        return jnp.eye(x.shape[1])
    basis = jax.random.normal(key, (x.shape[1], DIMENSIONS))
    for _ in range(_POWER_ITERATIONS):
        basis = jnp.linalg.qr(matmul(x.T, matmul(x, basis)))[0]
    return basis


def _whitening(x: jax.Array) -> tuple[jax.Array, ...]:
    """A matrix and its inverse. It whitens only in part, since the weakest directions are mostly noise."""
    variances, directions = jnp.linalg.eigh(matmul(x.T, x))
    factors = (jnp.abs(variances) + _RIDGE * variances.mean() + 1e-20) ** (-_WHITENING / 2)
    return tuple(matmul(directions * one[None, :], directions.T) for one in (factors, 1 / factors))
