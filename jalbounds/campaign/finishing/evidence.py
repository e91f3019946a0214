"""What is proved of a table's final labels. docs/proofs.md has the proof."""

import collections
import dataclasses
import math
from collections.abc import Callable

import numpy as np

from jalbounds.campaign.population import row_mask
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import TableAudit
from jalbounds.certify.metrics import FinalLabels, Goal
from jalbounds.core.bounds.sequential import ROUNDING, remainder_capital
from jalbounds.core.tasks import CLASSIFICATION

_BISECTIONS = 40


@dataclasses.dataclass(frozen=True)
class RemainderTest:
    """The test of the losses that are left in the filled labels. The arrays have the draws in order."""

    nats: float
    """The log-capital that certifies."""
    losses: np.ndarray
    chances: np.ndarray
    bets: np.ndarray
    aims: np.ndarray
    surplus: np.ndarray
    """By how much the losses that a draw could have given exceed, at least, those that are left now."""

    def capital(self, left: float) -> np.ndarray:
        """Its logarithm at the start and after each draw, against `left` or more."""
        return np.append(
            0.0, remainder_capital(left + self.surplus, self.losses, self.chances, self.bets, self.aims)
        )

    def refutes(self, left: float) -> bool:
        return bool(self.capital(left).max() >= self.nats + ROUNDING)


@dataclasses.dataclass(frozen=True)
class TableEvidence:
    """Losses are shares of the largest one, which is `scale`."""

    goal: Goal
    scale: float
    labels: FinalLabels
    """Of the rows that it covers."""
    left: float
    """An upper bound on the sum of the filled labels' losses."""
    uncovered: int
    """How many rows came after the audit began. Once all of those have labels, this is 0."""
    is_audited: bool
    """Otherwise every filled label is taken to be wrong."""

    @property
    def bound(self) -> float:
        """In the metric's own terms."""
        return self.goal.metric.of_table(self.left * self.scale, self.labels)


def running_audit(now: Snapshot) -> TableAudit | None:
    """If it is of the goal's metric, at any level, and not of predictions that were since replaced."""
    audit = now.state.table_audit
    if audit is None or not audit.goal.is_like(now.state.goal):
        return None
    if not now.population.present[: audit.covers].any():
        return None
    if now.trainer.learns or audit.goal.screens or now.model is None or now.model.identity == audit.model:
        return audit
    said = audit.goal.keys(now.model.predict(np.arange(audit.covers)))
    return audit if said.tolist() == audit.predictions else None


def filled_keys(audit: TableAudit) -> np.ndarray:
    """Screening flags no row that nobody saw."""
    return np.full(audit.covers, None) if audit.goal.screens else np.array(audit.predictions, object)


def losses_of(goal: Goal, truth: np.ndarray, filled: np.ndarray, scale: float) -> np.ndarray:
    losses, weights = goal.metric.outcomes(truth, filled)
    return np.minimum(losses * weights / scale, 1.0)


def found_losses(now: Snapshot, audit: TableAudit) -> np.ndarray:
    """For each row that it covers, the loss that the row's label shows; 0 if there is none."""
    known, found = np.flatnonzero(now.answers.labelled[: audit.covers]), np.zeros(audit.covers)
    truth = audit.goal.keys(now.answers.labels[known])
    found[known] = losses_of(audit.goal, truth, filled_keys(audit)[known], audit.scale)
    return found


def suspects(now: Snapshot, audit: TableAudit) -> np.ndarray:
    """A mask of the rows that it covers whose filled labels could add to the loss."""
    unlabelled = (~now.answers.labelled & now.population.present)[: audit.covers]
    return unlabelled & audit.goal.metric.needs_label(filled_keys(audit))


def remainder_test(now: Snapshot, audit: TableAudit, *, hopeful: bool = False) -> RemainderTest:
    """A row without a label counts as wrong. A plan, which is `hopeful`, takes an open row to be right."""
    rows, is_drawn = np.array(audit.rows, int), np.array(audit.chances) > 0
    found, unknown = found_losses(now, audit), ~now.answers.labelled[: audit.covers]
    unknown &= ~row_mask(now.open if hopeful else [], len(now.population))[: audit.covers]
    # An error that is found after a draw was among its rows, and a row without a label before it was not.
    spent = found[rows] + (unknown & suspects(now, audit))[rows]
    surplus = found.sum() - (np.cumsum(spent) - spent)

    # People look again only where the model disagrees, so a label that has changed counts at its worse.
    drawn, first = rows[is_drawn], now.state.first_answers
    losses = np.where(unknown[drawn], 1.0, found[drawn])
    noted = np.array([first.get(row) is not None for row in drawn.tolist()], bool)
    keys = np.array([first[row] for row in drawn[noted].tolist()], object)
    at_first = losses_of(audit.goal, keys, filled_keys(audit)[drawn[noted]], audit.scale)
    losses[noted] = np.maximum(losses[noted], at_first)
    chances, bets, aims = (np.array(part)[is_drawn] for part in (audit.chances, audit.bets, audit.aims))
    return RemainderTest(
        -math.log(audit.share * now.state.delta), losses, chances, bets, aims, surplus[is_drawn]
    )


def final_labels(now: Snapshot, covers: int, filled: np.ndarray, each: float = 1.0) -> FinalLabels:
    """Of the first rows of the table. Each of the `filled` keys stands for `each` rows."""
    present, goal = now.population.present[:covers], now.state.goal
    if goal.metric.task != CLASSIFICATION:
        return FinalLabels(int(present.sum()), {}, {})
    labels = now.answers.labels[:covers][present & now.answers.labelled[:covers]]
    given = dict.fromkeys(now.state.classes or (), 0) | collections.Counter(goal.keys(labels).tolist())
    counts = {key: round(each * count) for key, count in collections.Counter(filled.tolist()).items()}
    return FinalLabels(int(present.sum()), given, counts)


def read_evidence(now: Snapshot) -> TableEvidence:
    audit, count = running_audit(now), len(now.population)
    unlabelled = ~now.answers.labelled & now.population.present
    if audit is None:
        labels = final_labels(now, count, np.zeros(0))
        return TableEvidence(now.state.goal, now.estimate.scale, labels, float(unlabelled.sum()), 0, False)
    test, most = remainder_test(now, audit), int(suspects(now, audit).sum())
    if audit.goal.metric.is_binary:
        left = first_where(lambda errors: test.refutes(errors + 1), most, whole=True)
    else:
        left = first_where(test.refutes, most, whole=False)
    covers = audit.covers if unlabelled[audit.covers :].any() else count
    labels = final_labels(now, covers, filled_keys(audit)[unlabelled[: audit.covers]])
    uncovered = int(now.population.present[covers:].sum())
    return TableEvidence(now.state.goal, audit.scale, labels, left, uncovered, left < most)


def first_where(holds: Callable[[float], bool], most: float, *, whole: bool) -> float:
    """The least number from 0 to `most` from which on something holds; or else `most`."""
    low, high = -1.0 if whole else 0.0, float(most)
    for _ in range(_BISECTIONS):
        if whole and high - low <= 1:
            break
        middle = (low + high) // 2 if whole else (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
