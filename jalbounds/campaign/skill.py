"""Whether a model that meets a campaign's goal does so by more than giving one answer everywhere."""

import enum

import numpy as np

from jalbounds.campaign.answers import Told, keys
from jalbounds.campaign.contenders import Contender
from jalbounds.campaign.course import Course
from jalbounds.certify.constant import Constant

_NEARLY_ALL, _FEWEST_OTHER_ANSWERS, _OF_THE_RARE_ROWS = 0.99, 0.002, 0.2
_SURVEYED = 1024


class Skill(enum.Enum):
    SHOWN = enum.auto()
    OPEN = enum.auto()
    """More audit rows will tell."""
    NONE = enum.auto()


def constant_on_audit(course: Course, told: Told) -> Constant | None:
    """For the plain error, on the running audit's labelled rows. None if there is none."""
    trial, rows = course.trial, np.array(course.audited, int)
    if trial is None or trial.goal.metric != "error" or not (known := told.labelled[rows]).any():
        return None
    labels = np.array(keys(told.labels[rows[known]], trial.goal.task), object)
    losses, _ = trial.goal.outcomes(labels, np.array(trial.predictions, object)[known])
    return Constant.of(labels, losses, trial.goal.task)


def skill_of(course: Course, told: Told, contender: Contender, *, can_go_on: bool) -> Skill:
    """Call it once the running audit's bound is within the goal."""
    assert course.trial and course.appraisal
    goal, constant = course.goal, constant_on_audit(course, told)
    if constant is None:
        answers, counts = np.unique(course.trial.predictions, return_counts=True)
        is_constant = counts.max() >= _NEARLY_ALL * counts.sum()
        if goal.is_score:
            is_constant &= answers[counts.argmax()] == goal.positive
        else:
            is_constant &= goal.level >= 1 - 1 / len(course.appraisal.classes)
        return Skill.NONE if is_constant else Skill.SHOWN
    if constant.error > goal.level or constant.is_beaten:
        return Skill.SHOWN
    if constant.is_open and can_go_on and goal.task != "regression":
        # A model that hardly ever gives another answer cannot show much, however long the audit.
        others = np.mean(
            np.array(keys(contender.predict(np.array(course.held[:_SURVEYED]))), object) != constant.answer
        )
        if others >= max(_FEWEST_OTHER_ANSWERS, _OF_THE_RARE_ROWS * constant.error):
            return Skill.OPEN
    return Skill.NONE
