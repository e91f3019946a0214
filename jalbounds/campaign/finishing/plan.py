"""The cheapest way to show that few errors are left. This decides the cost, and never the guarantee.

Each row is drawn after an exponential waiting time. Its rate is at least 1, and is infinite for a row that is
asked for outright. In a time `t`, a bet `b` earns `b·t` nats for each error that the hypothesis leaves,
and an error with the rate `r` costs `−log(1 − b/r)`. So a doubtful row is worth a higher rate.
"""

import dataclasses

import numpy as np

_RATES = np.append(1.25 ** np.arange(18), 1e6)
_BETS = np.array([0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.99])
_SLACKS = np.append(1.005 * 1.06 ** np.arange(16), 2.6 * 1.25 ** np.arange(14))
"""The time, over that which would do if no error turned up."""
_PRICES = np.append(0, 1.4 ** np.arange(35))
"""In labels, what a nat is worth."""
_LEVELS, _LEAST_DOUBT = 32, 1e-7


@dataclasses.dataclass(frozen=True)
class DrawPlan:
    labels: float
    """How many it is expected to take."""
    rates: np.ndarray
    """One for each row."""
    bet: float
    """Below 1, and so below every rate."""


def cheapest_plan(
    doubts: np.ndarray,
    too_many: float,
    nats: float,
    *,
    slope: float = 0.0,
    size: float = 1.0,
    each: float = 1.0,
    has_aim: bool = False,
) -> DrawPlan:
    """To earn `nats` against losses that add up to `too_many`, among rows whose expected losses are `doubts`.

    `slope` is what the draws so far earn from each further error that is found. A loss that is not 0 is taken
    to have this `size`. Each row stands for `each` rows of the table. With an aim, an error that turns
    up lowers the bets before it, and so earns nothing and costs less.
    """
    outright = DrawPlan(each * len(doubts), np.full(len(doubts), np.inf), 0.0)
    if too_many <= 0 or not len(doubts):
        return outright
    logs = np.log(np.maximum(doubts, _LEAST_DOUBT))
    steps = ((logs - logs.min()) / (np.ptp(logs) or 1) * _LEVELS).astype(int)
    levels = np.unique(steps, return_inverse=True)[1]
    counts = each * np.bincount(levels)
    means = each * np.bincount(levels, doubts) / counts

    # The axes are the bet, the time, the price, the level of doubt and the rate.
    bets, rates, nats = _BETS[:, None, None], _RATES[None, None, :], max(nats, 0.01)
    times = nats / (too_many * bets) * _SLACKS[None, :, None]
    drawn = -np.expm1(-rates * times)
    waited = drawn / rates - times * (1 - drawn)
    staked, waited = (bets * too_many / (too_many + 1), 0 * waited) if has_aim else (bets, waited)
    lost = -drawn * (np.log1p(-size * staked / rates) / size + slope) - bets * waited
    stakes = (_PRICES[:, None] * means[None, :])[None, None, :, :, None]
    costs = drawn[:, :, None, None, :] + stakes * lost[:, :, None, None, :]
    # The dual of "the fewest labels that earn the nats", which is smoother on a grid than that problem is.
    labels = costs.min(axis=-1) @ counts + _PRICES[None, None, :] * (nats - bets * times * too_many)
    bet, time = np.unravel_index(labels.max(axis=-1).argmin(), labels.shape[:2])
    price = labels[bet, time].argmax()
    if labels[bet, time, price] >= outright.labels:
        return outright
    chosen = np.append(_RATES[:-1], np.inf)[costs[bet, time, price].argmin(axis=-1)]
    return DrawPlan(max(float(labels[bet, time, price]), 1.0), chosen[levels], float(_BETS[bet]))
