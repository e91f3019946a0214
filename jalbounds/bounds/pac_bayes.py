"""PAC-Bayes bounds: differentiable maps from an empirical risk and a KL term to a `Bound`.

They speak of a randomised model, whose parameters are drawn afresh for each prediction from a
distribution that may depend on all the labels. The prior must be fixed before those labels are seen.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.bounds.guarantee import design_premise, premises_of, stated, verdict
from jalbounds.bounds.result import Bound
from jalbounds.checks import Flag, as_array, check_delta, check_positive, poison, require
from jalbounds.ipm.divergences import between_coins, kl_summand, largest_mean
from jalbounds.numerics import as_float
from jalbounds.pytrees import Scalar

_FIXED_PRIOR = stated("the prior was fixed without the labels that the empirical risk uses")


def pac_bayes(
    risk: Scalar,
    kl: Scalar,
    m: Any,
    *,
    design: str | None = None,
    delta: Scalar = 0.05,
    max_loss: Scalar = 1.0,
    shift: Scalar = 0.0,
) -> Bound:
    """The largest R with kl(risk/k ‖ R/k) ≤ (KL + log(2√m/δ)) / m, plus `shift`.

    `risk` is the randomised model's mean loss, in [0, k] with k = `max_loss`, on m draws from q: i.i.d.,
    or uniform without replacement. `kl` is KL(posterior ‖ prior). Unless q is the pool's distribution,
    pass the price of moving to it as `shift`; k/2·Σ|p − q| assumes nothing.

    >>> b = pac_bayes(0.05, 10.0, 300, design="sampled")
    >>> round(float(b.total), 3), b.guarantee
    (0.156, 'certified')
    """
    valid = _check(risk, kl, m, delta, max_loss) & check_positive("shift", shift, allow_zero=True)
    valid &= require(as_array(risk) <= as_array(max_loss) * (1 + 1e-5), "risk must not exceed max_loss")
    risk, m = as_float(risk), as_float(m)
    luck = (jnp.log(2 * jnp.sqrt(m)) - jnp.log(delta)) / m
    for_the_prior = max_loss * largest_mean(_sample_kl, risk / max_loss, luck)
    for_any_posterior = max_loss * largest_mean(_sample_kl, risk / max_loss, luck + kl / m)
    premises = [design_premise(design, ["sampled"]), _FIXED_PRIOR, stated("no loss exceeds max_loss")]
    result = Bound(
        risk=risk,
        shift=as_float(shift),
        complexity=for_any_posterior - for_the_prior,
        confidence=for_the_prior - risk,
        trivial=max_loss,
        spent={"sample": delta},
        subject="the randomised model's mean loss on the pool",
        **verdict(premises),
    )
    return poison(result, valid)


def adaptive_pac_bayes(
    weighted_risk: Scalar,
    kl: Scalar,
    m: Any,
    *,
    max_weight: Scalar,
    eta: Scalar = 0.7,
    design: str | None = None,
    delta: Scalar = 0.05,
    max_loss: Scalar = 1.0,
) -> Bound:
    """(η·R̂_w + k·W·(KL + log(1/δ))/m) / (1 − e^(−η)), which holds at every m at once.

    Row t is drawn, with replacement, from a q_t that may depend on all earlier labels, as long as
    p/q_t ≤ W = `max_weight` on every row. `weighted_risk` is R̂_w, the mean of loss·p/q_t over the m draws.
    W and η are fixed before the first draw. Declare such draws with `design="adaptive"`.

    >>> b = adaptive_pac_bayes(0.05, 10.0, 300, max_weight=2.0, design="adaptive")
    >>> round(float(b.total), 3), b.guarantee
    (0.242, 'certified')
    """
    valid = _check(weighted_risk, kl, m, delta, max_loss) & check_positive("eta", eta)
    valid &= check_positive("max_weight", max_weight)
    valid &= require(as_array(max_weight) >= 1, "max_weight bounds p/q, so it is at least 1")
    valid &= require(
        as_array(weighted_risk) <= as_array(max_loss) * as_array(max_weight) * (1 + 1e-5),
        "weighted_risk must not exceed max_loss times max_weight",
    )
    risk = as_float(weighted_risk)
    rate = -jnp.expm1(-as_float(eta)) * (1 - 16 * jnp.finfo(risk.dtype).eps)
    per_nat = max_loss * max_weight / (rate * m)
    premises = [
        design_premise(design, ["sampled", "adaptive"]),
        stated("each row was drawn at random, with recorded probabilities of at least p/max_weight"),
        stated("eta and max_weight were fixed before the first draw, and no loss exceeds max_loss"),
        _FIXED_PRIOR,
    ]
    result = Bound(
        risk=risk,
        shift=jnp.zeros_like(risk),
        complexity=per_nat * kl,
        confidence=risk * (eta / rate - 1) - per_nat * jnp.log(delta),
        trivial=max_loss,
        spent={"sample": delta},
        subject="the randomised model's mean loss on the pool",
        **verdict(premises),
    )
    return poison(result, valid)


def majority_vote(randomised: Bound, dissent: Any = None, *, classes: int = 2) -> Bound:
    """From a bound B on a randomised classifier's error rate, one on the error rate of its vote.

    It is 2·B, or less when given `dissent`: for each pool row, the chance f ≤ ½ that a drawn model
    prefers the runner-up to the vote's class. A drawn model errs with chance at least f where the vote is
    right, and 1 − f where it is wrong, so for any t ≥ 0 the vote errs on at most
    t·(B − mean f) + mean max(0, 1 − t·(1 − 2f)) of the pool. The step counts as complexity,
    and the result is vacuous from the error rate of guessing among `classes`.

    >>> b = Bound(risk=0.05, shift=0.0, complexity=0.03, confidence=0.02, trivial=1.0)
    >>> [round(float(majority_vote(b, f).total), 3) for f in (None, [0.0] * 99 + [0.5])]
    [0.2, 0.105]
    """
    total = randomised.total
    valid = require(
        as_array(randomised.trivial) >= 1, "a vote needs a bound on an error rate, with max_loss=1"
    )
    premises = [*premises_of(randomised), stated("the loss that was bounded is at least the 0/1 loss")]
    vote = 2 * total
    if dissent is not None:
        dissent = as_array(dissent)
        require(dissent.ndim == 1 and dissent.size > 0, "dissent must have one entry for each pool row")
        premises.append(stated("the dissent is that of every row of the pool"))
        valid &= require(((dissent >= 0) & (dissent <= 0.5)).all(), "dissent must lie between 0 and 0.5")
        vote = jnp.minimum(vote, _most_errors(total, as_float(dissent)))
    result = dataclasses.replace(
        randomised,
        complexity=randomised.complexity + jnp.maximum(vote - total, 0.0),
        trivial=1 - 1 / classes,
        subject="the majority vote's error rate on the pool",
        **verdict(premises),
    )
    return poison(result, valid)


@jax.jit
def _most_errors(total: jax.Array, dissent: jax.Array) -> jax.Array:
    prices, room = 1 - 2 * dissent, total - dissent.mean()
    # A fractional knapsack: the best t is one over the price of the first row that no longer fits.
    ranked = jnp.sort(jax.lax.stop_gradient(prices))
    fitting = jnp.sum(jnp.cumsum(ranked) <= jax.lax.stop_gradient(room) * len(prices))
    t = 1 / jnp.maximum(ranked[jnp.minimum(fitting, len(prices) - 1)], 0.01)
    return t * (room + 32 * jnp.finfo(total.dtype).eps) + jnp.maximum(0.0, 1 - t * prices).mean()


def _sample_kl(seen: jax.Array, mean: jax.Array) -> jax.Array:
    return between_coins(kl_summand, seen, mean)


def _check(risk: Scalar, kl: Scalar, m: Any, delta: Scalar, max_loss: Scalar) -> Flag:
    return (
        check_positive("the empirical risk", risk, allow_zero=True)
        & check_positive("kl", kl, allow_zero=True)
        & check_positive("m", m)
        & require(as_array(m) >= 1, lambda: f"m counts draws, so it is at least 1, got {m}")
        & check_delta(delta)
        & check_positive("max_loss", max_loss)
    )
