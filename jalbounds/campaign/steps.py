"""The steps that a campaign can take. Each takes a snapshot and returns the next, whoever chose it."""

import dataclasses
from typing import Any

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.picking import pick_rows
from jalbounds.api.select import Selection, select
from jalbounds.campaign import costs, estimates
from jalbounds.campaign.box import surrogate
from jalbounds.campaign.evidence import AuditEvidence, read_audit
from jalbounds.campaign.population import row_mask
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import FOR_OTHER_CLASSES, AuditState, PastAudit, model_key
from jalbounds.data.digests import digest

ROWS_AT_ONCE = 200
_MOST_POINTS = 100


def note_answers(now: Snapshot) -> Snapshot:
    """Keep the first answer on each row of the sample, so that no later one can take its place."""
    state, answers = now.state, now.answers
    rows = np.array(state.table_audit.drawn if state.table_audit else state.sample.rows, int)
    kind = type(state.goal.keys([0])[0])
    # An answer of another kind was noted under another task.
    noted = {row for row, key in state.first_answers.items() if isinstance(key, kind | None)}
    new = [row for row in rows[answers.answered[rows]].tolist() if row not in noted]
    keys = zip(new, state.goal.keys(answers.labels[new]), strict=True)
    first = {row: None if row in answers.corrected else key for row, key in keys}
    return now.with_state(first_answers=state.first_answers | first) if new else now


def resume(now: Snapshot) -> Snapshot:
    """Take in new labels, another goal or other models. This ends no audit that could still go on."""
    now = _ask_again(note_answers(now))
    audit, task = now.state.audit, now.state.goal.task
    if audit and not audit.reuse and audit.goal.task != task:
        now = end_audit(now, "the task had changed")
    if now.state.certified and now.state.certified.goal.task != task:
        now = now.with_state(certified=None)
    if now.certified and not now.certified.has_its_model():
        now = now.replace(certified_model=None)
    if now.state.estimate is None or now.is_stale or now.has_its_model():
        return update(now)
    if now.state.audit is None or now.state.audit.reuse:
        return update(now.with_state(estimate=None).replace(model=None))
    refitted = now.replace(model=estimates.fit(now)[0])
    if refitted.has_its_model():
        return update(refitted)
    return now.replace(model=refitted.model if now.trainer.is_users else None, is_stale=True)


def _ask_again(now: Snapshot) -> Snapshot:
    """For rows that an audit passed over while they were deleted, and that have come back."""
    audit = now.state.audit
    if not (audit and audit.has_model):
        return now
    is_open = audit.goal.metric.needs_label(np.array(audit.predictions, object))
    is_open &= (now.counted & ~now.answers.answered)[audit.rows]
    rows = np.setdiff1d(np.compress(is_open, audit.rows), now.state.asked).tolist()
    return note_asked(now, rows)[0] if rows else now


def update(now: Snapshot) -> Snapshot:
    """Train on the labels so far, unless an audit holds the model as it is; and note a goal that is met."""
    audit = now.state.audit
    if audit and audit.reuse and audit.goal.metric_name == now.state.goal.metric_name:
        now = _retest(train(now))
    elif audit is None and now.shown is now:
        return train(now)
    return now.with_audit(met=True) if now.is_met and not (now.state.audit and now.state.audit.met) else now


def train(now: Snapshot) -> Snapshot:
    """Fit a model and estimate its risk, unless nothing has changed."""
    if now.state.estimate and now.state.estimate.basis == now.basis:
        return now
    if now.trainer.places_points:
        return _note_progress(surrogate.train(now))
    model, learned = estimates.fit(now)
    estimate = model and estimates.estimate_of(now, model, learned)
    return _note_progress(now.replace(model=model).with_state(estimate=estimate))


def _note_progress(now: Snapshot) -> Snapshot:
    estimate, goal, points = now.state.estimate, now.state.goal, now.state.progress or []
    if estimate is None or not now.trainer.learns:
        return now
    points = points[:: 2 if len(points) >= _MOST_POINTS else 1]
    point = estimate.labels, float(f"{goal.shown(estimate.risk, estimate.scale):.3g}"), goal.measured
    return now.with_state(progress=[*(one for one in points if one[0] != point[0]), point])


def pick(now: Snapshot, size: int) -> tuple[Snapshot, list[int]]:
    """Ask for up to `size` rows to train on, the most useful first."""
    state, pool, model = now.state, now.pool, now.model
    if not (size := min(size, now.trainable)):
        return now, []
    seed = int(digest(state.seed, len(state.asked)), 16) % 2**31
    if now.trainer.places_points:
        return note_asked(*surrogate.place(now, size, seed))
    if model and not now.trainer.is_users:
        places = _learners_picks(now, model.model, size, seed)
    elif model and model.probabilities:
        places = select_rows(now, size, seed=seed, probabilities=model.probabilities(pool)).indices
    else:
        places = select_rows(now, size, seed=seed, predictions=model and model.predict(pool)).indices
    return note_asked(now, pool[places].tolist())


def _learners_picks(now: Snapshot, model: LearnedModel, size: int, seed: int) -> np.ndarray:
    """Half go by a cut-off that the goal has moved. Alone, those would hardly ever be of the rarer class."""
    x, allowed = now.population.features(now.pool), np.isin(now.pool, now.pickable)
    labelled, first = now.answers.labelled[now.pool], np.zeros(0, int)
    if len(set(model.class_weights.values())) > 1 and (half := (size + seed % 2) // 2):
        first = pick_rows(model.weighted(np.ones(len(model.classes))), x, labelled, allowed, half, seed)
    taken = row_mask(first, len(allowed))
    if len(first) == size:
        return first
    return np.append(first, pick_rows(model, x, labelled | taken, allowed & ~taken, size - len(first), seed))


def select_rows(now: Snapshot, size: int, **options: Any) -> Selection:
    """`select` on the pool, with these further options. Its indices are positions in `now.pool`."""
    population, skip = now.population, ~np.isin(now.pool, now.pickable)
    options |= {
        "task": now.state.goal.task,
        "standardise": None if population.encoding.each_column else False,
    }
    if population.source:
        source = population.source.read()
        options["source"] = source.x, source.labels
    x = population.features(now.pool)
    return select(x, now.training_labels, size, skip=skip, missing_label=np.nan, **options)


def note_asked(now: Snapshot, rows: list[int]) -> tuple[Snapshot, list[int]]:
    return now.with_state(asked=list(dict.fromkeys(now.state.asked + rows))), rows


def release_reserve(now: Snapshot) -> Snapshot:
    """Let all rows that are still set aside go over to training."""
    return now.with_state(released=len(now.state.reserve.rows))


def begin_audit(now: Snapshot, *, probe: bool = False) -> Snapshot:
    """Freeze the model, and give its test a part of the error budget."""
    state, estimate = now.state, now.estimate
    share = max((costs.PROBE_SHARE if probe else costs.AUDIT_SHARE) * state.budget, 1e-300)
    expected, trust = now.risk, costs.trust_in(estimate.weight)
    if probe or not now.trainer.learns:
        expected, trust = costs.ASSUMED_RISK * now.limit, costs.LEAST_TRUST
    given = now.counts_given, now.tests_unlabelled
    audit = AuditState(state.goal, estimate, state.sample, share, now.limit, expected, trust, *given)
    spent = share * (1 + FOR_OTHER_CLASSES * state.goal.metric.is_by_class)
    return now.with_state(audit=audit, budget=max(state.budget - spent, 0.0), audits=state.audits + 1)


def _retest(now: Snapshot) -> Snapshot:
    """Put the present model under an audit that reuses its rows. A model that is new takes the next share."""
    audit, model, goal = now.state.audit, now.model, now.state.goal
    assert audit and audit.reuse
    reuse = audit.reuse
    if model and (key := model_key(model.identity, goal.max_loss, goal.tolerance)) not in reuse.models:
        blind = [model.identity] * (now.trainer.is_users and not now.has_audit_labels)
        # A model that training has replaced before the audit's first answer was never tested.
        is_unread = now.state.first_answers.keys().isdisjoint(set(audit.rows) - set(audit.sample.given))
        untested = audit.model_key if is_unread and audit.estimate.model not in reuse.blind else None
        models = [one for one in reuse.models if one != untested]
        reuse = dataclasses.replace(reuse, models=[*models, key], blind=reuse.blind + blind)
    return now.with_audit(
        goal=goal,
        estimate=now.estimate,
        reuse=reuse,
        predictions=goal.keys(model.predict(np.array(audit.rows))).tolist()
        if model and audit.reached
        else [],
        counts_given=audit.sample.is_late or not now.may_know_the_table,
        met=audit.met and audit.estimate.model == now.estimate.model,
    )


def extend_audit(now: Snapshot, size: int, most: int | None = None) -> tuple[Snapshot, list[int]]:
    """Take the audit on to its next `size` rows that need asking for, or by `most` rows, and ask for those.

    It ends right at the last of them. To take in the rows behind it would be to look ahead.
    """
    audit = now.state.audit
    assert audit
    ahead = np.array(now.ahead[:most], int)
    if audit.counts_given and audit.reached < audit.sample.uniform:
        ahead = ahead[: audit.sample.uniform - audit.reached]
    costly, predictions = (now.counted & ~now.answers.answered)[ahead], np.zeros(0, object)
    while now.model and len(predictions) < len(ahead) and costly[: len(predictions)].sum() < size:
        rows = ahead[len(predictions) :][: max(2 * len(predictions), ROWS_AT_ONCE)]
        predictions = np.append(predictions, audit.goal.keys(now.model.predict(rows)))
        costly[: len(predictions)] &= audit.goal.metric.needs_label(predictions)
    count = int(np.count_nonzero(np.cumsum(costly) - costly < size))
    now = now.with_audit(
        reached=audit.reached + count, predictions=[*audit.predictions, *predictions[:count]]
    )
    return note_asked(now, ahead[:count][costly[:count]].tolist())


def end_audit(now: Snapshot, cause: str) -> Snapshot:
    """Its rows go over to training, and any refund goes back to the error budget."""
    state, audit = now.state, now.state.audit
    assert audit
    evidence, refund, changes = None, 0.0, dict[str, Any]()
    # If the task has changed, the answers are of another kind now, and there is no refund.
    if audit.has_model and audit.goal.task == state.goal.task:
        evidence = read_audit(state, now.answers, now.counted)
        refund = audit.share * read_audit(state, now.answers, now.counted, closing=True).refund
    if evidence and _is_worth_keeping(now, audit, evidence):
        changes["certified"] = audit
    if answered := int((now.answers.answered & now.withheld)[audit.rows].sum()):
        changes["notice"] = f"The last audit was given up, because {cause}. Its {answered} labels now train."
    released = state.released + (0 if audit.sample.is_late else audit.reached)
    if audit.counts_given and released >= state.reserve.uniform:
        released = len(state.reserve.rows)
    after = now.with_state(audit=None, released=released, budget=min(state.budget + refund, 1.0), **changes)
    if "certified" in changes:
        after = after.replace(certified_model=None if now.is_stale else now.model)
    if now.is_stale:
        after = after.with_state(estimate=None).replace(model=None, is_stale=False)
    if audit.goal != state.goal:
        return after.with_state(past=[])
    if not (evidence and evidence.labels):
        return after
    weight, estimate = evidence.costly.weight, audit.estimate
    found = float(weight * np.nan_to_num(evidence.estimate))
    past = PastAudit(estimate.model, len(after.training), found, weight * estimate.risk)
    return after.with_state(past=[*state.past, past])


def _is_worth_keeping(now: Snapshot, audit: AuditState, evidence: AuditEvidence) -> bool:
    """Whether it has met a goal, and not just an easier one than the certificate that is kept already."""
    if now.is_outdated or not (audit.met or (evidence.certifies(audit.floor) and not now.state.certified)):
        return False
    kept = now.kept_certificate
    if kept is None or not kept[0].is_like(audit.goal):
        return True
    bound = audit.goal.shown(evidence.bound, audit.estimate.scale)
    return bound >= kept[1] if audit.goal.metric.is_score else bound <= kept[1]
