"""Upper confidence bounds on the mean of bounded losses: the arithmetic of an audit.

This is NumPy in float64, because a bound on one fixed model needs no gradient.
"""

import math

import numpy as np

from jalbounds.core.checks import check_choice, check_delta, check_positive, require
from jalbounds.core.pytrees import ArrayLike

METHODS = ("betting", "anytime", "binomial")

# The largest share of the capital that one bet may lose. At 1 a single early loss would leave no capital.
_LARGEST_BET = 0.75
_BISECTIONS = 36
# Covers rounding in the quantile function and in the sum of log-capitals.
_ROUNDING = 1e-10
# How far float32 can take a loss past an end of its range, as a share of that range.
_LOSS_ROUNDING = 5e-7


def audit_bound(
    losses: ArrayLike,
    *,
    delta: float = 0.05,
    max_loss: float = 1.0,
    method: str = "betting",
    drawn_from: int | None = None,
) -> float:
    """A number that one model's mean loss exceeds with probability at most `delta`.

    Args:
        losses: from 0 to `max_loss`, i.i.d. and in the order drawn, of a model that was made without them.
        method: `"betting"`, the least μ at which the capital Π (1 + λ_t·(μ − loss_t)) reaches 1/δ, for a
            number of losses fixed beforehand; `"anytime"`, with bets that allow stopping at any time; or
            `"binomial"`, Clopper and Pearson's exact bound, for a fixed number that are 0 or `max_loss`.
        drawn_from: N, if the losses are a uniform draw without replacement from N rows, to bound their mean.
    Returns: the upper confidence bound.
    Raises: ValueError for a loss outside its range, or one that the method cannot take.

    >>> round(audit_bound([0] * 97 + [1] * 3, method="binomial"), 4)
    0.0757
    """
    check_choice("method", method, METHODS)
    check_delta(delta)
    shares = checked_losses(losses, max_loss) / float(max_loss)
    if not (drawn_from is None or drawn_from >= len(shares)):
        raise ValueError(f"{len(shares)} distinct rows cannot be drawn from {drawn_from}")
    return float(max_loss) * mean_bound(shares, float(delta), method, drawn_from, len(shares))


def mean_bound(shares: np.ndarray, delta: float, method: str, drawn_from: int | None, planned: int) -> float:
    """`audit_bound` for losses in [0, 1]. Bets are sized for `planned` of them, but may stop sooner."""
    if method != "binomial":
        return _betting_bound(shares, delta, drawn_from, planned if method == "betting" else None)
    if not (np.isin(shares, (0, 1)).all()):
        raise ValueError('method="binomial" needs losses of 0 or 1 times max_loss')
    return _exact_bound(int(shares.sum()), len(shares), delta, drawn_from)


def checked_losses(losses: ArrayLike, max_loss: float, name: str = "losses") -> np.ndarray:
    """`losses` as a float64 vector, once each is known to lie in [0, max_loss]."""
    check_positive("max_loss", max_loss)
    values = np.asarray(losses, dtype=np.float64)
    if not (values.ndim == 1 and values.size > 0):
        raise ValueError(f"{name} must be a non-empty vector, got shape {values.shape}")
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


def _betting_bound(shares: np.ndarray, delta: float, rows: int | None, planned: int | None) -> float:
    count, goal = len(shares), -math.log(delta)
    steps = np.arange(1, count + 1)
    seen = np.cumsum(shares) - shares
    squared_errors = (shares - (0.5 + seen) / steps) ** 2
    variance_so_far = (0.25 + np.cumsum(squared_errors) - squared_errors) / steps
    horizon = steps * np.log1p(steps) if planned is None else planned
    bets = np.sqrt(2 * goal / (horizon * variance_so_far))

    def is_ruled_out(mean: float) -> bool:
        expected = mean if rows is None else np.clip((rows * mean - seen) / (rows - steps + 1), 0, 1)
        capped = np.minimum(bets, _LARGEST_BET / np.maximum(1 - expected, _ROUNDING))
        return bool(np.cumsum(np.log1p(capped * (expected - shares))).max() >= goal)

    # Every factor of the capital grows with the mean, so the means that are ruled out form an interval.
    low, high = (0.0, 1.0) if rows is None else (shares.sum() / rows, 1 - (count - shares.sum()) / rows)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if is_ruled_out(middle) else (middle, high)
    # Small early losses can rule out even the sample's mean, but a bound below that would mislead.
    return min(1.0, float(max(high, shares.mean())) + _ROUNDING)
