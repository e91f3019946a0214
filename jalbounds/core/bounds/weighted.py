"""The weighted PAC-Bayes bound, for rows whose labels were each asked for independently."""

import dataclasses

import jax
import jax.numpy as jnp

from jalbounds.core.bounds.pac_bayes import exact_risk_bound
from jalbounds.core.pytrees import Array, Scalar, pytree
from jalbounds.core.terms.terms import Terms


@pytree
class PoissonSample:
    """Independent rows in order, each of which is asked for its label with a chance of its own."""

    chances: Array
    asked: Array
    """0 or 1 for each row. Before they are drawn, their means."""
    predicted_losses: Array
    """Each row's loss as predicted without its label. They serve as a control variate."""
    counts: Array
    """How many rows each entry stands for: 1, or 0 after the sampling has stopped."""
    bet: Scalar
    centre: Scalar
    """A prediction of the risk."""

    @property
    def total_bet(self) -> jax.Array:
        """`N·λ`. Each nat of complexity adds its inverse to the bound."""
        return jnp.sum(self.counts) * self.bet


def weighted_bound(losses: Array, rows: PoissonSample, nats: Scalar, delta: Scalar) -> Terms:
    """mean Z + mean ψ(Z − c) + (nats + log(1/δ))/(Nλ), for Z = g + ξ·(ℓ − g)/a.

    `ψ(z) = −log(1 − λz)/λ − z` is convex, so a loss between 0 and 1 counts as that mixture of the two. The
    total is then linear in the losses and in ξ, and their means may stand in for them.
    """
    g, eps = rows.predicted_losses, jnp.finfo(jnp.result_type(float)).eps
    # The three values that Z can take, and the weight of each.
    z = jnp.stack([g, g - g / rows.chances, g + (1 - g) / rows.chances])
    cases = jnp.stack([1 - rows.asked, rows.asked * (1 - losses), rows.asked * losses])
    weights = cases * (rows.counts / jnp.sum(rows.counts))[None]
    scaled = rows.bet * (z - rows.centre)
    # Near its pole the logarithm magnifies rounding, so its argument errs on the safe side.
    psi = (-jnp.log1p(-scaled - 8 * eps * jnp.abs(scaled)) - scaled) / rows.bet
    terms = Terms(
        jnp.sum(weights * z), jnp.sum(weights * psi), nats / rows.total_bet, -jnp.log(delta) / rows.total_bet
    )
    size = jnp.sum(weights * jnp.abs(z)) + rows.centre + terms.shift + jnp.abs(terms.complexity)
    return _not_negative(terms.plus(confidence=128 * eps * jax.lax.stop_gradient(size + terms.confidence)))


def with_sampled_losses(
    losses: Array, rows: PoissonSample, kl: Scalar, delta: Scalar, draws: Scalar
) -> Terms:
    """`weighted_bound` for mean `losses` over `draws` models. Their sampling error takes half of `delta`."""
    terms = weighted_bound(losses, rows, kl, delta / 2)
    slopes = jax.grad(lambda at: weighted_bound(at, rows, kl, delta / 2).total)(jnp.ones_like(losses))
    # Each model's total lies some share of the way from that of no losses to that of all losses.
    span = slopes.sum()
    share = jnp.sum(slopes * losses) / jnp.where(span > 0, span, 1.0)
    deviation = span * (exact_risk_bound(share, draws, delta / 2, 1.0) - share)
    return terms.plus(confidence=deviation * (1 + 128 * jnp.finfo(deviation.dtype).eps))


def _not_negative(terms: Terms) -> Terms:
    """A negative estimate of the risk moves into the confidence term, and no total falls below 0."""
    risk = jnp.where(terms.risk < 0, 0.0, terms.risk)
    # The terms then cancel, and their sum must not round to below 0 either.
    rounding = 8 * jnp.finfo(risk.dtype).eps * sum(map(jnp.abs, jax.tree.leaves(terms)))
    lift = jax.nn.relu(jax.lax.stop_gradient(rounding) - terms.total)
    confidence = terms.confidence + (terms.risk - risk) + lift
    return dataclasses.replace(terms, risk=risk, confidence=confidence)
