"""The models that a campaign can certify: the learner's, a scikit-learn estimator, or given predictions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.campaign.costs import FEWEST_FOR_TRAINING, LEARNING
from jalbounds.core.checks import require
from jalbounds.core.models.likelihoods import WeightedClasses
from jalbounds.data.arrays import TableLike, count_rows
from jalbounds.data.digests import digest
from jalbounds.data.labels.classes import exact_array
from jalbounds.learning.machine import Machine
from jalbounds.learning.transfer import Transferred


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A model, as far as a campaign needs to know it. Its functions take positions in the population."""

    model: Any
    name: str
    identity: str
    predict: Callable[[np.ndarray], np.ndarray]
    probabilities: Callable[[np.ndarray], np.ndarray] | None = None
    """To steer the picks by."""
    fitted_to: tuple[list[int], list[Any]] | None = None
    """For an estimator, which is not saved: the rows and labels to fit it to again."""
    classes: tuple[Any, ...] = ()
    """Those of the columns of `probabilities`, if they are known."""

    @classmethod
    def of_learner(cls, model: LearnedModel, x: np.ndarray) -> "Predictor":
        identity = identity_of(model)
        chances = (lambda rows: model.probabilities(x[rows])) if model.classes else None
        name = f"the model {identity[:8]}"
        return cls(model, name, identity, lambda rows: model.named(x[rows]), chances, classes=model.classes)


def identity_of(model: LearnedModel) -> str:
    """The digest by which an audit knows the learner's model."""
    kernel, likelihood = model.machine.kernel, model.machine.likelihood
    parts: list[Any] = [model.weights]
    parts += (
        [kernel.source.machine.weights, kernel.params["trust"]] if isinstance(kernel, Transferred) else []
    )
    parts += [likelihood.log_weights] if isinstance(likelihood, WeightedClasses) else []
    trees = model.machine.trees if isinstance(model.machine, Machine) else None
    parts += [trees.leaves, trees.share] if trees else []
    return digest(*map(np.asarray, parts))


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Where the model to certify comes from. By default that is the learner."""

    pretrained: bool = dataclasses.field(default=False, kw_only=True)
    """Whether the model, or a part of it, was fitted elsewhere."""
    learning: float = dataclasses.field(default=LEARNING, kw_only=True)
    """The risk is taken to fall as this power of the training labels, if the model `learns`."""
    fewest: int = dataclasses.field(default=FEWEST_FOR_TRAINING, kw_only=True)
    """The labels that train before the first audit."""
    is_users: ClassVar[bool] = False
    places_points: ClassVar[bool] = False
    """Whether it learns on a box, and so asks for new points in place of rows."""
    learns: ClassVar[bool] = True
    """Whether more labels improve the model."""

    def fit(self, rows: np.ndarray, labels: np.ndarray, learned: Predictor | None) -> Predictor | None:
        """None while the labels are too few. `learned` is the learner's model of the same labels."""
        return learned


@dataclasses.dataclass(frozen=True)
class Fixed(Trainer):
    """Predictions that were made elsewhere. No label improves them, and any may have trained them."""

    predictor: Predictor
    pretrained: bool = dataclasses.field(default=True, kw_only=True)
    is_users = True
    learns = False

    def fit(self, rows: np.ndarray, labels: np.ndarray, learned: Predictor | None) -> Predictor:
        return self.predictor


@dataclasses.dataclass(frozen=True)
class Refitted(Trainer):
    """A scikit-learn estimator, of which each round fits a clone to the user's own rows `X`."""

    estimator: Any
    X: TableLike
    is_users = True

    def fit(self, rows: np.ndarray, labels: np.ndarray, learned: Predictor | None) -> Predictor | None:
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
        name, fitted_to = f"your {type(model).__name__}", (rows.tolist(), labels.tolist())
        identity, classes = digest(predictions.tolist()), tuple(getattr(model, "classes_", ()))
        return Predictor(model, name, identity, predictions.__getitem__, chances, fitted_to, classes)
