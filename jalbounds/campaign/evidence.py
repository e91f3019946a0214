"""What the running audit shows. docs/proofs.md proves that all audits together fail with at most δ."""

import dataclasses
import functools
import math

import numpy as np

from jalbounds.campaign import costs
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.state import AuditState, CampaignState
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
class BettingTest:
    """One test, on the audit's rows of one kind. Losses and risks are shares of the largest loss."""

    rows: int
    """How many rows of that kind the sample has."""
    losses: np.ndarray
    weights: np.ndarray
    unasked: np.ndarray
    """Whoever labels a row unasked has chosen it, so it can count against the model and never for it."""
    bets: np.ndarray
    members: np.ndarray | None
    """For a mean over classes: each row's class."""
    risk: float
    """The estimate that the next bet is sized for."""
    estimate: float
    weight: float
    """The risk by the audit alone, and the weight of rows that this rests on. With none, it is NaN."""

    def capital(self, limit: float) -> np.ndarray:
        """Its logarithm at the start, and after each row."""
        if self.members is not None:
            return np.append(0.0, balanced_capital(limit, self.losses, self.members, self.bets))
        # Against a limit below their aim, the bets could lose more than the capital.
        bets = np.minimum(self.bets, costs.LARGEST_BET / max(1 - limit, ROUNDING))
        weights = np.where(self.unasked & (self.losses < limit), 0.0, self.weights)
        return np.append(0.0, ratio_capital(limit, self.losses, weights, bets, self.rows))

    def certifies(self, limit: float, nats: float) -> bool:
        return bool(self.capital(limit).max() >= nats + ROUNDING)

    def contradicts(self, limit: float) -> bool:
        return (
            self.estimate > limit and self.weight * float(bernoulli_kl(self.estimate, limit)) > _CONTRADICTION
        )


@dataclasses.dataclass(frozen=True)
class AuditEvidence:
    """The audit up to its first open row."""

    floor: float
    nats: float
    """The log-capital that certifies."""
    labels: int
    """How many rows have been read."""
    tests: tuple[BettingTest, ...]
    """Each must certify: one on all rows alike, and one on those that came without a label."""
    too_few: BettingTest | None = None
    """The latter, if they are too few to certify. They must then all be labelled, and not contradict."""
    proved: float = math.inf
    """A bound that needs no further test."""
    finds_tolerance: bool = False
    """If so, it bets against one hypothesis, at its floor, and its capital may be above that hypothesis's."""

    def certifies(self, limit: float) -> bool:
        if limit >= self.proved:
            return True
        limit = min(limit, self.floor) if self.finds_tolerance else limit
        if limit < self.floor or not all(test.certifies(limit, self.nats) for test in self.tests):
            return False
        if (few := self.too_few) is None or few.certifies(limit, self.nats):
            return True
        return len(few.losses) == few.rows and not few.contradicts(limit)

    def waits_for_unlabelled(self, limit: float) -> bool:
        """Whether only the rows that came without a label keep it from certifying."""
        has_second = self.too_few is not None or len(self.tests) > 1
        return has_second and self.tests[0].certifies(limit, self.nats) and not self.certifies(limit)

    def earned(self, limit: float) -> float:
        """The least log-capital against a limit."""
        return min(float(test.capital(max(limit, self.floor))[-1]) for test in self.tests)

    @property
    def refund(self) -> float:
        """The part of its share that goes back to the error budget if the audit ends now."""
        return math.exp(min(self.earned(self.floor), 0.0)) if self.floor and not self.finds_tolerance else 0.0

    @functools.cached_property
    def bound(self) -> float:
        return least_certified(self.certifies, self.floor)

    @property
    def risk(self) -> float:
        return max(test.risk for test in self.tests)

    @property
    def estimate(self) -> float:
        """The worse of the tests' own. NaN if there is none yet."""
        few = [self.too_few] if self.too_few and self.too_few.contradicts(self.floor) else []
        return float(np.fmax.reduce([test.estimate for test in (*self.tests, *few)]))

    @property
    def costly(self) -> BettingTest:
        """The test whose rows cost labels, by which the audit is planned."""
        return self.tests[-1]


def read_audit(
    state: CampaignState, answers: Answers, counted: np.ndarray, *, closing: bool = False
) -> AuditEvidence:
    """The running audit must have a model. Only rows in the mask `counted` are read.

    In `closing` it, open rows count as skips: the user may have seen them, and those behind them.
    """
    audit = state.audit
    assert audit
    sample, predicted = audit.sample, np.array(audit.predictions, object)
    rows, count = np.array(sample.rows, int), audit.reached
    if not closing:
        needed = audit.goal.metric.needs_label(predicted) & counted[rows[:count]]
        count = int(np.append(needed & ~np.isin(rows[:count], list(state.first_answers)), True).argmax())

    def test(kind: np.ndarray) -> BettingTest:
        kind = kind & counted[rows]
        read = kind[:count]
        return _test(state, audit, answers, rows[:count][read], predicted[:count][read], int(kind.sum()))

    # A column may have been made from the labels that came with the table, so those never certify alone.
    unlabelled = test(~np.isin(rows, sample.given))
    tests, too_few = [unlabelled], None
    if sample.given and audit.counts_given:
        overall = test(np.arange(len(rows)) < sample.uniform)
        tests, too_few = ([overall, unlabelled], None) if audit.tests_unlabelled else ([overall], unlabelled)
    nats, proved = -math.log(audit.model_share * state.delta), _proved(state, audit, answers, counted)
    return AuditEvidence(
        audit.floor, nats, count, tuple(tests), too_few, proved, audit.goal.metric.finds_tolerance
    )


def _proved(state: CampaignState, audit: AuditState, answers: Answers, counted: np.ndarray) -> float:
    """Such a bound stands while all of its rows count and keep their labels."""
    if not (audit.reuse and audit.model_key in audit.reuse.proved and counted[audit.rows].all()):
        return math.inf
    if np.isin(audit.rows, answers.deleted).any():
        return math.inf
    labels = audit.goal.keys(answers.labels[audit.rows])
    same = all(
        state.first_answers.get(row) in (None, one) for row, one in zip(audit.rows, labels, strict=True)
    )
    return audit.reuse.proved[audit.model_key] if same else math.inf


def _test(
    state: CampaignState,
    audit: AuditState,
    answers: Answers,
    rows: np.ndarray,
    predicted: np.ndarray,
    size: int,
) -> BettingTest:
    metric = audit.goal.metric
    needed = metric.needs_label(predicted)
    first = np.array([state.first_answers.get(row) for row in rows.tolist()], object)
    blank = np.equal(first, np.array(None))
    errors, weights = metric.outcomes(np.where(blank, predicted, first), predicted)
    losses = np.minimum(errors / audit.estimate.scale, 1.0)
    unasked = ~np.isin(rows, state.asked + audit.sample.given) | np.isin(rows, answers.deleted)
    weights = np.where(~needed | (unasked & (losses == 0)), 0.0, weights)
    losses, weights = (np.where(needed & blank, 1.0, part) for part in (losses, weights))
    risks = costs.running_risks(audit, losses, weights)

    # People look again only where the model disagrees, so a label that has changed counts as a skip does.
    changed = needed & (blank | (audit.goal.keys(answers.labels[rows]) != first))
    members = None
    if metric.is_by_class:
        members = first[:, None] == np.array(audit.estimate.classes, object)[None, :]
        bets, largest = costs.balanced_bets(risks[:-1], audit.aim, members)
        members &= (~changed & (weights > 0))[:, None]
        bets = np.where(changed | (weights > 0) & ~members.any(axis=1), largest, bets)
    else:
        bets = costs.bets(risks[:-1], costs.aims(audit, risks[:-1]), metric.is_binary)
    losses, weights = (np.where(changed, 1.0, part) for part in (losses, weights))

    estimate, weight, risk = _mean(losses, weights), float(weights.sum()), float(risks[-1])
    if members is not None:
        estimate = float(np.mean([_mean(losses, column) for column in 1.0 * members.T]))
        weight = float(members.sum(axis=0).min() * members.shape[1])
        risk = float(costs.running_risks(audit, np.nan_to_num([estimate]), np.array([weight]))[-1])
    return BettingTest(size, losses, weights, unasked, bets, members, risk, estimate, weight)


def _mean(losses: np.ndarray, weights: np.ndarray) -> float:
    return float(losses @ weights / weights.sum()) if weights.any() else math.nan
