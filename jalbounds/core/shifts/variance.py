"""The local shift: the pool's mean loss from the variance that a query leaves."""

import functools

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jalbounds.core.models.likelihoods import VarianceLoss
from jalbounds.core.models.posterior import Covariance
from jalbounds.core.numerics import matmul, rows_of
from jalbounds.core.pytrees import Array, Scalar, Tree, pytree


@pytree
class VarianceShift:
    """The shift as a function of the candidates' chances. It holds matrices of candidates by candidates."""

    loss: Scalar
    """The shift if nothing is asked."""
    covariance: jax.Array
    """`S`, the candidates' posterior covariance."""
    benefit: jax.Array
    """`G = Σ_i p_i·slope_i·S_ij·S_ik`, over the pool's rows `i`."""
    doubt: Array
    noise: Scalar

    @classmethod
    def of(
        cls, known: Covariance, points: Tree, p: Array, losses: VarianceLoss, rows: Array, candidates: Array
    ) -> "VarianceShift":
        """`rows`, weighted by `p`, stand for the pool. They and `candidates` are positions in `points`."""
        both, count = rows_of(points, jnp.append(rows, candidates)), len(rows)
        explained, loss, slope = known.explained(both), losses.loss[rows], losses.slope[rows]
        cross = known.kernel(both, rows_of(points, candidates)) - matmul(explained.T, explained[:, count:])
        benefit = matmul(cross[:count].T, (p * slope)[:, None] * cross[:count])
        return cls(jnp.sum(p * loss), cross[count:], benefit, losses.doubt[candidates], known.kernel.noise)

    def __call__(self, chances: jax.Array) -> jax.Array:
        """What is left of `loss` after a query with these chances."""
        return self.loss - _removed(self._precision(chances), self.covariance, self.benefit)

    def greedy(self, allowed: jax.Array, prices: Scalar, turns: int) -> tuple[jax.Array, jax.Array]:
        """Allowed candidates by gain for their price after those before them, then -1; and the gains."""
        noise = 1 / self._precision(jnp.ones(len(allowed)))

        def take(carry: tuple[jax.Array, ...], turn: jax.Array) -> tuple[tuple, tuple]:
            # A turn needs both diagonals and one row, so the matrices' updates stay in factors.
            variances, benefits, free, factors = carry
            precision = 1 / (noise + jnp.maximum(variances, 0.0))
            gains = jnp.maximum(benefits, 0.0) * precision
            best = jnp.where(free, jnp.nan_to_num(gains) / prices, -jnp.inf).argmax()
            (shares, rows, halves), at_best = factors, factors[:, :, best]
            row = self.covariance[best] - matmul(at_best[0], rows)
            benefit = self.benefit[best] - matmul(at_best[0], halves) - matmul(at_best[2], shares)
            share = row * precision[best]
            half = benefit - benefit[best] * share / 2
            found = jnp.where(free.any(), best, -1), jnp.where(free.any(), gains[best], 0.0)
            left = variances - share * row, benefits - 2 * share * half, free.at[best].set(False)
            return (*left, factors.at[:, turn].set(jnp.stack([share, row, half]))), found

        factors = jnp.zeros((3, turns, len(allowed)), self.covariance.dtype)
        start = jnp.diag(self.covariance), jnp.diag(self.benefit), allowed, factors
        return jax.lax.scan(take, start, jnp.arange(turns))[1]

    def _precision(self, chances: jax.Array) -> jax.Array:
        """A label that comes with the chance `a` counts as an observation with noise `(σ² + S·(1 − a))/a`."""
        a = chances * self.doubt
        return a / (self.noise + jnp.maximum(jnp.diag(self.covariance), 0.0) * (1 - a))


@jax.custom_jvp
def _removed(precision: jax.Array, covariance: jax.Array, benefit: jax.Array) -> jax.Array:
    """`tr((S + Π⁻¹)⁻¹·G)`, as `tr(M·Π·G)` for `M = (I + Π·S)⁻¹`, which is smooth where a precision is 0."""
    return jnp.sum(_left(precision, covariance) * precision[None, :] * benefit.T)


@functools.partial(_removed.defjvp, symbolic_zeros=True)
def _removed_with_slope(
    point: tuple[jax.Array, ...], moves: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """The closed form needs `M` alone, where JAX would solve the system again."""
    precision, covariance, benefit = point
    left = _left(precision, covariance)
    gain = left * precision[None, :]
    slopes = jnp.sum(left * matmul(benefit, left), 0), -matmul(gain, matmul(benefit, gain)), gain
    pairs = zip(slopes, moves, strict=True)
    change = sum(jnp.sum(slope * move) for slope, move in pairs if not isinstance(move, SymbolicZero))
    return jnp.sum(gain * benefit.T), jnp.asarray(change)


def _left(precision: jax.Array, covariance: jax.Array) -> jax.Array:
    return jnp.linalg.inv(jnp.eye(len(precision)) + precision[:, None] * covariance)


@pytree
class CellShifts:
    """The pool in cells, where a label helps only its own cell's rows. So no gain is counted twice.

    Candidates are numbered through all cells, one cell after another.
    """

    cells: VarianceShift
    """With one more axis in front."""

    def __call__(self, chances: jax.Array) -> jax.Array:
        """What is left of all cells' loss after a query with these chances."""
        return jax.vmap(VarianceShift.__call__)(self.cells, chances.reshape(self.cells.doubt.shape)).sum()

    def greedy(self, allowed: jax.Array, prices: jax.Array, turns: int) -> tuple[jax.Array, jax.Array]:
        """As `VarianceShift.greedy`. Of several cells, none gives more than half of its candidates."""
        cells, size = self.cells.doubt.shape
        allowed, prices = allowed.reshape(cells, size), prices.reshape(cells, size)
        # One cell at a time stays in the processor's cache.
        order, gains = jax.lax.map(
            lambda cell: cell[0].greedy(cell[1], cell[2], turns if cells == 1 else min(turns, size // 2)),
            (self.cells, allowed, prices),
        )
        if cells == 1:
            return order[0], gains[0]
        worth = jnp.where(order >= 0, jnp.nan_to_num(gains) / jnp.take_along_axis(prices, order, 1), -1.0)
        # The running minimum keeps each cell's own order.
        best = jnp.argsort(-jax.lax.cummin(worth, axis=1).ravel())[:turns]
        order = jnp.where(order >= 0, order + size * jnp.arange(cells)[:, None], -1)
        return order.ravel()[best], gains.ravel()[best]
