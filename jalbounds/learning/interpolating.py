"""Any smooth kernel, with a noise that may vanish, and with gradients among its sites."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from jalbounds.core.models.gradients import WithGradients, gradient_by_gradient, value_by_gradient
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.pytrees import Array, Params, Scalar, Tree, pytree

INTERPOLATING = "interpolating"
"""The key under which a model's `params` hold this kernel's."""
_LEAST_NOISE, _LOG_NOISE_IN_CELLS = 1e-12, -3.0
_LOG_NOISE, FIRST_NOISE = -18.0, 13.0
"""The centre of the noise's prior, and how far above it a descent starts. From below, it would not rise."""
_SPREADS = {"noise": 16.0, "gradient_noise": 16.0, "bend": 1.5}


@pytree
class Interpolating(LearnerKernel):
    """Its `params` are the logs `noise` and `gradient_noise`, the labels' `bend`, and the `kernel`'s own."""

    inner: LearnerKernel
    """`Smooth` or a user's kernel, at its prior. Its own noise is not used."""

    @classmethod
    def around(cls, inner: LearnerKernel) -> Self:
        params = {name: jnp.zeros(()) for name in _SPREADS} | {"kernel": inner.params}
        return cls(params, jnp.asarray(_LEAST_NOISE, float), inner)

    @property
    def learned(self) -> LearnerKernel:
        """The inner kernel with its present parameters."""
        return dataclasses.replace(self.inner, params=self.params["kernel"])

    def with_params(self, params: Params) -> Self:
        return super().with_params(params | {"kernel": self.inner.with_params(params["kernel"]).params})

    def for_observations(self, count: Scalar) -> Self:
        return dataclasses.replace(self, inner=self.inner.for_observations(count))

    def for_large_batch(self) -> Self:
        """With some noise, since a cell's picks would otherwise seem to leave no variance after a few."""
        noise = jnp.maximum(self.params["noise"], _LOG_NOISE_IN_CELLS - _LOG_NOISE)
        params = self.params | {"noise": noise, "kernel": self.learned.for_large_batch().params}
        return dataclasses.replace(self, params=params)

    def params_for(self, width: int) -> Params:
        return self.params | {"kernel": self.learned.params_for(width)}

    @property
    def amplitude(self) -> jax.Array:
        return self.learned.amplitude

    @property
    def jitter(self) -> jax.Array:
        # The second term counts on a device that has no float64.
        return (self.least_noise + 200 * jnp.finfo(jnp.result_type(float)).eps) * self.amplitude

    @property
    def noise(self) -> jax.Array:
        return jnp.exp(_LOG_NOISE + self.params["noise"]) + self.jitter

    def noise_at(self, sites: Tree) -> jax.Array:
        """Gradients have a noise of their own, since an adjoint is often less exact than its value."""
        if not isinstance(sites, WithGradients):
            return self.noise
        own = jnp.exp(_LOG_NOISE + self.params["gradient_noise"]) + 10 * self.jitter
        return jnp.append(jnp.full(len(sites.points), self.noise), jnp.full(sites.sloped.size, own))

    @property
    def penalty(self) -> jax.Array:
        return (
            self.learned.penalty + sum((self.params[k] / spread) ** 2 for k, spread in _SPREADS.items()) / 2
        )

    @property
    def shares(self) -> jax.Array:
        return self.learned.shares

    @property
    def spans(self) -> Array:
        return self.inner.spans

    def points(self, x: Array) -> Array:
        return self.inner.points(x)

    def coordinates(self, x: Array) -> jax.Array:
        return self.learned.coordinates(x)

    def diagonal(self, points: Array) -> jax.Array:
        return self.learned.diagonal(points)

    def __call__(self, left: Tree, right: Tree) -> jax.Array:
        """If both sides have gradients, they are the same sites."""
        kernel = self.learned
        if not isinstance(right, WithGradients):
            return self(right, left).T if isinstance(left, WithGradients) else kernel(left, right)
        points = left.points if isinstance(left, WithGradients) else left
        mixed = value_by_gradient(kernel.pair, points, right)
        values = jnp.hstack([kernel(points, right.points), mixed])
        if not isinstance(left, WithGradients):
            return values
        return jnp.vstack([values, jnp.hstack([mixed.T, gradient_by_gradient(kernel.pair, right)])])
