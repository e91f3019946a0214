"""Sorting and selecting, in the forms that XLA runs fastest on a CPU. Each gives the plain form's result."""

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import block_rows, map_blocks, matmul, top_rows
from jalbounds.core.pytrees import Array

_GROUP, _FEWEST_GROUPS = 16, 64


@jax.custom_jvp
def sort_rows(values: jax.Array) -> jax.Array:
    """Each row in rising order. Whole numbers sort four times as fast as floats, so it sorts the bits."""
    bits = values.view(f"int{jnp.finfo(values.dtype).bits}")

    def mirror_negatives(bits: jax.Array) -> jax.Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)

    return mirror_negatives(jax.lax.sort(mirror_negatives(bits), is_stable=False)).view(values.dtype)


sort_rows.defjvp(lambda point, move: jax.jvp(jnp.sort, point, move))


def largest_products(x: Array, others: Array, offsets: Array, count: int) -> jax.Array:
    """`(rows, count)`: the `others` with the largest `x·other + offset`, and of equal ones the earliest.

    They lie in the `count` groups with the largest maxima. The rows are the last axis, so that each
    step works on many of them at once.
    """
    x, others, offsets = jax.lax.stop_gradient((x, others, offsets))
    groups, rest = divmod(len(others), _GROUP)
    if groups < max(_FEWEST_GROUPS, count) or rest:
        return top_rows(matmul(x, others.T) + offsets[None, :], count)
    # As one more column, the offsets need no pass of their own.
    others = jnp.column_stack([others, jnp.nan_to_num(offsets)])

    def on_block(rows: jax.Array) -> jax.Array:
        scores = matmul(others, jnp.vstack([rows.T, jnp.ones(len(rows), rows.dtype)]))
        best = _largest(scores.reshape(groups, _GROUP, -1).max(axis=1), jnp.arange(groups)[:, None], count)
        places = (best[:, None, :] * _GROUP + jnp.arange(_GROUP)[None, :, None]).reshape(-1, len(rows))
        entries = places * len(rows) + jnp.arange(len(rows))[None, :]
        return _largest(take_within(scores.ravel(), entries), places, count).T

    return map_blocks(on_block, x, size=block_rows() // 4)


def take_within(values: Array, positions: jax.Array) -> jax.Array:
    """`values[positions]`, without the checks that positions out of range would need."""
    return jnp.asarray(values).at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _largest(values: jax.Array, names: jax.Array, count: int) -> jax.Array:
    """`(count, columns)`: the `names` of each column's largest values."""
    # Floats reduce faster than whole numbers, and `argmax` is slower still.
    names, lowest = names.astype(values.dtype), jnp.finfo(values.dtype).min

    def take(left: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        name = jnp.where(left == left.max(axis=0, keepdims=True), names, jnp.inf).min(axis=0)
        return jnp.where(names == name[None, :], -jnp.inf, left), name

    return jax.lax.scan(take, jnp.where(values > lowest, values, lowest), length=count)[1].astype(int)
