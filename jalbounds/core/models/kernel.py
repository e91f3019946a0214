"""What the learner needs of a kernel."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp

from jalbounds.core.checks import require
from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.numerics import as_float, matmul
from jalbounds.core.pytrees import Array, Params, Scalar, Tree, pytree
from jalbounds.core.tasks import Task


@pytree
class LearnerKernel(abc.ABC):
    """The prior covariance of a Gaussian process, with its noise and the prior on its parameters `θ`."""

    params: Params
    """`θ`, which is 0 at the centre of its prior."""
    least_noise: Scalar
    """As a share of the kernel's variance. It keeps a float32 factorisation from failing."""

    @abc.abstractmethod
    def points(self, x: Array) -> Tree:
        """Rows as the kernel takes them: arrays with one entry a row, which do not depend on `θ`."""

    @abc.abstractmethod
    def __call__(self, left: Tree, right: Tree) -> jax.Array:
        """The kernel's matrix between two sets of `points`, without the noise."""

    @abc.abstractmethod
    def diagonal(self, points: Tree) -> jax.Array:
        """The kernel between each point and itself."""

    @property
    @abc.abstractmethod
    def amplitude(self) -> jax.Array:
        """Its usual variance."""

    @property
    def jitter(self) -> jax.Array:
        """The part of the noise that `least_noise` adds."""
        return self.least_noise * self.amplitude

    @property
    @abc.abstractmethod
    def noise(self) -> jax.Array:
        """`σ²`, with the jitter."""

    @property
    @abc.abstractmethod
    def penalty(self) -> jax.Array:
        """The negative log density of `θ` under its prior, up to a constant."""

    @property
    @abc.abstractmethod
    def shares(self) -> jax.Array:
        """Each column's share of a squared distance. They sum to 1."""

    @abc.abstractmethod
    def coordinates(self, x: Array) -> jax.Array:
        """Rows whose Euclidean distances say which are near each other, with a total variance of about 1."""

    def expansion(self, centres: Tree, weights: Array, real: Array) -> Callable[[Tree], jax.Array]:
        """From points to `self(points, centres) @ weights`. Centres that are not `real` have no weight."""
        return lambda points: matmul(self(points, centres), weights)

    def mean(self, x: Array) -> jax.Array | float:
        """The prior's scores at these rows."""
        return 0.0

    def likelihood_for(self, task: Task, y: Array, real: Array) -> Likelihood:
        """The one whose scores the prior speaks of."""
        return task.likelihood(y, real)

    def noise_at(self, sites: Tree) -> jax.Array:
        """The noise of each observation at these sites, or one for all."""
        return self.noise

    @property
    def spans(self) -> Array:
        """How far each input reaches. Only a kernel that takes gradients as labels needs it."""
        raise NotImplementedError

    def pair(self, left: jax.Array, right: jax.Array) -> jax.Array:
        """The kernel between two single points, as its derivatives are taken."""
        return self(left[None], right[None])[0, 0]

    def with_params(self, params: Params) -> Self:
        return dataclasses.replace(self, params=params)

    @property
    def importances(self) -> jax.Array:
        """As `shares`, with 0 for a column that is not used."""
        return self.shares

    def params_for(self, width: int) -> Params:
        """`θ` without the entries of padding, for rows of this `width`."""
        return self.params

    def checked_params(self, params: Params, width: int) -> Params:
        """A user's `θ` as float arrays. It must have the form that `params_for` gives."""
        own = self.params_for(width)
        shapes = jax.tree.map(jnp.shape, own)
        try:
            params = jax.tree.map(lambda _, given: as_float(given), own, params)
        except ValueError:
            params = None
        require(jax.tree.map(jnp.shape, params) == shapes, f"params must have the shapes {shapes}")
        return params

    @property
    def takes_trees(self) -> bool:
        """Whether trees may join it, once labels are many. Users who state a kernel want only that."""
        return False

    def for_labels(self, points: Tree, real: Array, targets: Array, free_outputs: Scalar) -> Self:
        """The kernel from which to descend on these labels."""
        return self

    def for_observations(self, count: Scalar) -> Self:
        """The kernel with which to interpolate so many."""
        return self

    def for_covering(self, radius: Scalar) -> Self:
        """For picks that should cover the pool: a kernel that reaches about this far in `coordinates`."""
        return self

    def for_large_batch(self) -> Self:
        """For a batch that is picked in cells: a kernel without the parts that reach across them."""
        return self
