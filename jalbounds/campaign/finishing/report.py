"""How the finishing of a table stands."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jalbounds.campaign import costs
from jalbounds.campaign.finishing import doubts as doubting
from jalbounds.campaign.finishing.evidence import TableEvidence, read_evidence, running_audit
from jalbounds.campaign.finishing.filling import model_labels
from jalbounds.campaign.finishing.prospect import LEARNING, Prospect
from jalbounds.campaign.finishing.rule import beyond_the_draws, is_blocked, is_met
from jalbounds.campaign.report.advice import on_the_labels
from jalbounds.campaign.report.claims import of_the_range
from jalbounds.campaign.report.forecast import NONE_NEEDED, Forecast
from jalbounds.campaign.report.intervals import Interval, class_entry, count_interval, spelled
from jalbounds.campaign.report.source import source_fields
from jalbounds.campaign.report.status import Status
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.certify import premises
from jalbounds.certify.certificate import Certificate, Subject
from jalbounds.certify.sentences import confidence_level
from jalbounds.core.terms.terms import Terms

_SHOWN_ROWS = 5
_FEWER, _MORE = 0.48, 1.42


class TableStatus(Status):
    """In `counts`, `audit` labels are those of the running audit's random draws. They train afterwards."""

    _COUNTS = (
        "{labelled} of {rows} rows are labelled, {audit} of them at random for the audit, and {filled} are "
        "left to the model; {open} are open and {skipped} skipped."
    )


def table_status(now: Snapshot) -> Status:
    """Call it on a snapshot that has advanced."""
    state, goal, audit, evidence = now.state, now.state.goal, running_audit(now), read_evidence(now)
    prospect = Prospect.of(now, audit) if now.model or audit else None
    scale = audit.scale if audit else now.estimate.scale

    def value(left: float) -> float:
        return goal.metric.of_table(left * scale, (prospect or evidence).labels)

    met, counts, bound = (
        is_met(now),
        _counts(now),
        goal.metric.of_table(evidence.left * scale, evidence.labels),
    )
    words = Certificate(Terms(bound, 0, 0, 0), _premises(now, evidence), {}, 1.0, _subject(now, evidence))
    is_constant = _has_one_class(now)
    blocked = bool(prospect and goal.level and not met and is_blocked(prospect))
    ended = met or not (now.open or (len(now.pickable) and not blocked))
    left = _left(prospect, evidence) if prospect else None
    forecast = NONE_NEEDED if met else None if ended or blocked else _forecast(now, prospect)
    status = TableStatus(
        stop=met and not is_constant and words.in_words()["guarantee"] == "certified",
        bound=bound if goal.largest_loss or evidence.is_audited or not evidence.left else math.inf,
        vacuous=is_constant if met else not evidence.is_audited,
        delta=state.delta,
        metric=goal.metric_name,
        goal=goal.level,
        scope=goal.scope,
        estimate=value(left[0]) if left and not (goal.screens and is_constant) else None,
        interval=_ordered(*map(value, left[1])) if left and not (goal.screens and is_constant) else None,
        classes=_by_class(now, prospect, left) if prospect and left else {},
        counts=counts,
        groups=now.population.groups.count if now.population.groups else None,
        more_labels=forecast and forecast.labels,
        more_labels_range=forecast and forecast.ends,
        out_of_reach=goal.level is not None and forecast is None,
        within_reach=None,
        ended=ended,
        doubted=tuple(now.estimate.doubted),
        advice="",
        tolerance=goal.tolerance,
        source=source_fields(now),
        is_score=goal.metric.is_score,
        **words.in_words(),
    )
    step = _on_a_met_goal(now, status, evidence) if met else _next_step(now, status, prospect, evidence)
    advice = " ".join([step, *_notes(now, status, evidence), *on_the_labels(now, status)])
    return dataclasses.replace(status, advice=advice)


def _ordered(one: float, other: float) -> Interval:
    return min(one, other), max(one, other)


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
    found, audit = [premises.RIGHT_LABELS], running_audit(now)
    if evidence.is_audited:
        found += [premises.BLIND_LABELS, premises.UNKNOWN_DRAWS, premises.ONE_CAMPAIGN]
    if now.state.goal.metric.max_loss is None and now.model and evidence.left:
        found.append(
            of_the_range(
                now, lambda rows: model_labels(now, rows), audit.scale if audit else now.estimate.scale
            )
        )
    return tuple(found)


def _left(prospect: Prospect, evidence: TableEvidence) -> tuple[float, Interval]:
    """The losses that are expected to be left, and their interval. Neither exceeds what is certified."""
    size = doubting.loss_size(prospect.now, prospect.doubts)
    low, high = count_interval(prospect.expected, prospect.support, size)
    expected = min(prospect.expected, evidence.left)
    return expected, (min(low, expected), min(high, evidence.left))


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
    if prospect is None or not (audit or len(now.training) >= now.trainer.fewest or not now.trainer.learns):
        return _around(most * (0.6 if now.state.goal.screens else 0.25), most)
    labels = prospect.plan.labels
    if audit and (added := len(beyond_the_draws(now, audit))):
        afresh = Prospect.of(now, None).plan.labels
        labels = labels + added if added <= afresh else afresh
    elif not now.state.goal.screens:
        labels = min(labels, prospect.after_training(costs.FAST_LEARNING if audit is None else LEARNING))
    return _around(len(now.open) + labels, most)


def _around(labels: float, most: int) -> Forecast:
    return Forecast.of(_FEWER * labels, labels, _MORE * labels, most)


def _how_many_left(now: Snapshot, evidence: TableEvidence) -> str:
    chance = (
        f"With probability {confidence_level(now.state.delta)}, " if evidence.is_audited else "For certain, "
    )
    many = f"at most {evidence.left:,.0f}" if evidence.left else "none"
    which = " that the audit covers" * bool(evidence.uncovered)
    what = f"are {now.state.goal.positive!r}" if now.state.goal.screens else "have a wrong label"
    return f"{chance}{many} of the rows{which} that nobody labelled {what}."


def _on_a_met_goal(now: Snapshot, status: Status, evidence: TableEvidence) -> str:
    goal = now.state.goal
    met = f"the goal of {status.goal:g} is met"
    if status.vacuous and goal.metric.has_positive:
        return f"This ends without a stop, since nothing was found. {_how_many_left(now, evidence)}"
    if status.vacuous:
        return (
            f"This ends without a stop: {met}, but all labels are of one class, and so are no better than a "
            f"constant answer. {_how_many_left(now, evidence)} {goal.metric.instead}"
        )
    if not status.stop:
        return f"{met.capitalize()}, but not certified: see the first assumption."
    found = f" You found {status.counts['found']:,}." if goal.screens else ""
    counts_rows = goal.metric.is_binary and evidence.left and (goal.screens or not goal.metric.has_positive)
    return f"You can stop: {met}.{found} {_how_many_left(now, evidence) * bool(counts_rows)}".strip()


def _next_step(now: Snapshot, status: Status, prospect: Prospect | None, evidence: TableEvidence) -> str:
    goal = now.state.goal
    if goal.level is None:
        return (
            "There is no goal yet, so the rows that are asked for train. Set one to have the table audited."
        )
    if status.more_labels is None and prospect and len(skipped := prospect.skipped):
        rows = ", ".join(map(str, now.population.named(skipped[:_SHOWN_ROWS])))
        return (
            f"The goal of {goal.level:g} cannot be certified while {len(skipped):,} rows are skipped, since "
            f"each counts as wrong. Label some of them, such as rows {rows}, or ease the goal."
        )
    if status.more_labels_range is None:
        return f"No row is left to label, and the goal of {goal.level:g} is not met."
    cost = Forecast(status.more_labels or 0, status.more_labels_range)
    if not (goal.screens and prospect):
        return f"The goal of {goal.level:g} will take {cost} more labels."
    found = status.counts["found"]
    if not found:
        left = _how_many_left(now, evidence)
        return f"Nothing is found so far. {left} To rule out any takes {cost} more labels."
    if prospect.is_searching or prospect.expected >= prospect.too_many:
        return (
            f"{found:,} are found so far, and the search goes on. A certificate will take {cost} more labels."
        )
    return (
        f"The search has dried up: {found:,} are found, and about {round(prospect.expected):,} are left. "
        f"That is only an estimate. To certify the goal of {goal.level:g} takes {cost} more labels, most "
        "of them on random rows."
    )


def _notes(now: Snapshot, status: Status, evidence: TableEvidence) -> Iterator[str]:
    state, goal = now.state, now.state.goal
    if evidence.uncovered:
        yield f"No certificate covers the {evidence.uncovered:,} rows that joined the table later."
    if state.table_audit and not running_audit(now):
        yield "The audit for your earlier goal, predictions or rows is kept until more rows are asked for."
    elif state.notice and not state.table_audit and not status.stop:
        yield state.notice
    counts = np.array([evidence.labels.count(key) for key in evidence.labels.given])
    rare = evidence.labels.rows - counts.max(initial=0)
    if status.stop and goal.metric.is_mean_loss and len(counts) and 0 < rare <= evidence.left:
        yield (
            f"Only {rare:,} final labels are not of the commonest class, so this allows most of the rarer "
            f"classes to be missed. {goal.metric.instead}"
        )
