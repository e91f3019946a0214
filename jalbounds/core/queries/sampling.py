"""Draw the parts of a large pool that descent looks at."""

import jax
import jax.numpy as jnp

from jalbounds.core.pytrees import pytree


@pytree
class WeightedRows:
    """Weighted pool rows that the shift is measured on. The weights sum to 1, or to a part of it."""

    rows: jax.Array
    x: jax.Array
    weights: jax.Array


def shortlist(
    key: jax.Array, importance: jax.Array, eligible: jax.Array, size: int
) -> tuple[jax.Array, jax.Array]:
    """Draw `size` rows without replacement, eligible ones first, by importance. Also their eligibility."""
    if size == len(eligible):
        return jnp.arange(size), eligible
    keys = jnp.log(jnp.maximum(importance, 1e-30)) + jax.random.gumbel(key, eligible.shape)
    _, rows = jax.lax.top_k(jnp.where(eligible, keys, -jnp.inf), size)
    return rows.astype(int), eligible[rows]


def thin(key: jax.Array, p: jax.Array, importance: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """At most `size` rows, weighted so that a sum over them estimates the sum under `p` without bias.

    Rows are drawn by `p·importance`, so a small, badly covered part of the pool is not lost.
    """
    if size >= len(p):
        return jnp.arange(len(p)), p
    chance = p * importance
    chance = 0.1 * p + 0.9 * jnp.where(chance.sum() > 0, chance / chance.sum(), p)
    rows = jax.random.choice(key, len(p), (size,), p=chance)
    return rows, p[rows] / (size * chance[rows])
