"""The steps for one table: ask for rows outright, draw them, and begin or end the audit."""

import dataclasses
import math

import numpy as np

from jalbounds.campaign import costs, steps
from jalbounds.campaign.finishing import doubts as doubting
from jalbounds.campaign.finishing.evidence import filled_keys, found_losses, running_audit
from jalbounds.campaign.finishing.prospect import Prospect
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import PastAudit, TableAudit

_SMALLEST_BATCH, _REFRESH = 10, 1.06


def most_doubtful(prospect: Prospect, size: int) -> tuple[Snapshot, list[int]]:
    return outright(prospect.now, prospect.rows[np.argsort(-prospect.doubts, kind="stable")[:size]])


def outright(now: Snapshot, rows: np.ndarray) -> tuple[Snapshot, list[int]]:
    return steps.note_asked(now, rows.tolist())


def draw(prospect: Prospect, size: int) -> tuple[Snapshot, list[int]]:
    """The rows that the plan asks for outright, and then random ones. The first of those begins an audit."""
    now, plan = prospect.now, prospect.plan
    if not plan.labels and now.open:
        return now, []
    if not len(prospect.rows):
        return outright(now, now.pickable[:size])
    size = min(size, max(math.ceil(plan.labels), _SMALLEST_BATCH))
    if prospect.audit is None and (not now.state.goal.screens or np.isinf(plan.rates).sum() < size):
        now = _begin_audit(prospect)
        if not now.state.goal.screens:
            return draw(Prospect.of(now, now.state.table_audit), size)
    if (audit := now.state.table_audit) is None:
        return most_doubtful(prospect, size)
    rng = np.random.default_rng([now.state.seed, now.state.audits, len(now.state.asked), 3])
    waits = rng.exponential(size=len(plan.rates)) / plan.rates
    chosen = np.lexsort((-prospect.doubts, waits))[:size]
    rates = np.where(np.isinf(plan.rates), 0.0, plan.rates)
    # The sum of the rates that are left at each draw. The limit only guards against rounding, and against 0.
    totals = rates.sum() - (np.cumsum(rates[chosen]) - rates[chosen])
    totals = np.maximum(totals, np.maximum(rates[chosen], 1))
    # The proof needs to know every row that these draws could not give.
    apart = np.setdiff1d(np.arange(audit.covers), np.append(audit.rows, prospect.rows))
    none, rows = [0.0] * len(apart), prospect.rows[chosen].tolist()
    audit = dataclasses.replace(
        audit,
        rows=audit.rows + apart.tolist() + rows,
        chances=audit.chances + none + (rates[chosen] / totals).tolist(),
        bets=audit.bets + none + (plan.bet * (rates[chosen] > 0) / totals).tolist(),
        aims=audit.aims + [0] * len(apart) + (prospect.aim * (rates[chosen] > 0)).tolist(),
    )
    return steps.note_asked(now.with_state(table_audit=audit), rows)


def _begin_audit(prospect: Prospect) -> Snapshot:
    """Freeze the filled labels, and give their test a part of the error budget."""
    now, count = prospect.now, len(prospect.now.population)
    state, estimate, keys, doubts = now.state, now.estimate, [], []
    if not state.goal.screens:
        filled, expected = doubting.filled_and_doubts(now, np.arange(count))
        keys, doubts = filled.tolist(), _short(expected)
    given = np.flatnonzero(now.answers.answered).tolist()
    none = [0.0] * len(given)
    parts = estimate.model, estimate.scale, prospect.share, count, keys, doubts, given
    audit = TableAudit(state.goal, *parts, none, none, [0] * len(given), len(given), trained=estimate.labels)
    budget = max(state.budget - audit.share, 0.0)
    return now.with_state(table_audit=audit, budget=budget, audits=state.audits + 1, notice=None)


def with_new_doubts(now: Snapshot, audit: TableAudit) -> Snapshot:
    """A model of all labels so far judges the frozen ones. It steers the draws, and fills in nothing."""
    if (
        not (now.trainer.learns and now.model and now.model.classes)
        or len(now.training) < _REFRESH * audit.trained
    ):
        return now
    rows, doubts = np.setdiff1d(np.arange(audit.covers), audit.rows), np.array(audit.doubts)
    new = doubting.filled_and_doubts(steps.train(now), rows, filled_keys(audit)[rows])[1]
    # Only their order is new. Their level swings from fit to fit, and the draws are a better guide to it.
    doubts[rows[np.argsort(new, kind="stable")]] = np.sort(doubts[rows])
    doubts[rows] = np.where(new > 0.5, new, doubts[rows])
    return now.with_state(
        table_audit=dataclasses.replace(audit, doubts=_short(doubts), trained=len(now.training))
    )


def _short(doubts: np.ndarray) -> list[float]:
    """For the record, which holds one for every row."""
    return [float(f"{one:.3g}") for one in doubts]


def end_table_audit(now: Snapshot, cause: str) -> Snapshot:
    """Its labels train. Its share of δ stays spent."""
    audit, past = now.state.table_audit, []
    assert audit
    if running_audit(now) and not audit.goal.screens:
        seen = doubting.labelled_since(now, audit)
        found, expected = found_losses(now, audit)[seen].sum(), np.array(audit.doubts)[seen].sum()
        # Its doubts had been corrected by the audits before it.
        size = doubting.loss_size(now, np.array(audit.doubts))
        unscaled = expected / costs.correction(now.state.past, size)
        past = [*now.state.past, PastAudit(audit.model, len(now.training), float(found), float(unscaled))]
    notice = f"The last audit was given up, because {cause}. Every label is kept."
    return steps.train(now.with_state(table_audit=None, past=past, notice=notice))
