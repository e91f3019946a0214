"""The model that a user takes away."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.api.learner.units import Units
from jalbounds.core.checks import in_trace, is_traced, require
from jalbounds.core.models.likelihoods import ClassLikelihood
from jalbounds.core.numerics import BLOCK_ROWS, as_float, matmul
from jalbounds.core.pytrees import Array, Params
from jalbounds.core.staging import stage
from jalbounds.data.arrays import TableLike
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.labels.classes import exact_array
from jalbounds.data.large import Matrix, in_blocks
from jalbounds.learning.machine import Machine
from jalbounds.learning.user_kernel import KernelFunction, UserKernel

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LearnedModel:
    """What `learn` returns: a pytree of floats. Its methods take rows with the columns that it was shown.

    They raise ValueError for a column that is plainly not the table's, such as one in another unit, unless
    `allow_mismatch` is set. They warn of single rows that are unlike any in the table. Under `jit`, `grad`
    and `vmap` they give JAX arrays, in which classes are floats. Traced rows are not compared with the table.
    """

    task: str = dataclasses.field(metadata=_STATIC)
    classes: tuple[Any, ...] = dataclasses.field(metadata=_STATIC)
    """Sorted, as the columns of `predict_proba` are; empty for regression."""
    encoding: Encoding = dataclasses.field(metadata=_STATIC)
    units: Units
    label_units: Units
    machine: Machine
    limits: Array = dataclasses.field(default_factory=lambda: np.array([-np.inf, np.inf]))
    """Predicted quantities are clipped to these."""

    def predict(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        """A class or a quantity for each row, as the labels gave them."""
        return self.named(self.features(X, allow_mismatch))

    def predict_proba(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        """`(rows, classes)`: each class's probability."""
        require(bool(self.classes), "a regression has no probabilities; predict_std gives its uncertainty")
        return self.probabilities(self.features(X, allow_mismatch))

    def predict_std(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        """How far each row's label may lie from its prediction: a standard deviation, noise included."""
        require(not self.classes, "classes have no standard deviation; predict_proba gives their uncertainty")
        return self.deviations(self.features(X, allow_mismatch))

    @property
    def importances(self) -> dict[str, float]:
        """Each used column's share in the model, by name or position, the largest first."""
        return self.encoding.by_column(np.asarray(self.machine.importances(), float)[: len(self.units.scale)])

    @property
    def params(self) -> Params:
        """The kernel's parameters `θ`, as `learn` takes them."""
        return self.machine.kernel.params_for(len(self.units.scale))

    @property
    def kernel(self) -> KernelFunction | None:
        """Your own kernel with its learned parameters, or None for the default kernel."""
        kernel = self.machine.kernel
        return kernel.function if isinstance(kernel, UserKernel) else None

    def save(self, path: str | os.PathLike) -> None:
        """Write one file for `load`. It holds some of the rows, so guard it as you guard them."""
        from jalbounds.api.learner.storage import save

        save(self, path)

    def features(self, X: TableLike, allow_mismatch: bool = False) -> Any:
        """The rows as a matrix of numbers, which is what the methods below take."""
        if not is_traced(X):
            return self.encoding.read(X, allow_mismatch=allow_mismatch)
        x, fills = as_float(X), self.encoding.fills
        if fills is None:
            raise ValueError("traced rows need a model whose columns are all numbers, with none left out")
        require(x.shape[1:] == fills.shape, f"X must have shape (rows, {len(fills)}), got shape {x.shape}")
        return jnp.where(jnp.isnan(x), fills[None, :], x)

    def named(self, x: Matrix) -> Any:
        """`predict`, for features."""
        found = self._on_rows(Machine.predict, x)
        if not self.classes:
            return self.label_units.undo(found).clip(self.limits[0], self.limits[1])
        names = exact_array(list(self.classes))
        if not is_traced(found) and not np.isnan(found).any():
            return names[found.astype(int)]
        numbers = names.dtype.kind in "fiub" and (names.astype(jnp.result_type(float)) == names).all()
        require(numbers, "these classes are no floats, so a traced model cannot name them; use predict_proba")
        return jnp.where(jnp.isnan(found), jnp.nan, as_float(names)[jnp.nan_to_num(found).astype(int)])

    def probabilities(self, x: Matrix) -> Any:
        """`predict_proba`, for features."""
        found = self._on_rows(_probabilities, x, len(self.classes))
        return found / found.sum(axis=1, keepdims=True)

    def deviations(self, x: Matrix) -> Any:
        """`predict_std`, for features."""
        return self._on_rows(Machine.uncertainty, x, self.machine.covariance()) * self.label_units.scale[0]

    @property
    def weights(self) -> np.ndarray:
        """The centres' weights. A stored audit knows its model by a digest of them."""
        return np.asarray(self.machine.weights)

    def clipped(self, lowest: float, highest: float) -> "LearnedModel":
        """The same model, with its predicted quantities kept within a range."""
        return dataclasses.replace(self, limits=np.array([lowest, highest]))

    @one_blas_thread()
    def _on_rows(self, function: Callable[..., jax.Array], x: Any, *more: Any) -> Any:
        """Concrete rows go in blocks of one size, which compile once and always round alike."""
        if in_trace() or is_traced(self, x):
            return function(self.machine, self.units(x[:]), *more)
        machine, started = jax.device_put(self.machine), []
        for rows in map(self.units, in_blocks(x)):
            for block in np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS)):
                started.append(function(machine, np.resize(block, (BLOCK_ROWS, rows.shape[1])), *more))
        return np.concatenate(started, dtype=float)[: len(x)]

    def __repr__(self) -> str:
        kind = f"{len(self.classes)} classes" if self.classes else "a quantity"
        return f"<LearnedModel of {kind}, from {self.encoding.width} columns>"


@stage(static=1)
def _probabilities(machine: Machine, x: Array, n_classes: int) -> jax.Array:
    """A column for each class, in place of one for each of the machine's outputs."""
    assert isinstance(machine.likelihood, ClassLikelihood)
    return matmul(
        machine.uncertainty(x, None), jax.nn.one_hot(machine.likelihood.classes.astype(int), n_classes)
    )
