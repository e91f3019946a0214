"""What the running audit shows. docs/bounds.md proves that all audits together fail with at most δ."""

import dataclasses
import functools
import math

import numpy as np

from jalbounds.campaign import plan
from jalbounds.campaign.answers import Told, keys
from jalbounds.campaign.course import Course
from jalbounds.core.bounds.sequential import (
    ROUNDING,
    balanced_capital,
    bernoulli_kl,
    least_certified,
    ratio_capital,
)

_CONTRADICTION = 1.5
"""In nats, how unlikely a few rows must be under the goal to speak against it: about one in twenty."""


@dataclasses.dataclass(frozen=True)
class Bets:
    """One test, on the audit's rows of one kind. Losses and risks are shares of the largest loss."""

    rows: int
    """How many of that kind were held when the audit began."""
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
        """Its logarithm at the start, and after each row."""
        if self.members is None:
            return np.append(0.0, ratio_capital(limit, self.losses, self.weights, self.bets, self.rows))
        return np.append(0.0, balanced_capital(limit, self.losses, self.members, self.bets))

    def certifies(self, limit: float, nats: float) -> bool:
        return bool(self.capital(limit).max() >= nats + ROUNDING)

    def contradicts(self, limit: float) -> bool:
        return (
            self.estimate > limit and self.weight * float(bernoulli_kl(self.estimate, limit)) > _CONTRADICTION
        )

    @property
    def is_complete(self) -> bool:
        return len(self.losses) == self.rows


@dataclasses.dataclass(frozen=True)
class Reading:
    """The audit up to its first open row."""

    limit: float
    nats: float
    """The log-capital that certifies."""
    tests: tuple[Bets, ...]
    """Each must certify: one on all rows alike, and one on those that came without a label."""
    too_few: Bets | None
    """The latter, if they are too few to certify. They must then all be labelled, and not contradict."""
    labels: int
    """How many rows have been read."""

    def certifies(self, limit: float) -> bool:
        """Nothing below the audit's own goal, since what it pays back is reckoned at that goal."""
        if limit < self.limit or not all(test.certifies(limit, self.nats) for test in self.tests):
            return False
        few = self.too_few
        return (
            few is None or few.certifies(limit, self.nats) or (few.is_complete and not few.contradicts(limit))
        )

    def waits_for_unlabelled(self, limit: float) -> bool:
        """Whether only the rows that came without a label keep it from certifying."""
        has_second = self.too_few is not None or len(self.tests) > 1
        return has_second and self.tests[0].certifies(limit, self.nats) and not self.certifies(limit)

    @functools.cached_property
    def earned(self) -> float:
        """The least log-capital against the goal."""
        return min(float(test.capital(self.limit)[-1]) for test in self.tests)

    @property
    def kept(self) -> float:
        """The share of its stake that the audit pays back if it is given up now."""
        return math.exp(min(self.earned, 0.0))

    @property
    def bound(self) -> float:
        return least_certified(self.certifies, self.limit)

    @property
    def risk(self) -> float:
        return max(test.risk for test in self.tests)

    @property
    def estimate(self) -> float:
        """The worse of the tests' own. NaN if there is none yet."""
        few = [self.too_few] if self.too_few and self.too_few.contradicts(self.limit) else []
        return float(np.fmax.reduce([test.estimate for test in (*self.tests, *few)]))

    @property
    def paid(self) -> Bets:
        """The test whose rows cost labels, by which the audit is planned."""
        return self.tests[-1]


def read_trial(course: Course, told: Told, counted: np.ndarray, *, closing: bool = False) -> Reading:
    """Only rows in the mask `counted` are read.

    In `closing` it, open rows count as skips: the user may have seen them, and those behind them.
    """
    trial, appraisal = course.trial, course.appraisal
    assert trial and appraisal
    goal, held, predicted = trial.goal, np.array(course.held, int), np.array(trial.predictions, object)
    limit, nats = goal.limit(appraisal.scale), -math.log(trial.stake * course.delta)
    count = len(predicted)
    if not closing:
        needed = goal.needs_label(predicted) & counted[held[:count]]
        count = int(np.append(needed & ~np.isin(held[:count], list(course.first)), True).argmax())

    def test(kind: np.ndarray) -> Bets:
        kind = kind & counted[held]
        read = kind[:count]
        return _bets(course, told, held[:count][read], predicted[:count][read], int(kind.sum()))

    # A column may have been made from the labels that came with the table, so those never certify alone.
    unlabelled = test(~np.isin(held, course.given))
    if not (course.given and trial.trusts_given):
        return Reading(limit, nats, (unlabelled,), None, count)
    overall = test(np.arange(len(held)) < course.uniform - course.released)
    if has_enough_unlabelled(course, limit, appraisal.weight):
        return Reading(limit, nats, (overall, unlabelled), None, count)
    return Reading(limit, nats, (overall,), unlabelled, count)


def has_enough_unlabelled(course: Course, limit: float, weight: float) -> bool:
    """Whether the reserve's rows that came without a label could certify a model with half the risk."""
    growth = plan.growth(limit / 2, limit, course.goal.task != "regression")
    return bool(course.expected_unlabelled(0) * weight * growth >= -math.log(course.delta))


def _bets(course: Course, told: Told, rows: np.ndarray, predicted: np.ndarray, held: int) -> Bets:
    trial, appraisal = course.trial, course.appraisal
    assert trial and appraisal
    goal = trial.goal
    needed, limit = goal.needs_label(predicted), goal.limit(appraisal.scale)
    first = np.array([course.first.get(row) for row in rows.tolist()], object)
    blank = np.equal(first, np.array(None))
    errors, weights = goal.outcomes(np.where(blank, predicted, first), predicted)
    losses = np.minimum(errors / appraisal.scale, 1.0)

    # Whoever labels a row unasked has chosen it, so it can count against the model and never for it.
    unasked = ~np.isin(rows, course.asked + course.given)
    weights = np.where(~needed | (unasked & (losses < limit)), 0.0, weights)
    losses, weights = (np.where(needed & blank, 1.0, part) for part in (losses, weights))
    risks = plan.running_risks(trial, losses, weights)

    # People look again only where the model disagrees, so a label that has changed counts as a skip does.
    now = np.array(keys(told.labels[rows], goal.task), object)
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
    return Bets(held, losses, weights, bets, members, risk, estimate, weight)


def _mean(losses: np.ndarray, weights: np.ndarray) -> float:
    return float(losses @ weights / weights.sum()) if weights.any() else math.nan
