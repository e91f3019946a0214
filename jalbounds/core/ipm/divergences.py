"""Total variation and other φ-divergences, and the largest mean that one of them allows.

For g in [0, 1], data processing gives D(Bernoulli(E_p g) ‖ Bernoulli(E_q g)) ≤ D(p ‖ q). Solving this for
E_p g bounds the pool's risk with no assumption on the labels.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import check_weights, checked
from jalbounds.core.numerics import as_float, normalise, safe_sqrt, with_gradient_of
from jalbounds.core.pytrees import ArrayLike, Scalar

Summand = Callable[[jax.Array, jax.Array], jax.Array]
"""q·φ(p/q), entry by entry, with φ ≥ 0 so that the sum cancels nothing."""


def kl_summand(p: jax.Array, q: jax.Array) -> jax.Array:
    """p·log(p/q) − p + q."""
    both = (p > 0) & (q > 0)
    safe_p, safe_q = jnp.where(both, p, 1.0), jnp.where(both, q, 1.0)
    close = jnp.abs(safe_q - safe_p) < safe_p / 2
    change = jnp.where(close, safe_q - safe_p, 0.0) / jnp.where(close, safe_p, 1.0)
    log_ratio = jnp.where(close, jnp.log1p(change), jnp.log(safe_q) - jnp.log(safe_p))
    return jnp.where(both, safe_q - safe_p - safe_p * log_ratio, jnp.where(p > 0, jnp.inf, q))


def chi_squared_summand(p: jax.Array, q: jax.Array) -> jax.Array:
    """(p − q)²/q."""
    return jnp.where(q > 0, (p - q) ** 2 / jnp.where(q > 0, q, 1.0), jnp.where(p > 0, jnp.inf, 0.0))


def hellinger_summand(p: jax.Array, q: jax.Array) -> jax.Array:
    """(√p − √q)²/2, whose sum is the squared Hellinger distance, from 0 to 1."""
    roots = safe_sqrt(p) + safe_sqrt(q)
    return ((p - q) / jnp.where(roots > 0, roots, 1.0)) ** 2 / 2


def between_bernoullis(summand: Summand, p: jax.Array, q: jax.Array) -> jax.Array:
    """D(Bernoulli(p) ‖ Bernoulli(q))."""
    return summand(p, q) + summand(1 - p, 1 - q)


@functools.partial(jax.jit, static_argnames="summand")
def largest_rise(summand: Summand, p: jax.Array, q: jax.Array, mean: Scalar) -> jax.Array:
    """How far E_p g can lie above `mean`, for g in [0, 1] with E_q g ≤ `mean`."""
    mean = jnp.minimum(as_float(mean), 1.0)
    budget = summand(p, q).sum() * (1 + 64 * jnp.finfo(mean.dtype).eps)
    return largest_mean(lambda low, high: between_bernoullis(summand, high, low), mean, budget) - mean


@functools.partial(jax.jit, static_argnames="distance")
def largest_mean(
    distance: Callable[[jax.Array, jax.Array], jax.Array], start: Scalar, budget: Scalar
) -> jax.Array:
    """The largest mean in [start, 1] with distance(start, mean) ≤ budget, rounded up.

    `distance` must grow with the mean. The value is the upper end of a bisection, and the gradient comes
    from the implicit function theorem.
    """
    start, budget = as_float(start), as_float(budget)
    eps = jnp.finfo(start.dtype).eps
    # Both floors only raise the result, and keep the slopes below finite.
    start = jnp.clip(start, eps**2, 1.0)
    budget = jnp.maximum(budget, (16 * eps) ** 2) * (1 + 16 * eps)
    fixed_start, fixed_budget = jax.lax.stop_gradient((start, budget))

    def halve(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (ends[0] + ends[1]) / 2
        too_far = distance(fixed_start, middle) > fixed_budget
        return jnp.where(too_far, ends[0], middle), jnp.where(too_far, middle, ends[1])

    steps = jnp.finfo(start.dtype).nmant + 4
    _, root = jax.lax.fori_loop(0, steps, halve, (fixed_start, jnp.ones_like(fixed_start)))
    inside = root < 1 - 8 * eps
    at_start, at_root = jnp.where(inside, start, 0.25), jnp.where(inside, root, 0.5)
    slope = jax.lax.stop_gradient(jax.grad(distance, argnums=1)(at_start, at_root))
    newton_step = (jnp.where(inside, budget, 0.0) - distance(at_start, at_root)) / slope
    value = jnp.where(jnp.isnan(fixed_start + fixed_budget), jnp.nan, jnp.minimum(root + 8 * eps, 1.0))
    return with_gradient_of(value, jnp.where(inside, newton_step, 0.0))


@checked
def total_variation(p: ArrayLike, q: ArrayLike) -> jax.Array:
    """`Σ|p_i − q_i|`.

    Args:
        p, q: weights on the same rows, which are normalised.
    Returns: a number from 0 to 2: twice the usual convention.
    Raises: ValueError for weights of different lengths, or that are negative or all 0.

    >>> float(total_variation([1, 1], [1, 0]))
    1.0
    """
    check_weights("p", p, np.size(p))
    check_weights("q", q, np.size(p))
    return _total_variation(as_float(p), as_float(q))


@jax.jit
def _total_variation(p: jax.Array, q: jax.Array) -> jax.Array:
    return jnp.abs(normalise(p, len(p)) - normalise(q, len(q))).sum()
