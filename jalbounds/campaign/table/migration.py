"""The part of migrating records 1 to 3 that needs the table. docs/reference.md says why it is sound."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from jalbounds.api.audit import audit as check
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.storage import MODEL_SCHEMAS
from jalbounds.campaign import costs, manual
from jalbounds.campaign.models import identity_of
from jalbounds.campaign.population import row_mask
from jalbounds.campaign.samples import AuditSample, late_sample
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import first_budget, model_key
from jalbounds.campaign.storage.migrations import OldAudit, OldChecks
from jalbounds.campaign.storage.schema import stored_keys
from jalbounds.campaign.table.loop import CURRENT, Loop
from jalbounds.campaign.table.session import bare_snapshot
from jalbounds.certify.draws import Draws
from jalbounds.certify.metrics import Goal
from jalbounds.core.checks import warn
from jalbounds.data.digests import digest
from jalbounds.data.files.archive import Format, Schema, read_archive
from jalbounds.data.labels.classes import label_key


@dataclasses.dataclass(frozen=True)
class OldModel:
    """The model of a loop that was directed by hand."""

    predictions: np.ndarray
    digest: str
    learned: LearnedModel
    left_out_error: float | None
    doubted: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class OldFit:
    model: OldModel


FIT = Format(
    "jalbounds fit",
    1,
    (
        Schema(OldFit, {"model": "model"}),
        Schema(OldModel, stored_keys("predictions digest learned left_out_error doubted")),
        *MODEL_SCHEMAS,
    ),
)


def finish_migration(loop: Loop, old: OldChecks) -> None:
    """Change the loop in memory. It is saved with the next command that saves."""
    record = loop.record
    record.earlier_checks += loop.exported_checks
    if not record.campaign.by_hand:
        _drop_lists_as_classes(loop)
        now, estimate = _as_it_was(loop, old), record.campaign.estimate
        if estimate and not now.state.audit and estimate.labels == len(now.training):
            loop.change(estimate=dataclasses.replace(estimate, basis=now.basis))
        return
    loop.change(seed=int(record.name, 16) % 2**31, budget=first_budget(record.earlier_checks))
    audit, fit = old.audits[-1] if old.audits else None, None
    if audit and audit.kind == "set-aside" and round(1 / audit.probability) < record.rows:
        cause = "its rows were drawn only from those without a label, which may be the easy ones"
        loop.change(released=len(audit.rows), notice=f"The last audit was given up, because {cause}.")
        audit = None
    # After a fresh draw, the file may still hold a model that lacks the last audit's labels.
    elif len(old.audits) < 2 or len(old.checks) > old.audits[-1].checks:
        with contextlib.suppress(OSError, ValueError):
            fit = read_archive(loop.file.beside("fit"), FIT).model
            loop.keep(CURRENT, identity_of(fit.learned), fit.learned)
    if audit and audit.asked:
        _continue_audit(loop, old, audit)
    if fit:
        _keep_model(loop, old, audit, fit)


def _as_it_was(loop: Loop, old: OldChecks) -> Snapshot:
    """Without what this command has just stated, for which nothing on record was estimated or proved.

    By hand there is no level either: it may have been chosen for the audit's labels, so it must size no bet.
    """
    now, state = bare_snapshot(loop), loop.record.campaign
    by_hand = Goal(task=loop.task, max_loss=old.max_loss)
    return now.with_state(goal=by_hand if state.by_hand else state.goal)


def _continue_audit(loop: Loop, old: OldChecks, drawn: OldAudit) -> None:
    """Its models go on counting from the last check, each with the share that such a check would have had."""
    record, checks = loop.record, loop.record.earlier_checks
    sample = record.campaign.reserve if drawn.kind == "set-aside" else _late_sample(loop, drawn)
    now = manual.begin_audit(_as_it_was(loop, old), sample, drawn.sizes[0])
    assert now.state.audit and now.state.audit.reuse
    reuse = dataclasses.replace(now.state.audit.reuse, blind=old.blind_models)
    if checks:
        left_plan = checks > len(old.checks) or any(
            one.kind == "set-aside" and one.sizes for one in old.audits[:-1]
        )
        on_plan = (
            len(drawn.sizes) == 1 and not left_plan and (drawn.kind == "set-aside" or drawn.checks == checks)
        )
        spent = [f"check {at + 1}" for at in range(checks)]
        reuse = dataclasses.replace(reuse, share=1 / 2 if on_plan else 1 / 12, models=spent)
        now = now.with_state(budget=first_budget(checks))
    elif old.blind_models:
        reuse = dataclasses.replace(reuse, models=[model_key(old.blind_models[0], old.max_loss)])
    edited = [row for row, text in old.witnessed.items() if not loop.column.holds(row, text, loop.rule)]
    now = now.with_audit(reuse=reuse, reached=sample.rows.index(drawn.asked[-1]) + 1)
    record.campaign = now.with_state(first_answers=dict.fromkeys(edited)).state
    # A model under audit keeps the features that it was made with.
    loop.forget_features()


def _late_sample(loop: Loop, drawn: OldAudit) -> AuditSample:
    """The rows that the draw left out, put at random places among its own, give a random order of all."""
    rng, used = np.random.default_rng(loop.record.campaign.seed), row_mask(drawn.used, len(loop.table))
    order = rng.permutation(len(used))
    others = order[~used[order] & ~np.isin(order, drawn.rows)]
    order[~used[order]] = np.append(drawn.rows, others)
    answered = used & (loop.labelled | row_mask(loop.record.skipped, len(used)))
    return late_sample(order, answered, int((used & loop.labelled).sum()), len(drawn.rows) + len(drawn.used))


def _keep_model(loop: Loop, old: OldChecks, drawn: OldAudit | None, fit: OldModel) -> None:
    """So that it is not trained again, and keeps the bound that its last check proved."""
    now = _as_it_was(loop, old)
    goal, audit, labels = now.state.goal, now.state.audit, now.answers.labels[now.answers.labelled]
    if not len(now.training) or goal.task != fit.learned.task:
        return
    scale = goal.largest_loss or float(np.ptp(labels)) or 1.0
    estimate = dataclasses.replace(
        costs.assumed_estimate(goal),
        model=identity_of(fit.learned),
        basis=now.basis,
        labels=len(now.training),
        classes=sorted(goal.keys(fit.learned.classes)),
        scale=scale,
        risk=min((fit.left_out_error or 0.0) / scale, 1.0),
        doubted=list(fit.doubted),
    )
    now = now.with_state(estimate=estimate)
    if audit and audit.reuse and drawn:
        said = goal.keys(fit.predictions[audit.rows].tolist()).tolist()
        now = now.with_audit(estimate=estimate, predictions=said)
        key, bound = model_key(estimate.model, goal.max_loss), _last_bound(loop, now, old, drawn, fit)
        models = audit.reuse.models + [key] * (key not in audit.reuse.models)
        reuse = dataclasses.replace(audit.reuse, models=models, proved={} if bound is None else {key: bound})
        now = now.with_audit(reuse=reuse)
    loop.record.campaign = now.state


def _last_bound(loop: Loop, now: Snapshot, old: OldChecks, drawn: OldAudit, fit: OldModel) -> float | None:
    """Repeat the check of this model on these labels, if it is on record. That spends nothing."""
    task, asked, labels = now.state.goal.metric.task, drawn.asked, now.answers.labels.copy()
    largest, first = task.max_loss or old.max_loss, now.state.first_answers
    labels[[*now.answers.corrected, *(row for row in first if first[row] is None)]] = None
    losses = loop.rule.losses(fit.predictions.astype(object), labels)
    known = ~np.isnan(losses[asked])
    if not (largest and known.any()) or np.nanmax(losses) > largest or now.has_trained_since_draw:
        return None
    method = task.audit_method if len(drawn.sizes) == 1 and now.answers.answered[asked].all() else "anytime"
    gaps = [] if method == "binomial" else np.flatnonzero(~known[: np.flatnonzero(known)[-1]]).tolist()
    if (name := digest(fit.digest, len(old.audits), method, largest, *gaps)) not in old.checks:
        return None
    place, used = old.checks.index(name), np.array(drawn.used, int)
    draw = Draws(
        np.array(asked), np.full(len(asked), drawn.probability), drawn.probability, old.rows, used, drawn.kind
    )
    # Labels that came with the table never certify alone.
    draws = [draw, *[draw.of_the_unused()] * bool((loop.column.given[used] != "").any())]
    delta = now.state.delta * (old.discounts[place] if old.discounts else 1.0)
    options: dict[str, Any] = {
        "max_loss": largest,
        "method": method,
        "check": loop.exported_checks + place + 1,
    }
    found = (check(one, losses[asked], used_losses=losses[used], delta=delta, **options) for one in draws)
    return max(one.bound for one in found) / largest


def _drop_lists_as_classes(loop: Loop) -> None:
    """A campaign could take `["up"]` and `[]` for classes. Its model and its audit then end."""
    state = loop.record.campaign
    keys = {*state.first_answers.values(), *(state.estimate.classes if state.estimate else ())}
    texts = {key: loop.column.without_list(key) for key in keys if isinstance(key, str)}
    if not (renamed := {key: label_key(text) for key, text in texts.items() if text != key}):
        return
    warn(
        f"this loop took lists such as {min(renamed)} for classes, so its model and any stop are "
        "withdrawn; every label is kept"
    )
    first = {
        row: renamed.get(key, key) if isinstance(key, str) else key
        for row, key in state.first_answers.items()
    }
    given = [row for row in state.reserve.given if loop.column.given[row]]
    loop.change(
        reserve=dataclasses.replace(state.reserve, given=given),
        released=state.released + len(state.audited),
        first_answers={row: key for row, key in first.items() if key != ""},
        audit=None,
        estimate=None,
    )
