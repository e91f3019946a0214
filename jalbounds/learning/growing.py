"""Grow one oblivious tree: a Newton step on the loss of the trees before it."""

import jax
import jax.numpy as jnp

from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.numerics import matmul, safe_norm, top_rows
from jalbounds.core.ordering import sort_rows, take_within
from jalbounds.core.pytrees import Array
from jalbounds.learning.trees import leaf_of

_RATE, _RIDGE = 0.2, 3.0
_ROWS, _COLUMNS, _THRESHOLDS, _DIRECTIONS = 4096, 32, 31, 3
"""The most that the search for splits looks at, so its time does not grow with the table."""
_GOLDEN = (5**0.5 - 1) / 2


def next_tree(
    key: jax.Array,
    totals: jax.Array,
    likelihood: Likelihood,
    by_column: jax.Array,
    y: Array,
    learns: jax.Array,
    chances: jax.Array,
    levels: int,
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    """The `totals` with one more tree, and its columns, thresholds, leaves and gains.

    The splits come from a sample of rows, and of columns by their `chances`. The leaves come from every row
    that the sum `learns`.
    """
    falls, curvatures = (part * learns[:, None] for part in likelihood.newton(totals, y, learns))
    (width, count), outputs = by_column.shape, totals.shape[1]
    draws = jax.random.uniform(key, (1 + width + outputs * _DIRECTIONS,), minval=1e-9)
    offered = top_rows(jnp.log(draws[1 : 1 + width]) / chances, min(_COLUMNS, width))
    # Among many classes, a few random directions show nearly as well where to split.
    sketch = draws[1 + width :].reshape(outputs, _DIRECTIONS) - 0.5
    sketch = sketch / jnp.linalg.norm(sketch) if outputs > 2 else jnp.eye(outputs, 1)
    fall, curvature = jax.lax.stop_gradient((falls, curvatures.max(axis=1)))
    rows, weights = _drawn(draws[0], safe_norm(fall, axis=1), curvature, min(_ROWS, count))
    sums = jnp.column_stack([matmul(fall[rows], sketch), curvature[rows]]) * weights[:, None]
    sample = jax.lax.stop_gradient(by_column)[offered[:, None], rows[None, :]]
    columns, thresholds, gains = _splits(sample, sums, levels)
    leaf = leaf_of(by_column, offered[columns], thresholds)
    sums = jax.ops.segment_sum(jnp.hstack([falls, curvatures]), leaf, 2**levels, mode="promise_in_bounds")
    leaves = _RATE * sums[:, :outputs] / (sums[:, outputs:] + _RIDGE)
    return totals + take_within(leaves, leaf), (offered[columns], thresholds, leaves, gains)


def _drawn(draw: jax.Array, fall: jax.Array, curvature: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """An even sample that favours rows with errors, in a scattered order, and weights that undo its bias."""
    chances = fall / jnp.maximum(fall.sum(), 1e-30) + curvature / jnp.maximum(curvature.sum(), 1e-30)
    ends, places = jnp.cumsum(chances), (jnp.arange(size) * _GOLDEN + draw) % 1
    rows = jnp.minimum(jnp.searchsorted(ends, places * ends[-1], side="right"), len(ends) - 1)
    return rows, jnp.where(chances[rows] > 0, ends[-1] / (size * chances[rows]), 0.0)


def _splits(by_column: jax.Array, sums: jax.Array, levels: int) -> tuple[jax.Array, ...]:
    """Each level's column, threshold and gain. Each row of `sums` holds its falls and then its curvature.

    The first few rows give the thresholds to try. So no column is binned beforehand, and the thresholds
    crowd where the errors are.
    """
    width, bins, nodes = len(by_column), _THRESHOLDS + 1, 2 ** (levels - 1)
    tried = sort_rows(by_column[:, :_THRESHOLDS].at[:, 0].set(by_column.min(axis=1)))
    binned = sum((by_column > tried[:, at, None] for at in range(_THRESHOLDS)), jnp.zeros((), int))
    cells = (binned + bins * jnp.arange(width)[:, None]).T

    def gain(sums: jax.Array) -> jax.Array:
        return sum(one**2 for one in sums[:-1]) / (jnp.maximum(sums[-1], 0.0) + _RIDGE)

    def split(node: jax.Array, level: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        histogram = jnp.zeros((nodes * width * bins, sums.shape[1]))
        histogram = histogram.at[cells + width * bins * node[:, None]].add(
            sums[:, None, :], mode="promise_in_bounds", wrap_negative_indices=False
        )
        # A product with a triangle is XLA's quickest running sum.
        below = matmul(histogram.T.reshape(-1, bins), jnp.tri(bins).T).reshape(-1, nodes, width, bins)
        gains = (gain(below) + gain(below[..., -1:] - below)).sum(axis=0)
        column, at = jnp.divmod(gains[:, :-1].argmax(), _THRESHOLDS)
        found = column, tried[column, at], gains[column, at] - gains[column, -1]
        return node + (binned[column] > at) * (1 << level), found

    return jax.lax.scan(split, jnp.zeros(by_column.shape[1], int), jnp.arange(levels))[1]
