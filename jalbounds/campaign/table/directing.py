"""Begin a loop, pick rows for `query`, and hand a loop that the user has directed over to the rule."""

import dataclasses

import numpy as np

from jalbounds.campaign import costs, steps
from jalbounds.campaign.manual import at_delta
from jalbounds.campaign.samples import set_aside
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import CampaignState, first_budget
from jalbounds.campaign.storage.record import StoredBatch
from jalbounds.campaign.table.loop import PICKED, Loop
from jalbounds.campaign.table.session import bare_snapshot, goal_of, open_campaign, save_campaign
from jalbounds.certify.draws import seed_or_fresh
from jalbounds.core.checks import require, warn

_USUAL_SET_ASIDE, _FEWEST_SET_ASIDE = 300, 20


@dataclasses.dataclass(frozen=True)
class Round:
    """The rows for one sheet of `query`."""

    rows: list[int]
    scores: list[float | None]
    """None for a row drawn at random, or still open from an earlier sheet."""
    carried_over: int


def begin_by_hand(loop: Loop, size: int | None, seed: int | None) -> None:
    """Set `size` rows aside: by default a fifth, up to 300, if no row has a label."""
    groups, checks = loop.groups, loop.exported_checks
    if size is None:
        # Groups are few beside the rows, so a fifth of them would seldom make an audit.
        size = 0 if loop.labelled.any() else min(_USUAL_SET_ASIDE, len(loop.table) // 5, groups.count // 2)
        size = size if size >= _FEWEST_SET_ASIDE else 0
        if groups.matter and not size and not loop.labelled.any():
            warn(f"{groups}, and none is set aside. That is too few to certify anything of a new group")
    what = "groups" if groups else "rows"
    require(not size or size < groups.count, f"cannot set {size} {what} aside: there are only {groups.count}")
    # A loop on an export must not draw the rows again that its model was already checked on.
    state = CampaignState(seed=seed_or_fresh(seed) + checks, by_hand=True, budget=first_budget(checks))
    loop.record.campaign, loop.record.earlier_checks = state, checks
    if size:
        set_aside_afresh(loop, size)


def set_aside_afresh(loop: Loop, size: int | None) -> None:
    """Replace the reserve by `size` rows, or by as many as the rule wants. No audit may be running."""
    state, groups = loop.record.campaign, dataclasses.replace(loop.groups, drawn_by=None)
    seen = bool(state.asked) or "adaptive" in loop.exported(PICKED)
    reserve = set_aside(goal_of(loop), loop.labelled, groups, state.seed, size, seen=seen)
    loop.change(
        reserve=reserve, released=0, estimate=None, certified=state.certified if loop.groups.split else None
    )
    loop.set_groups(groups)


def hand_over(loop: Loop, delta: float | None, seed: int | None) -> None:
    """To the rule, unless the user's audit has met the goal or has open rows. The error budget goes on."""
    record = loop.record
    if not loop.in_loop:
        begin_by_hand(loop, 0, seed)
    state, goal = record.campaign, goal_of(loop)
    if delta:
        record.campaign = at_delta(state, delta)
    if goal.finishes_table:
        return loop.change(by_hand=False)
    if state.audit:
        now = open_campaign(loop)
        save_campaign(loop, now)
        can_certify = now.evidence and not (record.predictions or now.is_outdated)
        if can_certify and (now.is_settled or now.open_in_audit):
            return
    rest = state.reserve.after(state.released)
    if not (
        loop.groups.split
        and costs.has_enough_unlabelled(rest, goal, costs.assumed_estimate(goal), state.delta)
    ):
        if state.audit:
            late = "`jalbounds next` sets rows aside before it trains"
            cause = late if state.sample.is_late else "too few rows were set aside for it"
            save_campaign(loop, steps.end_audit(now, cause))
        if loop.in_loop:
            loop.change(
                seed=seed_or_fresh(seed) + record.earlier_checks + state.audits + bool(state.reserve.rows)
            )
        set_aside_afresh(loop, None)
    loop.change(by_hand=False)


def pick_round(loop: Loop, size: int, seed: int) -> Round:
    """The rows still open, then the most useful new ones, up to `size`. So a repeat gives the same rows."""
    now = bare_snapshot(loop)
    carried = now.open_for_training
    _check_size(loop, now, size, len(carried) + len(now.pickable))
    if len(carried) >= size:
        return Round(carried[:size], [None] * size, size)
    selection = steps.select_rows(now, size - len(carried), seed=seed, metric=loop.record.distance)
    rows = now.pool[np.asarray(selection.indices)].tolist()
    _note(loop, now, StoredBatch("adaptive" if loop.labelled.any() else "chosen", rows))
    return Round(
        carried + rows, [None] * len(carried) + np.asarray(selection.scores, float).tolist(), len(carried)
    )


def random_round(loop: Loop, size: int, seed: int | None) -> Round:
    """Draw uniformly with replacement, as the `sampled` bound needs. A repeat gives the open rows."""
    now, batches = bare_snapshot(loop), loop.record.batches
    carried = now.open_for_training
    if carried and [batch.design for batch in batches] == ["sampled"]:
        return Round(carried, [None] * len(carried), len(carried))
    is_first = now.state.by_hand and not (batches or now.state.sample.is_late or loop.labelled.any())
    require(is_first, "--random must be the first draw on a table without labels, or it certifies nothing")
    _check_size(loop, now, size, len(now.pool))
    draws = np.random.default_rng(seed).choice(now.pool, size).tolist()
    _note(loop, now, StoredBatch("sampled", draws, 1 / len(now.pool)))
    rows = loop.still_open(draws)
    return Round(rows, [None] * len(rows), 0)


def _note(loop: Loop, now: Snapshot, batch: StoredBatch) -> None:
    loop.record.batches.append(batch)
    loop.record.campaign = steps.note_asked(now, batch.rows)[0].state


def _check_size(loop: Loop, now: Snapshot, size: int, left: int) -> None:
    kept = np.count_nonzero((now.withheld | now.answers.skipped) & ~loop.labelled)
    aside = f" ({kept} more are skipped or kept for the audit)" if kept else ""
    require(
        1 <= size <= left,
        lambda: f"cannot pick a batch of {size}: {left} unlabelled rows are left{aside}{loop.column.hint()}",
    )
