"""The Gaussian posterior of a kernel machine. Several outputs share one covariance."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from jalbounds.core.models.mixture import Mixture, Points
from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Scalar, pytree


@pytree
class Observed:
    """Labelled rows, padded with rows that are not `real` and whose targets are 0."""

    points: Points
    real: Array
    targets: Array
    """`(rows, outputs)`: a standardised quantity, or `class_targets`. Further outputs are 0."""
    classes: Scalar
    """How many classes there are; 0 for a quantity."""

    @property
    def outputs(self) -> jax.Array:
        """How many outputs are free. Those of classes sum to 0."""
        return jnp.maximum(self.classes - 1, 1)


def class_targets(indicators: Array, classes: int) -> Array:
    """One-hot rows, centred and scaled so that each free output has variance 1."""
    return (indicators - 1 / classes) * classes**0.5


@pytree
class Covariance:
    """What is left of the kernel once the `real` of the `sites` have been observed. It needs no labels."""

    kernel: Mixture
    sites: Points
    real: Array
    factor: jax.Array
    """The Cholesky factor of `K + σ²·I`, with 1 on the diagonal for padding."""

    @classmethod
    def given(cls, kernel: Mixture, sites: Points, real: Array) -> "Covariance":
        gram = kernel(sites, sites) * (real[:, None] & real[None, :])
        return cls(
            kernel, sites, real, jnp.linalg.cholesky(gram + jnp.diag(jnp.where(real, kernel.noise, 1)))
        )

    def solve(self, targets: Array) -> jax.Array:
        """The sites' weights in the posterior mean, which is `kernel(rows, sites) @ weights`."""
        return cho_solve((self.factor, True), targets)

    def explained(self, points: Points) -> jax.Array:
        """`E`, of shape `(sites, rows)`, such that the posterior covariance is `K − EᵀE`."""
        return solve_triangular(self.factor, self.kernel(self.sites, points) * self.real[:, None], lower=True)

    def variance(self, points: Points) -> jax.Array:
        """Of the function at each row, without the noise."""
        left = self.kernel.diagonal(points) - jnp.sum(self.explained(points) ** 2, 0)
        return jnp.maximum(left, 1e-3 * self.kernel.noise)

    def left_out(self, targets: Array) -> tuple[jax.Array, jax.Array]:
        """The mean and the variance of each site's label, given all the others."""
        precision = jnp.sum(solve_triangular(self.factor, jnp.eye(len(self.real)), lower=True) ** 2, 0)
        return jnp.asarray(targets) - self.solve(targets) / precision[:, None], 1 / precision


def posterior_mean(kernel: Mixture, centres: Points, weights: Array, points: Points) -> jax.Array:
    """`(rows, outputs)`."""
    return matmul(kernel(points, centres), weights)


def whitened(covariance: Covariance, points: Points) -> jax.Array:
    """Nyström's features. Weights `w` on them are the weights `unwhitened(w)` on the sites."""
    return covariance.explained(points).T


def unwhitened(covariance: Covariance, weights: Array) -> jax.Array:
    """See `whitened`."""
    return solve_triangular(covariance.factor, weights, lower=True, trans="T") * covariance.real[:, None]
