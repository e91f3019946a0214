"""Check a model against the loop's audit rows, and keep count of the checks."""

import dataclasses

import numpy as np

from jalbounds.api.audit import audit
from jalbounds.campaign.loop import goals, history
from jalbounds.campaign.loop.models import Predictor
from jalbounds.campaign.loop.rounds import is_leftover
from jalbounds.campaign.loop.study import Study
from jalbounds.campaign.storage.record import StoredAudit
from jalbounds.certify import premises
from jalbounds.certify.audit import Audit, decision
from jalbounds.certify.certificate import METRICS, SINGLE_ROWS, Subject, population, restated
from jalbounds.certify.constant import Constant
from jalbounds.certify.draws import Draws
from jalbounds.certify.premises import Premise
from jalbounds.certify.stopping import delta_for_check, discount
from jalbounds.certify.trend import rising_error
from jalbounds.data.digests import digest
from jalbounds.data.features.dates import row_dates

_FEWEST_ERRORS_TO_TELL = 5


def note_if_blind(study: Study, model: Predictor) -> None:
    """Remember predictions that were made while the audit had no label, and so cannot have learned one."""
    blind = study.record.blind_models
    if not study.labelled[study.in_audit].any() and model.digest not in blind:
        blind.append(model.digest)


def check_model(study: Study, model: Predictor, delta: float = 0.05, *, unseen: bool = False) -> Audit | None:
    """Bound the model's error and count the check in the record. None while no audit row has a label.

    `unseen` is the user's word that their own model never saw the table.
    """
    record, rows = study.record, study.record.audit
    if rows is None or not study.labelled[rows.asked].any():
        return None
    history.witness(study, rows)
    draw, stale = _as_draw(study, rows, model)
    if draw.kind == "set-aside" and not (model.learned or unseen):
        # It may have learned these rows, so they stand only for those that they were drawn from.
        draw = dataclasses.replace(draw.of_the_unused(), kind="uniform")
    asked = draw.rows.tolist()
    losses = model.losses(asked, study.labels[asked])
    used_losses = history.worst_losses(study, model, draw.used.tolist())
    max_loss, overshoot, assumed = history.loss_range(study, model)
    # The exact binomial bound needs a size that no label has influenced, and an answer for every row.
    fixed = draw.at_once and not study.still_open(asked)
    method = "anytime" if not fixed else "binomial" if model.task == "classification" else "betting"
    # Filling a gap changes the later bets, which makes it another check.
    known = ~np.isnan(losses)
    gaps = [] if method == "binomial" else np.flatnonzero(~known[: np.flatnonzero(known)[-1]]).tolist()
    name = digest(model.digest, len(record.audits), method, max_loss, *gaps, *[asked] * (asked != rows.asked))
    reused = rows.kind == "uniform" and len(record.checks) > rows.checks
    on_plan = fixed and not reused and not _left_the_plan(study, record.audits[:-1])
    check, factor = _count(study, name, on_plan=on_plan, spend=not stale)

    constant = _constant(study, model, draw, losses, used_losses)

    def within(limit: float, draw: Draws) -> Audit:
        return audit(
            draw,
            losses,
            used_losses=np.minimum(used_losses, limit),
            delta=delta * factor,
            max_loss=limit,
            method=method,
            check=check,
            trivial=_error_of_guessing(study, model) if constant.is_beaten else constant.error,
        )

    draws = [draw, draw.of_the_unused()] if _rests_on_given_labels(study, draw) else [draw]
    tried = [(within(limit, one), one) for limit in {max_loss, max_loss + overshoot} for one in draws]
    result, worst = max(tried, key=lambda pair: pair[0].bound)
    scope = _scope(study, rows, draw, worst, result.certificate.subject.scope)
    assumed = [*stale, *assumed, *history.corrections(study, model, rows), *history.leaks(study, model)]
    result = dataclasses.replace(result, total_delta=delta, target=record.goal)
    result = _in_users_terms(study, model, result, scope, assumed)
    if void := goals.why_void(record, model.task):
        result = dataclasses.replace(result, advice=f"The goal cannot be used: {void}.")
    else:
        result = decision(result) or goals.advised(study, result, worst, max_loss, _next_deltas(study, delta))
    remarks = (
        goals.on_a_constant(constant, result, model.task),
        _trend(study, model, draw.rows[known], losses[known]),
    )
    return dataclasses.replace(result, advice=" ".join(filter(None, [result.advice, *remarks])))


def _rests_on_given_labels(study: Study, draw: Draws) -> bool:
    """Whether a late audit counts labels that came with the table, so that the other rows must pass too."""
    goal, largest = study.record.goal, study.record.max_loss or 1.0
    enough = goal is None or draw.unused * goal / largest >= _FEWEST_ERRORS_TO_TELL
    return enough and draw.groups is None and bool((study.ledger.given[draw.used] != "").any())


def _constant(
    study: Study, model: Predictor, draw: Draws, losses: np.ndarray, used_losses: np.ndarray
) -> Constant:
    """On the rows that the bound counts, where an audit row stands for its share of the unused ones."""
    rows, weights = np.append(draw.rows, draw.used), np.ones(len(draw.rows) + len(draw.used))
    weights[: len(draw.rows)] = draw.unused / np.count_nonzero(~np.isnan(losses))
    known = study.labelled[rows] & ((np.arange(len(rows)) < len(draw.rows)) | (draw.groups is None))
    labels, every = study.labels[rows[known]], np.append(losses, used_losses)
    return Constant.of(labels, every[known], model.task, weights[known])


def _trend(study: Study, model: Predictor, rows: np.ndarray, losses: np.ndarray) -> str | None:
    classes = study.labels[rows] if model.task == "classification" else None
    return rising_error(rows, losses, np.zeros(len(rows), int), classes, row_dates(study.columns))


def _scope(study: Study, stored: StoredAudit, draw: Draws, worst: Draws, stated: str) -> str:
    if worst is not draw:
        return f"the table's {len(study.table)} rows, and on the {draw.unused} of them that had no label,"
    if draw.kind != stored.kind and not len(draw.used):
        each = f", one from each group ({study.groups.basis})" * stored.by_group
        each += " and in no group" * (len(draw.rows) < len(stored.asked))
        whole = not study.picked and len(draw.rows) == len(stored.asked)
        return f"this table's rows{each}" if whole else f"this table's random rows that are set aside{each}"
    if draw.kind != "set-aside":
        return stated.replace("pool", "table")
    if len(draw.rows) < len(stored.asked):
        return SINGLE_ROWS
    return population(study.groups.basis * stored.by_group)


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
    draw, groups = rows.draws(study.groups), study.groups
    if rows.by_group and not groups.split:
        return draw, [premises.SPLIT_GROUPS(str(groups))]
    if is_leftover(study, rows):
        # Count the labelled rows too, so that the figure speaks of the whole table.
        used = np.flatnonzero(study.for_training)
        return dataclasses.replace(draw, kind="uniform", used=used), [premises.LEFTOVERS]
    if rows.kind == "set-aside" and groups and not rows.by_group:
        # The model may have seen other rows of any group, so only rows that stand alone can audit it.
        alone = groups.found_late().countable[draw.rows]
        if groups.matter or not study.labelled[draw.rows[alone]].any():
            return draw, [premises.SPLIT_GROUPS(str(groups))]
        parts = {name: getattr(draw, name)[alone] for name in ("rows", "probabilities", "rounds")}
        return dataclasses.replace(draw, **parts), []
    trained_on = draw.kind == "uniform" and study.for_training[~study.mask(rows.used)].any()
    return draw, [premises.OUTDATED] if trained_on and model.digest not in study.record.blind_models else []


def _error_of_guessing(study: Study, model: Predictor) -> float:
    """Chance among the classes, or the error of always predicting the median."""
    seen = study.labels[study.labelled]
    if model.task == "regression":
        return float(np.mean(np.abs(seen - np.median(seen)))) or np.inf
    return 1 - 1 / max(2, len(set(seen.tolist())))


def _in_users_terms(
    study: Study, model: Predictor, result: Audit, scope: str, assumed: list[Premise]
) -> Audit:
    found = result.certificate
    ours = {premises.COUNTED.wording: premises.LOOP_COUNTED}
    ours[premises.IID_GROUPS.wording] = premises.IID_GROUPS(study.groups.basis)
    own = [ours.get(one.wording, one) for one in found.premises]
    subject = Subject(METRICS[model.task], model.name, scope)
    return restated(result, dataclasses.replace(found, subject=subject, premises=(*own, *assumed)))
