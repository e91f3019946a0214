"""Fill a batch of any size from the compiled selector, which sees padded arrays of a few fixed sizes."""

import dataclasses

import jax
import numpy as np

from jalbounds.inputs.arrays import to_numpy
from jalbounds.ipm.kernels import GaussianKernel
from jalbounds.numerics import bucket
from jalbounds.optimize.selection import Offer, Recipe, pick_batch
from jalbounds.shifts.interpolation import WorstCaseError
from jalbounds.shifts.soft import SoftShift
from jalbounds.shifts.steered import Steered

_MOST_SLOTS = 128
_FEWEST_SITES = 128
_MOST_SITES = {"classification": 16384, "regression": 2048}
_PRICE_TOLERANCE = 1e-9


@dataclasses.dataclass(frozen=True)
class Pool:
    """Checked input. Every array has one entry a row."""

    x: np.ndarray
    task: str
    labelled: np.ndarray
    open: np.ndarray
    """The rows that may be picked."""
    doubt: np.ndarray
    """The model's guess of λ, from 0 to 1."""
    prices: np.ndarray
    sharding: jax.NamedSharding | None = None


def fill_batch(
    pool: Pool, size: int, budget: float, rng: np.random.Generator, recipe: Recipe
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Up to `size` rows within `budget`, their scores, and the soft query. Earlier picks serve as sites."""
    rows, taken, q = len(pool.x), pool.labelled.copy(), np.zeros(len(pool.x))
    # Eight sizes to a doubling, so that a pool that loses a few rows does not compile again.
    step = max(bucket(rows) // 16, 64) * (1 if pool.sharding is None else pool.sharding.num_devices)

    def padded(values: np.ndarray, fill: float = 0) -> jax.Array:
        widths = [(0, -rows % step)] + [(0, 0)] * (values.ndim - 1)
        dtype = bool if values.dtype == bool else jax.dtypes.canonicalize_dtype(float)
        return jax.device_put(np.pad(values.astype(dtype), widths, constant_values=fill), pool.sharding)

    weights = pool.doubt if pool.task == "regression" else np.ones(rows)
    x, p = padded(pool.x), padded(weights / weights.sum())
    prices = padded(pool.prices, 1)
    shift: SoftShift
    # Before any label, covering every cluster matters more than the kernel's error.
    if pool.task == "regression" and pool.labelled.any():
        shift = WorstCaseError(GaussianKernel(max(float(np.linalg.norm(pool.x)) / rows**0.5, 1.0)))
    else:
        shift = Steered(padded(pool.doubt), free=True)
    slots, kinds = min(bucket(size), _MOST_SLOTS), _kinds(pool.x)
    picked: list[int] = []
    scores, share_left = [], 1.0
    budget *= 1 + _PRICE_TOLERANCE
    while len(picked) < size and (eligible := pool.open & ~taken & (pool.prices <= budget)).any():
        offer = Offer(
            x=x,
            p=p,
            known=_known(taken, picked, _MOST_SITES[pool.task], rng),
            eligible=padded(_without_repeats(eligible, taken, kinds, pool.prices)),
            prices=prices,
            budget=budget,
            count=size - len(picked),
            seed=rng.integers(2**32, size=2, dtype=np.uint32),
            slots=slots,
        )
        found = jax.tree.map(to_numpy, pick_batch(shift, offer, recipe))
        new = found.rows[found.rows >= 0]
        # The core adds prices in float32; the budget is kept to the last digit here.
        new = new[np.cumsum(pool.prices[new]) <= budget]
        gains = found.gains[: len(new)].astype(float)
        picked += new.tolist()
        scores += (share_left * gains).tolist()
        share_left *= max(1 - gains.sum(), 0.0)
        taken[new] = True
        budget -= pool.prices[new].sum()
        q += len(new) * found.q[:rows]
    return np.array(picked, dtype=int), np.minimum.accumulate(scores), q / q.sum()


def _kinds(x: np.ndarray) -> np.ndarray:
    """The same number for equal rows."""
    whole_rows = np.ascontiguousarray(x + 0.0).view(f"V{x.shape[1] * x.itemsize}").ravel()
    return np.unique(whole_rows, return_inverse=True)[1]


def _without_repeats(
    eligible: np.ndarray, taken: np.ndarray, kinds: np.ndarray, prices: np.ndarray
) -> np.ndarray:
    """The cheapest copy of each row that no site equals; once there are none, all that are eligible."""
    rows = np.flatnonzero(eligible & ~np.isin(kinds, kinds[taken]))
    rows = rows[np.argsort(prices[rows], kind="stable")]
    novel = np.zeros(len(kinds), bool)
    novel[rows[np.unique(kinds[rows], return_index=True)[1]]] = True
    return novel if novel.any() else eligible


def _known(taken: np.ndarray, picked: list[int], most: int, rng: np.random.Generator) -> np.ndarray:
    """The sites, padded with -1. Past `most`, the latest picks and a random part of the others."""
    rows = np.flatnonzero(taken)
    if len(rows) > most:
        latest = np.array(picked[-most // 2 :], dtype=int)
        rows = np.append(latest, rng.choice(np.setdiff1d(rows, latest), most - len(latest), replace=False))
    return np.pad(rows, (0, bucket(len(rows), _FEWEST_SITES) - len(rows)), constant_values=-1)
