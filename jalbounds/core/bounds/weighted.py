"""The weighted PAC-Bayes bound, for rows that were each asked for by the toss of a coin."""

import dataclasses

import jax
import jax.numpy as jnp

from jalbounds.core.bounds.pac_bayes import exact_risk_bound
from jalbounds.core.pytrees import Array, Scalar, pytree
from jalbounds.core.terms.terms import Terms


@pytree
class Pass:
    """A pass over independent rows, which asks for each row's label with a chance of its own."""

    chances: Array
    asked: Array
    """The coins, 0 or 1. Before they are tossed, their means."""
    guesses: Array
    """Each row's loss, as it was guessed without its label."""
    counts: Array
    """How many rows of the pass each entry stands for: 1, or 0 once the pass has stopped."""
    bet: Scalar
    centre: Scalar
    """A guess of the risk."""

    @property
    def stake(self) -> jax.Array:
        """`N·λ`. A nat costs its inverse."""
        return jnp.sum(self.counts) * self.bet


def weighted_bound(losses: Array, rows: Pass, nats: Scalar, delta: Scalar) -> Terms:
    """mean Z + mean ψ(Z − c) + (nats + log(1/δ))/(Nλ), for Z = g + ξ·(ℓ − g)/a.

    `ψ(z) = −log(1 − λz)/λ − z` is convex, so a loss between 0 and 1 counts as that mixture of the two. The
    total is then linear in the losses and the coins, and their means may stand in for them.
    """
    g, eps = rows.guesses, jnp.finfo(jnp.result_type(float)).eps
    # The three values that Z can take, and how far each is the case.
    z = jnp.stack([g, g - g / rows.chances, g + (1 - g) / rows.chances])
    cases = jnp.stack([1 - rows.asked, rows.asked * (1 - losses), rows.asked * losses])
    weights = cases * (rows.counts / jnp.sum(rows.counts))[None]
    staked = rows.bet * (z - rows.centre)
    # Near its pole the logarithm magnifies rounding, so its argument errs on the safe side.
    psi = (-jnp.log1p(-staked - 8 * eps * jnp.abs(staked)) - staked) / rows.bet
    terms = Terms(
        jnp.sum(weights * z), jnp.sum(weights * psi), nats / rows.stake, -jnp.log(delta) / rows.stake
    )
    size = jnp.sum(weights * jnp.abs(z)) + rows.centre + terms.shift + jnp.abs(terms.complexity)
    return _not_negative(terms.plus(confidence=128 * eps * jax.lax.stop_gradient(size + terms.confidence)))


def with_sampled_losses(losses: Array, rows: Pass, kl: Scalar, delta: Scalar, draws: Scalar) -> Terms:
    """`weighted_bound` for mean `losses` over `draws` models. Half of `delta` pays for their luck."""
    terms = weighted_bound(losses, rows, kl, delta / 2)
    slopes = jax.grad(lambda at: weighted_bound(at, rows, kl, delta / 2).total)(jnp.ones_like(losses))
    # Each model gives the total one share of the way from no loss at all to a loss on every row.
    reach = slopes.sum()
    share = jnp.sum(slopes * losses) / jnp.where(reach > 0, reach, 1.0)
    luck = reach * (exact_risk_bound(share, draws, delta / 2, 1.0) - share)
    return terms.plus(confidence=luck * (1 + 128 * jnp.finfo(luck.dtype).eps))


def _not_negative(terms: Terms) -> Terms:
    """By luck the estimate can fall below 0, and that luck counts as confidence. No total falls below 0."""
    risk = jnp.where(terms.risk < 0, 0.0, terms.risk)
    # The terms then cancel, and their sum must not round to below 0 either.
    rounding = 8 * jnp.finfo(risk.dtype).eps * sum(map(jnp.abs, jax.tree.leaves(terms)))
    lift = jax.nn.relu(jax.lax.stop_gradient(rounding) - terms.total)
    confidence = terms.confidence + (terms.risk - risk) + lift
    return dataclasses.replace(terms, risk=risk, confidence=confidence)
