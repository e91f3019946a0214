"""A user's own kernel, with an amplitude and a noise that are learned beside its parameters."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jalbounds.core.checks import require
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.numerics import safe_sqrt
from jalbounds.core.pytrees import Array, Scalar, pytree
from jalbounds.learning.mixture import LEAST_NOISE

KernelFunction = Callable[[jax.Array, jax.Array], jax.Array]
"""From `(n, d)` and `(m, d)` rows to their `(n, m)` matrix. If it is a pytree, its floats are parameters."""

_NOISE, _WEIGHT_SPREAD, _NUDGE = 0.05, 2.0, 2e-7


@pytree
class UserKernel(LearnerKernel):
    """Its `params` are logs of factors: `amplitude`, `noise`, and in `kernel` one for each of its floats.

    A factor keeps a parameter's sign and suits any unit, so a user need not constrain or scale anything.
    """

    initial: KernelFunction
    mean_diagonal: Scalar
    """Of the initial kernel on the pool. Dividing by it gives the variance of 1 that the targets have."""
    variances: Array
    """Of the pool's columns."""

    @property
    def function(self) -> KernelFunction:
        """The user's kernel with its learned parameters."""

        def scaled(leaf: jax.Array, log: jax.Array) -> jax.Array:
            return leaf * jnp.exp(log) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else leaf

        return jax.tree.map(scaled, self.initial, self.params["kernel"])

    @property
    def amplitude(self) -> jax.Array:
        return jnp.exp(self.params["amplitude"])

    @property
    def spans(self) -> jax.Array:
        # A single row has no spread to go by.
        return jnp.where(self.variances.any(), safe_sqrt(12 * jnp.asarray(self.variances)), 1.0)

    @property
    def noise(self) -> jax.Array:
        return _NOISE * jnp.exp(self.params["noise"]) + self.jitter

    @property
    def penalty(self) -> jax.Array:
        own = sum(jnp.sum(log**2) for log in jax.tree.leaves(self.params["kernel"]))
        return (own + (self.params["amplitude"] ** 2 + self.params["noise"] ** 2) / _WEIGHT_SPREAD**2) / 2

    @property
    def shares(self) -> jax.Array:
        return jnp.asarray(self.variances) / self._total_variance

    def points(self, x: Array) -> Array:
        return x

    def coordinates(self, x: Array) -> jax.Array:
        return jax.lax.rsqrt(self._total_variance) * x

    def __call__(self, left: jax.Array, right: jax.Array) -> jax.Array:
        return self.amplitude / self.mean_diagonal * self.function(left, right)

    def pair(self, left: jax.Array, right: jax.Array) -> jax.Array:
        """Where rows coincide, the mean over two that nearly do: a distance has no derivative at 0."""
        nudge = _NUDGE * jax.lax.stop_gradient(self.spans) * (left == right).all()
        return self(left[None], jnp.stack([right - nudge, right + nudge])).mean()

    def diagonal(self, points: jax.Array) -> jax.Array:
        return jax.vmap(lambda row: self(row[None], row[None])[0, 0])(points)

    @property
    def _total_variance(self) -> jax.Array:
        return jnp.maximum(self.variances.sum(), 1e-30)


def as_pytree(function: KernelFunction, width: int) -> KernelFunction:
    """A user's kernel, checked, in a form that `jit` takes. A plain function has no parameters."""
    require(callable(function), f"kernel must be a function of two matrices of rows, got {function!r}")
    function = jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function
    rows = (jax.ShapeDtypeStruct((count, width), jnp.result_type(float)) for count in (2, 3))
    shape = jnp.shape(jax.eval_shape(lambda kernel, *pair: kernel(*pair), function, *rows))
    require(shape == (2, 3), f"kernel must give one value for each pair of rows: 2 and 3 rows gave {shape}")
    return function


@jax.jit
def user_kernel_for(function: KernelFunction, x: Array, real: Array) -> UserKernel:
    """The kernel at its prior, for a pool with these `real` rows."""
    zeros = jax.tree.map(lambda leaf: jnp.zeros(jnp.shape(leaf)), function)
    params = {"kernel": zeros, "amplitude": jnp.zeros(()), "noise": jnp.zeros(())}
    diagonal = jax.vmap(lambda row: function(row[None], row[None])[0, 0])(x)
    moments = diagonal.mean(where=real), x.var(axis=0, where=real[:, None])
    return UserKernel(params, jnp.asarray(LEAST_NOISE, float), function, *moments)
