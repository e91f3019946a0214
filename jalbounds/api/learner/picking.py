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

_MOST_SURVEYED, _SURVEYED_ENTRIES, _SURVEYED_FEATURES = 2**16, 2**25, 2**23
_PRICE_TOLERANCE = 1e-9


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
    # Cheap rows are likelier to be offered, and copies of other rows only fill what room is left.
    hashes = np.concatenate([row_hashes(block) for block in in_blocks(x)])  # type: ignore[arg-type]
    open_ = np.flatnonzero(pool.allowed & (pool.prices <= budget * (1 + _PRICE_TOLERANCE)))
    open_ = open_[np.argsort(pool.prices[open_], kind="stable")]
    keys = rng.gumbel(size=len(open_)) - np.log(np.maximum(pool.prices[open_], _PRICE_TOLERANCE))
    first = np.unique(hashes[open_], return_index=True)[1]
    keys[first[~np.isin(hashes[open_[first]], hashes[pool.labelled])]] += 100
    offered, counted = open_[np.argsort(-keys)[: most // 2]], some(everything, most, rng)
    rows = np.union1d(np.append(offered, counted), some(everything[pool.labelled], sizes.sites, rng))
    p = pool.p * np.isin(everything, counted)
    return rows, dataclasses.replace(pool, p=p / p.sum(), allowed=np.isin(everything, offered))
