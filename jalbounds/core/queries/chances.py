"""The soft query that gives each row its own chance of being asked."""

import jax
import jax.numpy as jnp

from jalbounds.core.pytrees import Scalar, pytree, static
from jalbounds.core.queries.kinds import Query

_SATURATED = 40.0


@pytree
class Chances(Query):
    """Row `j` is asked with the chance `a_j = sigmoid(z_j − τ)`, where `τ` makes them sum to the batch size.

    An objective is given `a`, of shape `(rows,)`. `step` hands the optimiser `−log(−∂objective/∂a_j)` in
    place of the logits' gradient, which vanishes as a chance nears 0 or 1. `optax.sgd(4.0)` suits it.

    >>> Chances(jnp.array([True, True, False, True, True]), 2)(jnp.zeros(5)).round(3).tolist()
    [0.5, 0.5, 0.0, 0.5, 0.5]
    """

    allowed: jax.Array
    batch_size: int = static()
    prices: Scalar = 1.0
    """What each row costs. The descent then follows the gain divided by it."""
    count: Scalar | None = None
    """The sum of the chances, if it is traced. `batch_size` is then only the room that `round` keeps."""

    def init(self, key: jax.Array) -> jax.Array:
        return jnp.zeros(len(self.allowed))

    def __call__(self, logits: jax.Array) -> jax.Array:
        return _chances(logits, self.allowed, threshold(logits, self.allowed, self._count))

    def in_descent(self, logits: jax.Array) -> jax.Array:
        fixed = jax.lax.stop_gradient(logits)
        return self(fixed) + _log_gains(logits - fixed, self.allowed, jnp.asarray(self.prices, fixed.dtype))

    def round(self, key: jax.Array, logits: jax.Array) -> jax.Array:
        """The rows with the largest chances, and -1 for any room that is left."""
        order = jnp.argsort(jnp.where(self.allowed, -jnp.nan_to_num(logits), jnp.inf))
        places = jnp.arange(self.batch_size)
        return jnp.where(places < self._count, order[jnp.minimum(places, len(order) - 1)], -1)

    @property
    def _count(self) -> jax.Array:
        return jnp.minimum(self.batch_size if self.count is None else self.count, self.allowed.sum())


def threshold(logits: jax.Array, allowed: jax.Array, count: Scalar) -> jax.Array:
    """The `τ` at which the `allowed` rows' `sigmoid(logits − τ)` sum to `count`."""

    def halve(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (ends[0] + ends[1]) / 2
        too_many = _chances(fixed, allowed, middle).sum() > wanted
        return jnp.where(too_many, middle, ends[0]), jnp.where(too_many, ends[1], middle)

    fixed, wanted = jax.lax.stop_gradient((logits, count))
    steps = jnp.finfo(jnp.result_type(fixed, float)).nmant + 9
    found, _ = jax.lax.fori_loop(0, steps, halve, (fixed.min() - _SATURATED, fixed.max() + _SATURATED))
    # By the implicit function theorem, τ moves by the mean move of the logits, weighted by a·(1 − a).
    slopes = _chances(fixed, allowed, found) * (1 - _chances(fixed, allowed, found))
    return found + (jnp.sum(slopes * (logits - fixed)) - (count - wanted)) / jnp.maximum(slopes.sum(), 1e-12)


def _chances(logits: jax.Array, allowed: jax.Array, tau: jax.Array) -> jax.Array:
    return jnp.where(allowed, jax.nn.sigmoid(logits - tau), 0.0)


@jax.custom_vjp
def _log_gains(zeros: jax.Array, allowed: jax.Array, prices: jax.Array) -> jax.Array:
    return zeros


def _pull_back(saved: tuple[jax.Array, jax.Array], slopes: jax.Array) -> tuple[jax.Array, None, None]:
    allowed, prices = saved
    # The chances' sum is fixed, so if a row would raise the objective, measure gains from that row.
    gains = jnp.where(allowed, jnp.where(allowed, slopes, 0.0).max(initial=0.0) - slopes, 0.0) / prices
    logs = jnp.log(jnp.maximum(gains / jnp.where(gains.max() > 0, gains.max(), 1.0), 1e-20))
    # Only differences matter. Centring them on the best rows keeps those rows' logits small and exact.
    return jnp.where(allowed, -logs, 0.0), None, None


_log_gains.defvjp(lambda zeros, allowed, prices: (zeros, (allowed, prices)), _pull_back)
