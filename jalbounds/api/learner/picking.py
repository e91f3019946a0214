"""Hand a pool to the pure picker: padded to a few sizes and, if it is large, only a part of it."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jalbounds.api.learner.inputs import Seed, as_key
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.core.checks import in_trace, is_traced
from jalbounds.core.numerics import bucket, in_default_floats, row_hashes
from jalbounds.data.arrays import some
from jalbounds.data.large import MOST_SAMPLED_ROWS, Matrix, in_blocks
from jalbounds.learning.features import MOST_ANCHORS
from jalbounds.learning.picking import Picks, Search, descend_and_round, pick
from jalbounds.learning.shortlist import SMALL_POOL, Pool, Sizes

_MOST_SURVEYED, _SURVEYED_ENTRIES, _SURVEYED_FEATURES = 2**15, 2**24, 2**22
_PRICE_TOLERANCE, _FEW_COPIES = 1e-9, 0.001


def pick_rows(
    model: LearnedModel, x: Matrix, labelled: np.ndarray, allowed: np.ndarray, size: int, seed: int
) -> np.ndarray:
    """Positions of `size` of the `allowed` rows, the most useful first."""
    return np.asarray(fill_batch(model, Pool.uniform(x, labelled, allowed), size, seed).rows)


@one_blas_thread()
def fill_batch(
    model: LearnedModel,
    pool: Pool,
    size: int,
    seed: Seed,
    budget: Any = math.inf,
    max_labels: int | None = None,
    search: Search = descend_and_round,
) -> Picks:
    """Up to `size` rows within `budget`. A traced batch keeps its size, with -1 for rows that it lacks."""
    key, machine, count = as_key(seed), in_default_floats(model.machine), len(pool.x)
    labels = min(max_labels or count, count) if is_traced(pool.labelled) else int(pool.labelled.sum())
    sizes = Sizes.of(size, count, labels, priced=is_traced(budget) or math.isfinite(budget))
    if in_trace() or is_traced(key, machine, pool, budget):
        whole = dataclasses.replace(pool, x=model.in_kernel_units(pool.x[:]))
        picks = pick(key, machine, whole, size, sizes, budget, search)
        return dataclasses.replace(picks, rows=picks.rows[:size], scores=picks.scores[:size])

    rows, pool = _part(pool, sizes, budget, np.random.default_rng(np.asarray(jax.random.key_data(key))))
    padded = pad_rows(rows)
    picks = jax.device_get(
        pick(key, machine, _gathered(model, pool, rows), size, sizes, float(budget), search)
    )
    picked, q = padded[picks.rows[picks.rows >= 0]], np.zeros(count)
    # The picker adds up prices in float32.
    picked = picked[np.cumsum(pool.prices[picked]) <= budget * (1 + _PRICE_TOLERANCE)]
    q[rows] = picks.q[: len(rows)]
    return Picks(picked, picks.scores[: len(picked)].astype(float), q / q.sum(), picks.before, picks.after)


def pad_rows(rows: np.ndarray) -> np.ndarray:
    """Repeat positions until there are as many as one of the few sizes that pools are compiled for."""
    size = next((size for size in (SMALL_POOL, MOST_ANCHORS) if len(rows) <= size), None)
    return np.resize(rows, size or bucket(len(rows), MOST_SAMPLED_ROWS))


def _gathered(model: LearnedModel, pool: Pool, rows: np.ndarray) -> Pool:
    """These rows of the pool in the model's units, and then padding that counts for nothing."""
    padded = pad_rows(rows)
    real, doubt = np.arange(len(padded)) < len(rows), None if pool.doubt is None else pool.doubt[padded]
    # A block at a time, since units are worked out in float64.
    x = np.concatenate(
        [model.in_kernel_units(pool.x[block]) for block in np.split(padded, len(padded) // SMALL_POOL)]
    )
    masked = pool.p[padded] * real, pool.labelled[padded] & real, pool.allowed[padded] & real
    return Pool(x, *masked, pool.prices[padded], pool.importance[padded], doubt)


def _part(pool: Pool, sizes: Sizes, budget: float, rng: np.random.Generator) -> tuple[np.ndarray, Pool]:
    """The rows that stand for the pool, and the pool with no weight or offer on any other row."""
    everything, x = np.arange(len(pool.x)), pool.x
    most = min(_SURVEYED_ENTRIES // sizes.sites, _MOST_SURVEYED, _SURVEYED_FEATURES // x.shape[1])
    most = max(most, 8 * sizes.batch, MOST_SAMPLED_ROWS)
    if len(x) <= most:
        return everything, pool
    # One draw decides both which rows are offered and which are counted, so that they are mostly the same.
    sites, draws = some(everything[pool.labelled], sizes.sites, rng), rng.gumbel(size=len(x))
    open_ = np.flatnonzero(pool.allowed & (pool.prices <= budget * (1 + _PRICE_TOLERANCE)))
    offered, counted = _offered(pool, open_, draws, most - len(sites)), _largest(draws, most - len(sites))
    is_offered, is_counted = np.zeros((2, len(x)), bool)
    is_offered[offered], is_counted[counted] = True, True
    p = pool.p * is_counted
    rows = np.unique(np.concatenate([offered, counted, sites]))
    return rows, dataclasses.replace(pool, p=p / p.sum(), allowed=is_offered)


def _offered(pool: Pool, open_: np.ndarray, draws: np.ndarray, count: int) -> np.ndarray:
    """Cheap rows are likelier to be offered, and copies of other rows only fill what room is left."""
    keys = draws[open_] - np.log(np.maximum(pool.prices[open_], _PRICE_TOLERANCE))
    offered = open_[_largest(keys, count)]
    if len(np.unique(row_hashes(pool.x[offered]))) >= (1 - _FEW_COPIES) * len(offered):
        return offered
    hashes = np.concatenate([row_hashes(block) for block in in_blocks(pool.x)])  # type: ignore[arg-type]
    by_price = np.argsort(pool.prices[open_], kind="stable")
    first = by_price[np.unique(hashes[open_[by_price]], return_index=True)[1]]
    keys[first[~np.isin(hashes[open_[first]], hashes[pool.labelled])]] += 100
    return open_[_largest(keys, count)]


def _largest(keys: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-keys, count)[:count] if count < len(keys) else np.arange(len(keys))
