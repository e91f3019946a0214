"""Fill a batch of any size by descending the local bound's shift, on a shortlist of a few fixed sizes."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jalbounds.learner.cold_start import covering
from jalbounds.learner.geometry import some
from jalbounds.learner.machine import Machine, blocks, covariance_given
from jalbounds.learner.training import FEWEST_CENTRES
from jalbounds.models.mixture import Points
from jalbounds.models.posterior import Covariance
from jalbounds.numerics import bucket
from jalbounds.optimize.local import fit_query
from jalbounds.shifts.variance import Outlook, Stakes, stakes

_SMALL_BATCH, _LARGEST_PART = 32, 128
_SMALL_POOL, _MOST_WEIGHED = 512, 2048
_SURVEYED_ENTRIES, _MOST_SURVEYED, _SURVEYED_A_PART = 2**25, 2**16, 2**12
_HASHED_AT_ONCE, _MOST_SURVEYED_CELLS = 2**20, 2**23
_FEWEST_TO_TRUST, _MOST_SITES = 5, 2048
_PRICE_TOLERANCE = _FREE = 1e-9

Search = Callable[[Outlook, np.ndarray, np.ndarray, int, int], tuple[jax.Array, jax.Array]]
"""The signature of `fit_query`."""


@dataclasses.dataclass(frozen=True)
class Pool:
    """Checked input. Every array has one entry a row."""

    x: np.ndarray
    labelled: np.ndarray
    open: np.ndarray
    """The rows that may be picked."""
    prices: np.ndarray
    doubt: np.ndarray | None = None
    """From 0 to 1, by the user's own model. It takes the place of the learner's."""
    importance: Callable[[np.ndarray], np.ndarray] | None = None
    """From rows of `x` to factors on their losses."""


@dataclasses.dataclass(frozen=True)
class Picks:
    """A batch, the most useful first."""

    rows: np.ndarray
    scores: np.ndarray
    q: np.ndarray
    before: float
    after: float
    """The shift, without the batch and with it."""


def fill_batch(
    machine: Machine,
    pool: Pool,
    size: int,
    budget: float,
    rng: np.random.Generator,
    search: Search = fit_query,
) -> Picks:
    """Up to `size` rows within `budget`. A large batch comes in parts, each of which sees those before it."""
    taken, q, kinds = pool.labelled.copy(), np.zeros(len(pool.x)), _kinds(pool.x)
    room = _SMALL_BATCH if size <= _SMALL_BATCH else _LARGEST_PART
    # Each part of a very large batch looks at other rows, so together they see enough.
    most = _MOST_SURVEYED if size <= 4 * _LARGEST_PART else _SURVEYED_A_PART
    if taken.sum() < _FEWEST_TO_TRUST or len(machine.outputs) == 1:
        machine, importance = covering(machine, pool.x, int(taken.sum()) + size, rng)
        pool = dataclasses.replace(pool, importance=importance)
    picked: list[int] = []
    scores, shifts, share_left = [], [], 1.0
    budget *= 1 + _PRICE_TOLERANCE
    while len(picked) < size and (eligible := pool.open & ~taken & (pool.prices <= budget)).any():
        eligible = _without_repeats(eligible, taken, kinds, pool.prices)
        outlook, candidates, real = shortlisted(
            machine, pool, _sites(taken, picked, rng), eligible, room, most, rng
        )
        prices = np.maximum(pool.prices[candidates], _FREE)
        chosen, chances = search(outlook, real, prices, min(size - len(picked), room), room)
        order, gains = jax.device_get(_in_turn(outlook, chosen, room, prices))
        new = candidates[order[order >= 0]]
        new = new[np.cumsum(pool.prices[new]) <= budget]
        shifts.append(float(outlook.loss))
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


def shortlisted(
    machine: Machine,
    pool: Pool,
    sites: np.ndarray,
    eligible: np.ndarray,
    room: int,
    most: int,
    rng: np.random.Generator,
) -> tuple[Outlook, np.ndarray, np.ndarray]:
    """The shift's view of some promising rows, once `sites` are known; those rows; and which are real."""
    size, geometry = bucket(len(sites), FEWEST_CENTRES), machine.geometry
    known = _known(machine, geometry(pool.x[sites], size), np.arange(size) < len(sites))
    most = min(_SURVEYED_ENTRIES // size, most, max(_MOST_SURVEYED_CELLS // pool.x.shape[1], 2**13))
    counted, offered = some(np.arange(len(pool.x)), most, rng), np.flatnonzero(eligible)
    if len(counted) < len(pool.x):
        offered = offered[_drawn(1 / np.maximum(pool.prices[offered], _FREE), most // 2, rng)]
    rows = np.union1d(counted, offered)
    points, at_stake, promise = _survey(machine, known, pool, rows)

    # With no site yet, every row is as promising as the next, so it takes more of them.
    wanted = 4 * room if room == _LARGEST_PART or len(pool.x) <= _SMALL_POOL else 256 if len(sites) else 512
    offered = np.searchsorted(rows, offered)
    drawn = offered[_drawn(promise[offered] / np.maximum(pool.prices[rows[offered]], _FREE), wanted, rng)]
    candidates = np.resize(drawn, wanted)
    weighed, p = _thinned(np.searchsorted(rows, counted), np.asarray(at_stake.loss), rng)
    outlook = _outlook(
        known, points[weighed], p, at_stake[weighed], points[candidates], at_stake.doubt[candidates]
    )
    return outlook, rows[candidates], np.arange(wanted) < len(drawn)


_outlook, _in_turn = jax.jit(Outlook.of), jax.jit(Outlook.in_turn, static_argnums=2)


@jax.jit
def _at_stake(known: Covariance, points: Points, mean: jax.Array, classes: int) -> tuple[Stakes, jax.Array]:
    """The stakes, and the share of its own variance that each row's label would remove."""
    variance, noise = known.variance(points), known.kernel.noise
    return stakes(mean, variance, noise, classes), variance / (variance + noise)


def _known(machine: Machine, sites: Points, real: np.ndarray) -> Covariance:
    """Picks can be far more alike than the labels were, so the factorisation may need more noise."""
    known = covariance_given(machine.kernel, sites, real)
    if np.isfinite(known.factor).all():
        return known
    return covariance_given(dataclasses.replace(machine.kernel, least_noise=1.0), sites, real)


def _survey(
    machine: Machine, known: Covariance, pool: Pool, rows: np.ndarray
) -> tuple[Points, Stakes, np.ndarray]:
    """For each of `rows`, its features, its stakes and about how much its label would gain."""
    classes, parts = len(machine.outputs) if pool.doubt is None else 0, []
    for points, _ in blocks(machine.geometry, pool.x[rows]):
        parts.append((points, *_at_stake(known, points, machine.mean(points), classes)))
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


def _thinned(rows: np.ndarray, loss: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Few rows, with weights that give a mean over `rows` without bias. Those with much loss are kept."""
    size = _SMALL_POOL if len(rows) <= _SMALL_POOL else _MOST_WEIGHED
    if len(rows) <= size:
        return np.resize(rows, size), (np.arange(size) < len(rows)) / len(rows)
    chance = loss[rows].astype(float) + 0.1 * loss[rows].mean()
    drawn = rng.choice(len(rows), size, p=chance / chance.sum())
    return rows[drawn], chance.mean() / chance[drawn] / size


def _kinds(x: np.ndarray) -> np.ndarray:
    """The same number for equal rows."""
    # A hash of 64 bits, a block at a time: sorting the rows themselves takes three copies of the pool.
    factors = np.random.default_rng(0).integers(2**64, size=x.shape[1] * x.itemsize // 4, dtype=np.uint64)
    parts = np.array_split(x, x.size // _HASHED_AT_ONCE + 1)
    hashes = [np.ascontiguousarray(part + 0.0).view(np.uint32) @ factors for part in parts]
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
