"""Check the labels that a campaign is given in Python."""

import dataclasses

import numpy as np

from jalbounds.certify.metrics import Goal
from jalbounds.core.tasks import CLASSIFICATION
from jalbounds.data.labels.rules import infer_task, rule_for
from jalbounds.data.labels.tags import several_classes_message


def with_task(goal: Goal, labels: np.ndarray) -> Goal:
    """With a goal below 1, only fractions among the first labels make a regression."""
    if goal.task or not len(seen := labels[np.not_equal(labels, np.array(None))]):
        return goal
    return dataclasses.replace(goal, task=infer_task(seen, whole=CLASSIFICATION).name)


def in_classes(
    labels: np.ndarray, known: np.ndarray, task: str | None, classes: list[str] | None
) -> np.ndarray:
    """`labels`, with one spelling for each class. One that is none of the stated `classes` is refused."""
    label_rule = rule_for(task)
    if classes and (strays := set(label_rule.keys(labels)) - {None, *classes}):
        raise ValueError(f"the label {min(strays)!r} is none of the classes that you stated")
    # A label such as `bill;refund` may show what it is only beside those of earlier rounds.
    old, new = ([label for label in some.tolist() if isinstance(label, str)] for some in (known, labels))
    if (found := label_rule.naming_several(old + new)) and (
        labels is known or not label_rule.naming_several(old)
    ):
        raise ValueError(several_classes_message(found, "a row"))
    return label_rule.respelled(labels, known)
