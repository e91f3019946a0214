"""The shift of a query that is placed freely: the population's mean of the deviation that it leaves.

For a function of norm `B` in the kernel's space, the posterior mean is off by at most `B·σ(x)` at every `x`.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jalbounds.core.models.posterior import Covariance
from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Tree, pytree


@pytree
class DeviationShift:
    """`Σ w_i·σ(x_i)`, as a function of new points. What no new point changes is computed once."""

    known: Covariance
    population: Tree
    weights: Array
    explained: jax.Array
    variance: jax.Array

    @classmethod
    def of(cls, known: Covariance, population: Tree, weights: Array) -> "DeviationShift":
        return cls(known, population, weights, known.explained(population), known.variance(population))

    def __call__(self, points: Tree, real: Array) -> jax.Array:
        """What is left once the `real` of these points have been run."""
        return self._of_removed(self._removed(points, real).sum(0, keepdims=True))[0]

    def after_each(self, points: Tree, real: Array) -> jax.Array:
        """The shift without the points, and then with each more of them."""
        return self._of_removed(jnp.pad(self._removed(points, real).cumsum(0), [(1, 0), (0, 0)]))

    def _removed(self, points: Tree, real: Array) -> jax.Array:
        """`(points, population)`: the variance that each point removes, after those before it."""
        kernel, own = self.known.kernel, self.known.explained(points)
        among = (kernel(points, points) - matmul(own.T, own)) * (real[:, None] & real[None, :])
        cross = (kernel(points, self.population) - matmul(own.T, self.explained)) * real[:, None]
        factor = jnp.linalg.cholesky(among + jnp.diag(jnp.where(real, kernel.noise, 1.0)))
        return solve_triangular(factor, cross, lower=True) ** 2

    def _of_removed(self, removed: jax.Array) -> jax.Array:
        # The jitter covers rounding, and keeps the root's gradient finite.
        left = jnp.maximum(self.variance[None, :] - removed, 0.0) + self.known.kernel.jitter
        return matmul(jnp.sqrt(left), self.weights)
