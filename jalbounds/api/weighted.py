"""`weighted_pac_bayes`: the bound that `train_certified` descends and returns."""

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.pac_bayes import KL_ROUNDING, ROUNDING
from jalbounds.certify import premises
from jalbounds.certify.certificate import POPULATION, Bound, Certificate, Subject
from jalbounds.core import checks
from jalbounds.core.bounds.audit import audit_bound
from jalbounds.core.bounds.weighted import PoissonSample, weighted_bound, with_sampled_losses
from jalbounds.core.checks import as_array, checked, is_concrete, namespace, require, widen
from jalbounds.core.numerics import as_float, clip_rounding
from jalbounds.core.pytrees import ArrayLike, Scalar
from jalbounds.core.terms.terms import Terms

_exact, _sampled = jax.jit(weighted_bound), jax.jit(with_sampled_losses)
_SUM_ROUNDING = 1e-6


@checked
def weighted_pac_bayes(
    losses: ArrayLike,
    chances: ArrayLike,
    asked: ArrayLike,
    bet: Scalar,
    *,
    kl: Scalar | None = None,
    log_ratio: Scalar | None = None,
    guesses: ArrayLike | float = 0.0,
    centre: Scalar = 0.0,
    counts: ArrayLike | None = None,
    design: str | None = None,
    delta: Scalar = 0.05,
    posterior_draws: Scalar | None = None,
    exact: bool = False,
) -> Bound:
    """Σ ℓ/a / N + Σ ℓ·(−log(1 − λ/a) − λ/a)/(Nλ) + (C + log(1/δ))/(Nλ), summed over the rows asked.

    It bounds the risk on new rows, after each of N rows was asked for its label with its own chance `a`.
    Before the labels, pass predictions as `losses` and the chances as `asked`, to descend it in `a` and λ.

    Args:
        losses: from 0 to 1, one for each of the N rows. They are read only where `asked`.
        chances, asked, bet: `a`, the mask of the rows that were drawn, and λ, which is below every chance.
        kl: C = KL(posterior ‖ prior), to bound the posterior's mean loss. `losses` are then means over it.
        log_ratio: or C = log(d posterior/d prior)(w), to bound one model `w`, drawn once from the posterior.
        guesses, centre: predictions of each row's loss, from that row alone, and of the risk. Fix both
            without these rows, features included. Only the loss less its prediction is then divided by `a`,
            so good predictions tighten the bound. Bad ones leave it true.
        counts: a mask of the rows reached before the stop. Or numbers, for how many rows each one stands
            for, as in a minibatch; the result is then `indicative`, as it is if `asked` is no mask.
        design, delta: `"coins"` to declare such a sample of i.i.d. rows; and the chance of failure.
        posterior_draws: with `kl`, of how many models `losses` are the mean, unless they are exact.
        exact: declares that all rows had one chance, and that the model was fixed before the sample. For
            losses of 0 or 1, the result is then the binomial bound, which is tighter and has no gradient.
    Returns: a `Bound`, which is differentiable in all of its numbers.
    Raises: ValueError for an argument outside its range, or unless one of `kl` and `log_ratio` is given.

    >>> asked = jnp.arange(4000) % 4 == 0
    >>> losses, chances = jnp.arange(4000) % 40 == 0, jnp.full(4000, 0.25)
    >>> b = weighted_pac_bayes(losses, chances, asked, 0.05, log_ratio=0.5, design="coins")
    >>> round(float(b.risk), 3), round(float(b.total), 3), b.guarantee
    (0.1, 0.129, 'certified')
    """
    either = "pass kl, for a posterior's mean, or log_ratio, for one draw"
    require((kl is None) != (log_ratio is None), either)
    require(posterior_draws is None or log_ratio is None, "posterior_draws goes with kl, not with log_ratio")
    checks.check_choice("design", design, (None, "coins"))
    numbers = {"bet": bet, "centre": centre, "kl": kl, "log_ratio": log_ratio, "delta": delta}
    for name, value in numbers.items():
        require(value is None or as_array(value).ndim == 0, f"{name} must be one number, and not an array")
    checks.check_delta(delta)
    rows, really_drawn = _as_sample(chances, asked, bet, guesses, centre, counts)
    checks.check_length("losses", losses, len(rows.chances))
    read = (as_array(asked) != 0) & (True if counts is None else as_array(counts) != 0)
    losses = namespace(losses, read).where(read, as_array(losses), 0.0)
    checks.check_range("losses", losses, 0, 1, ROUNDING)
    losses, delta = clip_rounding(losses, 0, 1), widen(delta)

    spent, subject = {"sample": delta}, Subject(model="the randomised model", scope=POPULATION)
    if exact:
        is_plain = is_concrete(losses, rows, log_ratio, delta) and really_drawn and log_ratio == 0
        require(is_plain, "exact needs log_ratio=0, masks as asked and counts, and nothing traced")
        require(
            np.ptp(rows.chances) == 0 and read.any(), "exact needs equal chances, and a row that was asked"
        )
        terms, premise = _binomial(np.asarray(losses)[read], float(delta)), premises.FIXED_MODEL
        subject = subject._replace(model="the model")
    elif kl is None:
        nats = as_array(log_ratio)  # type: ignore[arg-type]
        require(namespace(nats).isfinite(nats), lambda: f"log_ratio must be finite, got {nats}")
        terms, premise = _exact(losses, rows, as_float(nats), delta), premises.DRAWN_ONCE
        subject = subject._replace(model="the drawn model")
    else:
        checks.check_range("kl", kl, 0, jnp.inf, KL_ROUNDING)
        given = losses, rows, clip_rounding(kl, 0), delta
        if posterior_draws is None:
            terms, premise = _exact(*given), premises.EXACT_RISK
        else:
            checks.check_whole("posterior_draws", posterior_draws)
            terms, premise = _sampled(*given, as_float(posterior_draws)), premises.SAMPLED_RISK
            spent = {"posterior": delta / 2, "sample": delta / 2}
    drawn = (
        premises.of_design(None) if design is None else premises.COINS if really_drawn else premises.NO_COINS
    )
    assumed = premises.IID_ROWS, drawn, premises.UNSEEN_PASS, premise
    return Certificate(terms, assumed, spent, 1.0, subject).as_bound()


def _binomial(losses: np.ndarray, delta: float) -> Terms:
    """Rounded up by more than float32 can lose in the sum of the terms."""
    risk = float(losses.mean())
    return Terms(risk, 0.0, 0.0, audit_bound(losses, delta=delta, method="binomial") - risk + _SUM_ROUNDING)


def _as_sample(
    chances: ArrayLike,
    asked: ArrayLike,
    bet: Scalar,
    guesses: ArrayLike | float,
    centre: Scalar,
    counts: ArrayLike | None,
) -> tuple[PoissonSample, bool]:
    """The checked sample, and whether it was really drawn: whether `asked` and `counts` are masks."""
    chances, asked, guesses = as_array(chances), as_array(asked), as_array(guesses)
    require(chances.ndim == 1 and chances.size > 0, f"chances must be a vector, got shape {chances.shape}")
    counts = as_array([True] * len(chances) if counts is None else counts)
    guesses = namespace(guesses).broadcast_to(guesses, chances.shape) if guesses.ndim == 0 else guesses
    for name, values in {"chances": chances, "asked": asked, "guesses": guesses}.items():
        checks.check_length(name, values, len(chances))
        checks.check_range(name, 1.0 * values, 0, 1, ROUNDING)
    checks.check_weights("counts", counts, len(chances))
    if counts.dtype == bool:
        require((counts[:-1] >= counts[1:]).all(), "as a mask, counts must mark the first rows and no others")
    checks.check_range("centre", centre, 0, 1, ROUNDING)
    checks.check_positive("bet", bet)
    require(
        (chances > as_array(bet) * (1 + ROUNDING)).all(),
        lambda: f"every chance must exceed the bet, {bet:g}; row {chances.argmin()} has {chances.min():g}",
    )
    a, xi, g, c = (clip_rounding(values, 0, 1) for values in (chances, asked, guesses, centre))
    return PoissonSample(a, xi, g, as_float(counts), as_float(bet), c), asked.dtype == counts.dtype == bool
