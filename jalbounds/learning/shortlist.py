"""Reduce a pool of any size to the few candidates and weighted rows on which the shift is descended."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.models.likelihoods import VarianceLoss
from jalbounds.core.models.posterior import Covariance
from jalbounds.core.numerics import bucket, map_blocks, rows_of, support, top_rows
from jalbounds.core.pytrees import Array, Tree, pytree
from jalbounds.core.queries.sampling import shortlist, thin
from jalbounds.core.shifts.variance import CellShifts, VarianceShift
from jalbounds.core.staging import stage
from jalbounds.learning.cells import into_cells
from jalbounds.learning.machine import Machine

SMALL_POOL, FEWEST_SITES = 512, 128
_SMALL_BATCH, _LARGEST_IN_ONE_CELL, _PICKS_A_CELL, _LARGEST_PART = 32, 128, 64, 4096
_MOST_WEIGHED, _MOST_SITES = 2048, 2048
FREE = 1e-9
"""The least price to divide by."""


@pytree
class Pool:
    """The population that the model will meet, and the rows that can be asked for. Arrays are by row."""

    x: Array
    p: Array
    """Each row's share of the population. It is 0 for padding, and may be 0 for a site or a candidate."""
    labelled: Array
    allowed: Array
    """The rows that may be picked."""
    prices: Array
    importance: Array
    """A factor on each row's loss."""
    doubt: Array | None = None
    """From 0 to 1, by the user's own model. It takes the place of the learner's."""

    @classmethod
    def uniform(
        cls,
        x: Any,
        labelled: Array,
        allowed: Array,
        prices: Array | None = None,
        doubt: Array | None = None,
    ) -> "Pool":
        """A pool whose rows count alike. On the host, `x` may be any matrix that gives rows on request."""
        ones = np.ones(len(x))
        return cls(x, ones / len(x), labelled, allowed, ones if prices is None else prices, ones, doubt)


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The static sizes of one call of the picker. They take few values, so that it compiles rarely."""

    batch: int
    """The most rows that the call picks."""
    part: int
    """The most that one descent picks."""
    candidates: int
    sites: int
    """The most rows, labelled or picked, that count as known."""

    @classmethod
    def of(cls, batch_size: int, rows: int, labels: int, *, priced: bool = False) -> "Sizes":
        batch = _SMALL_BATCH if batch_size <= _SMALL_BATCH else bucket(batch_size, _LARGEST_IN_ONE_CELL)
        part = min(batch, _LARGEST_PART)
        # With no label yet, every row is as promising as the next, so it takes more of them.
        is_roomy = part > _SMALL_BATCH or rows <= SMALL_POOL or (labels and 2 * batch_size <= part)
        candidates = 4 * part if is_roomy else 256 if labels else 512
        # Prices can end a descent early, and the next one must know its picks.
        sites = labels + batch_size * (priced or part < batch)
        return cls(batch, part, candidates, min(bucket(sites, FEWEST_SITES), _MOST_SITES))

    @property
    def cells(self) -> int:
        return 1 if self.part <= _LARGEST_IN_ONE_CELL else self.part // _PICKS_A_CELL


@stage()
def pool_points(machine: Machine, pool: Pool) -> Tree:
    """The pool as the kernel takes it."""
    return map_blocks(machine.kernel.points, pool.x, pool.labelled | pool.allowed | (pool.p > 0))


@stage(static=1)
def shortlisted(
    key: jax.Array, machine: Machine, pool: Pool, points: Tree, taken: Array, eligible: Array, sizes: Sizes
) -> tuple[CellShifts, jax.Array, jax.Array]:
    """The shift as a function of the chances of some promising rows; those rows; and which of them are real.

    The rows that are `taken` count as known. If they are too many, picked rows are the likelier to stay.
    """
    sites_key, candidates_key, rows_key = jax.random.split(key, 3)
    draws = jax.random.uniform(sites_key, taken.shape) + 0.5 * ~pool.labelled
    sites = top_rows(jnp.where(taken, draws, -1.0), min(sizes.sites, len(taken)))
    kernel, is_site = machine.kernel, taken[sites]
    if sizes.cells > 1:
        # Any batch this large teaches what all cells share, and moves margins that now look safe.
        kernel, trust = kernel.for_large_batch(), (is_site.sum() / (is_site.sum() + sizes.part)) ** 0.25
        machine = dataclasses.replace(machine, weights=machine.weights * trust)
    known = Covariance.stable(kernel, rows_of(points, sites), is_site).inverted()
    losses, removed = _survey(machine, known, pool, points, eligible | (pool.p > 0))

    promise = jnp.nan_to_num(losses.loss * losses.doubt * removed) / jnp.maximum(pool.prices, FREE)
    candidates, real = shortlist(
        candidates_key, promise, jnp.asarray(eligible), min(sizes.candidates, len(taken))
    )
    candidates, real = (jnp.pad(part, (0, sizes.candidates - len(part))) for part in (candidates, real))
    candidates, real, cell = into_cells(kernel.coordinates(pool.x), candidates, real, sizes.cells)
    weighed = min(_MOST_WEIGHED if sizes.cells == 1 else SMALL_POOL, len(taken))

    def on_cell(given: tuple[jax.Array, jax.Array]) -> VarianceShift:
        at, own = given
        rows, p = _weighted_rows(
            jax.random.fold_in(rows_key, at), pool.p * (cell == at), losses.loss, weighed
        )
        return VarianceShift.of(known, points, p, losses, rows, own)

    shifts = jax.lax.map(on_cell, (jnp.arange(sizes.cells), candidates))
    return CellShifts(shifts), candidates.ravel(), real.ravel()


def _survey(
    machine: Machine, known: Covariance, pool: Pool, points: Tree, needed: Array
) -> tuple[VarianceLoss, jax.Array]:
    """Each row's loss, and the share of its own variance that its label would remove."""
    noise = known.kernel.noise

    def on_block(block: tuple[Tree, Pool]) -> tuple[VarianceLoss, jax.Array]:
        points, rows = block
        variance = known.variance(points)
        if rows.doubt is None:
            losses = machine.likelihood.variance_loss(machine.scores(rows.x, points), variance, noise)
        else:
            losses = VarianceLoss.logarithmic(variance, noise).scaled(rows.doubt**2)
            losses = dataclasses.replace(losses, doubt=rows.doubt)
        return losses.scaled(rows.importance), variance / (variance + noise)

    return map_blocks(on_block, (points, pool), needed)


def _weighted_rows(key: jax.Array, p: Array, loss: Array, size: int) -> tuple[Array, Array]:
    """`size` rows, weighted to give a sum under `p` without bias, or exactly if no more have any weight."""
    if len(p) <= size:
        return jnp.arange(len(p)), p
    rows, real = support(p > 0, size)
    drawn, weights = thin(key, jnp.asarray(p / p.sum()), jnp.asarray(loss), size)
    fits = jnp.count_nonzero(p) <= size
    return jnp.where(fits, rows, drawn), jnp.where(fits, p[rows] * real, jnp.nan_to_num(weights) * p.sum())
