"""What a campaign tells its user to do, and what else they should know."""

import difflib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.campaign import costs, hope
from jalbounds.campaign.report.claims import covered_part, named_classes, premises_of, share_of_other_classes
from jalbounds.campaign.report.intervals import in_words
from jalbounds.campaign.skill import Skill, constant_on_audit, flagged_share
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import AuditState
from jalbounds.certify.premises import FRESH, weakest_first
from jalbounds.certify.sentences import at_least, at_most
from jalbounds.certify.trend import rising_error
from jalbounds.data.arrays import spaced
from jalbounds.data.groups.partition import NO_GROUPS, Groups
from jalbounds.data.labels.classes import label_key

if TYPE_CHECKING:
    from jalbounds.campaign.report.status import Status

_MOST_TRAINING_ROWS = 2048
_BEGIN_AGAIN = (
    "begin a new loop on an export (in Python, a new Campaign with these labels and groups, whose delta adds "
    "to this one's)"
)
_FOR_THE_TABLE = 'If it is this table that needs labels, --scope table (scope="table") can reach any goal.'


def advice_on(now: Snapshot, status: "Status") -> str:
    step = _on_a_met_goal(now, status) or (_by_hand if now.state.by_hand else _by_the_rule)(now, status)
    return " ".join(
        [
            step,
            *_on_the_audit(now, status),
            *_on_the_cut_off(now, status),
            *_on_the_rows(now, status),
            *on_the_labels(now, status),
        ]
    )


def _on_a_met_goal(now: Snapshot, status: "Status") -> str | None:
    state = now.state
    if now.skill is None or state.audit is None:
        return None
    goal = f"goal of {status.goal:g}"
    if status.stop and state.goal.metric.is_by_class:
        met = f"You can stop: the {goal} is met for {named_classes(now)}."
        others = f" Any other classes hold at most {at_most(share_of_other_classes(now), 2)} of the rows"
        return met if state.classes else f"{met}{others}; to cover one, list all in classes= or --classes."
    if status.stop:
        return f"You can stop: the {goal} is met."
    if now.skill is Skill.SHOWN:
        return f"The {goal} is met, but not certified: see the first assumption."
    if now.skill is Skill.OPEN:
        until = (
            f"A constant answer would meet the {goal} too, so the audit goes on until the model beats that"
        )
        return until + ": `jalbounds audit --sheet`" * state.by_hand + "."
    constant = constant_on_audit(state.audit, now.answers)
    why = "It says the same of every row."
    if state.goal.metric.cut_off == "lower":
        why = f"It flags {flagged_share(state.audit, now.answers):.0%} of the other rows too."
    why = f"On the audit, {constant} has an error of {constant.error:.2g}." if constant else why
    return (
        f"This ends without a stop: the {goal} is met, but the model has shown itself no better than a "
        f"constant answer. {why} {state.goal.metric.instead}"
    )


def _by_hand(now: Snapshot, status: "Status") -> str:
    if now.model is None:
        return (
            "The loop has no model yet. Label rows from `jalbounds query --sheet`, or judge your own with "
            "`jalbounds audit --predictions`."
        )
    if not now.has_audit_labels:
        return "Whether you can stop is not known yet. That takes audit labels: `jalbounds audit --sheet`."
    if status.goal is None:
        return "To be told when to stop, state an error to reach: `jalbounds status --goal`."
    missed = f"The goal of {status.goal:g} is not certified."
    if now.uncovered:
        return f"The goal of {status.goal:g} is not certified for the whole table."
    if now.open_in_audit:
        count = len(now.open_in_audit)
        return f"{missed} Label the {count} audit rows that are still open: `jalbounds audit --sheet`."
    if status.guarantee != "certified":
        return f"This audit cannot certify the goal of {status.goal:g}: see the first assumption."
    if status.ended:
        return f"{missed} No row is left to label, so it needs better features or another model."
    is_late, more = now.state.sample.is_late, status.more_labels
    train = "label more rows from `jalbounds query --sheet`" + f", then from {FRESH}" * is_late
    if more is None:
        return f"{missed} It needs a better model: {train}."
    left = int(np.count_nonzero(~now.answers.answered[now.ahead]))
    remaining = "" if is_late else f" {left} set-aside rows are left{', which is too few' * (more > left)}."
    if more <= left:
        grow = f"`jalbounds audit --batch {more} --sheet`"
        return (
            f"{missed} It needs a better model, or about {more} more audit labels: {train}, or from "
            f"{grow}.{remaining}"
        )
    needed = costs.nats_needed(now.state.budget, now.state.delta) / costs.growth(
        now.risk, now.limit, now.cost_model.rates
    )
    fresh = min(10 * int(np.ceil(needed / 10)), now.answers.unanswered_count)
    return (
        f"{missed} It needs a better model, or a larger audit.{remaining} Either {train}; or draw new rows "
        f"with `jalbounds audit --fresh --batch {fresh} --sheet`, which trains on this audit's labels."
    )


def _by_the_rule(now: Snapshot, status: "Status") -> str:
    if status.goal is None:
        return (
            "There is no goal yet, so the rows that are asked for train. Set one to have the model audited."
        )
    state, goal = now.state, f"goal of {status.goal:g}"
    if status.ended and not now.population.groups.split:
        return f"No row is left that could audit the model, and the {goal} is not certified."
    if status.ended and not hope.is_hopeless(now):
        return _on_the_end(now, status)
    if status.more_labels == 0:
        return f"No label is missing. Ask for rows again, to audit a model for the {goal}."
    if status.more_labels is not None:
        proviso = ", if the model learns well" * (not now.evidence and now.trainer.learns)
        return f"The {goal} will take roughly {status.more_labels} more labels{proviso}{in_range(status)}."
    if state.estimate is None:
        few = "groups" if now.population.groups.matter else "rows"
        return (
            f"The {goal} looks out of reach: the table has too few {few} to show it, even of a good "
            "model. " + _FOR_THE_TABLE
        )
    reach = status.within_reach
    easier = f" One of about {reach:g} is within reach of the present model." if reach else ""
    end = " So no more rows are asked for, unless you pass --anyway or ask(anyway=True)." * status.ended
    return f"The {goal} looks out of reach with these rows and features.{end}{easier} {_FOR_THE_TABLE}"


def in_range(status: "Status") -> str:
    """What follows a forecast."""
    low, high = status.more_labels_range or (0, 0)
    return f": likely {low:,} to {high:,}" * (low < high)


def _on_the_end(now: Snapshot, status: "Status") -> str:
    missed = f"the goal of {status.goal:g} is not certified."
    missed += (
        f" One of {status.within_reach:g} would be." if status.within_reach and not status.vacuous else ""
    )
    blank = now.answers.unanswered_count
    if not blank:
        return f"Every row is labelled{' or skipped' * (not now.answers.labelled.all())}, and {missed}"
    return (
        f"The rows that were set aside for audits are used up, and {missed} The {blank:,} rows without a "
        "label cannot audit this model, since the picks have left the easy ones, or their groups were "
        f"seen. Ease the goal, or add rows to the table. {_FOR_THE_TABLE}"
    )


def _on_the_audit(now: Snapshot, status: "Status") -> Iterator[str]:
    state, evidence = now.state, now.evidence
    if now.is_stale:
        yield (
            "The model under audit is not at hand: its file is lost, or the features or your own model have "
            "changed. Put that back to keep its audit, which ends once more rows are asked for."
        )
    elif now.uncovered:
        way = f"Draw a new audit with {FRESH}" if state.by_hand else "The next rows are for a new audit"
        yield f"No certificate covers the {now.uncovered:,} rows that joined the table later. {way}."
    elif state.audit and state.audit.goal.level and state.audit.goal != state.goal and not status.ended:
        at = f" at a tolerance of {state.audit.goal.tolerance:g}" if state.audit.goal.tolerance else ""
        yield (
            f"The audit for the goal of {state.audit.goal.level:g}{at} is kept until more rows are asked "
            "for, so you can still go back to that goal."
        )
    elif state.notice and not (evidence and evidence.labels):
        yield state.notice
    if (
        now.certified
        and now.certified_model
        and not (status.stop or state.by_hand)
        and (kept := now.kept_certificate)
    ):
        goal, bound = kept
        level = (at_least if goal.metric.is_score else at_most)(bound, 3)
        name, assumed = now.certified_model.name, premises_of(now.certified.with_state(goal=goal))
        word = weakest_first(assumed)[0].allows
        stays = f"certified at {level}" if word == "certified" else f"at {level} ({word})"
        use = (
            f", for{covered_part(now.certified)} only"
            if now.certified.uncovered
            else "; state that goal to use it"
        )
        yield f"The {goal.metric} of {name} stays {stays}{use}."
    if state.by_hand and state.audit:
        yield from _on_an_audit_by_hand(now, state.audit)
    if evidence and evidence.waits_for_unlabelled(now.limit) and not state.sample.is_late:
        few = evidence.too_few
        failed = f", and their error is {few.estimate:.2g}" if few and few.contradicts(now.limit) else ""
        yield (
            "The labels that came with the table meet the goal, but they allow no stop by themselves, "
            f"since a column may have been made from them. The rows without a label must pass too{failed}."
        )
    if state.sample.drawn == "after picks" and status.stop:
        yield "A picker saw these rows before they were set aside, so nothing is claimed of new ones."
    if state.sample.is_late:
        return
    if now.may_know_the_table and not status.vacuous:
        yield (
            "Your model may have learned these rows, so nothing is claimed of new ones. If it never saw this "
            "table, say so with unseen=True or --unseen."
        )
    elif now.may_know_the_table and not now.counted[state.held].any():
        yield (
            "Labels that your model may have learned cannot audit it; if it did not, pass unseen=True or "
            "--unseen."
        )


def _on_an_audit_by_hand(now: Snapshot, audit: AuditState) -> Iterator[str]:
    if audit.reuse and audit.reuse.blind and now.has_audit_labels and not now.trainer.is_users:
        yield "Bound your own model's error with `jalbounds audit --predictions`."
    constant = constant_on_audit(audit, now.answers)
    if constant and now.has_audit_labels and now.skill is None and not constant.is_beaten:
        yield f"So far {constant} does as well as this model, with an error of {constant.error:.3g}."
        if constant.is_open and audit.goal.metric.is_binary:
            yield "More audit labels may yet show that the model is better."
        if constant.error <= (audit.goal.level or 0.0):
            yield audit.goal.metric.instead


def _on_the_cut_off(now: Snapshot, status: "Status") -> Iterator[str]:
    """What a goal for one class costs on the other side."""
    goal, model = now.state.goal, now.model and now.model.model
    entries = [one for name, one in status.classes.items() if label_key(name) == goal.positive]
    if not entries:
        return
    weights = model.class_weights.values() if isinstance(model, LearnedModel) else [1.0]
    if (weight := math.prod(weights)) != 1:
        among = " against the likeliest other class" * (len(weights) > 2)
        cut_off = f"{1 / (1 + weight):.2g}{among}"
        yield f"For this goal, the model says {goal.positive!r} from a probability of {cut_off}."
    sides = [side for side in ("precision", "recall") if side != goal.metric_name]
    yield (
        "As an estimate, "
        + " and ".join(f"its {side} is {in_words(entries[0][side])}" for side in sides)
        + "."
    )


def _on_the_rows(now: Snapshot, status: "Status") -> Iterator[str]:
    groups = now.population.groups
    is_set_aside = bool(now.state.reserve.rows) and not now.state.sample.is_late
    if is_set_aside and not groups.split and not status.stop:
        yield (
            f"Now {groups}, which was not known when rows were set aside. A model that has seen a group "
            "cannot be judged on it, so those rows do not count, and a stop that rested on them is "
            f"withdrawn. To audit by group, {_BEGIN_AGAIN}. If the rows are independent, {NO_GROUPS}."
        )
    elif is_set_aside and groups.split and (sentence := on_groups(groups)):
        other = f" To name other groups, pass groups= or --group; for none, {NO_GROUPS}."
        yield sentence + other * (not groups.stated and not status.stop)
    if deleted := int(np.isin(now.state.audited, now.answers.deleted).sum()):
        yield f"{deleted:,} of the audit's rows were deleted, and no longer speak for the model."
    if now.model and not now.is_stale and (trend := _trend(now)):
        yield trend


def on_groups(groups: Groups) -> str:
    """Empty unless the groups are worth a mention."""
    sentence = f"Here {groups}, so an audit takes one row from each group that no model has seen."
    return sentence if groups.matter or (groups and groups.column) else ""


def _trend(now: Snapshot) -> str | None:
    """By the rows that trained or audited the model. Those that no audit has reached stay unread."""
    assert now.model
    goal, labels, audited = now.state.goal, now.answers.labels, np.array(now.state.audited, int)
    audited = audited[now.answers.labelled[audited]]
    rows = np.append(spaced(now.training, _MOST_TRAINING_ROWS), audited)
    # The rows of one group err together, which would look like a trend.
    rows = rows[::-1][np.unique(now.population.groups.codes[rows[::-1]], return_index=True)[1]]
    if not len(rows):
        return None
    truth = goal.keys(labels[rows])
    losses, _ = goal.metric.outcomes(truth, goal.keys(now.model.predict(rows)))
    classes = truth if now.estimate.classes else None
    return rising_error(rows, losses, np.isin(rows, audited), classes, now.population.dates)


def on_the_labels(now: Snapshot, status: "Status") -> Iterator[str]:
    goal, metric, classes = now.state.goal, now.state.goal.metric, now.state.classes
    if not goal.largest_loss and not status.ended:
        yield "State the largest possible error now (max_loss, or --max-loss), or no audit can certify."
    if not (metric.has_positive or classes):
        return
    seen = set(goal.keys(now.answers.labels[now.answers.labelled]))
    if metric.has_positive and not seen:
        yield "That is if one row in ten is positive; for recall and F1, half as many take twice the labels."
    elif metric.has_positive and goal.positive not in seen:
        close = [] if classes else difflib.get_close_matches(str(goal.positive), seen, 1, 0.8)
        meant = f" If you meant {close[0]!r}, pass that." if close else ""
        yield f"No label so far is {goal.positive!r}.{meant}"
    if classes and (strays := seen - set(classes)):
        yield f"The label {min(strays)!r} is none of the classes that you stated; correct it, or the list."
    if classes and seen and metric.is_by_class and (lacking := set(classes) - seen):
        yield f"No label so far is {min(lacking)!r}, and the goal cannot be met without that class."
