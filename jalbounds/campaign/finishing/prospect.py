"""What is left of a table, and the cheapest way to finish it."""

import dataclasses
import functools
import math

import numpy as np

from jalbounds.campaign.finishing import doubts as doubting
from jalbounds.campaign.finishing.evidence import (
    filled_keys,
    final_labels,
    first_where,
    remainder_test,
    suspects,
)
from jalbounds.campaign.finishing.plan import DrawPlan, cheapest_plan
from jalbounds.campaign.population import row_mask
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import TableAudit
from jalbounds.certify.metrics import FinalLabels
from jalbounds.data.arrays import some

SURVEYED = 16_384
"""A forecast or a pick goes by at most so many rows."""
_TABLE_SHARE, _SCREENING_SHARE = 0.9, 0.97
"""The part of the error budget that an audit takes. In screening no new model needs a new audit."""
LEARNING = 0.15
"""Besides the rows that it labels, training is taken to cut the doubts as this power of the labels."""
_MORE_TRAINING = 0.25, 1.0, 3.0, 9.0
"""As multiples of the labels so far."""
_LABELS_FOR_AN_ERROR, _FEW_ERRORS = 50, 20
_FIRST_SEARCH, _FIRST_SHARE, _LEAST_HIT_RATE = 200, 0.1, 0.01


@dataclasses.dataclass(frozen=True, eq=False)
class Prospect:
    """Estimates for the rows that can still be asked for, or for a sample of them."""

    now: Snapshot
    audit: TableAudit | None
    """The one whose rows these are. None plans for one that is still to begin."""
    rows: np.ndarray
    doubts: np.ndarray
    each: float
    """How many rows each one stands for."""
    labels: FinalLabels
    support: float
    """How many errors the estimates rest on."""

    @classmethod
    def of(cls, now: Snapshot, audit: TableAudit | None, most: int | None = SURVEYED) -> "Prospect":
        """It needs a model, unless it is for an audit or for screening."""
        goal, rows, each, count = now.state.goal, now.pickable, 1.0, len(now.population)
        if audit:
            rows = np.flatnonzero(suspects(now, audit) & ~row_mask(audit.rows, audit.covers))
            rows = np.intersect1d(rows, now.pickable)
        if audit and not goal.screens:
            doubts, support = doubting.corrected_doubts(now, audit)
            filled = filled_keys(audit)[(~now.answers.labelled & now.population.present)[: audit.covers]]
            return cls(now, audit, rows, doubts[rows], 1.0, final_labels(now, count, filled), support)
        if most and len(rows) > most:
            rows, each = some(rows, most, np.random.default_rng(len(now.state.asked))), len(rows) / most
        if goal.screens:
            doubts, support = doubting.screening_doubts(now, doubting.chances_of_positives(now, rows), each)
            return cls(now, audit, rows, doubts, each, final_labels(now, count, np.zeros(0)), support)
        keys, doubts = doubting.filled_and_doubts(now, rows)
        support = min(1 + len(now.training) / _LABELS_FOR_AN_ERROR, doubting.TRUSTED_ERRORS)
        needed, labels = goal.metric.needs_label(keys), final_labels(now, count, keys, each)
        return cls(now, None, rows[needed], doubts[needed], each, labels, support)

    @property
    def scale(self) -> float:
        return self.audit.scale if self.audit else self.now.estimate.scale

    @functools.cached_property
    def skipped(self) -> np.ndarray:
        """The rows without a label that cannot be asked for again. Each counts as an error."""
        answers = self.now.answers
        skipped = answers.skipped & ~answers.labelled & self.now.population.present
        if self.audit:
            skipped[: self.audit.covers] &= suspects(self.now, self.audit)
        return np.flatnonzero(skipped)

    @property
    def expected(self) -> float:
        """The losses that are left, if every row without a label is like those that can be asked for."""
        others = len(self.skipped) + len(self.now.open)
        return float(self.doubts.sum() * (self.each + others / max(len(self.rows), 1)))

    @functools.cached_property
    def too_many(self) -> float:
        """The least sum of losses that misses the goal."""
        goal = self.now.state.goal
        return first_where(
            lambda left: not goal.is_met_by(goal.metric.of_table(left * self.scale, self.labels)),
            self.labels.rows,
            whole=goal.metric.is_binary,
        )

    @property
    def aim(self) -> int:
        """The errors to rule out if they are few, so that one that turns up cannot ruin the test; else 0."""
        errors = max(self.too_many - len(self.skipped), 0)
        return int(errors) if self.now.state.goal.metric.is_binary and errors <= _FEW_ERRORS else 0

    @property
    def share(self) -> float:
        """Of δ, for an audit that begins now."""
        part = _SCREENING_SHARE if self.now.state.goal.screens else _TABLE_SHARE
        return max(part * self.now.state.budget, 1e-300)

    @functools.cached_property
    def nats_left(self) -> tuple[float, float]:
        """What the audit still has to earn; and what its draws so far earn from each further error found."""
        if self.audit is None:
            return -math.log(self.share * self.now.state.delta), 0.0
        test = remainder_test(self.now, self.audit, hopeful=True)
        capital = test.capital(self.too_many)
        earned = capital.max() if capital.max() > test.nats else capital[-1]
        slope = test.capital(self.too_many + 1)[-1] - capital[-1] if self.aim else test.bets.sum()
        return test.nats - float(earned), float(slope)

    @functools.cached_property
    def plan(self) -> DrawPlan:
        return self._plan(self.doubts, *self.nats_left)

    def _plan(self, doubts: np.ndarray, nats: float, slope: float) -> DrawPlan:
        size = doubting.loss_size(self.now, doubts)
        too_many = self.too_many - len(self.skipped)
        plan = cheapest_plan(
            doubts, too_many, nats, slope=slope, size=size, each=self.each, has_aim=self.aim > 0
        )
        # With so few rows left, even all of them may be wrong.
        enough = max(self.each * len(doubts) - math.ceil(too_many) + 1, 0)
        return dataclasses.replace(plan, labels=0.0 if nats < 0 else min(plan.labels, enough))

    def afresh(self) -> float:
        """The fewest labels with a new audit."""
        labels = dataclasses.replace(self, audit=None).plan.labels
        return labels if self.now.state.goal.screens else min(labels, self.after_training())

    def after_training(self, learning: float = LEARNING) -> float:
        """The fewest labels if the most doubtful rows train first, and then a new audit begins."""
        trained, order = max(len(self.now.training), 1), np.sort(self.doubts)[::-1]
        nats, totals = dataclasses.replace(self, audit=None).nats_left[0], [math.inf]
        for multiple in _MORE_TRAINING if self.now.trainer.learns else ():
            if (more := math.ceil(multiple * trained / self.each)) < len(order):
                rest = order[more:] / (1 + multiple) ** learning
                totals.append(more * self.each + self._plan(rest, nats, 0.0).labels)
                if totals[-1] > totals[-2]:
                    break
        return min(totals)

    @property
    def is_searching(self) -> bool:
        """In screening: whether the likeliest rows still hold positives often enough to ask only those."""
        hit = doubting.hits(self.now)
        if not doubting.knows_positives(self.now):
            # A positive that an audit meets costs it dearly, so none begins while many could be left.
            return len(hit) < max(_FIRST_SEARCH, _FIRST_SHARE * self.labels.rows)
        latest = doubting.recent(hit)
        pays = latest.sum() > _LEAST_HIT_RATE * len(latest) and (
            self.too_many < 10 or 3 * self.expected > self.too_many
        )
        return len(hit) < doubting.SHORTEST_WINDOW or bool(pays)
