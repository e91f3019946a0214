"""Check a model against the loop's audit rows, and keep count of the checks."""

import dataclasses

import numpy as np

from jalbounds.active.audit import Audit, audit
from jalbounds.active.draws import AuditDraw
from jalbounds.bounds.guarantee import Premise, premises_of, stated, unconfirmable, unproved, verdict
from jalbounds.loop.fingerprint import digest
from jalbounds.loop.models import Model
from jalbounds.loop.record import AuditRows
from jalbounds.loop.study import Study


def note_if_blind(study: Study, model: Model) -> None:
    """Remember predictions that were made while the audit had no label, and so cannot have learned one."""
    blind = study.record.blind_models
    if not study.labelled[study.in_audit].any() and model.digest not in blind:
        blind.append(model.digest)


def check_model(study: Study, model: Model, delta: float = 0.05) -> Audit | None:
    """Bound the model's error and count the check in the record. None while no audit row has a label."""
    record, rows = study.record, study.record.audit
    if rows is None or not study.labelled[rows.asked].any():
        return None
    losses, used_losses = model.losses(study, rows.asked), model.losses(study, rows.used)
    max_loss, premises = _loss_range(study, model, np.concatenate([losses, used_losses]))
    # The exact binomial bound needs a size that no label has influenced, and an answer for every row.
    fixed = len(rows.sizes) == 1 and not study.still_open(rows.asked)
    method = "anytime" if not fixed else "binomial" if model.task == "classification" else "betting"
    check = digest(model.digest, len(record.audits), method, max_loss)
    checks = list(dict.fromkeys([*record.checks, check]))
    result = audit(
        _as_draw(rows, len(study.table)),
        losses,
        used_losses=used_losses,
        trained_on=study.for_training if model.is_own else None,
        delta=delta,
        max_loss=max_loss,
        method=method,
        target=record.goal,
        check=checks.index(check) + 1,
        trivial=_error_of_guessing(study, model),
    )
    record.checks = checks
    return _in_users_terms(study, model, result, premises + _leaks(study, model))


def next_step(study: Study, result: Audit) -> str:
    """Where more audit labels could meet the goal, how to get them."""
    rows = study.record.audit
    if rows is None or not result.more_labels or study.still_open(rows.asked):
        return ""
    left = f"{len(rows.rows) - len(rows.asked)} set-aside rows are left. " if rows.kind == "set-aside" else ""
    return (
        f"{left}An audit that grows gets a looser bound, so it is often better to train further, or to\n"
        "draw a new audit with `jalbounds audit --fresh --sheet`, which trains on this one's labels."
    )


def _as_draw(rows: AuditRows, pool_size: int) -> AuditDraw:
    asked, chance = np.array(rows.asked), rows.probability
    return AuditDraw(
        asked, np.full(len(asked), chance), chance, pool_size, np.array(rows.used, int), rows.kind
    )


def _loss_range(study: Study, model: Model, losses: np.ndarray) -> tuple[float, list[Premise]]:
    if model.task == "classification":
        return 1.0, []
    premises, limit = [], study.record.max_loss
    if limit is None:
        seen = np.concatenate([study.labels[study.for_training], model.predictions.astype(float)])
        limit = float(np.ptp(seen)) or 1.0
        premises.append(
            unconfirmable(
                f"the largest possible error, {limit:g}, was read off the labels and predictions; "
                "state it with --max-loss"
            )
        )
    largest = float(np.nanmax(losses))
    if largest > limit:
        return largest, [
            unproved(f"an error of {largest:g} exceeds the limit of {limit:g}; raise --max-loss")
        ]
    return limit, premises


def _error_of_guessing(study: Study, model: Model) -> float:
    """Chance among the classes, or the error of always predicting the median."""
    seen = study.labels[study.labelled]
    if model.task == "regression":
        return float(np.mean(np.abs(seen - np.median(seen)))) or np.inf
    return 1 - 1 / max(2, len(set(seen.tolist())))


def _leaks(study: Study, model: Model) -> list[Premise]:
    if model.is_own or model.digest in study.record.blind_models:
        return []
    if (study.given[study.in_audit] != "").any():
        return [
            unproved(
                "audit rows have labels in the table's target column, so they may have been used in "
                "training; draw new ones with --fresh"
            )
        ]
    return [
        stated("these predictions, first shown after the audit had labels, were made without those labels")
    ]


def _in_users_terms(study: Study, model: Model, result: Audit, premises: list[Premise]) -> Audit:
    loss = "the error rate" if model.task == "classification" else "the mean absolute error"
    subject = result.subject.replace("the mean loss", f"{loss} of {model.name}").replace("pool", "table")
    if study.record.audit and study.record.audit.kind == "set-aside":
        drawn_from = round(1 / study.record.audit.probability)
        if drawn_from < len(study.table):
            subject = (
                f"{loss} of {model.name} on new rows like the {drawn_from} that had no label at the start"
            )
            assumptions = (text.replace("the pool's rows", "those rows") for text in result.assumptions)
            result = dataclasses.replace(result, assumptions=tuple(assumptions))
    word = verdict(premises_of(result) + premises)
    if word["guarantee"] != "certified":
        result = dataclasses.replace(result, stop=False, more_labels=result.more_labels or None)
    return dataclasses.replace(result, subject=subject, **word)
