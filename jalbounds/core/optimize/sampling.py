"""Which parts of the pool the joint optimiser reads, and a check that it is given the same pool again."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import check_count, is_concrete, require
from jalbounds.core.numerics import matmul, normalise, row_hashes, scramble
from jalbounds.core.pytrees import Tree, pytree, static
from jalbounds.core.queries.sampling import shortlist, thin

_DIRECTIONS = 4
_DRIFT = 0.1  # How far a row may move and still count as the same, in standard deviations of the pool.


@pytree
class PoolSampling:
    """Limits the work of a step on a large pool. Rounding and evaluating a batch read every row."""

    max_candidates: int = static(default=1024)
    """The query ranges over a shortlist of at most this many rows, or twice the batch if that is more."""
    max_rows: int = static(default=4096)
    """Steps estimate a transport shift from this many weighted rows."""
    minibatch: int | None = static(default=None)
    """Each step scores only this many of the labelled rows, which are drawn afresh."""

    def check(self) -> None:
        for name in ("max_candidates", "max_rows", *(() if self.minibatch is None else ("minibatch",))):
            check_count(name, getattr(self, name))

    def candidates(self, key: jax.Array, importance: jax.Array, allowed: jax.Array, size: int) -> jax.Array:
        """The shortlist for a batch of this `size`, as positions in the pool."""
        return shortlist(key, importance, allowed, min(max(self.max_candidates, 2 * size), len(allowed)))[0]

    def rows(self, key: jax.Array, importance: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The rows to estimate the shift from, and their weights."""
        return thin(key, normalise(None, len(importance)), importance, self.max_rows)

    def for_step(self, key: jax.Array, bound: Tree) -> Tree:
        """The `SoftBound` that one step descends, given the one on all of its sites."""
        real = bound.sites.real
        if self.minibatch is None or self.minibatch >= len(real):
            return bound
        order = jnp.where(real, jax.random.uniform(key, real.shape), -1.0)
        return dataclasses.replace(bound, minibatch=jax.lax.top_k(order, self.minibatch)[1])


@pytree
class PoolFingerprint:
    """Two hashes of the rows, and where each row lies along a few fixed directions."""

    in_any_order: jax.Array
    in_order: jax.Array
    sketch: jax.Array
    shape: tuple[int, ...] = static()

    def check(self, x: jax.Array) -> None:
        """`x` holds the same rows in the same order. Traced rows may move freely: they may be learned."""
        require(x.shape[1] == self.shape[1], f"the state is for {self.shape[1]} features, got {x.shape[1]}")
        reordered, moved = _compare(self, x)
        advice = "pass the rows as they were, or call init again with params=state.params"
        require(~reordered, f"the rows of x are in another order than at init; {advice}")
        if is_concrete(moved):
            require(moved < 0, lambda: f"row {moved} of x is another row than at init; {advice}")


def pool_fingerprint(x: jax.Array) -> PoolFingerprint:
    hashes = row_hashes(x)
    positions = scramble(jnp.arange(len(x), dtype=hashes.dtype))
    directions = np.random.default_rng(0).normal(size=(x.shape[1], _DIRECTIONS)).astype(x.dtype)
    unordered, ordered = (words.sum(dtype=hashes.dtype) for words in (hashes, scramble(hashes + positions)))
    return PoolFingerprint(unordered, ordered, matmul(jax.lax.stop_gradient(x), directions), x.shape)


@jax.jit
def _compare(then: PoolFingerprint, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether `x` is a permutation of the pool, and the first row that lies elsewhere, or -1."""
    now = pool_fingerprint(x)
    reordered = (now.in_any_order == then.in_any_order) & (now.in_order != then.in_order)
    allowed = _DRIFT * then.sketch.std(0).max() + 1e-4 * jnp.abs(then.sketch).max(1)
    moved = jnp.abs(now.sketch - then.sketch).max(1) > allowed
    return reordered, jnp.where(moved.any(), moved.argmax(), -1)
