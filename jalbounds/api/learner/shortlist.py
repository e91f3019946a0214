"""Boil a pool of any size down to the few candidates and weighted rows on which the shift is descended."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jalbounds.api.learner.cells import into_cells
from jalbounds.api.learner.machine import Machine, blocks, covariance_given
from jalbounds.api.learner.training import FEWEST_CENTRES
from jalbounds.api.programs import kept
from jalbounds.core.models.mixture import Mixture, Points
from jalbounds.core.models.posterior import Covariance
from jalbounds.core.numerics import bucket
from jalbounds.core.shifts.variance import Outlook, Outlooks, Stakes, stakes
from jalbounds.data.arrays import some
from jalbounds.data.large import Matrix

_SMALL_BATCH, _LARGEST_IN_ONE_CELL, _PICKS_A_CELL, _LARGEST_PART = 32, 128, 64, 4096
_SMALL_POOL, _MOST_WEIGHED = 512, 2048
_MOST_SURVEYED, _SURVEYED_ENTRIES, _SURVEYED_FEATURES = 2**16, 2**25, 2**23
_FREE = 1e-9

_outlook = kept(jax.jit(Outlook.of))


@dataclasses.dataclass(frozen=True)
class Pool:
    """Checked input. Every array has one entry a row."""

    x: Matrix
    labelled: np.ndarray
    open: np.ndarray
    """The rows that may be picked."""
    prices: np.ndarray
    doubt: np.ndarray | None = None
    """From 0 to 1, by the user's own model. It takes the place of the learner's."""
    importance: Callable[[np.ndarray], np.ndarray] | None = None
    """From rows of `x` to factors on their losses."""

    def divisors(self, rows: np.ndarray) -> np.ndarray:
        """These rows' prices, safe to divide by."""
        return np.maximum(self.prices[rows], _FREE)


def room_for(size: int) -> int:
    """The most picks that one descent keeps room for. There are few sizes, so that it compiles rarely."""
    return _SMALL_BATCH if size <= _SMALL_BATCH else min(bucket(size, _LARGEST_IN_ONE_CELL), _LARGEST_PART)


def shortlisted(
    machine: Machine,
    pool: Pool,
    sites: np.ndarray,
    eligible: np.ndarray,
    room: int,
    rng: np.random.Generator,
) -> tuple[Outlooks, np.ndarray, np.ndarray]:
    """The shift's view of some promising rows, once `sites` are known; those rows; and which are real."""
    size, geometry = bucket(len(sites), FEWEST_CENTRES), machine.geometry
    cells = 1 if room <= _LARGEST_IN_ONE_CELL else room // _PICKS_A_CELL
    kernel = machine.kernel
    if cells > 1:
        # Any batch this large teaches what all cells share, and moves margins that now look safe.
        kernel, trust = kernel.nearby(), (len(sites) / (len(sites) + room)) ** 0.25
        machine = dataclasses.replace(machine, weights=machine.weights * np.float32(trust))
    known = _known(kernel, geometry(pool.x[sites], size), np.arange(size) < len(sites))
    most = min(_SURVEYED_ENTRIES // size, _MOST_SURVEYED, _SURVEYED_FEATURES // pool.x.shape[1])
    most = max(most, 8 * room, 2**13)
    counted, offered = some(np.arange(len(pool.x)), most, rng), np.flatnonzero(eligible)
    if len(counted) < len(pool.x):
        offered = offered[_drawn(1 / pool.divisors(offered), most // 2, rng)]
    rows = np.union1d(counted, offered)
    points, at_stake, promise = _survey(machine, known, pool, rows)

    # With no site yet, every row is as promising as the next, so it takes more of them.
    wanted = 4 * room if room > _SMALL_BATCH or len(pool.x) <= _SMALL_POOL else 256 if len(sites) else 512
    offered = np.searchsorted(rows, offered)
    drawn = offered[_drawn(promise[offered] / pool.divisors(rows[offered]), wanted, rng)]
    weighed_a_cell = _SMALL_POOL if len(counted) <= _SMALL_POOL or cells > 1 else _MOST_WEIGHED
    outlooks, candidates, real = [], [], []
    for own, near in into_cells(kernel, points, drawn, np.searchsorted(rows, counted), cells):
        padded = np.resize(own, wanted // cells)
        weighed, stands_for = _thinned(near, np.asarray(at_stake.loss), weighed_a_cell, rng)
        view = points[weighed], stands_for / len(counted), at_stake[weighed]
        outlooks.append(_outlook(known, *view, points[padded], at_stake.doubt[padded]))
        candidates.append(rows[padded])
        real.append(np.arange(len(padded)) < len(own))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *outlooks)
    return Outlooks(stacked), np.concatenate(candidates), np.concatenate(real)


@kept
@jax.jit
def _at_stake(known: Covariance, points: Points, mean: jax.Array, classes: int) -> tuple[Stakes, jax.Array]:
    """The stakes, and the share of its own variance that each row's label would remove."""
    variance, noise = known.variance(points), known.kernel.noise
    return stakes(mean, variance, noise, classes), variance / (variance + noise)


def _known(kernel: Mixture, sites: Points, real: np.ndarray) -> Covariance:
    """Picks can be far more alike than the labels were, so the factorisation may need more noise."""
    known = covariance_given(kernel, sites, real)
    if np.isfinite(known.factor).all():
        return known
    return covariance_given(dataclasses.replace(kernel, least_noise=1.0), sites, real)


def _survey(
    machine: Machine, known: Covariance, pool: Pool, rows: np.ndarray
) -> tuple[Points, Stakes, np.ndarray]:
    """For each of `rows`, its features, its stakes and about how much its label would gain."""
    classes, parts = len(machine.outputs) if pool.doubt is None else 0, []
    for points, x in blocks(machine.geometry, pool.x[rows]):
        parts.append((points, *_at_stake(known, points, machine.block_scores(points, x), classes)))
    points, at_stake, removed = jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(rows)], *parts)
    if pool.doubt is not None:
        doubt = pool.doubt[rows].astype(at_stake.loss.dtype)
        at_stake = Stakes(at_stake.loss * doubt**2, at_stake.slope * doubt**2, doubt)
    if pool.importance is not None:
        factors = pool.importance(pool.x[rows])
        at_stake = Stakes(at_stake.loss * factors, at_stake.slope * factors, at_stake.doubt)
    return points, at_stake, at_stake.loss.astype(float) * at_stake.doubt * removed


def _drawn(importance: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most `size` positions, drawn by importance without replacement."""
    keys = np.log(np.maximum(importance, 1e-300)) + rng.gumbel(size=len(importance))
    return np.sort(np.argsort(-keys)[:size])


def _thinned(
    rows: np.ndarray, loss: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`size` rows, with weights that give a sum over `rows` without bias. Those with much loss are kept."""
    if len(rows) <= size:
        return np.resize(rows, size), 1.0 * (np.arange(size) < len(rows))
    chance = loss[rows].astype(float) + 0.1 * loss[rows].mean()
    drawn = rng.choice(len(rows), size, p=chance / chance.sum())
    return rows[drawn], chance.sum() / chance[drawn] / size
