"""The local bound: the four terms around the model that was learned, and not over its whole class.

`J(θ, a)` is `label_terms`, which the kernel's parameters `θ` move, plus a `VarianceShift` of the chances `a`.
The learner descends it in `θ` and the picker in `a`.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.models.posterior import Covariance, Observed, cholesky, with_noise
from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Scalar
from jalbounds.core.shifts.variance import VarianceShift
from jalbounds.core.terms.terms import Terms

DELTA = 0.05


def local_terms(
    kernel: LearnerKernel,
    likelihood: Likelihood,
    seen: Observed,
    x: Array,
    candidates: Array,
    chances: jax.Array,
    delta: Scalar,
) -> Terms:
    """`J(θ, a)` on the pool `x`, whose rows `candidates` are asked for with these `chances`."""
    known, pool = Covariance.given(kernel, seen.points, seen.real), kernel.points(x)
    scores = matmul(kernel(pool, seen.points), known.solve(seen.targets)) + kernel.mean(x)
    losses = likelihood.variance_loss(scores, known.variance(pool), kernel.noise)
    p = jnp.full(len(x), 1 / len(x))
    shift = VarianceShift.of(known, pool, p, losses, jnp.arange(len(x)), candidates)
    return label_terms(known, seen, delta).plus(shift=shift(chances))


def label_terms(known: Covariance, seen: Observed, delta: Scalar = DELTA) -> Terms:
    """The terms that no query moves. Risk and complexity add up to the negative log evidence for a label."""
    noise, weights = jnp.reshape(known.kernel.noise_at(seen.points), (-1, 1)), known.solve(seen.targets)
    residuals, count = noise * weights, seen.real.sum()
    log_noise, m = jnp.sum(jnp.log(noise) * seen.real[:, None]), jnp.maximum(count, 1)
    norm = jnp.sum(weights * (seen.targets - residuals))
    volume = 2 * jnp.log(jnp.diag(known.factor)).sum() - log_noise
    risk = (jnp.sum(residuals * weights) / seen.free_outputs + count * jnp.log(2 * jnp.pi) + log_noise) / 2
    complexity = (norm / 2 + known.kernel.penalty) / seen.free_outputs + volume / 2
    return Terms(risk / m, 0.0, complexity / m, jnp.log(1 / delta) / m)


def label_loss(kernel: LearnerKernel, seen: Observed, prior_share: Scalar = 1.0) -> jax.Array:
    """The risk and complexity of `label_terms` in one, with a gradient that takes half the time.

    If `seen` is a part of the labels, it bears its `prior_share` of the prior on `θ`.
    """
    matrix = with_noise(kernel(seen.points, seen.points), kernel.noise_at(seen.points), seen.real)
    count, free = seen.real.sum(), seen.free_outputs
    total = _surprise(matrix, seen.targets / free**0.5) + prior_share * kernel.penalty / free
    return (total + count * jnp.log(2 * jnp.pi) / 2) / jnp.maximum(count, 1)


@jax.custom_jvp
def _surprise(matrix: jax.Array, targets: jax.Array) -> jax.Array:
    """`½·(yᵀK⁻¹y + log det K)`."""
    factor = cholesky(matrix)
    return jnp.sum(solve_triangular(factor, targets, lower=True) ** 2) / 2 + jnp.log(jnp.diag(factor)).sum()


@_surprise.defjvp
def _surprise_jvp(point: tuple[jax.Array, ...], moves: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
    matrix, targets = point
    factor = cholesky(matrix)
    root = solve_triangular(factor, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True).T
    inverse = matmul(root, root.T)
    weights = matmul(inverse, targets)
    change = jnp.sum((inverse - matmul(weights, weights.T)) * moves[0]) / 2 + jnp.sum(weights * moves[1])
    return jnp.sum(weights * targets) / 2 + jnp.log(jnp.diag(factor)).sum(), change
