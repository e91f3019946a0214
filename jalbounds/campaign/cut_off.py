"""Weigh a classifier's probabilities so that its predictions suit the goal. This comes before any audit."""

import dataclasses

import numpy as np

from jalbounds.campaign import costs
from jalbounds.certify.metrics import Goal

_OTHER_SIDE = 2.0
"""For a recall, the cut minimises the audit's labels over this power of the precision; and vice versa."""
_MOST_FLAGGED, _LEAST_FOUND = 0.8, 0.2
"""For a recall, the share of other rows that may be flagged, over the goal. For a precision, the recall."""
_CUTS, _TIE, _POWERS = 256, 0.01, np.linspace(0, 1, 6)


@dataclasses.dataclass(frozen=True)
class PoolView:
    """The pool as the learner sees it: its labelled rows, each as if left out, and then some others."""

    classes: np.ndarray
    """The keys of the columns below."""
    chances: np.ndarray
    """The model's probabilities."""
    truth: np.ndarray
    """How many rows of each class a row stands for, by its label or else by its chances."""
    sample: np.ndarray
    """The positions of the rows without a label."""

    def confusion(self, predicted: np.ndarray, classes: int) -> np.ndarray:
        """By true and predicted class. The predictions are numbers, and may be of further classes."""
        counts = np.zeros((classes, classes))
        np.add.at(counts[:, : len(self.classes)], predicted, self.truth)
        return counts.T

    def predicted(self, weights: np.ndarray) -> np.ndarray:
        return (self.chances * weights[None, :]).argmax(axis=1)


def class_weights(view: PoolView, goal: Goal, factor: float) -> np.ndarray:
    """One for each class. Earlier audits found the view's risks to be too low by this `factor`."""
    metric, even = goal.metric, np.ones(len(view.classes))
    if metric.is_by_class:
        shares = view.truth.sum(axis=0).clip(1e-9)
        tried = [(shares.max() / shares) ** power for power in _POWERS]
        confusions = (view.confusion(view.predicted(one), len(even)) for one in tried)
        return tried[int(np.argmin([metric.of_confusion(one, view.classes)[0] for one in confusions]))]
    is_positive = view.classes == goal.positive
    return np.where(is_positive, np.exp(-_best_cut(view, goal, factor)), 1.0) if is_positive.any() else even


def _best_cut(view: PoolView, goal: Goal, factor: float) -> float:
    """In the log odds of the positive class against the likeliest other."""
    is_positive, logs = view.classes == goal.positive, np.log(view.chances.clip(1e-30))
    odds = logs[:, is_positive][:, 0] - logs[:, ~is_positive].max(axis=1)
    both = np.column_stack([view.truth[:, part].sum(axis=1) for part in (is_positive, ~is_positive)])
    # Rows near the top matter most where positives are rare.
    cuts = np.unique([0.0, *np.quantile(odds, 1 - np.linspace(0, 1, _CUTS) ** 2)])
    cuts = cuts[np.argsort(np.abs(cuts), kind="stable")]
    flagged, classes = (odds[None, :] > cuts[:, None]) @ both, np.array([goal.positive, None], object)
    confusions = np.stack([flagged, both.sum(axis=0) - flagged], axis=2)
    risks = np.array([goal.metric.of_confusion(one, classes)[0] for one in confusions]).clip(0, 1)
    # Most easy rows have all but the same odds, and a cut among those could flag them all.
    found, alarms = flagged[:, 0], (odds[None, :] > cuts[:, None] - _TIE) @ both[:, 1]
    found, alarms = found / max(both[:, 0].sum(), 1e-9), alarms / max(both[:, 1].sum(), 1e-9)
    allowed = {
        "lower": (cuts <= 0) & (alarms <= _MOST_FLAGGED * (goal.level or 0)),
        "higher": (cuts >= 0) & (found >= _LEAST_FOUND),
        "best": np.ones(len(cuts), bool),
    }[str(goal.metric.cut_off)] | (cuts == 0)
    gains = costs.growth(factor * risks, goal.limit(1.0), True) * allowed
    if goal.metric.cut_off == "best" or not gains.any():
        return float(cuts[np.argmin(np.where(allowed, risks, np.inf))])
    others = flagged[:, 0] / flagged.sum(axis=1).clip(1e-9) if goal.metric.cut_off == "lower" else found
    return float(cuts[np.argmax(gains * others**_OTHER_SIDE)])
