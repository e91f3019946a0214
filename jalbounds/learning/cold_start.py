"""Until the labels say something, a batch should cover the pool, each site an equal share of its rows."""

import dataclasses

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import map_blocks, matmul
from jalbounds.core.pytrees import Array, Scalar
from jalbounds.core.queries.sampling import shortlist
from jalbounds.core.staging import stage
from jalbounds.learning.machine import Machine
from jalbounds.learning.shortlist import Pool

_FEWEST_TO_TRUST = 5
_SAMPLE = 2048
_LEAST_RADIUS, _LARGEST_RADIUS, _BISECTIONS = 0.01, 100.0, 10
# A lone outlier must not outweigh a cluster.
_HEAVIEST = 2.5


@stage(quick=True)
def is_cold(machine: Machine, labelled: Array) -> jax.Array:
    """Whether the labels are too few, or too much alike, to trust the model."""
    return (labelled.sum() < _FEWEST_TO_TRUST) | machine.likelihood.is_degenerate


@stage()
def covering(key: jax.Array, machine: Machine, pool: Pool, picks: Scalar) -> tuple[Machine, Pool]:
    """A kernel that reaches as far as one site's share of the pool, and more weight where that share is wide.

    So a far cluster weighs much though it is small, as it does in the paper's transport cost.
    """
    kernel, counted = machine.kernel, jnp.asarray(pool.p > 0)
    rows, real = shortlist(key, jnp.asarray(pool.p), counted, min(_SAMPLE, len(counted)))
    share = jnp.clip(real.sum() // (pool.labelled.sum() + picks), 1, real.sum() - 1)
    sample = kernel.coordinates(pool.x[rows])
    radii = map_blocks(
        lambda block: _radii(kernel.coordinates(block), sample, real, share), pool.x, counted | pool.allowed
    )
    usual = jnp.nanmedian(jnp.where(real, radii[rows], jnp.nan))
    importance = pool.importance * jnp.minimum(jnp.sqrt(radii / usual), _HEAVIEST)
    return dataclasses.replace(machine, kernel=kernel.for_covering(usual)), dataclasses.replace(
        pool, importance=importance
    )


def _radii(rows: jax.Array, sample: jax.Array, real: jax.Array, count: Scalar) -> jax.Array:
    """For each row, the distance within which more than `count` of the sample lie, to 1%.

    Bisection takes a fraction of the time of a sort.
    """
    norms = jnp.where(real, jnp.sum(sample**2, axis=1), jnp.inf)
    squares = jnp.sum(rows**2, axis=1)[:, None] + norms[None, :] - 2 * matmul(rows, sample.T)

    def halve(step: int, low: jax.Array) -> jax.Array:
        middle = low * (_LARGEST_RADIUS / _LEAST_RADIUS) ** (0.5 ** (step + 1))
        return jnp.where(jnp.sum(squares <= middle[:, None] ** 2, axis=1) > count, low, middle)

    return jax.lax.fori_loop(0, _BISECTIONS, halve, jnp.full(len(rows), _LEAST_RADIUS, squares.dtype))
