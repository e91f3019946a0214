"""Upper confidence bounds on the mean of bounded losses: the arithmetic of an audit.

This is NumPy in float64, because a bound on one fixed model needs no gradient.
"""

import math
from typing import Any

import numpy as np

from jalbounds.checks import check_choice, check_delta, check_positive, require

METHODS = ("betting", "anytime", "binomial")

# The largest share of the capital that one bet may lose. At 1 a single early loss would end the game.
_LARGEST_STAKE = 0.75
_BISECTIONS = 36
# Covers rounding in the quantile function and in the sum of log-capitals.
_ROUNDING = 1e-10
# How far float32 can take a loss past an end of its range, as a share of that range.
_LOSS_ROUNDING = 5e-7


def audit_bound(
    losses: Any,
    *,
    delta: float = 0.05,
    max_loss: float = 1.0,
    method: str = "betting",
    drawn_from: int | None = None,
) -> float:
    """A number that the mean loss exceeds with probability at most `delta`.

    `losses` lie in [0, max_loss], are i.i.d. and in the order drawn, and belong to one model that
    was made without them. With `drawn_from=N` they are instead a uniform draw without replacement
    from N rows, and the bound is on the mean of those N.

    - `"betting"`: the least μ at which the capital Π (1 + λ_t·(μ − loss_t)) ever reaches 1/δ, with each
      bet λ_t set before its draw. The number of losses is fixed beforehand.
    - `"anytime"`: the same with bets that ignore that number, so you may stop whenever you like.
    - `"binomial"`: the exact bound of Clopper and Pearson, for a loss that is 0 or `max_loss` by
      definition and a number of losses fixed beforehand.

    >>> round(audit_bound([0] * 97 + [1] * 3, method="binomial"), 4)
    0.0757
    """
    check_choice("method", method, METHODS)
    check_delta(delta)
    shares = checked_losses(losses, max_loss) / float(max_loss)
    require(
        drawn_from is None or drawn_from >= len(shares),
        f"{len(shares)} distinct rows cannot be drawn from {drawn_from}",
    )
    if method == "binomial":
        require(
            np.isin(shares, (0.0, 1.0)).all(),
            f'method="binomial" needs every loss to be 0 or {max_loss:g}; use method="betting"',
        )
        share = _exact_bound(int(shares.sum()), len(shares), float(delta), drawn_from)
    else:
        planned = len(shares) if method == "betting" else None
        share = betting_bound(shares, float(delta), drawn_from=drawn_from, planned=planned)
    return float(max_loss) * share


def checked_losses(losses: Any, max_loss: float, name: str = "losses") -> np.ndarray:
    """`losses` as a float64 vector, once each is known to lie in [0, max_loss]."""
    check_positive("max_loss", max_loss)
    values = np.asarray(losses, dtype=np.float64)
    require(
        values.ndim == 1 and values.size > 0, f"{name} must be a non-empty vector, got shape {values.shape}"
    )
    clipped = np.clip(values, 0, float(max_loss))
    outside = np.flatnonzero(~(np.abs(values - clipped) <= _LOSS_ROUNDING * float(max_loss)))
    require(
        outside.size == 0,
        lambda: (
            f"{name} must lie between 0 and max_loss = {max_loss:.12g}, "
            f"but entry {outside[0]} is {values[outside[0]]:.12g}"
        ),
    )
    return clipped


def _exact_bound(errors: int, draws: int, delta: float, rows: int | None) -> float:
    """The largest error rate under which so few errors still have probability above `delta`."""
    from scipy import special, stats

    if errors == draws:
        return 1.0
    if rows is None:
        return min(1.0, float(special.betainccinv(errors + 1, draws - errors, delta)) + _ROUNDING)
    plausible, ruled_out = errors, rows - (draws - errors) + 1
    while ruled_out - plausible > 1:
        middle = (plausible + ruled_out) // 2
        if stats.hypergeom.cdf(errors, rows, middle, draws) > delta * (1 - _ROUNDING):
            plausible = middle
        else:
            ruled_out = middle
    return plausible / rows


def betting_bound(shares: np.ndarray, delta: float, *, drawn_from: int | None, planned: int | None) -> float:
    """The bound for losses in [0, 1], with bets sized for `planned` of them. It holds at any earlier stop."""
    count, rows, goal = len(shares), drawn_from, -math.log(delta)
    steps = np.arange(1, count + 1)
    seen = np.cumsum(shares) - shares
    surprises = (shares - (0.5 + seen) / steps) ** 2
    variance_so_far = (0.25 + np.cumsum(surprises) - surprises) / steps
    horizon = steps * np.log1p(steps) if planned is None else planned
    bets = np.sqrt(2 * goal / (horizon * variance_so_far))

    def is_ruled_out(mean: float) -> bool:
        expected = mean if rows is None else np.clip((rows * mean - seen) / (rows - steps + 1), 0, 1)
        affordable = np.minimum(bets, _LARGEST_STAKE / np.maximum(1 - expected, _ROUNDING))
        return bool(np.cumsum(np.log1p(affordable * (expected - shares))).max() >= goal)

    # Every factor of the capital grows with the mean, so the means that are ruled out form an interval.
    low, high = (0.0, 1.0) if rows is None else (shares.sum() / rows, 1 - (count - shares.sum()) / rows)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if is_ruled_out(middle) else (middle, high)
    # A lucky start can rule out even the sample's mean. A bound below what was seen would mislead.
    return min(1.0, float(max(high, shares.mean())) + _ROUNDING)
