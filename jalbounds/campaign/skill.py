"""Whether a model that meets a campaign's goal does so by more than giving one answer everywhere."""

import enum

import numpy as np

from jalbounds.campaign.answers import Answers
from jalbounds.campaign.models import Predictor
from jalbounds.campaign.state import AuditState
from jalbounds.certify.constant import Constant

_NEARLY_ALL, _FEWEST_OTHER_ANSWERS, _OF_THE_RARE_ROWS = 0.99, 0.002, 0.2
_SURVEYED = 1024


class Skill(enum.Enum):
    SHOWN = enum.auto()
    OPEN = enum.auto()
    """More audit rows will tell."""
    NONE = enum.auto()


def constant_on_audit(audit: AuditState, answers: Answers) -> Constant | None:
    """The best constant answer on the audit's labelled rows, if there are any, for a mean loss."""
    goal, known = audit.goal, answers.labelled[audit.rows]
    if not (goal.metric.is_mean_loss and audit.has_model and known.any()):
        return None
    labels = goal.keys(answers.labels[audit.rows][known])
    losses, _ = goal.metric.outcomes(labels, np.array(audit.predictions, object)[known])
    return Constant.of(labels, losses, goal.metric.task)


def skill_of(
    audit: AuditState, answers: Answers, model: Predictor, limit: float, *, can_go_on: bool
) -> Skill:
    """Call it once the audit's bound is within the risk `limit`."""
    constant = constant_on_audit(audit, answers)
    if constant is None:
        is_trivial = _is_a_constant_within(audit, answers, limit) or _flags_as_a_coin(audit, answers, limit)
        return Skill.NONE if is_trivial else Skill.SHOWN
    if constant.error / audit.estimate.scale > limit or constant.is_beaten:
        return Skill.SHOWN
    if constant.is_open and can_go_on and audit.goal.metric.is_binary:
        # A model that hardly ever gives another answer cannot show much, however long the audit.
        said = audit.goal.keys(model.predict(np.array(audit.sample.rows[:_SURVEYED])))
        if np.mean(said != constant.answer) >= max(_FEWEST_OTHER_ANSWERS, _OF_THE_RARE_ROWS * constant.error):
            return Skill.OPEN
    return Skill.NONE


def flagged_share(audit: AuditState, answers: Answers) -> float:
    """Of the audit's rows that are known not to be positive; 0 if there are none."""
    goal = audit.goal
    others = answers.labelled[audit.rows] & (goal.keys(answers.labels[audit.rows]) != goal.positive)
    return float((np.array(audit.predictions, object)[others] == goal.positive).sum() / max(others.sum(), 1))


def _flags_as_a_coin(audit: AuditState, answers: Answers, limit: float) -> bool:
    """Whether it flags so many other rows that flagging as many at random would reach the recall too."""
    return audit.goal.metric.cut_off == "lower" and flagged_share(audit, answers) >= 1 - limit


def _is_a_constant_within(audit: AuditState, answers: Answers, limit: float) -> bool:
    """Whether the model nearly always gives one class, and always giving that one would meet the limit."""
    said, counts = np.unique(audit.predictions, return_counts=True)
    if counts.max() < _NEARLY_ALL * counts.sum():
        return False
    labels = audit.goal.keys(answers.labels[audit.rows][answers.labelled[audit.rows]]).tolist()
    classes = list(dict.fromkeys([said[counts.argmax()].item(), *labels]))
    confusion = np.zeros((len(classes), len(classes)))
    confusion[:, 0] = [labels.count(one) for one in classes]
    return audit.goal.metric.of_confusion(confusion, np.array(classes, object))[0] <= limit
