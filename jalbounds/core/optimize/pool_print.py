"""Recognise the pool that a state was made for, since the state holds positions in it."""

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import is_concrete, require
from jalbounds.core.numerics import matmul, row_hashes, scramble
from jalbounds.core.pytrees import pytree

_DIRECTIONS = 4
_DRIFT = 0.1  # How far a row may move and still be itself, in standard deviations of the pool.


@pytree
class PoolPrint:
    """Two hashes of the rows, and where each row lies along a few fixed directions."""

    in_any_order: jax.Array
    in_order: jax.Array
    sketch: jax.Array

    def check(self, x: jax.Array) -> None:
        """`x` holds the same rows in the same order. Traced rows may move freely: they may be learned."""
        reordered, moved = _compare(self, x)
        advice = "pass the rows as they were, or call init again with params=state.params"
        require(~reordered, f"the rows of x are in another order than at init; {advice}")
        if is_concrete(moved):
            require(moved < 0, lambda: f"row {moved} of x is another row than at init; {advice}")


@jax.jit
def pool_print(x: jax.Array) -> PoolPrint:
    hashes = row_hashes(x)
    places = scramble(jnp.arange(len(x), dtype=hashes.dtype))
    directions = np.random.default_rng(0).normal(size=(x.shape[1], _DIRECTIONS)).astype(x.dtype)
    in_any_order, in_order = (words.sum(dtype=hashes.dtype) for words in (hashes, scramble(hashes + places)))
    return PoolPrint(in_any_order, in_order, matmul(jax.lax.stop_gradient(x), jnp.asarray(directions)))


@jax.jit
def _compare(then: PoolPrint, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether `x` is a permutation of the pool, and the first row that lies elsewhere, or -1."""
    now = pool_print(x)
    reordered = (now.in_any_order == then.in_any_order) & (now.in_order != then.in_order)
    allowed = _DRIFT * then.sketch.std(0).max() + 1e-4 * jnp.abs(then.sketch).max(1)
    moved = jnp.abs(now.sketch - then.sketch).max(1) > allowed
    return reordered, jnp.where(moved.any(), moved.argmax(), -1)
