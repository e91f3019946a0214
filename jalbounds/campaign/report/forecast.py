"""How many more labels a goal will take: a likely number, and a range that usually holds it."""

import dataclasses
import math
from typing import NamedTuple

from jalbounds.campaign import costs
from jalbounds.campaign.snapshot import Snapshot

_USUAL_RISK, _SOONER = 0.5, 0.8
"""The risk as a share of the goal in audits that pass; and their labels as a share of the mean's."""
_FEWER, _MORE = 0.4, 2.7
"""An audit ends when its luck allows, so it is hard to foretell."""


class Forecast(NamedTuple):
    labels: int
    ends: tuple[int, int]

    @classmethod
    def of(cls, low: float, labels: float, high: float, most: int) -> "Forecast":
        """In round numbers, and within the `most` that can still be asked for."""
        likely, upper = (min(10 * max(round(one / 10), 1), most) for one in (labels, high))
        lower = math.ceil(min(low, most / 2))
        return cls(likely, (min(lower if lower < 10 else 10 * math.ceil(lower / 10), likely), upper))

    def __str__(self) -> str:
        return "{:,} to {:,}".format(*self.ends) if self.ends[0] < self.ends[1] else f"{self.labels:,}"


NONE_NEEDED = Forecast(0, (0, 0))


def forecast_of(now: Snapshot) -> Forecast | None:
    """For a model on new rows. None if the goal looks out of reach."""
    planned, most = _labels_at(now, now.risk), now.answers.unanswered_count
    if planned == math.inf:
        return None
    # Near the goal, a small error in the estimate makes a large one in the labels.
    usual = _labels_at(now, _USUAL_RISK * now.limit)
    likely = planned if now.state.by_hand or usual == math.inf else _SOONER * (planned * usual) ** 0.5
    return Forecast.of(_FEWER * likely, likely, max(_MORE * likely, planned), most)


def _labels_at(now: Snapshot, risk: float) -> float:
    """By hand, those that the running audit needs; otherwise those of the rule's cheapest way."""
    state, plan, evidence, labels, first = now.state, now.cost_model, now.evidence, math.inf, 0
    if state.by_hand:
        plan = dataclasses.replace(plan, held=now.answers.unanswered_count)
    if evidence and state.audit and not now.table_change and (state.audit.goal == state.goal or now.skill):
        labels = float(plan.audit_labels(risk, evidence.nats - evidence.earned(now.limit)))
    if evidence and evidence.too_few and evidence.waits_for_unlabelled(now.limit):
        labels = evidence.too_few.rows - len(evidence.too_few.losses)
    if not evidence and now.trainer.learns and (lacking := now.fewest - plan.trained) > 0:
        first, risk = min(int(lacking), plan.trainable), min(risk, costs.ASSUMED_RISK * plan.limit)
        plan = dataclasses.replace(plan, trained=plan.trained + first)
    nats = costs.nats_needed(state.budget, state.delta)
    for learning in (plan.learning, costs.FAST_LEARNING * bool(plan.learning)):
        if labels == math.inf and not state.by_hand:
            labels = first + dataclasses.replace(plan, learning=learning).best(risk, nats)[0]
    return max(labels, 1.0)
