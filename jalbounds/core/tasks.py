"""What a label is. A task knows its loss, and how a model's scores stand for labels."""

import abc
import dataclasses
from typing import ClassVar

from jalbounds.core.checks import check_choice, namespace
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

    @abc.abstractmethod
    def loss(self, predictions: Array, labels: Array) -> Array:
        """For each row. It obeys the triangle inequality, and takes NumPy or JAX arrays."""


@dataclasses.dataclass(frozen=True)
class Classification(Task):
    """A label is one of some classes."""

    name = "classification"
    risk_name = "error rate"
    max_loss = 1.0
    audit_method = "binomial"

    def loss(self, predictions: Array, labels: Array) -> Array:
        return 1.0 * (predictions != labels)


@dataclasses.dataclass(frozen=True)
class Regression(Task):
    """A label is a quantity."""

    name = "regression"
    risk_name = "mean absolute error"
    max_loss = None
    audit_method = "betting"

    def loss(self, predictions: Array, labels: Array) -> Array:
        return namespace(predictions, labels).abs(predictions - labels)


CLASSIFICATION, REGRESSION = Classification(), Regression()
TASKS = {task.name: task for task in (CLASSIFICATION, REGRESSION)}


def as_task(task: str | Task) -> Task:
    """The task itself, or the one of this name."""
    if isinstance(task, Task):
        return task
    check_choice("task", task, TASKS)
    return TASKS[task]
