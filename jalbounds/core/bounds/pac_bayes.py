"""PAC-Bayes bounds on a randomised model, from its empirical risk and KL(posterior ‖ prior)."""

import jax
import jax.numpy as jnp

from jalbounds.core.ipm.divergences import between_bernoullis, kl_summand, largest_mean
from jalbounds.core.pytrees import Array, Scalar
from jalbounds.core.terms.terms import Terms


def kl_bound(risk: Scalar, kl: Scalar, m: Scalar, delta: Scalar, k: Scalar = 1.0) -> Terms:
    """The largest R with kl(R̂/k ‖ R/k) ≤ (KL + log(2√m/δ)) / m, for m random draws."""
    slack = (jnp.log(2 * jnp.sqrt(m)) - jnp.log(delta)) / m
    for_the_prior = k * largest_mean(_sample_kl, risk / k, slack)
    for_any_posterior = k * largest_mean(_sample_kl, risk / k, slack + kl / m)
    return Terms(risk, 0.0, for_any_posterior - for_the_prior, for_the_prior - risk)


def martingale_bound(
    risk: Scalar, kl: Scalar, m: Scalar, delta: Scalar, k: Scalar, eta: Scalar = 0.7
) -> Terms:
    """(η·R̂ + k·(KL + log(1/δ))/m) / (1 − e^(−η)) at every m at once, for weighted losses up to k."""
    rate = -jnp.expm1(-eta) * (1 - 16 * jnp.finfo(jnp.result_type(float)).eps)
    factor = k / (rate * m)
    return Terms(risk, 0.0, factor * kl, risk * eta / rate - risk - factor * jnp.log(delta))


def exact_risk_bound(risk: Scalar, draws: Scalar, delta: Scalar, k: Scalar) -> jax.Array:
    """Chernoff's bound on the exact R̂, from the mean `risk` of so many drawn models."""
    return k * largest_mean(_sample_kl, risk / k, -jnp.log(delta) / draws)


@jax.jit
def vote_bound(randomised: Terms, dissent: Array | None) -> Terms:
    """min(2·B, t·(B − mean f) + mean max(0, 1 − t·(1 − 2f))), for the bound B and the `dissent` f."""
    total = randomised.total
    vote = 2 * total
    if dissent is not None:
        costs, room = 1 - 2 * dissent, total - dissent.mean()
        # A fractional knapsack: the best t is one over the cost of the first row that no longer fits.
        ranked = jnp.sort(jax.lax.stop_gradient(costs))
        fitting = jnp.sum(jnp.cumsum(ranked) <= jax.lax.stop_gradient(room) * len(costs))
        t = 1 / jnp.maximum(ranked[jnp.minimum(fitting, len(costs) - 1)], 0.01)
        room += 32 * jnp.finfo(room.dtype).eps
        vote = jnp.minimum(vote, t * room + jnp.maximum(0.0, 1 - t * costs).mean())
    return randomised.plus(complexity=jnp.maximum(vote - total, 0.0))


def _sample_kl(seen: jax.Array, mean: jax.Array) -> jax.Array:
    return between_bernoullis(kl_summand, seen, mean)
