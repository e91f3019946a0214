"""The goals that a campaign can certify. Each is a risk from 0 to 1, or one less such a risk."""

import math
import numbers
import typing
from typing import Annotated, Literal

import msgspec
import numpy as np

from jalbounds.core.checks import check_choice, require

MetricName = Literal["error", "recall", "precision", "f1", "balanced-error"]
METRIC_NAMES = typing.get_args(MetricName)
MAE = "mae"
"""Another name for the error of a regression."""

SCORES = {"recall": "recall", "precision": "precision", "f1": "F1 score"}
"""The metrics of one class, in words. More of them is better."""
# The bets on a balanced error go by the rarest class so far, which wastes some of the others.
_BALANCED_YIELD = 0.6


class Goal(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What is to be shown of a model. Classes are given by their keys."""

    metric: MetricName
    level: Annotated[float, msgspec.Meta(gt=0)]
    positive: str | None
    task: Literal["classification", "regression"] | None
    """None until a label shows it."""
    max_loss: Annotated[float, msgspec.Meta(gt=0)] | None

    @classmethod
    def of(
        cls, metric: str, level: float, positive: str | None, task: str | None, max_loss: float | None
    ) -> "Goal":
        """Refuse a goal that says nothing, or whose parts do not go together."""
        check_choice("metric", metric, (*METRIC_NAMES, MAE))
        for name, value in (("goal", level), ("max_loss", 1 if max_loss is None else max_loss)):
            is_positive = isinstance(value, numbers.Real) and 0 < float(value) < math.inf
            require(is_positive, f"{name} must be a positive number, got {value!r}")
        implied = "regression" if metric == MAE else None if metric == "error" else "classification"
        require(task is None or implied in (None, task), f"the metric {metric} does not go with {task}")
        task = task or implied or ("regression" if max_loss or level >= 1 else None)
        require(not max_loss or task == "regression", "max_loss is for regression; leave it out")
        if metric in SCORES:
            require(positive is not None, f"{metric} needs the class to find: pass positive= or --positive")
        else:
            require(positive is None, f"the metric {metric} has no positive class; leave that out")
        require(
            task != "classification" or level < 1,
            f"a goal of {level:g} is no rate below 1; for {level:g}% pass {level / 100:g}",
        )
        require(level < (max_loss or math.inf), f"every model meets a goal of {level:g}, given that max_loss")
        name = "error" if metric == MAE else metric
        return cls(name, float(level), positive, task, max_loss and float(max_loss))  # type: ignore[arg-type]

    @property
    def is_score(self) -> bool:
        """Whether more is better, so that its bound is a lower one."""
        return self.metric in SCORES

    @property
    def name(self) -> str:
        if self.is_score:
            return f"{SCORES[self.metric]} for {self.positive!r}"
        plain = "mean absolute error" if self.task == "regression" else "error rate"
        return plain if self.metric == "error" else "balanced error"

    def is_like(self, other: "Goal") -> bool:
        """Whether the two differ at most in their level."""
        return msgspec.structs.replace(self, level=other.level) == other

    def limit(self, scale: float) -> float:
        """The goal as a risk, where `scale` is the largest loss."""
        return 1 - self.level if self.is_score else self.level / scale

    def shown(self, risk: float, scale: float) -> float:
        """A risk in the metric's own terms."""
        return self.level if risk == self.limit(scale) else 1 - risk if self.is_score else risk * scale

    def needs_label(self, predicted: np.ndarray) -> np.ndarray:
        """Precision is decided on the rows that are predicted positive."""
        return predicted == self.positive if self.metric == "precision" else np.ones(predicted.shape, bool)

    def outcomes(self, truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss `ℓ` and weight `w`. The risk is E[w·ℓ]/E[w], for the balanced error by class."""
        if self.task == "regression":
            return np.abs(truth - predicted).astype(float), np.ones(len(truth))
        if not self.is_score:
            wrong = 1.0 * (truth != predicted)
            return wrong, np.ones(wrong.shape)
        real, claimed = np.broadcast_arrays(
            1.0 * (truth == self.positive), 1.0 * (predicted == self.positive)
        )
        return 1.0 * (real != claimed), {"recall": real, "precision": claimed, "f1": real + claimed}[
            self.metric
        ]

    def of_confusion(self, counts: np.ndarray, classes: np.ndarray) -> tuple[float, float, float]:
        """From rows by true and predicted class: the risk, the mean weight, and the share to label."""
        losses, weights = self.outcomes(classes[:, None], classes[None, :])
        shares = counts / counts.sum()
        if self.metric == "balanced-error":
            sizes = shares.sum(axis=1)
            risk = np.mean((shares * losses).sum(axis=1)[sizes > 0] / sizes[sizes > 0])
            return float(risk), float(_BALANCED_YIELD * np.count_nonzero(sizes) * sizes[sizes > 0].min()), 1.0
        weight, asked = float(np.sum(shares * weights)), float(shares.sum(axis=0) @ self.needs_label(classes))
        return float(np.sum(shares * weights * losses) / weight) if weight else 1.0, weight, asked
