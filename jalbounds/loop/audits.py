"""Check a model against the loop's audit rows, and keep count of the checks."""

import dataclasses

import numpy as np

from jalbounds.api.audit import audit
from jalbounds.certify import premises
from jalbounds.certify.audit import Audit, decision
from jalbounds.certify.certificate import METRICS, Subject, restated
from jalbounds.certify.draws import Draws
from jalbounds.certify.premises import Premise
from jalbounds.certify.stopping import delta_for_check, discount
from jalbounds.digests import digest
from jalbounds.loop import goals, history
from jalbounds.loop.models import Predictor
from jalbounds.loop.rounds import is_leftover
from jalbounds.loop.study import Study
from jalbounds.store.record import StoredAudit


def note_if_blind(study: Study, model: Predictor) -> None:
    """Remember predictions that were made while the audit had no label, and so cannot have learned one."""
    blind = study.record.blind_models
    if not study.labelled[study.in_audit].any() and model.digest not in blind:
        blind.append(model.digest)


def check_model(study: Study, model: Predictor, delta: float = 0.05) -> Audit | None:
    """Bound the model's error and count the check in the record. None while no audit row has a label."""
    record, rows = study.record, study.record.audit
    if rows is None or not study.labelled[rows.asked].any():
        return None
    history.witness(study, rows)
    draw, stale = _as_draw(study, rows, model)
    losses = model.losses(rows.asked, study.labels[rows.asked])
    used_losses = history.worst_losses(study, model, draw.used.tolist())
    max_loss, overshoot, assumed = history.loss_range(study, model)
    # The exact binomial bound needs a size that no label has influenced, and an answer for every row.
    fixed = draw.at_once and not study.still_open(rows.asked)
    method = "anytime" if not fixed else "binomial" if model.task == "classification" else "betting"
    # Filling a gap changes the later bets, which makes it another check.
    known = ~np.isnan(losses)
    gaps = [] if method == "binomial" else np.flatnonzero(~known[: np.flatnonzero(known)[-1]]).tolist()
    name = digest(model.digest, len(record.audits), method, max_loss, *gaps)
    reused = rows.kind == "uniform" and len(record.checks) > rows.checks
    on_plan = fixed and not reused and not _left_the_plan(study, record.audits[:-1])
    check, factor = _count(study, name, on_plan=on_plan, spend=not stale)

    def within(limit: float) -> Audit:
        return audit(
            draw,
            losses,
            used_losses=np.minimum(used_losses, limit),
            delta=delta * factor,
            max_loss=limit,
            method=method,
            check=check,
            trivial=_error_of_guessing(study, model),
        )

    result = max(map(within, {max_loss, max_loss + overshoot}), key=lambda one: one.bound)
    assumed = [*stale, *assumed, *history.corrections(study, model, rows), *history.leaks(study, model)]
    result = dataclasses.replace(result, total_delta=delta, target=record.goal)
    result = _in_users_terms(model, result, assumed)
    if void := goals.why_void(record, model.task):
        result = dataclasses.replace(result, advice=f"The goal cannot be used: {void}.")
    else:
        result = decision(result) or goals.advised(study, result, draw, max_loss, _next_deltas(study, delta))
    goals.warn_if_a_constant_does_as_well(study, rows.asked, losses, result)
    return result


def _left_the_plan(study: Study, earlier: list[StoredAudit]) -> bool:
    return study.exported_checks > 0 or any(one.kind == "set-aside" and one.sizes for one in earlier)


def _count(study: Study, name: str, *, on_plan: bool, spend: bool) -> tuple[int, float]:
    """The check's number and its discount. A repeat is the same check."""
    record = study.record
    if name in record.checks:
        position = record.checks.index(name)
        return study.exported_checks + position + 1, record.discounts[position]
    check = study.checks + 1
    factor = discount(check, on_plan=on_plan)
    if spend:
        record.checks.append(name)
        record.discounts.append(factor)
    return check, factor


def _next_deltas(study: Study, delta: float) -> dict[str, float]:
    check = study.checks + 1
    ways = {"grown": False, "fresh": not _left_the_plan(study, study.record.audits)}
    return {way: delta_for_check(delta * discount(check, on_plan=plan), check) for way, plan in ways.items()}


def _as_draw(study: Study, rows: StoredAudit, model: Predictor) -> tuple[Draws, list[Premise]]:
    """The draw, and why it can certify this model no longer, if so."""
    draw = rows.draws(len(study.table))
    if is_leftover(study, rows):
        # Count the labelled rows too, so that the figure speaks of the whole table.
        used = np.flatnonzero(study.for_training)
        return dataclasses.replace(draw, kind="uniform", used=used), [premises.LEFTOVERS]
    trained_on = draw.kind == "uniform" and study.for_training[~study.mask(rows.used)].any()
    return draw, [premises.OUTDATED] if trained_on and model.digest not in study.record.blind_models else []


def _error_of_guessing(study: Study, model: Predictor) -> float:
    """Chance among the classes, or the error of always predicting the median."""
    seen = study.labels[study.labelled]
    if model.task == "regression":
        return float(np.mean(np.abs(seen - np.median(seen)))) or np.inf
    return 1 - 1 / max(2, len(set(seen.tolist())))


def _in_users_terms(model: Predictor, result: Audit, assumed: list[Premise]) -> Audit:
    found = result.certificate
    subject = Subject(METRICS[model.task], model.name, found.subject.scope.replace("pool", "table"))
    own = [premises.LOOP_COUNTED if one == premises.COUNTED else one for one in found.premises]
    return restated(result, dataclasses.replace(found, subject=subject, premises=(*own, *assumed)))
