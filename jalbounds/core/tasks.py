"""What a label is. A task knows its loss, and the likelihood that gives its targets and predictions."""

import abc
import dataclasses
from typing import ClassVar

from jalbounds.core.checks import check_choice, check_count, namespace, require
from jalbounds.core.models.likelihoods import ClassLikelihood, Likelihood
from jalbounds.core.models.quantities import QuantityLikelihood
from jalbounds.core.pytrees import Array


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A hashable value, and so a static argument under `jit`."""

    name: ClassVar[str]
    """As users state it, and as files store it."""
    risk_name: ClassVar[str]
    """The mean of `loss`, in words."""
    max_loss: ClassVar[float | None]
    """None if only the user can know it."""
    audit_method: ClassVar[str]
    """The tightest method of `audit_bound` that holds for `loss`."""
    follows_clusters: ClassVar[bool]
    """Whether rows of one cluster tend to share a label, so that unlabelled rows teach the learner."""
    may_be_exact: ClassVar[bool] = False
    """Whether labels can be a smooth function of the rows, which the learner should then interpolate."""

    @abc.abstractmethod
    def loss(self, predictions: Array, labels: Array) -> Array:
        """For each row. It obeys the triangle inequality, and takes NumPy or JAX arrays."""

    @abc.abstractmethod
    def likelihood(self, y: Array, real: Array) -> Likelihood:
        """The targets and predictions that suit the `real` of the labels `y`."""

    @abc.abstractmethod
    def is_label(self, y: Array) -> Array:
        """Which of these numbers are labels of this task."""

    @abc.abstractmethod
    def with_classes(self, n_classes: int | None) -> "Task":
        """The same task, with the static size that its likelihood needs."""

    @property
    def classes(self) -> tuple[int, ...]:
        """The numbers that stand for its classes, if it has any."""
        return ()


@dataclasses.dataclass(frozen=True)
class Classification(Task):
    """A label is one of some classes."""

    name = "classification"
    risk_name = "error rate"
    max_loss = 1.0
    audit_method = "binomial"
    follows_clusters = True

    n_classes: int = 0
    """Classes are numbered from 0 to one less than this. It is 0 until `with_classes` states it."""

    def loss(self, predictions: Array, labels: Array) -> Array:
        return 1.0 * (predictions != labels)

    def likelihood(self, y: Array, real: Array) -> Likelihood:
        return ClassLikelihood.of(y, real, max(self.n_classes, 2))

    def is_label(self, y: Array) -> Array:
        return (y >= 0) & (y < self.n_classes) & (y == namespace(y).floor(y))

    def with_classes(self, n_classes: int | None) -> Task:
        require(n_classes is not None, "traced classes need a static size: pass n_classes")
        check_count("n_classes", n_classes)
        return Classification(int(n_classes or 0))

    @property
    def classes(self) -> tuple[int, ...]:
        return tuple(range(self.n_classes))


@dataclasses.dataclass(frozen=True)
class Regression(Task):
    """A label is a quantity."""

    name = "regression"
    risk_name = "mean absolute error"
    max_loss = None
    audit_method = "betting"
    follows_clusters = False
    may_be_exact = True

    def loss(self, predictions: Array, labels: Array) -> Array:
        return namespace(predictions, labels).abs(predictions - labels)

    def likelihood(self, y: Array, real: Array) -> Likelihood:
        return QuantityLikelihood.of(y, real)

    def is_label(self, y: Array) -> Array:
        return namespace(y).isfinite(y)

    def with_classes(self, n_classes: int | None) -> Task:
        return self


CLASSIFICATION, REGRESSION = Classification(), Regression()
TASKS = {task.name: task for task in (CLASSIFICATION, REGRESSION)}


def as_task(task: str | Task) -> Task:
    """The task itself, or the one of this name."""
    if isinstance(task, Task):
        return task
    check_choice("task", task, TASKS)
    return TASKS[task]
