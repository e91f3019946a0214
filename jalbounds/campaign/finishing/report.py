"""How the finishing of a table stands."""

import dataclasses
import math
from typing import Any

from jalbounds.campaign import costs
from jalbounds.campaign.finishing import doubts as doubting
from jalbounds.campaign.finishing.advice import table_advice
from jalbounds.campaign.finishing.evidence import TableEvidence, read_evidence, running_audit
from jalbounds.campaign.finishing.filling import model_labels
from jalbounds.campaign.finishing.prospect import LEARNING, Prospect
from jalbounds.campaign.finishing.rule import beyond_the_draws, has_learned_enough, is_blocked, is_met
from jalbounds.campaign.report.claims import of_the_range
from jalbounds.campaign.report.forecast import NONE_NEEDED, Forecast
from jalbounds.campaign.report.intervals import Interval, class_entry, count_interval, spelled
from jalbounds.campaign.report.status import Status, shared_fields
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.certify import premises
from jalbounds.certify.certificate import Certificate, Subject
from jalbounds.core.terms.terms import Terms

_FEWER, _MORE = 0.48, 1.42
"""The ends of a forecast, as multiples of the plan's labels."""
_FIRST_GUESS, _FIRST_GUESS_IN_SCREENING = 0.25, 0.6
"""Before there is a model to go by: the share of the rows that will need labels."""


class TableStatus(Status):
    """In `counts`, `audit` labels are those of the running audit's random draws. They train afterwards."""

    _COUNTS = (
        "{labelled} of {rows} rows are labelled, {audit} of them at random for the audit, and {filled} are "
        "left to the model; {open} are open and {skipped} skipped."
    )


def table_status(now: Snapshot) -> Status:
    """Call it on a snapshot that has advanced."""
    goal, audit, evidence = now.state.goal, running_audit(now), read_evidence(now)
    met = is_met(now, evidence)
    prospect = Prospect.of(now, audit) if now.model or audit else None
    words = Certificate(
        Terms(evidence.bound, 0, 0, 0), _premises(now, evidence), {}, 1.0, _subject(now, evidence)
    ).in_words()
    is_constant, blocked = (
        _has_one_class(now),
        bool(prospect and goal.level and not met and is_blocked(prospect)),
    )
    ended = met or not (now.open or (len(now.pickable) and not blocked))
    forecast = NONE_NEEDED if met else None if ended or blocked else _forecast(now, prospect)
    status = TableStatus(
        stop=met and not is_constant and words["guarantee"] == "certified",
        bound=evidence.bound if goal.largest_loss or evidence.is_audited or not evidence.left else math.inf,
        vacuous=is_constant if met else not evidence.is_audited,
        counts=_counts(now),
        out_of_reach=goal.level is not None and forecast is None,
        within_reach=None,
        ended=ended,
        **(
            _estimates(prospect, evidence)
            if prospect and not (goal.screens and is_constant)
            else {"estimate": None}
        ),
        **shared_fields(now, forecast),
        **words,
    )
    return dataclasses.replace(status, advice=table_advice(now, status, prospect, evidence))


def _counts(now: Snapshot) -> dict[str, int]:
    present, audit, goal = now.population.present, running_audit(now), now.state.goal
    labelled = now.answers.labelled & present
    drawn = int(labelled[audit.drawn].sum()) if audit else 0
    counts = {
        "rows": int(present.sum()),
        "training": int(labelled.sum()) - drawn,
        "audit": drawn,
        "open": len(now.open),
        "skipped": int((now.answers.skipped & ~labelled & present).sum()),
        "labelled": int(labelled.sum()),
        "filled": int((present & ~labelled).sum()),
    }
    found = int((goal.keys(now.answers.labels[labelled]) == goal.positive).sum()) if goal.screens else None
    return counts if found is None else counts | {"found": found}


def _has_one_class(now: Snapshot) -> bool:
    """Whether the final labels could not be better than one answer for every row."""
    goal = now.state.goal
    seen = set(goal.keys(now.answers.labels[now.answers.labelled & now.population.present]))
    if goal.metric.has_positive:
        return goal.positive not in seen
    is_whole = (now.answers.labelled | ~now.population.present).all()
    return bool(now.estimate.classes) and len(seen) < 2 and not is_whole


def _subject(now: Snapshot, evidence: TableEvidence) -> Subject:
    goal, rows = now.state.goal, evidence.labels.rows
    over = f" over the {len(evidence.labels.given)} classes that are known" * goal.metric.is_by_class
    which = f"this table's {rows:,} rows"
    which += f", without the {evidence.uncovered:,} that joined it later" * bool(evidence.uncovered)
    return Subject(
        f"{goal.metric}{over}", "the labels that people gave" if goal.screens else "the final labels", which
    )


def _premises(now: Snapshot, evidence: TableEvidence) -> tuple[premises.Premise, ...]:
    found = [premises.RIGHT_LABELS]
    if evidence.is_audited:
        found += [premises.BLIND_LABELS, premises.UNKNOWN_DRAWS, premises.ONE_CAMPAIGN]
    if now.state.goal.metric.max_loss is None and now.model and evidence.left:
        found.append(of_the_range(now, lambda rows: model_labels(now, rows), evidence.scale))
    return tuple(found)


def _estimates(prospect: Prospect, evidence: TableEvidence) -> dict[str, Any]:
    """From the losses that are expected to be left. None is worse than what is certified."""
    size = doubting.loss_size(prospect.now, prospect.doubts)
    left, low, high = (
        min(one, evidence.left)
        for one in (prospect.expected, *count_interval(prospect.expected, prospect.support, size))
    )
    estimate, *ends = (
        evidence.goal.metric.of_table(one * evidence.scale, prospect.labels) for one in (left, low, high)
    )
    return {
        "estimate": estimate,
        "interval": tuple(sorted(ends)),
        "classes": _by_class(prospect.now, prospect, (left, (low, high))),
    }


def _by_class(now: Snapshot, prospect: Prospect, left: tuple[float, Interval]) -> dict[str, Any]:
    """Of the final labels. The model shares out the errors that are left."""
    goal, labels, entries = now.state.goal, prospect.labels, {}
    if goal.screens:
        found = labels.given.get(goal.positive, 0)
        entry = {"recall": class_entry(found, *left), "precision": class_entry(found, 0.0, (0.0, 0.0))}
        return spelled(now, {str(goal.positive): entry})
    shares = now.estimate.by_class or {}
    wrong = sum(missed for _, missed, _ in shares.values()) * labels.rows
    factor = labels.rows * (1.0 if goal.metric.has_positive else left[0] / (wrong or 1))
    for key, (_, missed, false) in shares.items():
        false = min(factor * false, labels.filled.get(key, 0))
        entries[key] = {
            name: class_entry(labels.count(key) - false, one, count_interval(one, doubting.TRUSTED_ERRORS))
            for name, one in (("recall", factor * missed), ("precision", false))
        }
    return spelled(now, entries)


def _forecast(now: Snapshot, prospect: Prospect | None) -> Forecast | None:
    if now.state.goal.level is None:
        return None
    most, audit = len(now.open) + len(now.pickable), running_audit(now)
    if prospect is None or not (audit or has_learned_enough(now)):
        return _around(most * (_FIRST_GUESS_IN_SCREENING if now.state.goal.screens else _FIRST_GUESS), most)
    labels = prospect.plan.labels
    if audit and (added := len(beyond_the_draws(now, audit))):
        afresh = Prospect.of(now, None).plan.labels
        labels = labels + added if added <= afresh else afresh
    elif not now.state.goal.screens:
        labels = min(labels, prospect.after_training(costs.FAST_LEARNING if audit is None else LEARNING))
    return _around(len(now.open) + labels, most)


def _around(labels: float, most: int) -> Forecast:
    return Forecast.of(_FEWER * labels, labels, _MORE * labels, most)
