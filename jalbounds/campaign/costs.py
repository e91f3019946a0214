"""Weigh labels for training against labels for an audit. This decides the cost, and never the guarantee."""

import dataclasses
import math

import numpy as np

from jalbounds.campaign.samples import AuditSample
from jalbounds.campaign.state import AuditState, ModelEstimate, PastAudit
from jalbounds.certify.metrics import Goal
from jalbounds.core.bounds.sequential import bernoulli_kl

AUDIT_SHARE, PROBE_SHARE = 0.85, 0.3
"""The part of the error budget that an audit takes: one that is expected to succeed, and a probe."""
FEWEST_FOR_TRAINING = 60
"""With fewer labels, a model's estimate of its own risk is worth little."""
MORE_FOR_A_CUT_OFF = 2
"""So many times as many labels train for a goal that a cut-off alone could reach."""
LEARNING, FAST_LEARNING = 0.12, 0.4
"""The risk is taken to fall as this power of the training labels: usually, and at best."""
ASSUMED_RISK = 0.6
"""While nothing better is known, the risk is taken to be this share of the goal."""

_FEWEST_ROWS, _LEAST_WEIGHT, _ENOUGH_ROWS = 30, 10, 300
"""Before an audit is given up."""
_MORE_TRAINING = np.append(0, 10 * 2.0 ** np.arange(12))
_RANDOM_LABEL = 0.5
"""What an audit's label is worth in training, against a picked one."""
_PATIENCE, _HOPELESS, _PROBE_GROWTH = 1.25, 0.75, 2.5
LARGEST_BET = 0.8
"""The most of its capital that a test bets on one row."""
_USUAL_NATS = 4.0
_BOLDNESS, _LEAST_GAP = 1.15, 0.25
"""Bets are bolder than Kelly's, which ends most audits sooner and a few later."""
_TRUSTED_ROWS, _TRUSTED_LOSSES, LEAST_TRUST = 100.0, 20.0, 15.0
"""An estimate counts as so many rows within an audit, and as so many losses from audit to audit."""


@dataclasses.dataclass(frozen=True)
class CostModel:
    """How many labels the goal will take. Risks are shares of the largest loss."""

    limit: float
    rates: bool
    """Whether each loss is 0 or 1."""
    weight: float
    needed: float
    """Per audit row: its mean weight, and its chance to cost a label."""
    trained: float
    trainable: int
    held: int
    """The labels learned so far, the rows left to pick from, and those left in the reserve."""
    learning: float

    def audit_labels(self, risk: np.ndarray | float, nats: float) -> np.ndarray:
        """The labels in which a capital grows by `nats`; infinite if the reserve is too small for that."""
        rows = nats / np.maximum(growth(risk, self.limit, self.rates) * self.weight, 1e-12)
        return np.where(rows <= self.held, rows * self.needed, np.inf)

    def best(self, risk: float, nats: float, released: int = 0) -> tuple[float, float]:
        """The fewest labels to the goal, and how many of them should train first."""
        more = _MORE_TRAINING[self.trainable >= _MORE_TRAINING]
        gain = max(self.trained, 1) / (max(self.trained, 1) + _RANDOM_LABEL * released + more)
        totals = more + self.audit_labels(risk * gain**self.learning, nats)
        return float(totals.min()), float(more[totals.argmin()])

    def should_give_up(self, risk: float, nats_left: float, nats_afresh: float, rows: int) -> bool:
        """Whether to train on the labels of an audit of so many rows, and begin another."""
        if rows < _FEWEST_ROWS or (self.weight * rows < _LEAST_WEIGHT and rows < _ENOUGH_ROWS):
            return False
        going_on = float(self.audit_labels(risk, nats_left))
        # A good model whose audit may run out of rows is still better off than one that starts again.
        if going_on == math.inf and self.trainable and risk > _HOPELESS * self.limit:
            return True
        return going_on > _PATIENCE * self.best(risk, nats_afresh, round(rows * self.needed))[0]

    def within_reach(self, risk: float, nats: float, labels: int) -> float:
        """The lowest limit that an audit of so many labels could be expected to certify."""
        if risk >= 1:
            return 1.0
        limits = np.linspace(risk, 1, 1000, endpoint=False)
        rows = min(labels / max(self.needed, 1e-12), self.held)
        enough = rows * self.weight * growth(risk, limits, self.rates) >= nats
        return float(limits[enough.argmax()]) if enough.any() else 1.0


def assumed_estimate(goal: Goal) -> ModelEstimate:
    """What is assumed of a model before any label."""
    metric, scale = goal.metric, goal.largest_loss or 10 * (goal.level or 0.1)
    needed = 1.0 if metric.needs_label(np.array([None])).all() else metric.usual_weight
    return ModelEstimate(
        "", "", 0, [], scale, ASSUMED_RISK * goal.limit(scale), metric.usual_weight, needed, []
    )


def nats_needed(budget: float, delta: float) -> float:
    """The log-capital that an audit must reach, if it takes its usual part of this error budget."""
    return -math.log(max(AUDIT_SHARE * budget * delta, 1e-300))


def has_enough_unlabelled(sample: AuditSample, goal: Goal, estimate: ModelEstimate, delta: float) -> bool:
    """Whether the sample's rows without a label could certify a model that has half the goal's risk."""
    limit = goal.limit(estimate.scale)
    gain = estimate.weight * growth(limit / 2, limit, goal.metric.is_binary)
    return bool(sample.expected_unlabelled() * gain >= -math.log(delta))


def is_probe_due(trained: int, past: list[PastAudit]) -> bool:
    """An estimate can be too high, so now and then a model is audited although its estimate misses."""
    return trained >= _PROBE_GROWTH * (past[-1].labels if past else FEWEST_FOR_TRAINING)


def usual_loss(goal: Goal, estimate: ModelEstimate) -> float:
    return (min(4 * estimate.weight, 1.0) if goal.metric.is_binary else goal.limit(estimate.scale)) + 1e-9


def correction(past: list[PastAudit], unit: float) -> float:
    """The factor by which the last audits' estimates were out. `unit` is a usual loss."""
    trust = _TRUSTED_LOSSES * unit
    found, foretold = (sum(getattr(one, name) for one in past[-2:]) for name in ("losses", "expected"))
    return (trust + found) / (trust + foretold)


def trust_in(weight: float) -> float:
    """The weight that an estimate counts as, where rows have this mean weight."""
    return max(_TRUSTED_ROWS * weight, LEAST_TRUST)


def running_weight(expected: float, total: float, rows: int) -> float:
    """The mean weight of a row, from an estimate and an audit's `total`."""
    return (_TRUSTED_ROWS * expected + total) / (_TRUSTED_ROWS + rows)


def running_risks(audit: AuditState, losses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The risk as estimated before each row, and after the last."""
    seen, total = (np.append(0.0, np.cumsum(part)) for part in (weights * losses, weights))
    return (audit.trust * audit.expected + seen) / (audit.trust + total)


def aims(audit: AuditState, risks: np.ndarray) -> np.ndarray | float:
    """The limit to bet against at each row. By hand, it is no lower than what the rows asked for can show."""
    if audit.reuse is None:
        return audit.aim
    each = _USUAL_NATS / np.maximum(audit.reuse.size, np.arange(len(risks)))
    return np.clip(risks + np.sqrt(2 * each * risks * (1 - risks)) + each / 1.5, audit.aim, 0.99)


def bets(risks: np.ndarray, limit: np.ndarray | float, rates: bool) -> np.ndarray:
    """For a model with these risks. Even a poor one gets a bet, so that its audit gives some bound."""
    # Kelly's bet on a rate risks this share of the capital on an error. Quantities vary less.
    shares = np.maximum(1 - risks / limit, _LEAST_GAP)
    shares = 1 - (1 - shares) ** _BOLDNESS if rates else shares * np.maximum((1 - limit) / limit, 1.0)
    return np.minimum(shares, LARGEST_BET) / (1 - limit)


def balanced_bets(risks: np.ndarray, limit: float, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's bet, so that all classes get about the same in total; and the largest that it could be."""
    largest = np.minimum(bets(risks, limit, True) * (1 - limit), LARGEST_BET)
    before = 1 + np.cumsum(members, axis=0) - members
    return largest * before.min(axis=1) / np.maximum((before * members).sum(axis=1), 1), largest


def growth(risk: np.ndarray | float, limit: np.ndarray | float, rates: bool) -> np.ndarray:
    """The log-capital that a row of weight 1 earns on average."""
    risk = np.minimum(risk, limit)
    if rates:
        return bernoulli_kl(risk, limit)
    gap = limit - risk
    square = risk**2 + gap**2 + 1e-300
    bet = np.minimum(gap / square, LARGEST_BET / np.maximum(1 - limit, 1e-12))
    return bet * gap - bet**2 * square / 2
