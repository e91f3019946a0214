"""Fill a batch of any size by descending the local bound's shift."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jalbounds.api.learner.cold_start import covering
from jalbounds.api.learner.machine import Machine
from jalbounds.api.learner.shortlist import Pool, room_for, shortlisted
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.api.programs import kept
from jalbounds.core.optimize.local import fit_query
from jalbounds.core.shifts.variance import Outlooks
from jalbounds.data.arrays import some
from jalbounds.data.large import Matrix, in_blocks

_FEWEST_TO_TRUST, _MOST_SITES = 5, 2048
_PRICE_TOLERANCE = 1e-9

Search = Callable[[Outlooks, np.ndarray, np.ndarray, int, int], tuple[jax.Array, jax.Array]]
"""The signature of `fit_query`."""

_fit_query = kept(fit_query, static=1)
_in_turn = kept(jax.jit(Outlooks.in_turn, static_argnums=3), static=1)


@dataclasses.dataclass(frozen=True)
class Picks:
    """A batch, the most useful first."""

    rows: np.ndarray
    scores: np.ndarray
    q: np.ndarray
    before: float
    after: float
    """The shift, without the batch and with it."""


@one_blas_thread()
def fill_batch(
    machine: Machine,
    pool: Pool,
    size: int,
    budget: float,
    rng: np.random.Generator,
    search: Search | None = None,
) -> Picks:
    """Up to `size` rows within `budget`. If one descent leaves room, the next one sees its picks."""
    taken, q, kinds = pool.labelled.copy(), np.zeros(len(pool.x)), _kinds(pool.x)
    room = room_for(size)
    if taken.sum() < _FEWEST_TO_TRUST or len(machine.outputs) == 1:
        machine, importance = covering(machine, pool.x, int(taken.sum()) + size, rng)
        pool = dataclasses.replace(pool, importance=importance)
    picked: list[int] = []
    scores, shifts, share_left = [], [], 1.0
    budget *= 1 + _PRICE_TOLERANCE
    while len(picked) < size and (eligible := pool.open & ~taken & (pool.prices <= budget)).any():
        eligible = _without_repeats(eligible, taken, kinds, pool.prices)
        outlook, candidates, real = shortlisted(
            machine, pool, _sites(taken, picked, rng), eligible, room, rng
        )
        prices = pool.divisors(candidates)
        chosen, chances = (search or _fit_query)(outlook, real, prices, min(size - len(picked), room), room)
        order, gains = jax.device_get(_in_turn(outlook, chosen, prices, room))
        new = candidates[order[order >= 0]]
        new = new[np.cumsum(pool.prices[new]) <= budget]
        shifts.append(float(np.sum(outlook.cells.loss)))
        shares = np.nan_to_num(gains[: len(new)].astype(float) / shifts[-1])
        picked += new.tolist()
        scores += (share_left * shares).tolist()
        share_left *= max(1 - shares.sum(), 0.0)
        taken[new] = True
        budget -= pool.prices[new].sum()
        chances = np.nan_to_num(np.asarray(chances, float)[real]) + 1e-30
        q[candidates[real]] += len(new) * chances / chances.sum()
    ranked = np.minimum.accumulate(scores)
    return Picks(np.array(picked, dtype=int), ranked, q / q.sum(), shifts[0], shifts[0] * share_left)


def _kinds(x: Matrix) -> np.ndarray:
    """The same number for equal rows."""
    # A hash of 64 bits, a block at a time: sorting the rows themselves takes three copies of the pool.
    factors = np.random.default_rng(0).integers(2**64, size=x[:1].nbytes // 4, dtype=np.uint64)
    hashes = [np.ascontiguousarray(part + 0.0).view(np.uint32) @ factors for part in in_blocks(x)]
    return np.unique(np.concatenate(hashes), return_inverse=True)[1]


def _without_repeats(
    eligible: np.ndarray, taken: np.ndarray, kinds: np.ndarray, prices: np.ndarray
) -> np.ndarray:
    """The cheapest copy of each row that no site equals; once there are none, all that are eligible."""
    rows = np.flatnonzero(eligible & ~np.isin(kinds, kinds[taken]))
    rows = rows[np.argsort(prices[rows], kind="stable")]
    novel = np.zeros(len(kinds), bool)
    novel[rows[np.unique(kinds[rows], return_index=True)[1]]] = True
    return novel if novel.any() else eligible


def _sites(taken: np.ndarray, picked: list[int], rng: np.random.Generator) -> np.ndarray:
    """The rows that count as known: if they are too many, the latest picks and some of the others."""
    latest = np.array(picked[-_MOST_SITES // 2 :], dtype=int)
    return np.append(
        latest, some(np.setdiff1d(np.flatnonzero(taken), latest), _MOST_SITES - len(latest), rng)
    )
