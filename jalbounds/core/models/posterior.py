"""The Gaussian posterior of a kernel machine. Several outputs share one covariance."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Scalar, Tree, pytree


@pytree
class Observed:
    """Labelled rows, padded with rows that are not `real` and whose targets are 0."""

    points: Tree
    real: Array
    targets: Array
    """`(rows, outputs)`, as a `Likelihood` gives them."""
    free_outputs: Scalar


@pytree
class Covariance:
    """What is left of the kernel once the `real` of the `sites` have been observed. It needs no labels."""

    kernel: LearnerKernel
    sites: Tree
    real: Array
    factor: jax.Array
    """The Cholesky factor of `K + σ²·I`, with 1 on the diagonal for padding."""
    inverse: jax.Array | None = None
    """Of the factor, if `inverted` has worked it out."""

    @classmethod
    def given(cls, kernel: LearnerKernel, sites: Tree, real: Array, *, exact: bool = False) -> "Covariance":
        """If the observations are `exact`, only the kernel's jitter stands for their noise."""
        noise = kernel.jitter if exact else kernel.noise_at(sites)
        return cls(kernel, sites, real, _factor(kernel(sites, sites), noise, real))

    @classmethod
    def stable(cls, kernel: LearnerKernel, sites: Tree, real: Array, *, exact: bool = False) -> "Covariance":
        """As `given`, with the kernel's jitter raised a hundredfold until the factorisation succeeds."""
        gram = kernel(sites, sites)
        fixed_gram, fixed = jax.lax.stop_gradient((gram, kernel))

        def noise(kernel: LearnerKernel) -> jax.Array:
            return kernel.jitter if exact else kernel.noise_at(sites)

        def fails(least: jax.Array) -> jax.Array:
            # Half the noise leaves a margin for other rounding in the factorisation that counts.
            factor = _factor(fixed_gram, noise(dataclasses.replace(fixed, least_noise=least)) / 2, real)
            return (least < 0.5) & ~jnp.isfinite(factor).all()

        least = jax.lax.while_loop(fails, lambda least: 100 * least, jnp.asarray(fixed.least_noise, float))
        kernel = dataclasses.replace(kernel, least_noise=least)
        return cls(kernel, sites, real, _factor(gram, noise(kernel), real))

    def solve(self, targets: Array) -> jax.Array:
        """The sites' weights in the posterior mean, which is `kernel(points, sites) @ weights`."""
        return cho_solve((self.factor, True), targets)

    def explained(self, points: Tree) -> jax.Array:
        """`E`, of shape `(sites, rows)`, such that the posterior covariance is `K − EᵀE`.

        Its columns are Nyström's features of the points.
        """
        cross = jnp.where(self.real[:, None], self.kernel(self.sites, points), 0.0)
        return (
            solve_triangular(self.factor, cross, lower=True)
            if self.inverse is None
            else matmul(self.inverse, cross)
        )

    def inverted(self) -> "Covariance":
        """For many points: a product is three times as fast as a triangular solve.

        A kernel in float64 interpolates, and its variances need every digit of the solve.
        """
        if self.factor.dtype == jnp.float64:
            return self
        return dataclasses.replace(self, inverse=self._inverse())

    def _inverse(self) -> jax.Array:
        return solve_triangular(self.factor, jnp.eye(len(self.real)), lower=True)

    def site_weights(self, weights: Array) -> jax.Array:
        """The weights on the sites that equal these `weights` on Nyström's features."""
        return solve_triangular(self.factor, weights, lower=True, trans="T") * self.real[:, None]

    def variance(self, points: Tree) -> jax.Array:
        """Of the function at each row, without the noise."""
        left = self.kernel.diagonal(points) - jnp.sum(self.explained(points) ** 2, 0)
        return jnp.maximum(left, 1e-3 * self.kernel.noise)

    def left_out(self, targets: Array) -> tuple[jax.Array, jax.Array]:
        """The mean and the variance of each site's label, given all the others."""
        precision = jnp.sum(self._inverse() ** 2, 0)
        return jnp.asarray(targets) - self.solve(targets) / precision[:, None], 1 / precision


def with_noise(gram: jax.Array, noise: Scalar, real: Array) -> jax.Array:
    """`K + σ²·I`, and the identity for padding."""
    return gram * (real[:, None] & real[None, :]) + jnp.diag(jnp.where(real, noise, 1))


def cholesky(matrix: jax.Array) -> jax.Array:
    """Of a symmetric matrix. Averaged with its transpose, as is JAX's default, it would be computed twice."""
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def _factor(gram: jax.Array, noise: Scalar, real: Array) -> jax.Array:
    return cholesky(with_noise(gram, noise, real))
