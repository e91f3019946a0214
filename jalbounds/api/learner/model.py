"""The model that a user takes away."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.chunks import in_chunks
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.api.learner.units import Units
from jalbounds.certify.views import folded, html_table, notebook_view
from jalbounds.core.box import Box
from jalbounds.core.checks import as_array, in_trace, is_traced, namespace, require
from jalbounds.core.models.likelihoods import ClassLikelihood, WeightedClasses
from jalbounds.core.numerics import as_float, map_blocks, matmul
from jalbounds.core.precision import float64
from jalbounds.core.pytrees import Array, Params
from jalbounds.core.staging import stage
from jalbounds.data.arrays import TableLike
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.labels.classes import exact_array
from jalbounds.data.large import Matrix
from jalbounds.learning.interpolating import INTERPOLATING, Interpolating
from jalbounds.learning.machine import Machine, Precise
from jalbounds.learning.transfer import Transferred
from jalbounds.learning.user_kernel import KernelFunction, UserKernel

_STATIC = {"static": True}
_SHOWN_COLUMNS = 8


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
    machine: Machine | Precise
    limits: Array = dataclasses.field(default_factory=lambda: np.array([-np.inf, np.inf]))
    """Predicted quantities are clipped to these."""
    outputs: tuple[int, ...] = dataclasses.field(default=(), metadata=_STATIC)
    """The shape of a label that is a vector or a field."""
    box: Box | None = None
    """If there is one, the kernel takes the coordinates in its unit cube."""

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

    def predict_gradient(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        """The derivatives of `predict`: its shape, and then one entry for each column."""
        require(not self.classes, "classes have no gradient; differentiate predict_proba with jax.grad")
        require(
            self.encoding.fills is not None,
            "a gradient needs columns that are all numbers, with none left out",
        )
        x = self.features(X, allow_mismatch)[:]
        found = self._on_rows(_gradients, x)[:, :, : x.shape[1]] * self.label_units.scale[None, :, None]
        stretch = self.units.scale[None, :] if self.box is None else self.box.stretch(x)
        found = found / (stretch + (stretch == 0))[:, None, :]
        return found.reshape(len(x), *self.outputs, x.shape[1])

    @property
    def importances(self) -> dict[str, float]:
        """Each used column's share in the model, by name or position, the largest first."""
        return self.encoding.by_column(
            np.asarray(self.machine.run(Machine.importances), float)[: len(self.units.scale)]
        )

    @property
    def params(self) -> Params:
        """The kernel's parameters `θ`, as `learn` takes them."""
        machine, width = self.machine, len(self.units.scale)
        if isinstance(machine, Machine):
            return machine.kernel.params_for(width)
        rivals = machine.rival.kernel.params_for(width) if machine.rival else {}
        return rivals | {INTERPOLATING: machine.kernel.params_for(width)}

    @property
    def kernel(self) -> KernelFunction | None:
        """Your own kernel with its learned parameters, or None for the default kernel."""
        kernel = self.machine.kernel
        is_users = isinstance(getattr(kernel, "inner", kernel), UserKernel)
        return self.machine.run(_users_function) if is_users else None

    @property
    def trust(self) -> float:
        """The weight of a source's model in this one: about 1 if its labels hold here, and 0 with none."""
        kernel = self.machine.kernel
        return float(kernel.params["trust"].sum()) if isinstance(kernel, Transferred) else 0.0

    @property
    def class_weights(self) -> dict[Any, float]:
        """`predict` gives the class whose probability times its weight is largest. A goal sets these."""
        likelihood, weights = self.machine.likelihood, dict.fromkeys(self.classes, 1.0)
        if isinstance(likelihood, WeightedClasses):
            pairs = zip(np.asarray(likelihood.classes, int), np.exp(likelihood.log_weights), strict=True)
            weights |= {self.classes[number]: float(weight) for number, weight in pairs if number >= 0}
        return weights

    @property
    def noise(self) -> np.ndarray:
        """The standard deviation of a quantity's noise, as it was learned: all but 0 for exact labels."""
        require(not self.classes, "classes have no standard deviation; predict_proba gives their uncertainty")
        return self._in_label_units(self.machine.run(_noise))[0]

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
            quantities = self.label_units.undo(found).clip(self.limits[0], self.limits[1])
            return quantities.reshape(len(x), *self.outputs)
        names = exact_array(list(self.classes))
        if not is_traced(found) and not np.isnan(found).any():
            return names[found.astype(int)]
        numbers = names.dtype.kind in "fiub" and (names.astype(jnp.result_type(float)) == names).all()
        require(numbers, "these classes are no floats, so a traced model cannot name them; use predict_proba")
        return jnp.where(jnp.isnan(found), jnp.nan, as_float(names)[jnp.nan_to_num(found).astype(int)])

    def probabilities(self, x: Matrix) -> Any:
        """`predict_proba`, for features."""
        count = len(self.classes)
        found = self._on_rows(lambda machine, rows, real: _probabilities(machine, rows, real, count), x)
        return found / found.sum(axis=1, keepdims=True)

    def deviations(self, x: Matrix) -> Any:
        """`predict_std`, for features."""
        return self._in_label_units(self._on_rows(Machine.uncertainty, x, with_covariance=True))

    def _in_label_units(self, sizes: Array) -> Any:
        sizes = sizes if is_traced(sizes) else np.asarray(sizes, float)
        scale = self.label_units.scale[None, :]
        return (sizes.reshape(len(sizes), scale.size) * scale).reshape(len(sizes), *self.outputs)

    def in_kernel_units(self, x: Any) -> Array:
        """Features as the machine takes them."""
        return self.units(x if self.box is None else self.box.to_cube(x))

    def check_finite(self) -> None:
        weights = as_array(self.machine.weights)
        require(
            namespace(weights).isfinite(weights).all(),
            "the kernel cannot be factorised in this precision; enable float64 in JAX, and check that a "
            "kernel of your own is finite and positive semi-definite, and smooth if there are gradients",
        )

    @property
    def weights(self) -> np.ndarray:
        """The centres' weights."""
        return np.asarray(self.machine.weights)

    def weighted(self, weights: np.ndarray) -> "LearnedModel":
        """The same classifier, with these `class_weights` in the order of its classes."""
        old = self.machine.likelihood
        assert isinstance(old, ClassLikelihood) and isinstance(self.machine, Machine)
        logs = np.log(weights)[np.asarray(old.classes, int)].astype(old.calibration.dtype)  # type: ignore[union-attr]
        machine = dataclasses.replace(
            self.machine, likelihood=WeightedClasses(old.calibration, old.classes, logs)
        )
        return dataclasses.replace(self, machine=machine)

    def clipped(self, lowest: float, highest: float) -> "LearnedModel":
        """The same model, with its predicted quantities kept within a range."""
        return dataclasses.replace(self, limits=np.array([lowest, highest]))

    @one_blas_thread()
    def _on_rows(self, function: Callable[..., jax.Array], x: Any, *, with_covariance: bool = False) -> Any:
        """`function` takes a machine, rows, a mask of those that count, and any covariance."""

        def more(machine: Machine) -> tuple:
            return (machine.covariance(),) if with_covariance else ()

        def on_the_host(machine: Machine) -> np.ndarray:
            machine, known = jax.device_put(machine), more(machine)
            return in_chunks(lambda *chunk: function(machine, *chunk, *known), self.in_kernel_units, x)

        if in_trace() or is_traced(self, x):
            rows = self.in_kernel_units(x[:])
            return self.machine.run(lambda machine, rows: function(machine, rows, None, *more(machine)), rows)
        # Results stay in float64 if the machine computes in it.
        is_precise = isinstance(self.machine, Precise) and not self.machine.rival
        with float64() if is_precise else contextlib.nullcontext():
            return np.asarray(self.machine.run(on_the_host), float)

    def _repr_html_(self) -> str | None:
        """None, so that a notebook shows the plain text, for several models in one or for traced ones."""
        if is_traced(self) or self.weights.ndim != 2:
            return None
        weights = [(name, f"{weight:.3g}") for name, weight in self.class_weights.items()]
        shares = [(name, f"{share:.0%}") for name, share in list(self.importances.items())[:_SHOWN_COLUMNS]]
        return notebook_view(
            repr(self).strip("<>"),
            html_table(("column", "share in the model"), shares),
            folded("Classes", html_table(("class", "weight on its probability"), weights))
            if weights
            else None,
        )

    def __repr__(self) -> str:
        kind = f"{len(self.classes)} classes" if self.classes else "a quantity"
        kind = f"{math.prod(self.outputs)} quantities" if self.outputs else kind
        return f"<LearnedModel of {kind}, from {self.encoding.width} columns>"


@stage(static=1)
def _probabilities(machine: Machine, x: Array, real: Array | None, n_classes: int) -> jax.Array:
    assert isinstance(machine.likelihood, ClassLikelihood)
    likelihood = machine.likelihood
    return map_blocks(lambda rows: class_probabilities(likelihood, machine.scores(rows), n_classes), x, real)


@stage(static=1)
def class_probabilities(likelihood: ClassLikelihood, scores: Array, n_classes: int) -> jax.Array:
    """A column for each class, in place of one for each of the machine's outputs."""
    chances = likelihood.uncertainty(scores, jnp.ones(len(scores)))
    return matmul(chances, jax.nn.one_hot(likelihood.classes.astype(int), n_classes))


@stage()
def _gradients(machine: Machine, x: Array, real: Array | None) -> jax.Array:
    """`(rows, outputs, columns)`. A prediction depends on its own row alone, so all rows can move at once."""

    def predict(rows: jax.Array) -> jax.Array:
        return machine.predict(rows, real)

    def along(direction: jax.Array) -> jax.Array:
        change = jax.jvp(predict, (as_float(x),), (jnp.broadcast_to(direction, x.shape),))[1]
        return change.reshape(len(x), -1)

    return jnp.moveaxis(jax.lax.map(along, jnp.eye(x.shape[1])), 0, 2)


@stage()
def _noise(machine: Machine) -> jax.Array:
    """For a label in the middle of the others."""
    likelihood = dataclasses.replace(
        machine.likelihood, calibration=jnp.ones_like(machine.likelihood.calibration)
    )
    return likelihood.uncertainty(0 * machine.weights[:1], jnp.full(1, machine.kernel.noise))


def _users_function(machine: Machine) -> KernelFunction:
    kernel: Any = (
        machine.kernel.learned if isinstance(machine.kernel, Interpolating | Transferred) else machine.kernel
    )
    return kernel.function
