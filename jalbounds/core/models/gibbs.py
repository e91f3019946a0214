"""The randomised linear classifier N(params, I), whose error and KL term have closed forms."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from jalbounds.core.numerics import as_float, matmul
from jalbounds.core.pytrees import ArrayLike, Params


def gibbs_losses(
    weights: ArrayLike, x: ArrayLike, y: ArrayLike, *, bias: ArrayLike | None = None
) -> jax.Array:
    """Φ(−margin/‖x‖): the chance that a linear classifier drawn from N((weights, bias), I) errs.

    Args:
        weights: `(d,)` for the classes 0 and 1, or `(d, classes)`, which gives a union bound over the others.
        x, y: the rows and their classes.
        bias: if given, x gains a coordinate 1.
    Returns: one chance a row. Shapes that do not fit raise `TypeError`.

    >>> gibbs_losses(jnp.array([1.0, 0.0]), jnp.array([[3.0, 0.0], [0.0, 2.0]]), jnp.array([1, 0])).round(2)
    Array([0.16, 0.5 ], dtype=float32)
    """
    scores, has_direction = _standard_scores(weights, x, bias)
    y = as_float(y)
    if scores.ndim == 1:
        losses = ndtr(jnp.where(y > 0, -scores, scores))
    else:
        own = y[:, None] == jnp.arange(scores.shape[1])[None, :]
        margins = jnp.sum(jnp.where(own, scores, 0.0), axis=1, keepdims=True) - scores
        losses = jnp.minimum(1.0, jnp.sum(jnp.where(own, 0.0, ndtr(-margins)), axis=1))
    # At the origin every drawn model ties, and a tie counts as an error.
    return jnp.where(has_direction, losses, 1.0)


def gaussian_kl(params: Params, prior: Params = None) -> jax.Array:
    """KL(N(params, I) ‖ N(prior, I)) = ‖params − prior‖²/2.

    Args:
        params, prior: the two means, as pytrees. The prior's is 0 by default.
    Returns: the divergence in nats. Pytrees of different structure raise `ValueError`.

    >>> float(gaussian_kl({"w": jnp.array([3.0, 4.0])}))
    12.5
    """
    params = jax.tree.map(as_float, params)
    moved = params if prior is None else jax.tree.map(jnp.subtract, params, prior)
    return jnp.asarray(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(moved))) / 2


def _standard_scores(weights: ArrayLike, x: ArrayLike, bias: ArrayLike | None) -> tuple[jax.Array, jax.Array]:
    """Scores in units of the noise in a margin, and which rows have any noise."""
    weights, x = as_float(weights), as_float(x)
    scores = matmul(x, weights) + (0.0 if bias is None else as_float(bias)[None])
    variance = jnp.sum(x**2, axis=1) + (bias is not None)
    has_direction = variance != 0
    noise = jnp.sqrt(jnp.where(has_direction, variance, 1.0))
    return (scores / noise if scores.ndim == 1 else scores / (2**0.5 * noise[:, None])), has_direction
