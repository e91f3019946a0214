"""The shift for regression: how wrong the best kernel interpolation of the sites can be."""

import jax
import jax.numpy as jnp

from jalbounds.ipm.kernels import GaussianKernel
from jalbounds.ipm.measures import LossShape
from jalbounds.numerics import matmul, whitener
from jalbounds.pytrees import Scalar, pytree
from jalbounds.queries.sampling import WeightedRows
from jalbounds.queries.sites import Sites, SiteWeights
from jalbounds.shifts.soft import Moved, SoftShift, Start
from jalbounds.transport.blocks import map_rows


@pytree
class Posterior:
    """The kernel's covariances, given the labelled rows."""

    weights: jax.Array
    variance: jax.Array
    cross: jax.Array
    """`(candidates, rows)`."""
    among: jax.Array
    """`(candidates, candidates)`."""


@pytree
class WorstCaseError(SoftShift):
    """`k·Σ p_i·sqrt(noise + σ²_i)`, where `σ²` is a Gaussian process's posterior variance.

    That root is the largest error at row `i` over the unit ball of the RKHS of kernel plus noise. So
    this is an IPM in which each row takes its own signed weights on the sites. It needs no labels.
    """

    kernel: GaussianKernel
    noise: Scalar = 0.1

    def table(self, sample: WeightedRows, sites: Sites) -> Posterior:
        real = sites.real
        gram = self.kernel(sites.x, sites.x, quick=True) * (real[:, None] & real[None, :])
        whiten = whitener(gram + self.noise * jnp.eye(len(real))) * real[None, :]
        explained = matmul(whiten, self.kernel(sites.x, sites.candidate_x, quick=True))

        def covariances(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            own = matmul(self.kernel(x, sites.x, quick=True), whiten.T)
            prior = self.kernel(x, sites.candidate_x, quick=True)
            return 1 - jnp.sum(own**2, 1), prior - matmul(own, explained)

        variance, cross = map_rows(covariances, sample.x, len(sites.candidates))
        return Posterior(sample.weights, variance, cross.T, covariances(sites.candidate_x)[1])

    def __call__(
        self, table: Posterior, start: Start, weights: SiteWeights, loss: LossShape, risk: Scalar
    ) -> Moved:
        pi = weights.pi
        among = matmul(matmul(pi, table.among), pi.T)
        # The mean of several rows varies less than one row does, so it would look better than any real pick.
        # Each slot therefore gets the mean of its candidates' own variances.
        own = matmul(pi, jnp.diag(table.among)) + self.noise
        among = jnp.where(jnp.eye(len(pi), dtype=bool), own[:, None], among)
        explained = matmul(whitener(among), matmul(pi, table.cross))
        errors = self._error(table.variance - jnp.sum(explained**2, 0))
        return loss.range * jnp.sum(table.weights * errors), weights, None

    def gains(self, table: Posterior, loss: LossShape) -> jax.Array:
        """To first order in each row's variance."""
        falls = matmul(table.cross**2, table.weights / (2 * self._error(table.variance)))
        return loss.range * falls / self._error(jnp.diag(table.among)) ** 2

    def add(self, table: Posterior, candidate: jax.Array) -> Posterior:
        size = self._error(table.among[candidate, candidate])
        rows, candidates = table.cross[candidate] / size, table.among[candidate] / size
        cross = table.cross - jnp.outer(candidates, rows)
        among = table.among - jnp.outer(candidates, candidates)
        return Posterior(table.weights, table.variance - rows**2, cross, among)

    def _error(self, variance: jax.Array) -> jax.Array:
        return jnp.sqrt(self.noise + jnp.maximum(variance, 0.0))
