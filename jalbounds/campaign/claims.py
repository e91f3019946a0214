"""What a campaign's certificate is about, and what it rests on."""

import math

import numpy as np

from jalbounds.campaign.contenders import Fixed
from jalbounds.campaign.course import FOR_OTHER_CLASSES
from jalbounds.campaign.situation import Situation
from jalbounds.certify import premises
from jalbounds.certify.certificate import SINGLE_ROWS, Subject, new_rows
from jalbounds.certify.premises import Premise

_SHOWN_CLASSES, _BET = 12, 0.9


def subject_of(now: Situation) -> Subject:
    goal, name = now.course.goal, now.contender.name if now.contender else "the model"
    is_mean = goal.metric == "balanced-error" and now.appraisal.classes
    return Subject(goal.name + (f" over {named_classes(now)}" if is_mean else ""), name, _scope(now))


def named_classes(now: Situation) -> str:
    classes = now.appraisal.classes
    more = f" and {len(classes) - _SHOWN_CLASSES} more" * (len(classes) > _SHOWN_CLASSES)
    return f"the classes {', '.join(map(repr, classes[:_SHOWN_CLASSES]))}{more}"


def _is_of_this_table(now: Situation) -> bool:
    """The balanced error has no bound for a fixed set of rows, so it takes a further premise instead."""
    return (now.course.after_picks or now.may_know_the_table) and now.course.goal.metric != "balanced-error"


def _scope(now: Situation) -> str:
    course, groups, reading = now.course, now.groups, now.reading
    only_unlabelled = bool(course.given) and not now.trusts_given
    if not _is_of_this_table(now):
        if not groups.split:
            return SINGLE_ROWS
        return new_rows("those that came without a label" if only_unlabelled else "the table's", groups.basis)
    which = " that came without a label" * only_unlabelled
    # Picks take the hard rows from the pool, and the reserve then stands for nothing but itself.
    is_whole = isinstance(now.outsider, Fixed) and not (course.released or course.after_picks)
    if is_whole and groups.split and set(course.asked) <= set(course.reserve):
        return f"this table's rows{which}" + f", one from each group ({groups.basis})" * bool(groups)
    count = reading.tests[0].rows if reading else len(course.held)
    return f"this table's {count} random rows that are set aside{which and ' and came without a label'}"


def premises_of(now: Situation) -> list[Premise]:
    """Call it once the running audit has a label."""
    course, reading = now.course, now.reading
    assert reading
    goal, found = course.goal, [premises.BLIND_LABELS, premises.ONE_CAMPAIGN]
    if not _is_of_this_table(now):
        found = [premises.independent(now.groups.basis), premises.SAME_POPULATION, *found]
        found += [premises.GIVEN_LABELS] * bool(course.given)
        found += [premises.SEEN_RESERVE] * course.after_picks + [premises.SEEN_TABLE] * now.may_know_the_table
    found += [premises.HONEST_COLUMNS] * (reading.too_few is not None)
    if now.outsider is not None:
        found.append(premises.UNKNOWN_ORDER if now.may_know_the_table else premises.OWN_MODEL)
    if goal.metric == "balanced-error" and course.classes:
        found.append(premises.NO_OTHER_CLASS(f"{len(course.classes)}, as you have stated"))
    if goal.task == "regression":
        found.append(_of_the_range(now, now.appraisal.scale))
    return found


def share_of_other_classes(now: Situation) -> float:
    """An upper bound on the share of rows in classes that the balanced error leaves out.

    It bets that each row is of a known class. A row that was skipped, or whose label has changed, may not be.
    """
    reading = now.reading
    assert reading
    test = reading.tests[0]
    assert test.members is not None
    known = int(test.members.sum())
    needed = reading.nats - math.log(FOR_OTHER_CLASSES)
    needed -= (np.count_nonzero(test.weights) - known) * math.log1p(-_BET)
    odds = math.expm1(min(needed / max(known, 1), 50)) / _BET
    return odds / (1 + odds)


def _of_the_range(now: Situation, limit: float) -> Premise:
    """A prediction that is further than `limit` from its label, or from all labels, refutes the limit."""
    assert now.contender
    told = now.told
    rows = np.union1d(np.flatnonzero(told.labelled), now.course.held).astype(int)
    predictions, labels = now.contender.predict(rows).astype(float), told.labels[rows].astype(float)
    nearest = np.where(np.isnan(labels), np.clip(predictions, np.nanmin(labels), np.nanmax(labels)), labels)
    errors = np.abs(predictions - nearest)
    if not errors.max() <= limit:
        worst = int(np.argmax(np.nan_to_num(errors, nan=np.inf)))
        return premises.LIMIT_REFUTED(int(rows[worst]), f"is off by {errors[worst]:g} or more", limit)
    return premises.AT_MOST(limit) if now.course.goal.max_loss else premises.LIMIT_READ_OFF(limit)
