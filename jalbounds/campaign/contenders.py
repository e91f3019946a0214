"""The models that a campaign can certify: the learner's, a scikit-learn estimator, or given predictions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.campaign.plan import FEWEST_FOR_TRAINING
from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, count_rows
from jalbounds.data.digests import digest
from jalbounds.data.labels.targets import exact_array


@dataclasses.dataclass(frozen=True)
class Contender:
    """A model, as far as a campaign needs to know it. Its functions take positions in the table."""

    model: Any
    name: str
    identity: str
    predict: Callable[[np.ndarray], np.ndarray]
    probabilities: Callable[[np.ndarray], np.ndarray] | None = None
    """To steer the picks by."""
    learned: tuple[list[int], list[Any]] | None = None
    """For an estimator, which is not saved: the rows and labels to fit it to again."""

    @classmethod
    def of_learner(cls, model: LearnedModel, x: np.ndarray) -> "Contender":
        identity = digest(model.weights)
        return cls(model, f"the model {identity[:8]}", identity, lambda rows: model.named(x[rows]))


class Outsider(Protocol):
    """A model of the user's."""

    @property
    def pretrained(self) -> bool:
        """Whether it, or a part of it, was fitted elsewhere."""

    def fit(self, rows: np.ndarray, labels: np.ndarray) -> Contender | None:
        """None while the labels are too few for it."""


@dataclasses.dataclass(frozen=True)
class Fixed:
    """Predictions that were made elsewhere. No label improves them, and any may have trained them."""

    contender: Contender
    pretrained: bool = True

    def fit(self, rows: np.ndarray, labels: np.ndarray) -> Contender:
        return self.contender


@dataclasses.dataclass(frozen=True)
class Refitted:
    """A scikit-learn estimator, of which each round fits a clone to the user's own rows `X`."""

    estimator: Any
    X: TableLike
    pretrained: bool

    def fit(self, rows: np.ndarray, labels: np.ndarray) -> Contender | None:
        from sklearn.base import clone
        from sklearn.utils import _safe_indexing  # Public, despite its name.

        part = functools.partial(_safe_indexing, self.X)
        try:
            model = clone(self.estimator).fit(part(rows), exact_array(labels.tolist()))
            predictions = np.asarray(model.predict(self.X)).reshape(count_rows(self.X))
        except ValueError:
            # Many need two classes, or some rows of each.
            if len(rows) < FEWEST_FOR_TRAINING or len(set(labels.tolist())) < 2:
                return None
            raise
        finite = predictions.dtype.kind != "f" or np.isfinite(predictions).all()
        require(finite, "the estimator predicts NaN or infinity for some rows")
        chances = (lambda rows: model.predict_proba(part(rows))) if hasattr(model, "predict_proba") else None
        name = f"your {type(model).__name__}"
        return Contender(
            model,
            name,
            digest(predictions.tolist()),
            predictions.__getitem__,
            chances,
            (rows.tolist(), labels.tolist()),
        )
