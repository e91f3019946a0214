"""Whether a model does better than always giving one answer. If not, a bound on its error is vacuous."""

import collections
import dataclasses
from typing import Any

import numpy as np

from jalbounds.core.tasks import REGRESSION, Task, as_task

_ENOUGH_DISAGREEMENTS = 12


@dataclasses.dataclass(frozen=True)
class Constant:
    """The best constant answer on some labelled rows, and how a model compares with it there."""

    answer: Any
    """The commonest class, or the median quantity."""
    error: float
    gains: np.ndarray
    """For each row, the constant's loss less the model's, times the row's weight."""

    @classmethod
    def of(
        cls, labels: np.ndarray, losses: np.ndarray, task: str | Task, weights: np.ndarray | None = None
    ) -> "Constant":
        weights = np.ones(len(labels)) if weights is None else weights
        if as_task(task) == REGRESSION:
            answer = float(np.quantile(labels.astype(float), 0.5, weights=weights, method="inverted_cdf"))
        else:
            totals: dict[Any, float] = collections.defaultdict(float)
            for label, weight in zip(labels.tolist(), weights, strict=True):
                totals[label] += weight
            answer = max(totals, key=totals.__getitem__)
        own = np.asarray(as_task(task).loss(labels, np.array(answer, labels.dtype)), float)
        return cls(answer, float(own @ weights / weights.sum()), weights * (own - losses))

    @property
    def is_beaten(self) -> bool:
        """Whether the model gains more than its losses could offset by chance."""
        return bool(self.gains.sum() > 0 and self.gains.sum() >= 2 * np.linalg.norm(self.gains.clip(max=0)))

    @property
    def is_open(self) -> bool:
        """Whether the two have differed on too few rows to tell, as happens with a rare class."""
        few = int(np.count_nonzero(self.gains)) < _ENOUGH_DISAGREEMENTS
        return not self.is_beaten and few and bool(np.sign(self.gains).sum() > -2)

    def __str__(self) -> str:
        return "always saying " + (
            f"{self.answer:g}" if isinstance(self.answer, float) else repr(self.answer)
        )
