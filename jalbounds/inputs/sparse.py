"""Reduce a sparse matrix to a few dense columns, in memory that does not grow with its width."""

from typing import Any

import numpy as np
import scipy.sparse

from jalbounds.checks import require

MOST_COLUMNS = 100
_MOST_HASHED_COLUMNS = 2**15


def as_sparse(X: Any) -> scipy.sparse.sparray | None:
    """`X` as a SciPy matrix if it is one or a frame of sparse columns, else None."""
    if scipy.sparse.issparse(X):
        return X
    frame = hasattr(X, "columns") and hasattr(X, "sparse")
    return X.sparse.to_coo() if frame and all(dtype.fill_value == 0 for dtype in X.dtypes) else None


def is_reduced(X: Any) -> bool:
    """Whether `reduce_sparse` replaces the columns of `X` by components, which changes its distances.

    Components share a unit: scaling each would raise the noise to the level of the signal.
    """
    return as_sparse(X) is not None and X.shape[-1] > MOST_COLUMNS


def reduce_sparse(X: scipy.sparse.sparray, name: str, scale: str | None) -> np.ndarray:
    """Each row's coordinates on the leading singular vectors; in a narrow matrix, on its own columns.

    Before a reduction, `scale` brings each of the `"columns"` within ±1, or the `"rows"` to length 1.
    """
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    require(X.ndim == 2 and 0 not in X.shape, f"{name} must have rows and columns, got shape {X.shape}")
    entries = scipy.sparse.coo_array(X, dtype=float)
    values, rows, columns = entries.data, entries.row, entries.col
    if not np.isfinite(values).all():
        at = np.isfinite(values).argmin()
        raise ValueError(
            f"{name} has {values[at]} in row {rows[at]}, column {columns[at]}; it must be finite"
        )
    if not is_reduced(X):
        return entries @ np.eye(X.shape[1])
    if not values.any():
        return np.zeros((X.shape[0], 1))
    values, rows, columns = (part[values != 0] for part in (values, rows, columns))
    used, columns = np.unique(columns, return_inverse=True)
    units = _column_units(values, columns)[columns] if scale == "columns" else np.abs(values).max()
    values = np.clip(values, -units, units) / units
    matrix = scipy.sparse.csr_array((values, (rows, columns)), shape=(X.shape[0], len(used)))
    matrix = normalize(matrix) if scale == "rows" else matrix
    if len(used) > _MOST_HASHED_COLUMNS:
        # Singular vectors are dense. Adding columns up with random signs shortens them and keeps distances.
        rng = np.random.default_rng(0)
        places = np.arange(len(used)), rng.integers(_MOST_HASHED_COLUMNS, size=len(used))
        matrix = matrix @ scipy.sparse.csr_array((rng.choice([-1.0, 1.0], len(used)), places))
    _, strengths, axes = randomized_svd(matrix, MOST_COLUMNS, n_iter=4, random_state=0)
    return matrix @ axes[strengths > 1e-12 * strengths[0]].T


def _column_units(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each column's largest size, or ten times its median size where a wild value makes that less."""
    counts, sizes = np.bincount(columns), np.abs(values)
    sizes, last = sizes[np.lexsort((sizes, columns))], np.cumsum(counts) - 1
    return 10 * np.minimum(sizes[last] / 10, sizes[last - counts // 2])
