"""The local bound: the four terms around the model that was learned, and not over its whole class."""

import jax
import jax.numpy as jnp

from jalbounds.core.models.mixture import Mixture, Points
from jalbounds.core.models.posterior import Covariance, Observed, posterior_mean
from jalbounds.core.pytrees import Array, Scalar
from jalbounds.core.shifts.variance import Outlook, stakes
from jalbounds.core.terms.terms import Terms


def local_terms(
    kernel: Mixture, seen: Observed, pool: Points, candidates: Array, chances: jax.Array, delta: Scalar
) -> Terms:
    """`J(θ, a)`, where the pool's rows `candidates` are asked with these `chances`."""
    known = Covariance.given(kernel, seen.points, seen.real)
    mean = posterior_mean(kernel, seen.points, known.solve(seen.targets), pool)
    at_stake = stakes(mean, known.variance(pool), kernel.noise, seen.classes)
    p = jnp.full(len(mean), 1 / len(mean))
    outlook = Outlook.of(known, pool, p, at_stake, pool[candidates], at_stake.doubt[candidates])
    return label_terms(known, seen, delta).plus(shift=outlook.shift(chances))


def label_terms(known: Covariance, seen: Observed, delta: Scalar) -> Terms:
    """The terms that no query moves. Risk and complexity add up to the negative log evidence for a label."""
    noise, weights, count = known.kernel.noise, known.solve(seen.targets), seen.real.sum()
    residuals, m = noise * weights, jnp.maximum(count, 1)
    norm = jnp.sum(weights * (seen.targets - residuals))
    volume = 2 * jnp.log(jnp.diag(known.factor)).sum() - count * jnp.log(noise)
    risk = jnp.sum(residuals**2) / (2 * noise * seen.outputs) + count * jnp.log(2 * jnp.pi * noise) / 2
    complexity = (norm / 2 + known.kernel.penalty) / seen.outputs + volume / 2
    return Terms(risk / m, 0.0, complexity / m, jnp.log(1 / delta) / m)
