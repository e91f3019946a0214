"""Turn users' arrays and frames into checked NumPy arrays."""

from collections.abc import Sized
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jalbounds.core.checks import require

TableLike = Any
"""What `to_numpy` reads: arrays, frames and nested lists share no type. Features may be sparse too."""


def to_numpy(values: TableLike) -> np.ndarray:
    """Read anything with `__array__` or DLPack, or a nested sequence. A masked entry becomes None."""
    if isinstance(values, jax.Array) and not values.is_fully_addressable:
        values = multihost_utils.process_allgather(values, tiled=True)
    if np.ma.isMaskedArray(values) and values.mask.any():
        return np.where(values.mask, np.array(None), values.data)
    if hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        return np.from_dlpack(values)
    array = np.asarray(values)
    # To NumPy, bfloat16 and JAX's other narrow types are not numbers.
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def count_rows(X: TableLike) -> int:
    """The length of anything that `to_numpy` reads, or of a sparse matrix."""
    return X.shape[0] if hasattr(X, "shape") else len(X if isinstance(X, Sized) else to_numpy(X))


def as_positions(name: str, rows: TableLike | set[int], pool_size: int) -> np.ndarray:
    """Sorted distinct positions, from positions or from a boolean mask."""
    rows = to_numpy(sorted(rows) if isinstance(rows, set | frozenset) else rows)
    if rows.dtype == bool:
        require(rows.shape == (pool_size,), f"a mask for {name} must have shape ({pool_size},)")
        return np.flatnonzero(rows)
    if not (rows.ndim == 1 and (rows.size == 0 or rows.dtype.kind in "iu")):
        raise ValueError(f"{name} must be a vector of row positions or a boolean mask")
    require(
        ((rows >= 0) & (rows < pool_size)).all(),
        lambda: (
            f"{name} names row {rows[(rows < 0) | (rows >= pool_size)][0]}, "
            f"but the pool has rows 0 to {pool_size - 1}"
        ),
    )
    return np.unique(rows).astype(int)


def some(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """All of `rows` or, if there are more than `most`, a random part in order."""
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


def spaced(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of `rows`, evenly spaced."""
    return rows[:: max(-(-len(rows) // most), 1)]


def check_finite(
    x: np.ndarray, name: str, *, gaps: bool, first_row: int = 0, advice: str = "features must be finite"
) -> None:
    """Refuse infinite values and, unless `gaps` are allowed, NaN."""
    if (faulty := np.isinf(x) if gaps else ~np.isfinite(x)).any():
        row, column = np.argwhere(faulty)[0]
        fault = "NaN" if np.isnan(x[row, column]) else "an infinite value"
        raise ValueError(f"{name} has {fault} in row {first_row + row}, column {column}; {advice}")
