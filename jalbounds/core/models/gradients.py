"""Gradients as labels. They are linear in the function, so their covariances are the kernel's derivatives."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jalbounds.core.pytrees import Array, pytree

Pair = Callable[[jax.Array, jax.Array], jax.Array]
"""A kernel between two single rows."""

_ENTRIES_AT_ONCE = 2**20


@pytree
class WithGradients:
    """Sites: the value at each of the `points`, and then every derivative at each of the `sloped` rows."""

    points: Array
    sloped: Array
    spans: Array
    """A derivative is observed times its input's span, so that all observations have one unit."""


def value_by_gradient(pair: Pair, points: Array, sites: WithGradients) -> jax.Array:
    """`(points, sloped rows · inputs)`: the covariances of values with the sites' derivatives."""

    def of_point(point: jax.Array) -> jax.Array:
        slopes = jax.vmap(jax.grad(pair, 1), (None, 0))(point, jnp.asarray(sites.sloped))
        return (slopes * sites.spans[None, :]).ravel()

    return _in_parts(of_point, points, sites.sloped.size)


def gradient_by_gradient(pair: Pair, sites: WithGradients) -> jax.Array:
    """The covariances among the sites' derivatives."""

    def of_row(row: jax.Array) -> jax.Array:
        mixed = jax.vmap(jax.jacfwd(jax.grad(pair, 1), 0), (None, 0))(row, jnp.asarray(sites.sloped))
        return (
            (mixed * sites.spans[None, :, None] * sites.spans[None, None, :]).reshape(sites.sloped.size, -1).T
        )

    size = sites.sloped.size
    return _in_parts(of_row, sites.sloped, size * len(sites.spans)).reshape(size, size)


def _in_parts(function: Callable[[jax.Array], jax.Array], rows: Array, entries: int) -> jax.Array:
    """Differentiation keeps many arrays of the result's size, so only so many rows go at once."""
    most = max(_ENTRIES_AT_ONCE // entries, 1)
    if len(rows) <= most:
        return jax.vmap(function)(jnp.asarray(rows))
    # A size that divides the rows compiles the function once.
    return jax.lax.map(function, rows, batch_size=max(n for n in range(1, most + 1) if len(rows) % n == 0))
