"""Whether a goal is beyond any model that more labels would give. This is a forecast, and can be wrong."""

import numpy as np

from jalbounds.campaign import costs
from jalbounds.campaign.snapshot import Snapshot

_FEWEST, _FOR_A_CLASS = 240, 15
"""The labels that must have trained: in all, and for each class."""
_MOST_GROWTH, _DOUBTFUL = 8, 0.6
_LEAST_WEIGHT, _MOST_ROWS = 40, 150
"""Of the audit that decides."""


def _fewest(now: Snapshot) -> int:
    return max(_FEWEST, _FOR_A_CLASS * len(now.estimate.classes))


def _at_best(now: Snapshot, risk: float) -> float:
    """If the model learned as fast as any does, from the rows that are left."""
    growth = 1 + now.answers.unanswered_count / max(now.estimate.labels, 1)
    return risk / min(growth, _MOST_GROWTH) ** costs.FAST_LEARNING


def _looks_hopeless(now: Snapshot) -> bool:
    can_tell = now.trainer.learns and not (now.trainer.places_points or now.state.by_hand)
    if not (can_tell and now.limit and now.trainable) or now.estimate.labels < _fewest(now):
        return False
    return not now.lacks_a_class(so_far=True) and _at_best(now, now.risk) > _DOUBTFUL * now.limit


def needs_a_look(now: Snapshot) -> bool:
    """Whether random rows should settle the matter now: by an audit that begins, or by one that goes on."""
    if not _looks_hopeless(now):
        return False
    if now.state.audit:
        return len(now.state.audited) * now.estimate.needed < _MOST_ROWS
    return not now.state.past or now.state.past[-1].labels < _fewest(now)


def is_hopeless(now: Snapshot) -> bool:
    """Whether even the running audit's estimate, less its standard error, could not fall to the goal."""
    audit, evidence = now.state.audit, now.evidence
    if not (audit and evidence and audit.goal == now.state.goal) or now.open_in_audit or now.table_change:
        return False
    test = evidence.costly
    if test.weight < _LEAST_WEIGHT or now.skill is not None or not _looks_hopeless(now):
        return False
    variance = np.average((test.losses - test.estimate) ** 2, weights=test.weights)
    return _at_best(now, test.estimate - float(variance / test.weight) ** 0.5) > now.limit
