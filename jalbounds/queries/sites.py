"""Where the query's mass can sit: on the labelled rows, and on slots over a shortlist of candidates."""

import jax
import jax.numpy as jnp

from jalbounds.numerics import matmul
from jalbounds.pytrees import pytree


@pytree
class Sites:
    """The labelled rows, padded to a fixed size, and the candidates."""

    rows: jax.Array
    x: jax.Array
    y: jax.Array
    real: jax.Array
    """Which labelled rows are not padding."""
    candidates: jax.Array
    candidate_x: jax.Array


@pytree
class WeightedRows:
    """Weighted pool rows that the shift is measured on. The weights sum to 1, or to a part of it."""

    rows: jax.Array
    x: jax.Array
    weights: jax.Array


@pytree
class SiteWeights:
    """A soft query: the weights `v` of the sites, which sum to 1, and what each slot holds."""

    labelled: jax.Array
    slots: jax.Array
    pi: jax.Array
    """`(slots, candidates)`. Each row sums to 1, or is 0 for a slot that is not in use."""

    @property
    def candidates(self) -> jax.Array:
        """The weight that the slots put on each candidate."""
        return matmul(self.slots, self.pi)

    @property
    def v(self) -> jax.Array:
        return jnp.concatenate([self.labelled, self.slots])


def even_query(sites: Sites, pi: jax.Array) -> SiteWeights:
    """The same weight on every labelled row and slot, as in the paper's empirical risk."""
    used = in_use(pi)
    count = sites.real.sum() + used.sum()
    return SiteWeights(sites.real / count, used / count, pi)


def in_use(pi: jax.Array) -> jax.Array:
    """Which slots hold a distribution."""
    return pi.sum(1) > 0


def softmax(logits: jax.Array, allowed: jax.Array) -> jax.Array:
    """Over the allowed entries of the last axis; all 0 where there are none."""
    somewhere = allowed.any(-1, keepdims=True)
    return jax.nn.softmax(jnp.where(allowed | ~somewhere, logits, -jnp.inf)) * somewhere


def shortlist(
    key: jax.Array, importance: jax.Array, eligible: jax.Array, size: int
) -> tuple[jax.Array, jax.Array]:
    """Draw `size` eligible rows without replacement, by importance. Also says which draws are real."""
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


def distinct_choices(costs: jax.Array, allowed: jax.Array) -> jax.Array:
    """Give each slot in turn its cheapest candidate that is still free; -1 if it has none."""

    def choose(free: jax.Array, slot: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        cost, open_ = slot[0], slot[1] & free
        best = jnp.where(open_.any(), jnp.where(open_, jnp.nan_to_num(cost), jnp.inf).argmin(), -1)
        return free & (jnp.arange(len(free)) != best), best

    return jax.lax.scan(choose, jnp.ones(costs.shape[1], bool), (costs, allowed))[1]
