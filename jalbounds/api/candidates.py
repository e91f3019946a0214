"""The models that `evaluate` fits, each with its bound."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jalbounds.api.labelled_pool import LabelledPool
from jalbounds.api.learner.fitting import Learner
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.units import Units
from jalbounds.certify.premises import Premise
from jalbounds.core.models.setting import Setting
from jalbounds.core.pytrees import Array, Params, Scalar
from jalbounds.core.terms.terms import Terms
from jalbounds.core.transport.blocks import map_rows
from jalbounds.data.arrays import TableLike
from jalbounds.data.labels.targets import Targets

LEARNED = "the learned model"


@dataclasses.dataclass(frozen=True, eq=False)
class FittedSetting:
    """A model of one of the paper's settings. Its `params` are for the scaled features and labels."""

    setting: Setting
    params: Params
    pool: LabelledPool = dataclasses.field(repr=False)
    scaling: Callable[[np.ndarray], np.ndarray] = dataclasses.field(repr=False)
    clips: bool

    def predict(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        """A class or a quantity for each row, as the labels gave them."""
        encoding = self.pool.encoding
        assert encoding is not None
        x = encoding.checked(X, allow_mismatch=allow_mismatch)
        return self.pool.in_user_units(self.on_core(self.scaling(x)))

    def on_core(self, x: np.ndarray) -> jax.Array:
        """For scaled rows, in the core's units."""
        predictions = _predict(self.setting, self.params, x)
        return predictions.clip(-1.0, 1.0) if self.clips else predictions


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A bound, and the model that it is about, with that model's predictions in the core's units."""

    form: str
    terms: Terms
    spent: dict[str, Scalar]
    predictions: Array
    model: LearnedModel | FittedSetting
    name: str
    aside: bool = False
    """The bound is shown, but is never the result."""
    premises: tuple[Premise, ...] = ()


def fitted(
    pool: LabelledPool, learner: Learner, rows: np.ndarray, *, like: LearnedModel | None = None
) -> LearnedModel:
    """The learner's model of these rows' labels, for features and in the core's units.

    It keeps the kernel of a model that it should be `like`. No other label reaches it, not even as a unit.
    """
    seen, classes = np.isin(np.arange(len(pool.y)), rows), tuple(range(len(pool.classes)))
    targets = Targets(pool.task, pool.y * seen, seen, classes, False)
    model = learner.fit(pool.x, targets, params=like and like.params, label_units=Units.none(1))[0]
    return model.clipped(-1.0, 1.0)


def learned(pool: LabelledPool, model: LearnedModel) -> LearnedModel:
    """A `fitted` model for the user's table and in the user's units."""
    assert pool.encoding is not None
    units = Units(np.array([pool.unit]), np.array([pool.centre / pool.unit]))
    model = dataclasses.replace(model, classes=pool.classes, encoding=pool.encoding, label_units=units)
    return model.clipped(pool.centre - pool.unit, pool.centre + pool.unit)


def distance(pool: LabelledPool, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The task's loss, which obeys the triangle inequality."""
    return np.asarray(pool.task.loss(left, right))


@jax.jit
def _predict(setting: Setting, params: Params, x: jax.Array) -> jax.Array:
    return map_rows(lambda rows: setting.predict(params, rows), x, x.shape[1])
