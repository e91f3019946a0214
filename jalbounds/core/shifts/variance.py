"""The local shift: the pool's mean loss from the variance that a query leaves."""

import functools

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jalbounds.core.models.mixture import Points
from jalbounds.core.models.posterior import Covariance
from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Scalar, pytree

# No row is ever written off, since the model may be sure and wrong.
_LEAST_DOUBT = 1e-6


@pytree
class Stakes:
    """What the variance at each row costs, and what that row's label is worth."""

    loss: Array
    slope: Array
    """How much the loss falls for each unit of variance that a query removes."""
    doubt: Array
    """The chance that the row's label teaches anything. One that the model foresees does not."""

    def __getitem__(self, rows: Array) -> "Stakes":
        return Stakes(self.loss[rows], self.slope[rows], self.doubt[rows])


def stakes(mean: jax.Array, variance: jax.Array, noise: Scalar, classes: Scalar) -> Stakes:
    """With two classes or more, from the margin between the best two. Otherwise `½·log(1 + S/σ²)`."""
    spare = jnp.arange(mean.shape[1])[None, :] >= jnp.maximum(classes, 2)
    best = jax.lax.top_k(jnp.where(spare, -jnp.inf, mean), min(2, mean.shape[1]))[0]
    # A margin `g` of spread `s` is expected to fall below 0 by at most s·φ(g/s).
    squared = (best[:, 0] - best[:, -1]) ** 2
    # Far out in a class's own tail the variance is large, but the margin is a label's own, √classes, or more.
    beyond = jnp.minimum((squared / jnp.maximum(classes, 2)) ** 4, 1.0)
    doubt = jnp.exp(-squared / (4 * variance) - beyond) + _LEAST_DOUBT
    loss = jnp.sqrt(variance / jnp.pi) * doubt
    of_classes = Stakes(loss, loss / variance, jnp.minimum(doubt, 1.0))
    of_quantity = Stakes(jnp.log1p(variance / noise) / 2, 0.5 / (noise + variance), jnp.ones(len(mean)))
    return jax.tree.map(lambda one, other: jnp.where(classes >= 2, one, other), of_classes, of_quantity)


@pytree
class Outlook:
    """All that the shift needs to know of the model and the pool, in matrices of candidates by candidates."""

    loss: Scalar
    """The shift if nothing is asked."""
    among: jax.Array
    """`S`, the candidates' posterior covariance."""
    reach: jax.Array
    """`G = Σ_i p_i·slope_i·S_ij·S_ik`, over the pool's rows `i`."""
    doubt: Array
    noise: Scalar

    @classmethod
    def of(
        cls, known: Covariance, pool: Points, p: Array, at_stake: Stakes, candidates: Points, doubt: Array
    ) -> "Outlook":
        explained = known.explained(candidates)
        among = known.kernel(candidates, candidates) - matmul(explained.T, explained)
        cross = known.kernel(pool, candidates) - matmul(known.explained(pool).T, explained)
        reach = matmul(cross.T, (p * at_stake.slope)[:, None] * cross)
        return cls(jnp.sum(p * at_stake.loss), among, reach, doubt, known.kernel.noise)

    def shift(self, chances: jax.Array) -> jax.Array:
        """What is left of `loss` after a query with these chances."""
        return self.loss - _removed(self._precision(chances), self.among, self.reach)

    def in_turn(self, allowed: jax.Array, prices: Scalar, turns: int) -> tuple[jax.Array, jax.Array]:
        """Allowed candidates by gain for their price after those before them, then -1; and the gains."""
        noise = 1 / self._precision(jnp.ones(len(allowed)))

        def take(carry: tuple[jax.Array, ...], _: None) -> tuple[tuple, tuple]:
            among, reach, free = carry
            precision = 1 / (noise + jnp.maximum(jnp.diag(among), 0.0))
            gains = jnp.maximum(jnp.diag(reach), 0.0) * precision
            best = jnp.where(free, jnp.nan_to_num(gains) / prices, -jnp.inf).argmax()
            share = among[best] * precision[best]
            half = reach[best] - reach[best, best] * share / 2
            reach = reach - jnp.outer(share, half) - jnp.outer(half, share)
            found = jnp.where(free.any(), best, -1), jnp.where(free.any(), gains[best], 0.0)
            return (among - jnp.outer(share, among[best]), reach, free.at[best].set(False)), found

        return jax.lax.scan(take, (self.among, self.reach, allowed), length=turns)[1]

    def _precision(self, chances: jax.Array) -> jax.Array:
        """A label that comes with the chance `a` counts as an observation with noise `(σ² + S·(1 − a))/a`."""
        a = chances * self.doubt
        return a / (self.noise + jnp.maximum(jnp.diag(self.among), 0.0) * (1 - a))


@jax.custom_jvp
def _removed(precision: jax.Array, among: jax.Array, reach: jax.Array) -> jax.Array:
    """`tr((S + Π⁻¹)⁻¹·G)`, as `tr(M·Π·G)` for `M = (I + Π·S)⁻¹`, which is smooth where a precision is 0."""
    return jnp.sum(_left(precision, among) * precision[None, :] * reach.T)


@functools.partial(_removed.defjvp, symbolic_zeros=True)
def _removed_with_slope(
    point: tuple[jax.Array, ...], moves: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """The closed form needs `M` alone, where JAX would solve the system again."""
    precision, among, reach = point
    left = _left(precision, among)
    gain = left * precision[None, :]
    slopes = jnp.sum(left * matmul(reach, left), 0), -matmul(gain, matmul(reach, gain)), gain
    pairs = zip(slopes, moves, strict=True)
    change = sum(jnp.sum(slope * move) for slope, move in pairs if not isinstance(move, SymbolicZero))
    return jnp.sum(gain * reach.T), jnp.asarray(change)


def _left(precision: jax.Array, among: jax.Array) -> jax.Array:
    return jnp.linalg.inv(jnp.eye(len(precision)) + precision[:, None] * among)


@pytree
class Outlooks:
    """The pool in cells, where a label helps only its own cell's rows. So no gain is counted twice.

    Candidates are numbered through all cells, one cell after another.
    """

    cells: Outlook
    """With one more axis in front."""

    def shift(self, chances: jax.Array) -> jax.Array:
        """As `Outlook.shift`."""
        return jax.vmap(Outlook.shift)(self.cells, chances.reshape(self.cells.doubt.shape)).sum()

    def in_turn(self, allowed: jax.Array, prices: jax.Array, turns: int) -> tuple[jax.Array, jax.Array]:
        """As `Outlook.in_turn`. No cell gives more than half of its candidates."""
        cells, size = self.cells.doubt.shape
        allowed, prices = allowed.reshape(cells, size), prices.reshape(cells, size)
        # One cell at a time stays in the processor's cache.
        order, gains = jax.lax.map(
            lambda cell: cell[0].in_turn(cell[1], cell[2], min(turns, size // 2)),
            (self.cells, allowed, prices),
        )
        if cells == 1:
            return order[0], gains[0]
        worth = jnp.where(order >= 0, jnp.nan_to_num(gains) / jnp.take_along_axis(prices, order, 1), -1.0)
        # The running minimum keeps each cell's own order.
        best = jnp.argsort(-jax.lax.cummin(worth, axis=1).ravel())[:turns]
        order = jnp.where(order >= 0, order + size * jnp.arange(cells)[:, None], -1)
        return order.ravel()[best], gains.ravel()[best]
