"""What a campaign tells its user to do, and what else they should know."""

import difflib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jalbounds.campaign.answers import keys
from jalbounds.campaign.claims import named_classes, share_of_other_classes
from jalbounds.campaign.contenders import Fixed
from jalbounds.campaign.situation import Situation
from jalbounds.campaign.skill import Skill, constant_on_audit
from jalbounds.certify.constant import instead
from jalbounds.certify.sentences import at_least, at_most
from jalbounds.certify.trend import rising_error
from jalbounds.data.groups.equal import spaced
from jalbounds.data.groups.partition import NO_GROUPS

if TYPE_CHECKING:
    from jalbounds.campaign.status import Status

_MOST_TRAINING_ROWS = 2048
_BEGIN_AGAIN = (
    "begin a new loop on an export (in Python, a new Campaign with these labels and groups, whose delta adds "
    "to this one's)"
)


def advice_on(now: Situation, status: "Status") -> str:
    remarks = (*_on_the_audit(now, status), *_on_the_rows(now, status), *_on_the_goal(now, status))
    return " ".join([_next_step(now, status), *remarks])


def _next_step(now: Situation, status: "Status") -> str:
    course, goal, skill = now.course, f"goal of {status.goal:g}", now.skill
    if status.stop and course.goal.metric == "balanced-error":
        met = f"You can stop: the {goal} is met for {named_classes(now)}."
        others = f" Any other classes hold at most {at_most(share_of_other_classes(now), 2)} of the rows"
        return met if course.classes else f"{met}{others}; to cover one, list all in classes= or --classes."
    if status.stop:
        return f"You can stop: the {goal} is met."
    if skill is Skill.SHOWN:
        return f"The {goal} is met, but not certified: see the first assumption."
    if skill is Skill.NONE:
        constant = constant_on_audit(course, now.told)
        why = "It says the same of every row."
        why = f"On the audit, {constant} has an error of {constant.error:.2g}." if constant else why
        return (
            f"This ends without a stop: the {goal} is met, but the model has shown itself no better than a "
            f"constant answer. {why} {_other_goal(now)}"
        )
    if skill is Skill.OPEN:
        return (
            f"A constant answer would meet the {goal} too, so the audit goes on until the model beats that."
        )
    if status.ended and not now.groups.split:
        return f"No row is left that could audit the model, and the {goal} is not certified."
    if status.ended:
        return _on_the_end(now, status)
    if status.more_labels == 0:
        return f"No label is missing. Ask for rows again, to audit a model for the {goal}."
    if status.more_labels is not None:
        hope = ", if the model learns well" * (not now.reading and not isinstance(now.outsider, Fixed))
        return f"The {goal} will take roughly {status.more_labels} more labels{hope}."
    if course.appraisal is None:
        few = "groups" if now.groups.matter else "rows"
        return f"The {goal} looks out of reach: the table has too few {few} to show it, even of a good model."
    reach = status.within_reach
    easier = f" One of about {reach:g} is within reach of the present model." if reach else ""
    return f"The {goal} looks out of reach with these rows and features.{easier}"


def _other_goal(now: Situation) -> str:
    goal = now.course.goal
    if goal.metric == "error":
        return instead(goal.task)
    return "Aim at the recall of the rarer class instead." if goal.is_score else "Set a lower goal."


def _on_the_end(now: Situation, status: "Status") -> str:
    missed = f"the goal of {status.goal:g} is not certified."
    missed += (
        f" One of {status.within_reach:g} would be." if status.within_reach and not status.vacuous else ""
    )
    blank = int(np.count_nonzero(~now.told.answered))
    if not blank:
        return f"Every row is labelled{' or skipped' * (not now.told.labelled.all())}, and {missed}"
    return (
        f"The rows that were set aside for audits are used up, and {missed} The {blank:,} rows without a "
        "label cannot audit this model, since the picks have left the easy ones, or their groups were "
        f"seen. Ease the goal, or bring more rows and {_BEGIN_AGAIN}."
    )


def _on_the_audit(now: Situation, status: "Status") -> Iterator[str]:
    course, reading = now.course, now.reading
    if now.is_stale:
        yield (
            "The model under audit is not at hand: its file is lost, or the features or your own model have "
            "changed. Put that back to keep its audit, which ends once more rows are asked for."
        )
    elif course.trial and course.trial.goal != course.goal and not status.ended:
        yield (
            f"The audit for the goal of {course.trial.goal.level:g} is kept until more rows are asked for, "
            "so you can still go back to that goal."
        )
    elif course.notice and not (reading and reading.labels):
        yield course.notice
    if now.earlier and not status.stop and (kept := now.kept_certificate):
        goal, bound = kept
        level = (at_least if goal.is_score else at_most)(bound, 3)
        yield f"The {goal.name} of {now.earlier.name} stays certified at {level}; state that goal to use it."
    if reading and reading.waits_for_unlabelled(now.limit):
        few = reading.too_few
        failed = f", and their error is {few.estimate:.2g}" if few and few.contradicts(now.limit) else ""
        yield (
            "The labels that came with the table meet the goal, but they allow no stop by themselves, "
            f"since a column may have been made from them. The rows without a label must pass too{failed}."
        )
    if course.after_picks and status.stop:
        yield "An earlier loop picked rows from the whole table, so nothing is claimed of new ones."
    if now.may_know_the_table and not status.vacuous:
        yield (
            "Your model may have learned these rows, so nothing is claimed of new ones. If it never saw this "
            "table, say so with unseen=True or --unseen."
        )
    elif now.may_know_the_table and not now.counted[course.held].any():
        yield (
            "Labels that your model may have learned cannot audit it; if it did not, pass unseen=True or "
            "--unseen."
        )


def _on_the_rows(now: Situation, status: "Status") -> Iterator[str]:
    groups = now.groups
    if not groups.split and not status.stop:
        yield (
            f"Now {groups}, which was not known when rows were set aside. A model that has seen a group "
            "cannot be judged on it, so those rows do not count, and a stop that rested on them is "
            f"withdrawn. To audit by group, {_BEGIN_AGAIN}. If the rows are independent, {NO_GROUPS}."
        )
    elif groups.split and (groups.matter or groups.column):
        other = f" To name other groups, pass groups= or --group; for none, {NO_GROUPS}." * (
            not groups.stated and not status.stop
        )
        yield f"Here {groups}, so an audit takes one row from each group that no model has seen.{other}"
    if now.contender and not now.is_stale and (trend := _trend(now)):
        yield trend


def _trend(now: Situation) -> str | None:
    """By the rows that trained or audited the model. Those that no audit has reached stay unread."""
    assert now.contender
    told, task, audited = now.told, now.course.goal.task, np.array(now.course.audited, int)
    rows = np.append(spaced(now.training, _MOST_TRAINING_ROWS), audited[told.labelled[audited]])
    # The rows of one group err together, which would look like a trend.
    rows = rows[::-1][np.unique(now.groups.codes[rows[::-1]], return_index=True)[1]]
    if not len(rows):
        return None
    truth, said = (
        np.array(keys(one, task), object) for one in (told.labels[rows], now.contender.predict(rows))
    )
    losses, _ = now.course.goal.outcomes(truth, said)
    return rising_error(
        rows, losses, np.isin(rows, audited), None if task == "regression" else truth, now.dates
    )


def _on_the_goal(now: Situation, status: "Status") -> Iterator[str]:
    course, goal, told = now.course, now.course.goal, now.told
    seen = set() if goal.task == "regression" else set(map(str, keys(told.labels[told.labelled])))
    if goal.task == "regression" and not goal.max_loss and not status.ended:
        yield "State the largest possible error now (max_loss, or --max-loss), or no audit can certify."
    if goal.is_score and not seen:
        yield "That is if one row in ten is positive; for recall and F1, half as many take twice the labels."
    elif goal.is_score and goal.positive not in seen:
        close = [] if course.classes else difflib.get_close_matches(str(goal.positive), seen, 1, 0.8)
        yield f"No label so far is {goal.positive!r}." + (
            f" If you meant {close[0]!r}, pass that." if close else ""
        )
    if course.classes and (strays := seen - set(course.classes)):
        yield f"The label {min(strays)!r} is none of the classes that you stated; correct it, or the list."
    if (
        course.classes
        and seen
        and goal.metric == "balanced-error"
        and (lacking := set(course.classes) - seen)
    ):
        yield f"No label so far is {min(lacking)!r}, and the goal cannot be met without that class."
