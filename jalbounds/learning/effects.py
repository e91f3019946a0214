"""An offset on the model's scores for each of a column's many categories, where the labels show one.

The kernel keeps too few centres to tell a thousand shops apart. These offsets are fitted to every label.
"""

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import safe_sqrt
from jalbounds.core.pytrees import Array, pytree
from jalbounds.core.staging import stage

_MOST_EFFECTS, _SWEEPS = 4, 3
# An effect must lower the left-out squared error by this share, and by this many standard errors.
_LEAST_GAIN, _LEAST_EVIDENCE = 0.03, 4.0
_LEAST_SHRINKAGE = 0.02
_NO_LEVEL = 1e30


@pytree
class Effects:
    """Random effects: each category's mean residual, drawn towards 0 as far as its labels are few.

    Each array has one entry for each effect. An effect that is not used has offsets and a variance of 0.
    """

    columns: Array
    levels: Array
    """The column's values that have a label, sorted, and then padding."""
    offsets: Array
    """`(effects, levels, outputs)`."""
    variances: Array
    """Of an offset, and so of the score of a category that has no label."""

    def __call__(self, x: Array) -> jax.Array:
        """`(rows, outputs)`."""
        places, known = self._find(x)
        return jnp.sum(jnp.take_along_axis(self.offsets, places[:, :, None], 1) * known[:, :, None], axis=0)

    def unseen_variance(self, x: Array) -> jax.Array:
        """What each row's categories without a label add to its variance."""
        return jnp.sum(self.variances[:, None] * ~self._find(x)[1], axis=0)

    def variance_by_column(self, width: int) -> jax.Array:
        return jnp.zeros(width).at[self.columns.astype(int)].add(self.variances)

    def _find(self, x: Array) -> tuple[jax.Array, jax.Array]:
        values = jnp.take(x, self.columns.astype(int), axis=1, mode="clip").T
        places = jnp.minimum(jax.vmap(jnp.searchsorted)(self.levels, values), self.levels.shape[1] - 1)
        return places, jnp.take_along_axis(self.levels, places, 1) == values


@stage()
def shown_effects(x: Array, real: Array, residuals: jax.Array, candidates: Array) -> jax.Array:
    """Those of the columns `candidates` whose categories foretell the residuals of rows that are left out.

    Both `candidates` and the result are padded with -1.
    """
    x, residuals = jax.lax.stop_gradient((x, residuals))
    members = jax.lax.map(lambda column: _categories(x[:, column], real)[1], candidates)

    def choose(carry: tuple, _: None) -> tuple[tuple, jax.Array]:
        left, open_ = carry
        before = jnp.sum(left**2, axis=1)

        def gain(members: jax.Array) -> jax.Array:
            gains = before - jnp.sum((left - _one_way(members, real, left)[2]) ** 2, axis=1)
            least = jnp.maximum(_LEAST_GAIN * before.sum(), _LEAST_EVIDENCE * safe_sqrt(jnp.sum(gains**2)))
            return jnp.where(gains.sum() > least, gains.sum(), 0.0)

        gains = jax.lax.map(gain, members) * open_
        best, found = gains.argmax(), gains.max() > 0
        left -= found * _one_way(members[best], real, left)[2]
        return (left, open_.at[best].set(False) & found), jnp.where(found, candidates[best], -1)

    return jax.lax.scan(choose, (residuals, candidates >= 0), length=_MOST_EFFECTS)[1]


@stage()
def fit_effects(x: Array, real: Array, residuals: Array, columns: Array) -> tuple[Effects, jax.Array]:
    """The effects of these `columns`, by backfitting, and each row's offset had its label been left out."""
    levels, members = jax.vmap(lambda column: _categories(x[:, column], real))(columns)

    def refit(left_out: jax.Array, at: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        found = _one_way(members[at], real, residuals - left_out.sum(axis=0) + left_out[at])
        offsets, variance, own = (part * (columns[at] >= 0) for part in found)
        return left_out.at[at].set(own), (offsets, variance)

    start, turns = jnp.zeros((len(columns), *residuals.shape)), jnp.tile(jnp.arange(len(columns)), _SWEEPS)
    left_out, history = jax.lax.scan(refit, start, turns)
    offsets, variances = (part[-len(columns) :] for part in history)
    return Effects(jnp.maximum(columns, 0).astype(float), levels, offsets, variances), left_out.sum(axis=0)


def _categories(values: Array, real: Array) -> tuple[jax.Array, jax.Array]:
    """The sorted levels, and each row's position among them."""
    values = jax.lax.stop_gradient(jnp.where(real, values, _NO_LEVEL))
    levels, members = jnp.unique(values, return_inverse=True, size=len(values), fill_value=_NO_LEVEL)
    return levels, members


def _one_way(members: jax.Array, real: Array, residuals: Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A one-way analysis of variance: the levels' offsets, their variance, and the left-out offsets."""
    rows, counts = real.sum(), jax.ops.segment_sum(1.0 * real, members, len(members))
    sums, levels = jax.ops.segment_sum(residuals, members, len(members)), jnp.count_nonzero(counts)
    explained = jnp.sum(sums**2 / jnp.maximum(counts, 1)[:, None])
    within = jnp.maximum(jnp.sum(residuals**2) - explained, 0.0) / jnp.maximum(rows - levels, 1)
    between = jnp.maximum((explained - levels * within) / jnp.maximum(rows, 1), 1e-12)
    weights = jnp.maximum(counts, 1) + jnp.maximum(within / between, _LEAST_SHRINKAGE)
    return sums / weights[:, None], between, (sums[members] - residuals) / (weights[members, None] - 1)
