"""Reduce a sparse matrix to a few dense columns, in memory that does not grow with its width."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse

from jalbounds.core.checks import require

MOST_COLUMNS = 100
_MOST_HASHED_COLUMNS = 2**15


def as_sparse(X: Any) -> scipy.sparse.sparray | None:
    """`X` as a SciPy matrix if it is one or a frame of sparse columns, else None."""
    if scipy.sparse.issparse(X):
        return X
    frame = hasattr(X, "columns") and hasattr(X, "sparse")
    return X.sparse.to_coo() if frame and all(dtype.fill_value == 0 for dtype in X.dtypes) else None


def is_reduced(X: Any) -> bool:
    """Whether a `Reduction` replaces the columns of `X` by components, which changes its distances.

    Components share a unit: scaling each would raise the noise to the level of the signal.
    """
    return as_sparse(X) is not None and X.shape[-1] > MOST_COLUMNS


@dataclasses.dataclass(frozen=True)
class Reduction:
    """Takes rows of a wide sparse matrix to their coordinates on its leading singular vectors."""

    used: np.ndarray
    """The sorted columns that held a value. Others are ignored."""
    units: np.ndarray
    places: np.ndarray
    signs: np.ndarray
    """Singular vectors are dense. Adding columns up with random signs shortens them and keeps distances."""
    axes: np.ndarray

    @classmethod
    def of(cls, X: scipy.sparse.sparray, scale: str | None = "columns") -> "Reduction":
        """Before the reduction, a `scale` of `"columns"` brings each within ±1."""
        from sklearn.utils.extmath import randomized_svd

        entries = scipy.sparse.coo_array(X, dtype=float)
        values = entries.data[entries.data != 0]
        used, columns = np.unique(entries.col[entries.data != 0], return_inverse=True)
        if not len(used):
            return cls(used, np.ones(0), used, np.ones(0), np.zeros((1, 1)))
        each = scale == "columns"
        units = _column_units(values, columns) if each else np.full(len(used), np.abs(values).max())
        places, signs, rng = np.arange(len(used)), np.ones(len(used)), np.random.default_rng(0)
        if len(used) > _MOST_HASHED_COLUMNS:
            places, signs = (
                rng.integers(_MOST_HASHED_COLUMNS, size=len(used)),
                rng.choice([-1.0, 1.0], len(used)),
            )
        shortened = cls(used, units, places, signs, np.zeros((places.max() + 1, 0)))
        _, strengths, axes = randomized_svd(shortened._folded(X), MOST_COLUMNS, n_iter=4, random_state=0)
        return dataclasses.replace(shortened, axes=axes[strengths > 1e-12 * strengths[0]].T)

    def __call__(self, X: scipy.sparse.sparray) -> np.ndarray:
        return self._folded(X) @ self.axes

    def _folded(self, X: scipy.sparse.sparray) -> scipy.sparse.csr_array:
        entries = scipy.sparse.coo_array(X, dtype=float)
        known = np.isin(entries.col, self.used)
        at = np.searchsorted(self.used, entries.col[known])
        values = (
            np.clip(entries.data[known], -self.units[at], self.units[at]) / self.units[at] * self.signs[at]
        )
        shape = X.shape[0], len(self.axes)
        return scipy.sparse.csr_array((values, (entries.row[known], self.places[at])), shape=shape)


def check_sparse(X: scipy.sparse.sparray, name: str) -> None:
    """`X` is a matrix of finite numbers."""
    require(X.ndim == 2 and 0 not in X.shape, f"{name} must have rows and columns, got shape {X.shape}")
    entries = scipy.sparse.coo_array(X, dtype=float)
    if not np.isfinite(entries.data).all():
        at = np.isfinite(entries.data).argmin()
        place = f"row {entries.row[at]}, column {entries.col[at]}"
        raise ValueError(f"{name} has {entries.data[at]} in {place}; it must be finite")


def _column_units(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each column's largest size, or ten times its median size where an outlier makes that less."""
    counts, sizes = np.bincount(columns), np.abs(values)
    sizes, last = sizes[np.lexsort((sizes, columns))], np.cumsum(counts) - 1
    return 10 * np.minimum(sizes[last] / 10, sizes[last - counts // 2])
