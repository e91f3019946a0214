"""Bounds on a randomised model, whose parameters are drawn afresh from a posterior for each prediction."""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp

from jalbounds.certify import premises
from jalbounds.certify.certificate import Bound, Certificate, Subject
from jalbounds.certify.premises import Premise
from jalbounds.core import checks
from jalbounds.core.bounds.pac_bayes import exact_risk_bound, kl_bound, martingale_bound, vote_bound
from jalbounds.core.checks import as_array, checked, require, widen
from jalbounds.core.numerics import as_float, clip_rounding
from jalbounds.core.pytrees import ArrayLike, Scalar
from jalbounds.core.terms.terms import Terms

ROUNDING = 1e-5  # As a share of the range.
KL_ROUNDING = 5e-4  # In nats. A KL term adds up differences that cancel, one for each parameter.


@checked
def pac_bayes(
    risk: Scalar,
    kl: Scalar,
    m: Scalar,
    *,
    design: str | None = None,
    delta: Scalar = 0.05,
    max_loss: Scalar = 1.0,
    shift: Scalar = 0.0,
    posterior_draws: Scalar | None = None,
) -> Bound:
    """The largest R with kl(risk/k ‖ R/k) ≤ (KL + log(2√m/δ)) / m, plus `shift`.

    Args:
        risk, m: the randomised model's mean loss on m draws from q: i.i.d., or uniform without replacement.
        kl: KL(posterior ‖ prior), for a prior that was fixed before those labels were seen.
        design, delta, max_loss: `"sampled"` to declare such draws; the chance of failure; and k.
        shift: how far the pool's risk can exceed that under q; k/2·Σ|p − q| assumes nothing.
        posterior_draws: of how many models `risk` is the mean, unless it is exact. Their sampling error then
            takes half of `delta`. Draw them afresh once training is over.
    Returns: a `Bound`, which is differentiable in `risk` and `kl`.
    Raises: ValueError for an argument outside its range by more than rounding.

    >>> b = pac_bayes(0.05, 10.0, 300, design="sampled")
    >>> round(float(b.total), 3), b.guarantee
    (0.156, 'certified')
    >>> pac_bayes(0.05, 10.0, 300, design="sampled", posterior_draws=1000).spent
    {'posterior': 0.025, 'sample': 0.025}
    """
    checks.check_positive("max_loss", max_loss)
    k = widen(max_loss)
    checks.check_range("risk, whose upper limit is max_loss,", risk, 0, k, ROUNDING * k)
    checks.check_range("shift", shift, 0, jnp.inf, ROUNDING * k)
    assumed = premises.of_design(design, "sampled"), premises.FIXED_PRIOR, premises.BELOW_MAX_LOSS
    result = _certified(kl_bound, assumed, risk, kl, m, delta, k, posterior_draws)
    return dataclasses.replace(result, shift=clip_rounding(shift, 0))


@checked
def adaptive_pac_bayes(
    weighted_risk: Scalar,
    kl: Scalar,
    m: Scalar,
    *,
    max_weight: Scalar,
    eta: Scalar = 0.7,
    design: str | None = None,
    delta: Scalar = 0.05,
    max_loss: Scalar = 1.0,
    posterior_draws: Scalar | None = None,
) -> Bound:
    """(η·R̂_w + k·W·(KL + log(1/δ))/m) / (1 − e^(−η)), which holds at every m at once.

    Row t is drawn, with replacement, from a q_t that may depend on all earlier labels.

    Args:
        weighted_risk: R̂_w, the mean of loss·p/q_t over the m draws.
        max_weight, eta: W, which bounds p/q_t on every row, and η. Both are fixed before the first draw.
        design: `"adaptive"` to declare such draws.
        kl, m, delta, max_loss, posterior_draws: as in `pac_bayes`. A sampled risk holds for one call only.
    Returns: a `Bound`, which is differentiable in `weighted_risk` and `kl`.
    Raises: ValueError for an argument outside its range by more than rounding.

    >>> b = adaptive_pac_bayes(0.05, 10.0, 300, max_weight=2.0, design="adaptive")
    >>> round(float(b.total), 3), b.guarantee
    (0.242, 'certified')
    """
    checks.check_positive("max_loss", max_loss)
    checks.check_positive("eta", eta)
    checks.check_range("max_weight, which bounds p/q,", max_weight, 1, jnp.inf, ROUNDING)
    most = widen(max_loss) * widen(max_weight)
    name = "weighted_risk, whose upper limit is max_loss times max_weight,"
    checks.check_range(name, weighted_risk, 0, most, ROUNDING * most)
    drawn = premises.of_design(design, "sampled", "adaptive")
    assumed = drawn, premises.RECORDED_CHANCES, premises.FIXED_BET, premises.FIXED_PRIOR
    theorem = functools.partial(martingale_bound, eta=as_float(eta))
    most = widen(max_loss) * clip_rounding(max_weight, 1)
    result = _certified(theorem, assumed, weighted_risk, kl, m, delta, most, posterior_draws)
    return dataclasses.replace(result, trivial=widen(max_loss))


@checked
def majority_vote(randomised: Bound, dissent: ArrayLike | None = None, *, classes: int = 2) -> Bound:
    """From a bound B on a randomised classifier's error rate, one on that of its whole posterior's vote.

    It is 2·B, or the least t·(B − mean f) + mean max(0, 1 − t·(1 − 2f)) over t ≥ 0 if that is less.

    Args:
        randomised: B, from `pac_bayes` or `adaptive_pac_bayes`.
        dissent: f ≤ ½, each pool row's exact chance that a drawn model prefers the runner-up to the vote.
        classes: their number. The result is vacuous from the error rate of guessing among them.
    Returns: a `Bound`, in which the step from B counts as complexity.
    Raises: ValueError if B is not on an error rate, or `dissent` is outside its range.

    >>> b = Bound(risk=0.05, shift=0.0, complexity=0.03, confidence=0.02, trivial=1.0)
    >>> [round(float(majority_vote(b, f).total), 3) for f in (None, [0.0] * 99 + [0.5])]
    [0.2, 0.105]
    """
    require(as_array(randomised.trivial) >= 1, "a vote needs a bound on an error rate, with max_loss=1")
    # The caller may have written or changed this bound, so read its texts, and not its premises.
    texts = randomised.assumptions or ["the bound that this one builds on holds"]
    assumed = [Premise(randomised.guarantee, "{}")(text) for text in texts]
    assumed += [premises.ABOVE_ERROR_RATE, premises.WHOLE_VOTE]
    if dissent is not None:
        dissent = as_array(dissent)
        require(dissent.ndim == 1 and len(dissent) > 0, "dissent must have one entry for each pool row")
        checks.check_range("dissent", dissent, 0, 0.5, ROUNDING)
        assumed.append(premises.EXACT_DISSENT)
    terms = vote_bound(randomised.plus(), None if dissent is None else clip_rounding(dissent, 0, 0.5))
    subject = Subject("error rate", "the majority vote")
    return Certificate(terms, tuple(assumed), randomised.spent, 1 - 1 / classes, subject).as_bound()


def _certified(
    theorem: Callable[..., Terms],
    assumed: tuple[Premise, ...],
    risk: Scalar,
    kl: Scalar,
    m: Scalar,
    delta: Scalar,
    k: Scalar,
    draws: Scalar | None,
) -> Bound:
    """Apply `theorem` to the exact risk or, if `draws` models estimated it, to an upper bound on that."""
    checks.check_range("kl", kl, 0, jnp.inf, KL_ROUNDING)
    checks.check_range("m, the number of draws,", m, 1, jnp.inf, 0.0)
    checks.check_delta(delta)
    risk, delta = clip_rounding(risk, 0, k), widen(delta)
    exact, spent, premise = risk, {"sample": delta}, premises.EXACT_RISK
    if draws is not None:
        checks.check_whole("posterior_draws", draws)
        spent, premise = {"posterior": delta / 2, "sample": delta / 2}, premises.SAMPLED_RISK
        exact = exact_risk_bound(risk, as_float(draws), delta / 2, k)
    terms = theorem(exact, clip_rounding(kl, 0), as_float(m), spent["sample"], k)
    terms = dataclasses.replace(terms.plus(confidence=exact - risk), risk=risk)
    return Certificate(terms, (*assumed, premise), spent, k, Subject(model="the randomised model")).as_bound()
