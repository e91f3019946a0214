"""The models that `evaluate` fits, each with its bound."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jalbounds.api.labelled_pool import LabelledPool
from jalbounds.api.learner.geometry import Geometry
from jalbounds.api.learner.machine import Machine
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.training import train
from jalbounds.certify.premises import Premise
from jalbounds.core.models.setting import Setting
from jalbounds.core.pytrees import Array, Params, Scalar
from jalbounds.core.terms.terms import Terms
from jalbounds.core.transport.blocks import map_rows
from jalbounds.data.arrays import TableLike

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
    pool: LabelledPool, geometry: Geometry, rows: np.ndarray, seed: int, *, like: Machine | None = None
) -> Machine:
    """The learner's model of these rows' labels. It keeps the kernel of a model that it should be `like`."""
    rows, params = np.unique(rows), None if like is None else like.kernel.params
    machine = train(
        geometry, pool.x[rows], pool.y[rows], pool.task, np.random.default_rng(seed), params=params
    ).machine
    return machine if pool.classes else dataclasses.replace(machine, lowest=-1.0, highest=1.0)


def learned(pool: LabelledPool, machine: Machine) -> LearnedModel:
    """A `fitted` machine in the user's units."""
    assert pool.encoding is not None
    if not pool.classes:
        lowest, centre, highest = pool.in_user_units(np.array([-1.0, machine.centre, 1.0])).tolist()
        unit = machine.unit * pool.unit
        machine = dataclasses.replace(machine, centre=centre, unit=unit, lowest=lowest, highest=highest)
    return LearnedModel(pool.task, pool.classes, pool.encoding, machine)


def distance(pool: LabelledPool, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The 0/1 loss or the absolute error. Both obey the triangle inequality."""
    return 1.0 * (left != right) if pool.classes else np.abs(left - right)


@jax.jit
def _predict(setting: Setting, params: Params, x: jax.Array) -> jax.Array:
    return map_rows(lambda rows: setting.predict(params, rows), x, x.shape[1])
