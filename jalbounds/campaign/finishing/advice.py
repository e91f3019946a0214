"""What the user of one table is told to do, and what else they should know."""

from collections.abc import Iterator

import numpy as np

from jalbounds.campaign.finishing.evidence import TableEvidence, running_audit
from jalbounds.campaign.finishing.prospect import Prospect
from jalbounds.campaign.report.advice import on_the_labels
from jalbounds.campaign.report.forecast import Forecast
from jalbounds.campaign.report.status import Status
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.certify.sentences import confidence_level

_SHOWN_ROWS = 5


def table_advice(now: Snapshot, status: Status, prospect: Prospect | None, evidence: TableEvidence) -> str:
    step = (
        _on_a_met_goal(now, status, evidence)
        if status.more_labels == 0
        else _next_step(now, status, prospect, evidence)
    )
    return " ".join([step, *_notes(now, status, evidence), *on_the_labels(now, status)])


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
