"""Oblivious trees, which put one question to every row at each level. Their sums learn threshold rules."""

import jax
import jax.numpy as jnp

from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.ordering import take_within
from jalbounds.core.pytrees import Array, Scalar, pytree
from jalbounds.learning.linear import LinearSums

GROUP = 32
"""Trees are grown and applied in groups of so many rounds."""


@pytree
class Trees:
    """Several sums of trees, whose predictions are averaged."""

    columns: Array
    thresholds: Array
    """`(rounds, sums, levels)`. A row's answers to `row[column] > threshold` are the bits of its leaf."""
    leaves: Array
    """`(rounds, sums, leaves, outputs)`."""
    start: LinearSums
    gains: Array
    """What the splits on each column have gained."""
    likelihood: Likelihood
    share: Scalar
    """Of the model's scores. The kernel has the rest."""

    def __call__(self, x: Array) -> jax.Array:
        """`(rows, outputs)`: the targets that the trees expect, as `likelihood` gives them."""
        sums, size, outputs = self.leaves.shape[1:]
        by_column, starts = jnp.asarray(x).T, size * jnp.arange(GROUP * sums).reshape(GROUP, sums, 1)

        def add(total: jax.Array, group: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            places = starts + leaf_of(by_column, group[0].astype(int), group[1])
            return total + take_within(group[2].reshape(-1, outputs), places).sum(axis=0), None

        parts = self.columns, self.thresholds, self.leaves
        groups = tuple(jnp.reshape(part, (-1, GROUP, *part.shape[1:])) for part in parts)
        totals = jax.lax.scan(add, self.start(x), groups)[0]
        return jax.vmap(self.likelihood.expected_targets)(totals).mean(axis=0)


def leaf_of(by_column: jax.Array, columns: jax.Array, thresholds: jax.Array) -> jax.Array:
    """`(..., rows)`, for trees of shape `(..., levels)` and rows of shape `(columns, rows)`."""
    bits = (
        (take_within(by_column, columns[..., level]) > thresholds[..., level, None]) * 2**level
        for level in range(columns.shape[-1])
    )
    return sum(bits, jnp.zeros((), int))
