"""Read the pool in blocks of rows, so that no pool-by-sites matrix is ever held."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jalbounds.core.pytrees import Tree


def rows_for(width: int) -> int:
    """How many rows a block should have if each will be expanded to `width` columns."""
    # A block should stay in a CPU's cache, but must be large to keep an accelerator busy.
    entries = 2**19 if jax.default_backend() == "cpu" else 2**24
    return max(entries // width, 8)


def split(rows: Tree, block_rows: int) -> Tree:
    """Reshape every `(n, ...)` leaf to `(blocks, block size, ...)`, padding with zeros.

    Block `t` holds rows `t`, `t + blocks`, ... So the first few blocks are a fair sample even of a
    sorted pool, and a pool that is sharded by rows keeps every block spread over its devices.
    """
    count = len(jax.tree.leaves(rows)[0])
    blocks = -(-count // block_rows)
    size = count if blocks == 1 else -(-count // (8 * blocks)) * 8

    def interleave(leaf: jax.Array) -> jax.Array:
        padded = jnp.pad(leaf, [(0, blocks * size - count)] + [(0, 0)] * (leaf.ndim - 1))
        return padded.reshape(size, blocks, *leaf.shape[1:]).swapaxes(0, 1)

    return jax.tree.map(interleave, rows)


def block(blocks: Tree, index: int | jax.Array) -> Tree:
    """One block of a `split` pytree."""
    return jax.tree.map(lambda leaf: leaf[index], blocks)


def map_blocks(function: Callable[[Tree], Tree], blocks: Tree) -> Tree:
    """Stack `function` of each block. Its gradient recomputes blocks and does not store them."""
    if len(jax.tree.leaves(blocks)[0]) == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(block(blocks, 0)))
    return jax.lax.map(jax.checkpoint(function, prevent_cse=False), blocks)


def map_rows(function: Callable[[Tree], Tree], rows: Tree, width: int) -> Tree:
    """Apply a row-wise `function` block by block; results come back in the order of `rows`."""
    count = len(jax.tree.leaves(rows)[0])
    results = map_blocks(function, split(rows, rows_for(width)))
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1).reshape(-1, *leaf.shape[2:])[:count], results)
