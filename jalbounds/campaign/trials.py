"""What the running audit shows. docs/bounds.md proves that all audits together fail with at most δ."""

import dataclasses
import functools
import math

import numpy as np

from jalbounds.bounds.sequential import ROUNDING, balanced_capital, least_certified, ratio_capital
from jalbounds.campaign import plan
from jalbounds.campaign.answers import Told
from jalbounds.campaign.course import Course


@dataclasses.dataclass(frozen=True)
class Reading:
    """The audit's rows up to the first open one. Losses and risks are shares of the largest loss."""

    limit: float
    nats: float
    """The log-capital that certifies."""
    rows: int
    """How many rows were held when the audit began."""
    losses: np.ndarray
    weights: np.ndarray
    bets: np.ndarray
    members: np.ndarray | None
    """For the balanced error: each row's class."""
    risk: float
    """The estimate that the next bet is sized for."""
    estimate: float
    weight: float
    """The risk by the audit alone, and the weight of rows that this rests on. With none, it is NaN."""

    def capital(self, limit: float) -> np.ndarray:
        if self.members is None:
            return ratio_capital(limit, self.losses, self.weights, self.bets, self.rows)
        return balanced_capital(limit, self.losses, self.members, self.bets)

    @functools.cached_property
    def earned(self) -> float:
        """The log-capital against the goal."""
        return float(np.append(0.0, self.capital(self.limit))[-1])

    def certifies(self, limit: float) -> bool:
        """Nothing below the audit's own goal, since what it pays back is reckoned at that goal."""
        return limit >= self.limit and bool(self.capital(limit).max(initial=0.0) >= self.nats + ROUNDING)

    @property
    def bound(self) -> float:
        return least_certified(self.certifies, self.limit)

    @property
    def kept(self) -> float:
        """The share of its stake that the audit pays back if it is given up now."""
        return math.exp(min(self.earned, 0.0))


def read_trial(course: Course, told: Told, *, closing: bool = False) -> Reading:
    """In `closing` it, open rows count as skips: the user may have seen them, and those behind them."""
    trial, appraisal = course.trial, course.appraisal
    assert trial and appraisal
    goal, rows, predicted = trial.goal, np.array(course.audited, int), np.array(trial.predictions, object)
    needed, limit = goal.needs_label(predicted), goal.limit(appraisal.scale)
    if not closing:
        count = np.append(needed & ~np.isin(rows, list(course.first)), True).argmax()
        rows, predicted, needed = rows[:count], predicted[:count], needed[:count]
    first = np.array([course.first.get(row) for row in rows.tolist()], object)
    blank = np.equal(first, np.array(None))
    errors, weights = goal.outcomes(np.where(blank, predicted, first), predicted)
    losses = np.minimum(errors / appraisal.scale, 1.0)

    # Whoever labels a row unasked has chosen it, so it can count against the model and never for it.
    unasked = ~np.isin(rows, course.asked + course.given * trial.trusts_given)
    weights = np.where(~needed | (unasked & (losses < limit)), 0.0, weights)
    losses, weights = (np.where(needed & blank, 1.0, part) for part in (losses, weights))
    risks = plan.running_risks(trial, losses, weights)

    # People look again only where the model disagrees, so a label that has changed counts as a skip does.
    now = np.array(told.keys(told.labels[rows], goal.task), object)
    changed = needed & (blank | (now != first))
    members = None
    if goal.metric == "balanced-error":
        members = first[:, None] == np.array(appraisal.classes, object)[None, :]
        bets, largest = plan.balanced_bets(risks[:-1], limit, members)
        members &= (~changed & (weights > 0))[:, None]
        bets = np.where(changed | (weights > 0) & ~members.any(axis=1), largest, bets)
    else:
        bets = plan.bets(risks[:-1], limit, goal.task != "regression")
    losses, weights = (np.where(changed, 1.0, part) for part in (losses, weights))

    estimate, weight, risk = _mean(losses, weights), float(weights.sum()), float(risks[-1])
    if members is not None:
        estimate = float(np.mean([_mean(losses, column) for column in 1.0 * members.T]))
        weight = float(members.sum(axis=0).min() * members.shape[1])
        risk = float(plan.running_risks(trial, np.nan_to_num([estimate]), np.array([weight]))[-1])
    nats = -math.log(trial.stake * course.delta)
    return Reading(limit, nats, len(course.held), losses, weights, bets, members, risk, estimate, weight)


def _mean(losses: np.ndarray, weights: np.ndarray) -> float:
    return float(losses @ weights / weights.sum()) if weights.any() else math.nan
