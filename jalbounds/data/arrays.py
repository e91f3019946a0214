"""Turn users' arrays and frames into checked NumPy arrays."""

from collections.abc import Sized
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jalbounds.core.checks import check_matrix, require
from jalbounds.data.features.sparse import as_sparse, reduce_sparse
from jalbounds.data.labels.missing import is_missing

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


def as_features(X: TableLike, name: str = "X", scale: str | None = "columns") -> np.ndarray:
    """A finite float matrix with one row for each row of `X`. `scale` is that of `reduce_sparse`."""
    if (matrix := as_sparse(X)) is not None:
        return reduce_sparse(matrix, name, scale)
    features = to_numpy(X)
    if features.ndim == 2 and features.dtype.kind not in "fiub":
        features = np.where(is_missing(features), np.nan, features.astype(object))
        for position, column in enumerate(getattr(X, "columns", range(features.shape[1]))):
            try:
                features[:, position] = features[:, position].astype(float)
            except (TypeError, ValueError):
                raise ValueError(f"column {column!r} of {name} is not numeric; encode or drop it") from None
    if features.dtype not in (np.float32, np.float64):
        features = features.astype(float)
    check_matrix(name, features)
    return features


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


def as_columns(values: TableLike, rows: int, name: str, scale: str | None = None) -> np.ndarray:
    """A finite matrix with `rows` rows; a vector becomes one column."""
    if as_sparse(values) is None and (array := to_numpy(values)).ndim == 1:
        values = array[:, None]
    matrix = as_features(values, name, scale)
    require(len(matrix) == rows, f"{name} must have {rows} rows, as X does, got shape {matrix.shape}")
    return matrix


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
