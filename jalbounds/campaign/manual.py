"""The steps of a user who says when to audit. The test and the error budget are those of the rule."""

import dataclasses

import numpy as np

from jalbounds.campaign import costs, rule, steps
from jalbounds.campaign.models import Fixed, Predictor
from jalbounds.campaign.samples import AuditSample, draw_late
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import AuditState, CampaignState, Reuse
from jalbounds.core.checks import require, warn

_FOR_THE_FIRST_MODEL, _FOR_LATER_MODELS = 0.65, 0.2
"""The parts of the error budget that an audit takes."""
_RISK_WITHOUT_GOAL = 0.06
"""What the first bets expect if there is no goal to go by."""


def ask_for_audit(
    now: Snapshot, size: int, *, fresh: bool = False, seed: int = 0, hint: str = ""
) -> tuple[Snapshot, list[int]]:
    """The audit's rows that are still open, or else its next `size`. It begins one if none is running.

    `fresh` first ends an audit that has labels or cannot grow. `seed` is for rows that are drawn now.
    `hint` ends the refusal of a table that has no row left.
    """
    require(size > 0, f"cannot draw an audit of {size} rows")
    require(
        not now.state.by_hand or now.state.goal.metric.is_mean_loss,
        f"only `jalbounds next` can begin on a goal for the {now.state.goal.metric}; run that again",
    )
    now = now if now.state.by_hand else rule.end_mismatched_audit(now)
    if fresh and now.state.audit and (now.has_audit_labels or now.is_outdated or now.table_change):
        now = steps.end_audit(now, "a fresh one was asked for")
    if now.state.audit is None and now.state.by_hand:
        if len(now.ahead) < (size if fresh else 1):
            now, sample = _draw_late(now, size, seed, hint)
        else:
            now, sample = steps.train(now), now.state.sample
        now = steps.update(steps.note_answers(begin_audit(now, sample, size)))
    elif now.state.audit is None:
        now = steps.train(now)
        require(now.model is not None, "there is no model to audit yet; label rows from `jalbounds next`")
        now = steps.begin_audit(now) if now.state.held else now
    if now.open_in_audit:
        return now, now.open_in_audit
    require(not now.table_change, f"this audit cannot grow, because {now.table_change}; pass --fresh")
    if now.is_outdated:
        cause = "training went on after" if now.has_trained_since_draw else "the groups have changed since"
        raise ValueError(f"{cause} this audit was drawn, so it cannot grow; pass --fresh")
    now, rows = steps.extend_audit(now, size) if now.state.audit else (now, [])
    require(
        bool(rows),
        "no row that was set aside is left for an audit" + "; --fresh draws others" * now.state.by_hand,
    )
    if len(rows) < size:
        warn(f"only {len(rows)} rows are left for this audit")
    return now, rows


def begin_audit(now: Snapshot, sample: AuditSample, size: int) -> Snapshot:
    """An audit of about `size` rows that states the lowest bound it can, and so has no refund."""
    state = now.state
    # Bets that no model's estimate has shaped serve every model.
    audit = AuditState(
        goal=state.goal,
        estimate=costs.assumed_estimate(state.goal),
        sample=sample,
        share=max(_FOR_THE_FIRST_MODEL * state.budget, 1e-300),
        aim=now.limit,
        expected=costs.ASSUMED_RISK * now.limit or _RISK_WITHOUT_GOAL,
        trust=costs.LEAST_TRUST,
        counts_given=True,
        tests_unlabelled=True,
        # From j = 2 on, 1/(j·(j + 1)) adds up to a half.
        reuse=Reuse(max(2 * _FOR_LATER_MODELS * state.budget, 1e-290), size),
    )
    budget = (1 - _FOR_THE_FIRST_MODEL - _FOR_LATER_MODELS) * state.budget
    return now.with_state(audit=audit, budget=budget, audits=state.audits + 1)


def _draw_late(now: Snapshot, size: int, seed: int, hint: str) -> tuple[Snapshot, AuditSample]:
    """The model is finished first, so that it owes nothing to the draw."""
    now = steps.train(steps.release_reserve(now))
    rng = np.random.default_rng([seed, now.state.audits, len(now.training), 2])
    groups = now.population.groups
    known = now.answers.answered | (now.population.in_source & groups.matter)
    sample = draw_late(known, len(now.training), groups, size, rng)
    require(len(sample.rows) > len(sample.given), f"no unlabelled rows are left to draw an audit from{hint}")
    return now, sample


def with_predictions(now: Snapshot, predictions: Predictor, *, unseen: bool) -> Snapshot:
    """The campaign as it is for another model of the user's. `without_predictions` turns it back.

    Under the rule no other model is counted, so it has no share of δ and its result is only indicative.
    """
    audit = now.state.audit
    if audit and not now.state.by_hand:
        audit = dataclasses.replace(audit, reuse=Reuse(0.0))
    now = now.with_state(by_hand=True, unseen=unseen, estimate=None, audit=audit)
    return steps.resume(now.replace(trainer=Fixed(predictions), model=None, is_stale=False))


def at_delta(state: CampaignState, delta: float) -> CampaignState:
    """No share depends on δ, so the proof holds for each δ by itself. A bound that is on record may not."""

    def unproved(audit: AuditState | None) -> AuditState | None:
        if not (audit and audit.reuse and delta < state.delta):
            return audit
        return dataclasses.replace(audit, reuse=dataclasses.replace(audit.reuse, proved={}))

    return dataclasses.replace(
        state, delta=delta, audit=unproved(state.audit), certified=unproved(state.certified)
    )


def without_predictions(own: CampaignState, other: CampaignState) -> CampaignState:
    """The state of `with_predictions`, with the shares that it has spent, for the campaign's own model."""
    return dataclasses.replace(other, unseen=own.unseen, estimate=own.estimate)
