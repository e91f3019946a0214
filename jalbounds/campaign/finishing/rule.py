"""The rule for one table: label the doubtful rows, freeze the filled labels, and audit those."""

import numpy as np

from jalbounds.campaign import steps
from jalbounds.campaign.finishing import doubts as doubting
from jalbounds.campaign.finishing.asking import (
    draw,
    end_table_audit,
    most_doubtful,
    outright,
    with_new_doubts,
)
from jalbounds.campaign.finishing.evidence import TableEvidence, read_evidence, running_audit, suspects
from jalbounds.campaign.finishing.prospect import Prospect
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import TableAudit

_EXPLORED, _EXPLORED_FOR_A_CLASS = 200, 5
"""Up to so many labels, the picker chooses. From then on the most doubtful rows save more."""
_PATIENCE, _FEWEST_ROWS = 1.1, 60


def advance(now: Snapshot) -> Snapshot:
    """Take in new labels, and train on them unless an audit holds the model as it is."""
    if now.state.audit:
        now = steps.end_audit(now, "the scope had changed")
    if now.state.held:
        # What those audits found is of another estimate.
        now = steps.release_reserve(now).with_state(past=[])
    now = steps.note_answers(now)
    if now.model is None or now.model.identity != now.estimate.model:
        now = now.with_state(estimate=None).replace(model=None)
    if not (now.model and (audit := running_audit(now))):
        return steps.train(now)
    if audit.goal.screens:
        return now if _has_little_to_learn(now) else steps.train(now)
    return with_new_doubts(now, audit)


def _has_little_to_learn(now: Snapshot) -> bool:
    """In screening: whether the labels since the last training are few, and all negative."""
    new = len(now.training) - now.estimate.labels
    return 0 < new < now.estimate.labels / 4 and not doubting.hits(now)[-new:].any()


def is_met(now: Snapshot, evidence: TableEvidence) -> bool:
    """Whether the bound is within the goal, for every row of the table."""
    return now.model is not None and now.state.goal.is_met_by(evidence.bound) and not evidence.uncovered


def is_blocked(prospect: Prospect) -> bool:
    """Whether the skipped rows alone would miss the goal, however many others were labelled."""
    goal = prospect.now.state.goal
    if not (prospect.audit or goal.screens or has_learned_enough(prospect.now)):
        return False
    may_change = (
        prospect.is_searching if goal.screens else goal.metric.has_positive or goal.metric.is_by_class
    )
    return len(prospect.skipped) >= prospect.too_many > 0 and not may_change


def ask(now: Snapshot, size: int, *, anyway: bool = False) -> tuple[Snapshot, list[int]]:
    """The rows that are still open, and then new ones. `now` must have advanced."""
    if is_met(now, read_evidence(now)):
        return now, []
    if len(rows := now.open[:size]) == size:
        return now, rows
    if now.state.table_audit and not running_audit(now):
        now = end_table_audit(now, "the goal, the predictions or the rows had changed")
    now, new = _next_rows(now, size - len(rows), anyway)
    return now, rows + new


def _next_rows(now: Snapshot, size: int, anyway: bool) -> tuple[Snapshot, list[int]]:
    goal, audit = now.state.goal, now.state.table_audit
    if goal.level is None or not (audit or goal.screens or has_learned_enough(now)):
        return steps.pick(now, size)
    prospect = Prospect.of(now, audit, None) if goal.screens else Prospect.of(now, audit)
    if is_blocked(prospect) and not anyway:
        return now, []
    if audit and len(added := beyond_the_draws(now, audit)):
        if len(added) <= Prospect.of(now, None).plan.labels:
            return outright(now, _likeliest_first(now, added)[:size])
        return _next_rows(end_table_audit(now, "rows had joined the table"), size, anyway)
    if goal.screens and prospect.is_searching:
        return most_doubtful(prospect, size) if doubting.knows_positives(now) else steps.pick(now, size)
    if audit is None:
        return draw(prospect, size) if goal.screens or _is_ready(prospect) else _train_on(prospect, size)
    if _should_give_up(prospect):
        return _next_rows(end_table_audit(now, "a new attempt looked cheaper"), size, anyway)
    return draw(prospect, size)


def beyond_the_draws(now: Snapshot, audit: TableAudit) -> np.ndarray:
    """Rows that need a label and that the audit cannot draw: new ones, and those that lost theirs."""
    passed = np.intersect1d(np.flatnonzero(suspects(now, audit)), audit.rows)
    return now.pickable[(now.pickable >= audit.covers) | np.isin(now.pickable, passed)]


def has_learned_enough(now: Snapshot) -> bool:
    return now.model is not None and (len(now.training) >= now.trainer.fewest or not now.trainer.learns)


def _is_ready(prospect: Prospect) -> bool:
    return (
        prospect.too_many > 0 and len(prospect.rows) > 0 and prospect.plan.labels < prospect.after_training()
    )


def _should_give_up(prospect: Prospect) -> bool:
    audit, now = prospect.audit, prospect.now
    assert audit
    if len(audit.rows) - audit.given < _FEWEST_ROWS or now.open:
        return False
    return prospect.plan.labels > _PATIENCE * prospect.afresh()


def _train_on(prospect: Prospect, size: int) -> tuple[Snapshot, list[int]]:
    now = prospect.now
    explored = max(_EXPLORED, _EXPLORED_FOR_A_CLASS * len(now.estimate.classes))
    has_order = now.model and now.model.probabilities and len(now.estimate.classes) > 1 and len(prospect.rows)
    if has_order and len(now.training) >= explored:
        return most_doubtful(prospect, size)
    return steps.pick(now, size)


def _likeliest_first(now: Snapshot, rows: np.ndarray) -> np.ndarray:
    if not now.state.goal.screens:
        return rows
    return rows[np.argsort(-doubting.chances_of_positives(now, rows), kind="stable")]
