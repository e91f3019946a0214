"""Test "the risk is at least `limit`" by betting on one audit row after another.

Each `_capital` function gives the log of the capital after each row, from a capital of 1. If the risk is at
least `limit`, the capital is at most a supermartingale, and it grows with `limit`. This is NumPy in float64.
"""

from collections.abc import Callable

import numpy as np

_BISECTIONS, _LEAST_SHARE = 24, 0.5
ROUNDING = 1e-9
"""Covers rounding in a sum of log-capitals."""


def bernoulli_kl(rate: np.ndarray | float, other: np.ndarray | float) -> np.ndarray:
    """kl(rate ‖ other): what the best constant bet against `other` earns a row, on losses of 0 and 1."""
    from scipy.special import rel_entr

    return rel_entr(rate, other) + rel_entr(1 - rate, 1 - other)


def ratio_capital(
    limit: float, losses: np.ndarray, weights: np.ndarray, bets: np.ndarray, rows: int
) -> np.ndarray:
    """Σ log(1 + λ·(w·(limit − ℓ) − μ)), for the risk E[w·ℓ]/E[w]. `w·ℓ` and `ℓ` lie in [0, 1].

    `μ` is 0 until the payoffs sum to less than 0. It is then what the rest of the `rows` may still pay on
    average, so that the test also holds for just those rows, drawn without replacement.
    """
    payoffs = weights * (limit - losses)
    owed = np.maximum(payoffs - np.cumsum(payoffs), 0) / (rows - np.arange(len(payoffs)))
    affordable = bets * (1 - limit + owed) < 1
    with np.errstate(divide="ignore"):
        return np.cumsum(np.log(np.where(affordable, 1 + bets * (payoffs - owed), 0.0)))


def balanced_capital(limit: float, losses: np.ndarray, members: np.ndarray, bets: np.ndarray) -> np.ndarray:
    """The least Σ (λ·m[class] + log(1 − λ·ℓ)) over the classes' risks `m` whose mean is `limit`.

    `members` is `(rows, classes)`, and marks each row's class. A row with no mark can only lose.
    """
    staked = np.sort(np.cumsum(members * bets[:, None], axis=0), axis=1)
    # The worst case puts the risk on the classes with the least staked on them, up to 1 on each.
    risks = np.clip(limit * members.shape[1] - np.arange(members.shape[1]), 0, 1)
    return staked @ risks + np.cumsum(np.log1p(-bets * losses))


def remainder_capital(
    left: np.ndarray, losses: np.ndarray, chances: np.ndarray, bets: np.ndarray, aims: np.ndarray
) -> np.ndarray:
    """Σ log((1 − c·λ·ℓ/q)/(1 − c·λ·left)), for rows that are drawn without replacement with the chances `q`.

    Here the hypothesis is that the rows which a draw could give have losses that add up to `left` or more.
    Each bet `λ` is below the least chance of its draw, so that the true `λ·left` is below 1. Where a draw
    has an aim above 0, a hypothesis beyond it stakes only the share `c = aim/left`, but at least a half.
    """
    shares = np.where(aims > 0, np.clip(aims / np.maximum(left, ROUNDING), _LEAST_SHARE, 1.0), 1.0)
    staked = np.clip(shares * bets * left, 0, 1 - ROUNDING)
    return np.cumsum(np.log1p(-shares * bets * losses / chances) - np.log1p(-staked))


def least_certified(certifies: Callable[[float], bool], floor: float) -> float:
    """The least limit from `floor` up that is certified, rounded up; or else 1."""
    if certifies(floor):
        return floor
    low, high = floor, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if certifies(middle) else (middle, high)
    return high
