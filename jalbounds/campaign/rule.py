"""The rule for what to do next: train on, begin an audit, extend it, or give it up."""

import functools
import math
from collections.abc import Callable

from jalbounds.campaign import costs, hope, steps
from jalbounds.campaign.snapshot import Snapshot

Step = Callable[[Snapshot], Snapshot]

_FEWEST_TO_ASK = 10


def next_step(now: Snapshot) -> Step | None:
    """None if the campaign has ended, or needs more labels to decide."""
    if now.state.by_hand or now.state.goal.level is None or now.shown is not now:
        return None
    return _during_an_audit(now) if now.state.audit else _before_an_audit(now)


def advance(now: Snapshot) -> Snapshot:
    """Take in what has changed, and then every step that the labels so far allow."""
    now = steps.resume(now)
    while step := next_step(now):
        now = steps.update(step(now))
    return now


def ask(now: Snapshot, size: int, *, anyway: bool = False) -> tuple[Snapshot, list[int]]:
    """The rows that are still open, and then new ones. `now` must have advanced.

    A goal that looks hopeless gets no rows, unless they are wanted `anyway`.
    """
    now = end_mismatched_audit(now)
    if hope.is_hopeless(now) and anyway:
        now = advance(steps.end_audit(now, "you chose to train on"))
    if now.is_settled or hope.is_hopeless(now):
        return now, []
    rows = list(dict.fromkeys(now.open_in_audit + now.open))[:size]
    # An audit of another goal only waits for its open rows, and does not grow.
    if len(rows) < size and not _mismatch(now):
        now, new = (steps.extend_audit if now.state.audit else steps.pick)(now, size - len(rows))
        rows = list(dict.fromkeys(rows + new))
    # The rows that an audit passes on its way may have labels, and be enough.
    if now.state.audit and (not rows or now.is_settled):
        now = advance(now)
        return ask(now, size, anyway=anyway) if now.state.audit is None or now.ahead else (now, [])
    return now, rows


def end_mismatched_audit(now: Snapshot) -> Snapshot:
    """Give up an audit of another goal or model. Only asking for rows does that, and never a status."""
    if (cause := _mismatch(now)) and not now.is_settled and not (now.evidence and now.open_in_audit):
        return advance(steps.end_audit(now, cause))
    return now


def _mismatch(now: Snapshot) -> str | None:
    audit = now.state.audit
    if audit and (now.is_stale or not audit.has_model):
        return "its model had changed" if now.is_stale else "it had no model"
    if now.table_change:
        return now.table_change
    return "the goal had changed" if audit and audit.goal != now.state.goal and now.skill is None else None


def _before_an_audit(now: Snapshot) -> Step | None:
    """Begin one if that is the cheapest way to the goal, or the only one."""
    state, estimate = now.state, now.estimate
    cannot_train = not now.trainable and not now.open
    if not state.held:
        return None
    if now.model is None or not now.ahead:
        # With nothing to audit, or nothing to audit with, the last rows may as well train.
        return steps.release_reserve if cannot_train else None
    if cannot_train:
        all_unasked = now.answers.answered[state.held].all() and not state.reserve.given
        return steps.release_reserve if all_unasked else steps.begin_audit
    if estimate.needed < 1 and estimate.needed * len(state.held) < _FEWEST_TO_ASK:
        # A model whose rows need no labels, as when it flags nothing, would run through the whole reserve.
        return None
    labels, training_first = now.cost_model.best(now.risk, costs.nats_needed(state.budget, state.delta))
    is_ready = estimate.labels >= now.fewest or not now.trainer.learns
    if (is_ready and labels < math.inf and training_first == 0) or _has_new_predictions(now):
        return steps.begin_audit
    is_due = costs.is_probe_due(estimate.labels, state.past) or hope.needs_a_look(now)
    return functools.partial(steps.begin_audit, probe=True) if is_due else None


def _has_new_predictions(now: Snapshot) -> bool:
    """The user's model is audited when it comes, unless it is retrained with each handful of labels."""
    past, estimate = now.state.past, now.estimate
    if now.trainer.learns or estimate.model in [one.model for one in past]:
        return False
    return not past or not 0 < estimate.labels - past[-1].labels < costs.FEWEST_FOR_TRAINING


def _during_an_audit(now: Snapshot) -> Step | None:
    if now.is_settled or _mismatch(now) or now.open_in_audit or not now.ahead or hope.is_hopeless(now):
        return None
    if now.skill is None and not hope.needs_a_look(now) and _is_a_new_attempt_cheaper(now):
        return functools.partial(steps.end_audit, cause="a new attempt with a better model looked cheaper")
    if (now.answers.answered | ~now.counted)[now.ahead].all():
        return lambda now: steps.extend_audit(now, 1, steps.ROWS_AT_ONCE)[0]
    return None


def _is_a_new_attempt_cheaper(now: Snapshot) -> bool:
    state, evidence = now.state, now.evidence
    assert state.audit and evidence
    rows = len(evidence.costly.losses)
    if not rows or (evidence.too_few and evidence.waits_for_unlabelled(now.limit)):
        return False
    afresh = costs.nats_needed(state.budget + state.audit.share * evidence.refund, state.delta)
    return now.cost_model.should_give_up(now.risk, evidence.nats - evidence.earned(now.limit), afresh, rows)
