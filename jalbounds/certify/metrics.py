"""The metrics that a campaign can certify, and a goal for one. docs/extending.md shows how to add one."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec
import numpy as np

from jalbounds.core.checks import check_choice, require
from jalbounds.core.tasks import CLASSIFICATION, REGRESSION, Task, as_task
from jalbounds.data.labels.rules import rule_for

Positive = Annotated[float, msgspec.Meta(gt=0)]
Scope = Literal["new", "table"]
"""A goal is for a model on new rows, or for the final labels of one table."""


@dataclasses.dataclass(frozen=True)
class FinalLabels:
    """How many rows a table has and, by their keys, how many labels of each class."""

    rows: int
    given: Mapping[Any, int]
    """Those that people gave."""
    filled: Mapping[Any, int]

    def count(self, key: Any) -> int:
        return self.given.get(key, 0) + self.filled.get(key, 0)


@dataclasses.dataclass(frozen=True)
class Metric:
    """A risk E[w·ℓ]/E[w] of rows with a loss ℓ and a weight w, or one less such a risk.

    Labels and predictions reach its methods as arrays of their keys, which broadcast against each other.
    """

    positive: str | None = None
    """The key of the class that it is about, if it `has_positive`."""
    tolerance: float | None = None
    """The error beyond which a quantity is missed, for the metric that counts misses."""

    name: ClassVar[str]
    """As users state it, and as files store it."""
    words: ClassVar[str]
    """As sentences name it. It may hold `{positive}` and `{tolerance}`."""
    task: ClassVar[Task] = CLASSIFICATION
    is_score: ClassVar[bool] = False
    """Whether it is one less the risk, so that more is better and its bound is a lower one."""
    has_positive: ClassVar[bool] = False
    usual_weight: ClassVar[float] = 1.0
    """A guess at the mean weight, for the forecast before the first label."""
    is_binary: ClassVar[bool] = True
    """Whether every loss is 0 or 1. This sizes the bets."""
    is_mean_loss: ClassVar[bool] = False
    """Whether it is the plain mean of the task's loss, which can be compared with a constant's row by row."""
    is_by_class: ClassVar[bool] = False
    """Whether the risk is taken within each class, and then averaged over the classes."""
    cut_off: ClassVar[str | None] = None
    """Whether a goal makes the learner's cut-off `lower`, `higher` or the `best` for it. None leaves it."""
    screens: ClassVar[bool] = False
    """Whether in one table only the positives that people saw count as found."""
    instead: ClassVar[str] = "Aim at another metric instead."
    """The advice if a constant answer meets the goal as well as the model does."""

    def outcomes(self, truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss and weight. As shares of the largest loss, ℓ and w·ℓ must lie in [0, 1]."""
        losses = np.asarray(self.task.loss(predicted, truth), float)
        return losses, np.ones(losses.shape)

    @property
    def max_loss(self) -> float | None:
        """None if only the user can know it."""
        return self.task.max_loss

    @property
    def finds_tolerance(self) -> bool:
        """Whether the audit's own errors set the tolerance."""
        return False

    def expected_losses(self, deviations: np.ndarray) -> np.ndarray:
        """For quantities whose errors are normal, with these standard deviations."""
        return (2 / np.pi) ** 0.5 * deviations

    def needs_label(self, predicted: np.ndarray) -> np.ndarray:
        """False where the prediction alone shows that the row's weight is 0."""
        return np.ones(predicted.shape, bool)

    def of_confusion(self, counts: np.ndarray, classes: np.ndarray) -> tuple[float, float]:
        """The risk and the mean weight, from the rows counted by their true and their predicted class."""
        losses, weights = self.outcomes(classes[:, None], classes[None, :])
        total = float(np.sum(counts * weights))
        return float(np.sum(counts * weights * losses) / total) if total else 1.0, total / counts.sum()

    def of_table(self, left: float, labels: FinalLabels) -> float:
        """Its worst value for a table whose filled labels have weighted losses that add up to `left`."""
        raise ValueError(f"the metric {self.name} does not go with the scope table")

    def most_set_aside(self, level: float | None) -> int:
        """More rows than audits of this goal will need, even if few rows have any weight."""
        return 50_000

    def __str__(self) -> str:
        return self.words.format(positive=repr(self.positive), tolerance=self.tolerance)


class ErrorRate(Metric):
    name, words, is_mean_loss = "error", CLASSIFICATION.risk_name, True
    instead = (
        "For a rare class, aim at its recall (--metric recall --positive CLASS, or metric= and positive=), "
        "or set a lower goal."
    )

    def most_set_aside(self, level: float | None) -> int:
        return max(2000, int(200 / (level or 1)))

    def of_table(self, left: float, labels: FinalLabels) -> float:
        return left / labels.rows


class MeanAbsoluteError(Metric):
    name, words, is_mean_loss = "error", REGRESSION.risk_name, True
    task, is_binary, instead = REGRESSION, False, "Set a lower goal."
    of_table = ErrorRate.of_table


class MissRate(Metric):
    """The share of quantities that are off by more than the tolerance. With none, only skips are misses."""

    name, words = "misses", "share of errors above {tolerance:.12g}"
    task, max_loss, instead = REGRESSION, 1.0, "Set a smaller tolerance."
    most_set_aside, of_table = ErrorRate.most_set_aside, ErrorRate.of_table

    @property
    def finds_tolerance(self) -> bool:
        return self.tolerance is None

    def outcomes(self, truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors, weights = super().outcomes(truth, predicted)
        return 1.0 - (errors <= (self.tolerance or np.inf)), weights

    def expected_losses(self, deviations: np.ndarray) -> np.ndarray:
        from scipy.special import erfc

        return erfc((self.tolerance or np.inf) / np.maximum(2**0.5 * deviations, 1e-300))


class BalancedError(Metric):
    name, words, is_by_class = "balanced-error", "balanced error", True
    usual_weight, cut_off, instead = 0.3, "best", "Set a lower goal."

    def of_confusion(self, counts: np.ndarray, classes: np.ndarray) -> tuple[float, float]:
        sizes = counts.sum(axis=1)
        errors, sizes = (sizes - counts.diagonal())[sizes > 0], sizes[sizes > 0]
        # The bets go by the rarest class so far, which wastes about 40% of the others' worth.
        return float(np.mean(errors / sizes)), float(0.6 * len(sizes) * sizes.min() / sizes.sum())

    def of_table(self, left: float, labels: FinalLabels) -> float:
        """At worst, all errors fall on the smallest of the classes that people gave."""
        sizes = [max(given, labels.count(key) - left) for key, given in labels.given.items()]
        smallest = min(sizes, default=0)
        return min(left / (len(sizes) * smallest), 1.0) if smallest else float(left > 0)


class ClassScore(Metric):
    """A score for the class `positive` against all others. Its loss is 1 where the two are confused."""

    is_score, has_positive, usual_weight = True, True, 0.1
    instead = "Aim at the recall of the rarer class instead."

    def weights(self, is_positive: np.ndarray, is_flagged: np.ndarray) -> np.ndarray:
        """From 1 or 0 for each row: whether its label is `positive`, and whether its prediction is."""
        raise NotImplementedError

    def outcomes(self, truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        real, flagged = np.broadcast_arrays(
            1.0 * (truth == self.positive), 1.0 * (predicted == self.positive)
        )
        return 1.0 * (real != flagged), self.weights(real, flagged)


class Recall(ClassScore):
    name, words, cut_off, screens = "recall", "recall for {positive}", "lower", True

    def weights(self, is_positive: np.ndarray, is_flagged: np.ndarray) -> np.ndarray:
        return is_positive

    def of_table(self, left: float, labels: FinalLabels) -> float:
        found = labels.given.get(self.positive, 0)
        return found / (found + left) if found + left else 1.0


class Precision(ClassScore):
    name, words, cut_off = "precision", "precision for {positive}", "higher"

    def weights(self, is_positive: np.ndarray, is_flagged: np.ndarray) -> np.ndarray:
        return is_flagged

    def needs_label(self, predicted: np.ndarray) -> np.ndarray:
        return predicted == self.positive

    def of_table(self, left: float, labels: FinalLabels) -> float:
        flagged = labels.count(self.positive)
        return max(flagged - left, 0) / flagged if flagged else 0.0


class F1(ClassScore):
    name, words, cut_off, usual_weight = "f1", "F1 score for {positive}", "best", 0.2

    def weights(self, is_positive: np.ndarray, is_flagged: np.ndarray) -> np.ndarray:
        return is_positive + is_flagged

    def of_table(self, left: float, labels: FinalLabels) -> float:
        """At worst, every error is a false alarm."""
        right = 2 * max(labels.count(self.positive) - left, labels.given.get(self.positive, 0))
        return right / (right + left) if right else 0.0


METRICS: list[type[Metric]] = [ErrorRate, MeanAbsoluteError, Recall, Precision, F1, BalancedError, MissRate]
"""Metrics of different tasks may share a name. The first of them stands in until the task is known."""
_ALIASES = {"mae": MeanAbsoluteError}


def metrics_named(name: str) -> list[type[Metric]]:
    """One for each task that has a metric of this name."""
    check_choice("metric", name, (*dict.fromkeys(kind.name for kind in METRICS), *_ALIASES))
    return [_ALIASES[name]] if name in _ALIASES else [kind for kind in METRICS if kind.name == name]


@dataclasses.dataclass(frozen=True)
class Goal:
    """What is to be shown of a model."""

    metric_name: str = "error"
    level: Positive | None = None
    """None until the user sets one."""
    positive: str | None = None
    task: str | None = None
    """None until a label shows it."""
    max_loss: Positive | None = None
    tolerance: Positive | None = None
    scope: Scope = "new"

    @classmethod
    def of(
        cls,
        metric: str,
        level: float | None,
        positive: str | None,
        task: str | None,
        max_loss: float | None,
        tolerance: float | None = None,
    ) -> "Goal":
        """Refuse a goal that says nothing, or whose parts do not go together."""
        if tolerance is not None:
            require(
                metric in (MeanAbsoluteError.name, MissRate.name), f"a tolerance does not go with {metric}"
            )
            require(task in (None, REGRESSION.name), f"a tolerance is for quantities, and not for {task}")
            require(max_loss is None, "with a tolerance the goal is a share of misses; leave max_loss out")
            metric = MissRate.name
        kinds = metrics_named(metric)
        for name, value in (("goal", level), ("max_loss", max_loss), ("tolerance", tolerance)):
            is_positive = isinstance(value, numbers.Real) and 0 < float(value) < math.inf
            require(value is None or is_positive, f"{name} must be a positive number, got {value!r}")
        kinds = [kind for kind in kinds if task is None or kind.task == as_task(task)]
        require(bool(kinds), f"the metric {metric} does not go with {task}")
        if len(kinds) > 1 and (max_loss or (level or 0) >= 1):
            kinds = [kind for kind in kinds if kind.task.max_loss is None]
        kind = kinds[0]
        largest = kind().max_loss
        require(not (max_loss and largest), "max_loss is for regression; leave it out")
        if kind.has_positive:
            require(positive is not None, f"{metric} needs the class to find: pass positive= or --positive")
        else:
            require(positive is None, f"the metric {metric} has no positive class; leave that out")
        if level and level >= (largest or math.inf):
            raise ValueError(f"a goal of {level:g} is no rate below 1; for {level:g}% pass {level / 100:g}")
        if level and level >= (max_loss or math.inf):
            raise ValueError(f"every model meets a goal of {level:g}, given that max_loss")
        task = kind.task.name if len(kinds) == 1 else None
        return cls(
            kind.name,
            level and float(level),
            positive,
            task,
            max_loss and float(max_loss),
            tolerance and float(tolerance),
        )

    def __post_init__(self) -> None:
        require(self._kind is not None, f"the metric {self.metric_name} does not go with {self.task}")

    @property
    def _kind(self) -> Any:
        kinds = metrics_named(self.metric_name)
        return next((kind for kind in kinds if self.task in (None, kind.task.name)), None)

    @functools.cached_property
    def metric(self) -> Metric:
        return self._kind(self.positive, self.tolerance)

    @property
    def largest_loss(self) -> float | None:
        """None if the task has none, and the user has stated none."""
        return self.metric.max_loss or self.max_loss

    def keys(self, labels: Any) -> np.ndarray:
        """Labels or predictions as they are compared and stored, with None for no label."""
        return np.array(rule_for(self.task).keys(labels), object)

    def for_a_table(self, scope: Any) -> "Goal":
        """Only an audit of a box finds its own tolerance."""
        check_choice("scope", scope, get_args(Scope))
        require(not self.metric.finds_tolerance, "misses need a tolerance: pass tolerance= or --tolerance")
        if scope == "table":
            self.metric.of_table(0, FinalLabels(1, {}, {}))
        return dataclasses.replace(self, scope=scope)

    @property
    def finishes_table(self) -> bool:
        return self.scope == "table"

    @property
    def screens(self) -> bool:
        return self.finishes_table and self.metric.screens

    @property
    def measured(self) -> str:
        """What the values of goals that differ only in their level are of."""
        return " ".join(
            str(part) for part in (self.scope, self.metric_name, self.positive, self.tolerance) if part
        )

    def is_met_by(self, value: float) -> bool:
        """For a value in the metric's own terms."""
        return self.level is not None and (
            value >= self.level if self.metric.is_score else value <= self.level
        )

    def is_like(self, other: "Goal") -> bool:
        """Whether the two differ at most in their level."""
        return dataclasses.replace(self, level=other.level) == other

    def limit(self, scale: float) -> float:
        """The goal as a risk, where `scale` is the largest loss. Without a level it is 0, and never met."""
        if self.level is None:
            return 0.0
        return 1 - self.level if self.metric.is_score else self.level / scale

    def shown(self, risk: float, scale: float) -> float:
        """A risk in the metric's own terms."""
        if self.level and risk == self.limit(scale):
            return self.level
        return 1 - risk if self.metric.is_score else risk * scale
