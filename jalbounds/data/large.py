"""Leave a large matrix where it lies, in memory, on disk or on devices, and fetch only the rows needed."""

import dataclasses
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.numerics import bucket, with_auto_axes
from jalbounds.core.pytrees import Array
from jalbounds.data.arrays import TableLike, check_finite, to_numpy

_MOST_SMALL_CELLS, _MOST_SMALL_ROWS = 2**22, 8192
_CELLS_AT_ONCE = 2**20
MOST_SAMPLED_ROWS = 8192


@dataclasses.dataclass(frozen=True)
class LargeMatrix:
    """Indexing it by rows gives NumPy floats, which have been through each of `steps`."""

    source: Array
    width: int
    steps: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()

    @classmethod
    def of(cls, source: Array, name: str, *, gaps: bool) -> "LargeMatrix":
        """Reads every row once, and refuses infinite values and, unless `gaps` are allowed, NaN."""
        matrix, start = cls(with_auto_axes(source), source.shape[1]), 0
        for block in in_blocks(matrix):
            check_finite(block, name, gaps=gaps, first_row=start)
            start += len(block)
        return matrix

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        if isinstance(self.source, np.ndarray):
            found = to_numpy(self.source[rows])
        else:
            at = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
            at = np.flatnonzero(at) if at.dtype == bool else at
            found = to_numpy(_fetch(self.source, np.resize(at, bucket(len(at), 512))))[: len(at)]
        found = found if found.dtype in (np.float32, np.float64) else found.astype(float)
        if not len(found):
            return np.zeros((0, self.width), np.float32)
        for step in self.steps:
            found = step(found)
        return found

    def then(self, step: Callable[[np.ndarray], np.ndarray]) -> "LargeMatrix":
        """With one more step, which treats each row by itself."""
        return LargeMatrix(self.source, step(self[:1]).shape[1], (*self.steps, step))


Matrix = np.ndarray | LargeMatrix


def is_large(X: TableLike) -> bool:
    """Whether `X` is a plain matrix of numbers, of which a copy would matter."""
    if not isinstance(X, np.ndarray | jax.Array) or np.ma.isMaskedArray(X) or X.ndim != 2:
        return False
    numbers = X.dtype.kind in "iub" or (X.dtype.kind in "fV" and jnp.issubdtype(X.dtype, jnp.floating))
    return numbers and X.size > _MOST_SMALL_CELLS and len(X) > _MOST_SMALL_ROWS


def in_blocks(x: Matrix) -> Iterator[np.ndarray]:
    """All rows, in order."""
    size = bucket(_CELLS_AT_ONCE // x.shape[1], 512)
    return (x[start : start + size] for start in range(0, len(x), size))


def spaced_rows(x: Matrix) -> np.ndarray:
    """Evenly spaced rows, few enough to sort."""
    return x[:: -(-len(x) // MOST_SAMPLED_ROWS)]


@jax.jit
def _fetch(source: jax.Array, rows: jax.Array) -> jax.Array:
    return source[rows]
