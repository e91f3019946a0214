"""PAC-Bayes bounds: differentiable maps from an empirical risk and a KL term to a `Bound`.

They speak of a randomised model, whose parameters are drawn afresh for each prediction from a
distribution that may depend on all the labels. The prior must be fixed before those labels are seen.

The empirical risk is a mean over that distribution. Unless it has a closed form it is estimated from drawn
models, and that estimate can be lucky too: declare it with `posterior_draws`.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.certify.certificate import Bound
from jalbounds.certify.premises import Premise, design_premise, premises_of, stated, verdict
from jalbounds.checks import (
    Flag,
    as_array,
    check_delta,
    check_positive,
    check_range,
    namespace,
    poison,
    require,
    widen,
)
from jalbounds.ipm.divergences import between_coins, kl_summand, largest_mean
from jalbounds.numerics import as_float, clip_rounding
from jalbounds.pytrees import Scalar

_FIXED_PRIOR = stated("the prior was fixed without the labels that the empirical risk uses")
_EXACT_RISK = stated(
    "the empirical risk is the exact mean over the posterior, not an estimate from drawn models "
    "(declare one with posterior_draws)"
)
_SAMPLED_RISK = stated(
    "the empirical risk is the mean over posterior_draws independent models, each scored on all m rows, "
    "and drawn once, after the posterior, m and their number were fixed"
)
_ROUNDING = 1e-5  # As a share of the range.
_KL_ROUNDING = 5e-4  # In nats. A KL term adds up differences that cancel, one for each parameter.


def pac_bayes(
    risk: Scalar,
    kl: Scalar,
    m: Any,
    *,
    design: str | None = None,
    delta: Scalar = 0.05,
    max_loss: Scalar = 1.0,
    shift: Scalar = 0.0,
    posterior_draws: Any = None,
) -> Bound:
    """The largest R with kl(risk/k ‖ R/k) ≤ (KL + log(2√m/δ)) / m, plus `shift`.

    `risk` is the randomised model's mean loss, in [0, k] with k = `max_loss`, on m draws from q: i.i.d.,
    or uniform without replacement. `kl` is KL(posterior ‖ prior). Unless q is the pool's distribution,
    pass the price of moving to it as `shift`; k/2·Σ|p − q| assumes nothing.

    `risk` must be exact, unless `posterior_draws` says of how many drawn models it is the mean. Half of
    `delta` then pays for their luck. Draw them afresh once training is over.

    >>> b = pac_bayes(0.05, 10.0, 300, design="sampled")
    >>> round(float(b.total), 3), b.guarantee
    (0.156, 'certified')
    >>> pac_bayes(0.05, 10.0, 300, design="sampled", posterior_draws=1000).spent
    {'posterior': 0.025, 'sample': 0.025}
    """
    valid = _check(kl, m, delta, max_loss, posterior_draws)
    delta, max_loss, rounding = widen(delta), widen(max_loss), _ROUNDING * as_array(max_loss)
    valid &= check_range("risk, whose upper limit is max_loss,", risk, 0, max_loss, rounding=rounding)
    valid &= check_range("shift", shift, 0, jnp.inf, rounding=rounding)
    risk, kl, m = clip_rounding(risk, 0, max_loss), clip_rounding(kl, 0), as_float(m)
    exact, spent, premise = _exact_risk(risk, max_loss, posterior_draws, delta)
    luck = (jnp.log(2 * jnp.sqrt(m)) - jnp.log(spent["sample"])) / m
    for_the_prior = max_loss * largest_mean(_sample_kl, exact / max_loss, luck)
    for_any_posterior = max_loss * largest_mean(_sample_kl, exact / max_loss, luck + kl / m)
    premises = [
        design_premise(design, ["sampled"]),
        _FIXED_PRIOR,
        stated("no loss exceeds max_loss"),
        premise,
    ]
    result = Bound(
        risk=risk,
        shift=clip_rounding(shift, 0),
        complexity=for_any_posterior - for_the_prior,
        confidence=for_the_prior - risk,
        trivial=max_loss,
        spent=spent,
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
    posterior_draws: Any = None,
) -> Bound:
    """(η·R̂_w + k·W·(KL + log(1/δ))/m) / (1 − e^(−η)), which holds at every m at once.

    Row t is drawn, with replacement, from a q_t that may depend on all earlier labels, as long as
    p/q_t ≤ W = `max_weight` on every row. `weighted_risk` is R̂_w, the mean of loss·p/q_t over the m draws.
    W and η are fixed before the first draw. Declare such draws with `design="adaptive"`.

    `posterior_draws` is as in `pac_bayes`. Its half of `delta` covers one call, not every m at once.

    >>> b = adaptive_pac_bayes(0.05, 10.0, 300, max_weight=2.0, design="adaptive")
    >>> round(float(b.total), 3), b.guarantee
    (0.242, 'certified')
    """
    valid = _check(kl, m, delta, max_loss, posterior_draws) & check_positive("eta", eta)
    valid &= check_range("max_weight, which bounds p/q,", max_weight, 1, jnp.inf, rounding=_ROUNDING)
    most = as_array(max_loss) * as_array(max_weight)
    name = "weighted_risk, whose upper limit is max_loss times max_weight,"
    valid &= check_range(name, weighted_risk, 0, most, rounding=_ROUNDING * most)
    delta, max_loss, eta = widen(delta), widen(max_loss), as_float(eta)
    most = max_loss * clip_rounding(max_weight, 1)
    risk, kl = clip_rounding(weighted_risk, 0, most), clip_rounding(kl, 0)
    exact, spent, premise = _exact_risk(risk, most, posterior_draws, delta)
    rate = -jnp.expm1(-eta) * (1 - 16 * jnp.finfo(risk.dtype).eps)
    per_nat = most / (rate * as_float(m))
    premises = [
        design_premise(design, ["sampled", "adaptive"]),
        stated("each row was drawn at random, with recorded probabilities of at least p/max_weight"),
        stated("eta and max_weight were fixed before the first draw, and no loss exceeds max_loss"),
        _FIXED_PRIOR,
        premise,
    ]
    result = Bound(
        risk=risk,
        shift=jnp.zeros_like(risk),
        complexity=per_nat * kl,
        confidence=exact * eta / rate - risk - per_nat * jnp.log(spent["sample"]),
        trivial=max_loss,
        spent=spent,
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

    The vote is that of the whole posterior, and `dissent` is exact: neither comes from a few drawn models.

    >>> b = Bound(risk=0.05, shift=0.0, complexity=0.03, confidence=0.02, trivial=1.0)
    >>> [round(float(majority_vote(b, f).total), 3) for f in (None, [0.0] * 99 + [0.5])]
    [0.2, 0.105]
    """
    total = randomised.total
    valid = require(
        as_array(randomised.trivial) >= 1, "a vote needs a bound on an error rate, with max_loss=1"
    )
    premises = [
        *premises_of(randomised),
        stated("the loss that was bounded is at least the 0/1 loss"),
        stated("the vote is that of the whole posterior, not of some models drawn from it"),
    ]
    vote = 2 * total
    if dissent is not None:
        dissent = as_array(dissent)
        require(dissent.ndim == 1 and dissent.size > 0, "dissent must have one entry for each pool row")
        premises.append(stated("the dissent is exact, and is that of every row of the pool"))
        valid &= check_range("dissent", dissent, 0, 0.5, rounding=_ROUNDING)
        vote = jnp.minimum(vote, _most_errors(total, clip_rounding(dissent, 0, 0.5)))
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


def _exact_risk(
    risk: jax.Array, most: Scalar, draws: Any, delta: Scalar
) -> tuple[jax.Array, dict[str, Scalar], Premise]:
    """An upper bound on the exact empirical risk, the shares of `delta`, and what the bound rests on."""
    if draws is None:
        return risk, {"sample": delta}, _EXACT_RISK
    # Chernoff's bound: given the rows, the drawn models' risks are i.i.d. in [0, most].
    upper = most * largest_mean(_sample_kl, risk / most, -jnp.log(delta / 2) / as_float(draws))
    return upper, {"posterior": delta / 2, "sample": delta / 2}, _SAMPLED_RISK


def _check(kl: Scalar, m: Any, delta: Scalar, max_loss: Scalar, draws: Any) -> Flag:
    draws = as_array(1 if draws is None else draws)
    whole = (draws >= 1) & (draws < jnp.inf) & (draws == namespace(draws).floor(draws))
    return (
        require(whole, lambda: f"posterior_draws must be a whole number from 1 up, got {draws}")
        & check_range("kl", kl, 0, jnp.inf, rounding=_KL_ROUNDING)
        & check_positive("m", m)
        & require(as_array(m) >= 1, lambda: f"m counts draws, so it is at least 1, got {m}")
        & check_delta(delta)
        & check_positive("max_loss", max_loss)
    )
